"""Data to try sroml on, with no network: real series from installed packages, and a simulated market.

The real series come with the `datasets` extra. They are Kenneth French's portfolios and factors, from
linearmodels, and Moody's bond yields and US core inflation, from arch.
"""

from functools import cached_property
from importlib.metadata import PackageNotFoundError, distribution

import numpy as np
import pandas as pd

from sroml.core.declaration import Declaration
from sroml.core.errors import check_choice, check_count, check_number
from sroml.core.kinds import marked_as_returns
from sroml.core.month_ends import marked_as_month_ends
from sroml.core.months import as_months
from sroml.core.seeds import numpy_stream
from sroml.data.panel import MOST_VALUES, Panel
from sroml.data.ranks import rank_cross_section

__all__ = [
    "SimulatedMarket",
    "load_firms",
    "load_macro",
    "load_panel",
    "load_returns",
    "load_risk_free",
    "simulate_market",
]

_PORTFOLIOS = {"all": slice("NoDur", None), "industries": slice("NoDur", "Other")}
# The simulated macro variables: a mean and a standard deviation like those of the real ones.
_MACRO = {
    "dp": (-3.7, 0.4),
    "ep": (-3.0, 0.4),
    "bm": (0.4, 0.1),
    "ntis": (0.005, 0.02),
    "tbl": (0.04, 0.01),
    "tms": (0.02, 0.014),
    "dfy": (0.011, 0.0025),
    "svar": (0.003, 0.0007),
    "infl": (0.003, 0.003),
}


def load_returns(portfolios: str = "all") -> pd.DataFrame:
    """Monthly returns of 30 US stock portfolios, 1949 to 2017, or of the 12 `"industries"` among them.

    The other 18 are sorted on size and value (S1V5 is small and cheap) or size and momentum (S5M5).
    """
    check_choice(portfolios, "portfolios", _PORTFOLIOS)
    return marked_as_returns(_french().loc[:, _PORTFOLIOS[portfolios]])


def load_risk_free() -> pd.Series:
    """The one-month Treasury bill's return, by the month earned."""
    return marked_as_returns(_french()["RF"].rename("risk_free"))


def load_macro() -> pd.DataFrame:
    """Six monthly macro variables, 1958 to 2017, each known by the end of its month.

    `tbl` is the bill rate, `tms` the Aaa yield less it, `dfy` the Baa yield less the Aaa, and `infl` the
    past year's core inflation, a month late as published. `svar` is the market's mean squared monthly
    excess return over six months, and `trend` its excess return over a year.
    """
    french = _french()
    yields = _read("arch", "data/default/default.csv.gz") / 100
    prices = _read("arch", "data/core_cpi/core-cpi.csv.gz")["CPILFESL"]
    macro = {
        "tbl": 12 * french["RF"],
        "tms": yields["AAA"] - 12 * french["RF"],
        "dfy": yields["BAA"] - yields["AAA"],
        "infl": prices.pct_change(12).shift(1),
        "svar": (french["MktRF"] ** 2).rolling(6).mean(),
        "trend": _compound(french["MktRF"], 12),
    }
    return marked_as_month_ends(pd.DataFrame(macro).dropna())


def load_firms() -> pd.DataFrame:
    """The 30 portfolios as a long table: `date`, `asset`, six characteristics and `ret_next`.

    The characteristics come from each portfolio's own past: the last month's return (`mom1m`), that of the
    11 months before (`mom12m`) and of the 24 before those (`mom36m`), a year's volatility (`retvol`) and
    best month (`maxret`), and three years' market `beta`.
    """
    returns, market = load_returns(), _french()["MktRF"]
    columns = {
        "mom1m": returns,
        "mom12m": _compound(returns, 11).shift(1),
        "mom36m": _compound(returns, 24).shift(12),
        "retvol": returns.rolling(12).std(),
        "maxret": returns.rolling(12).max(),
        "beta": returns.rolling(36).cov(market).div(market.rolling(36).var(), axis=0),
        "ret_next": returns.shift(-1),
    }
    months = load_macro().index
    return _long_table(months, returns.columns, {name: wide.loc[months] for name, wide in columns.items()})


def load_panel() -> Panel:
    """`load_firms`, `load_macro` and `load_risk_free` as a `Panel`."""
    firms, rates = load_firms(), load_risk_free()
    return Panel(firms, load_macro(), date="date", asset="asset", target="ret_next", risk_free=rates)


class SimulatedMarket(Declaration):
    """A market whose truth is known. `simulate_market` makes one.

    A firm's expected return is 0.008 + strength · c0 · (0.5 + z) + 0.25 · strength · c1, where c0 and c1 are
    its ranks and z is the `driver` in standard deviations from its mean. Nothing else matters.
    """

    firms: pd.DataFrame
    macro: pd.DataFrame
    driver: str
    expected: pd.DataFrame  #: The true expected return of the month after, as decision month × asset.
    covariance: pd.DataFrame  #: The true covariance of the returns around it.

    @cached_property
    def panel(self) -> Panel:
        return Panel(self.firms, self.macro, date="date", asset="asset", target="ret_next")

    @property
    def returns(self) -> pd.DataFrame:
        """Month earned × asset."""
        return marked_as_returns(self.panel.returns)


def simulate_market(
    firms: int = 60,
    months: int = 300,
    characteristics: int = 5,
    *,
    driver: str = "dfy",
    strength: float = 0.02,
    seed: int = 0,
) -> SimulatedMarket:
    """A one-factor market from January 1980, with nine independent macro variables.

    Only `driver` moves expected returns: it sets how much the characteristic `c0` is rewarded.
    """
    check_count(firms, "firms", most=20_000)
    check_count(months, "months", least=2, most=12_000)
    check_count(characteristics, "characteristics", least=2, most=MOST_VALUES // (firms * months))
    check_choice(driver, "driver", _MACRO)
    check_number(strength, "strength", least=0, most=0.1)
    random = numpy_stream(seed, "market")
    dates = pd.period_range("1980-01", periods=months, freq="M", name="date")
    assets = pd.Index([f"F{number:0{len(str(firms))}}" for number in range(firms)], name="asset")

    state = _persistent(random.standard_normal((months, len(_MACRO))), 0.8)
    traits = _persistent(random.standard_normal((months, firms, characteristics)), 0.9)
    ranks = np.array([rank_cross_section(month[:, :2]) for month in traits], dtype=np.float64)
    reward = 0.5 + state[:, [list(_MACRO).index(driver)]]
    expected = 0.008 + strength * (ranks[..., 0] * reward + 0.25 * ranks[..., 1])

    exposure, own = 0.04 * random.uniform(0.7, 1.3, firms), random.uniform(0.04, 0.07, firms)
    noise = random.standard_normal((months, 1)) * exposure + random.standard_normal((months, firms)) * own
    columns = {f"c{number}": traits[..., number] for number in range(characteristics)}
    mean, spread = np.array(list(_MACRO.values())).T
    return SimulatedMarket(
        _long_table(dates, assets, columns | {"ret_next": np.maximum(expected + noise, -1)}),
        pd.DataFrame(mean + spread * state, dates, list(_MACRO)),
        driver,
        pd.DataFrame(expected, dates, assets),
        pd.DataFrame(np.outer(exposure, exposure) + np.diag(own**2), assets, assets),
    )


def _persistent(shocks: np.ndarray, memory: float) -> np.ndarray:
    """Turn standard normal shocks, in place, into AR(1) paths with unit variance."""
    for month in range(1, len(shocks)):
        shocks[month] = memory * shocks[month - 1] + np.sqrt(1 - memory**2) * shocks[month]
    return shocks


def _long_table(months: pd.Index, assets: pd.Index, wide: dict) -> pd.DataFrame:
    keys = {"date": months.repeat(len(assets)), "asset": np.tile(assets, len(months))}
    return pd.DataFrame(keys | {name: np.ravel(values) for name, values in wide.items()})


def _compound(returns: pd.DataFrame | pd.Series, months: int) -> pd.DataFrame | pd.Series:
    return np.expm1(np.log1p(returns).rolling(months).sum())


def _french() -> pd.DataFrame:
    return _read("linearmodels", "datasets/french/french.csv.bz2")


def _read(package: str, file: str) -> pd.DataFrame:
    """A table from a package's files. Importing the package to ask for it would take seconds."""
    try:
        table = pd.read_csv(str(distribution(package).locate_file(f"{package}/{file}")), index_col=0)
    except PackageNotFoundError:
        raise ImportError(
            "The real data sets need sroml's datasets extra: pip install arch linearmodels."
        ) from None
    return table.set_axis(as_months(table.index, file).rename("date"))
