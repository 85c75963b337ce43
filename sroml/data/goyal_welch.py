"""Goyal and Welch's monthly predictors of the equity premium."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sroml.core.errors import InputError, listing
from sroml.core.month_ends import marked_as_month_ends
from sroml.data.files.cells import ReadOptions
from sroml.data.files.table import Table, read_table

PREDICTORS = ("dp", "ep", "bm", "ntis", "tbl", "tms", "dfy", "svar", "infl")

_NEWER_NAMES = {"index": "price", "crsp_spvw": "ret", "crsp_spvwx": "retx"}
# Dividends and earnings are measured for each quarter, and before this year for each year. The files fill
# the months between by interpolating towards the next measurement.
_INTERPOLATED, _FIRST_QUARTERLY = ("d12", "e12"), 1935
# Months from the end of a period until its figure is out: firms report within two, and agencies within one.
_MONTHS_LATE = {"e12": 2, "accrul": 3, "cfacc": 3}
_MONTHS_LATE |= dict.fromkeys(("infl", "ndrbl", "i/k", "govik", "gpce", "gip", "house", "eqis"), 1)
_FITTED_TO_ALL_YEARS = ("cay", "pce", "ogap", "sntm", "fbm", "tchi", "shtint")

type Formula = Callable[[Callable[[str], pd.Series]], pd.Series]

# The newer layout's own columns that are made from the interpolated ones.
_REMADE: dict[str, Formula] = {
    "d/p": lambda column: column("d12") / column("index"),
    "d/y": lambda column: column("d12") / column("index").shift(freq="M"),
    "e/p": lambda column: column("e12") / column("index"),
    "d/e": lambda column: column("d12") / column("e12"),
    "ygap": lambda column: column("ygap") + np.log(column("e12") / column("index") / column("e/p")),
}
_DERIVED: dict[str, Formula] = {
    "dp": lambda column: np.log(column("d12") / column("index")),
    "ep": lambda column: np.log(column("e12") / column("index")),
    "de": lambda column: np.log(column("d12") / column("e12")),
    "bm": lambda column: column("b/m"),
    "tms": lambda column: column("lty") - column("tbl"),
    "dfy": lambda column: column("baa") - column("aaa"),
    "dfr": lambda column: column("corpr") - column("ltr"),
    "risk_free": lambda column: column("rfree"),
    "market": lambda column: column("crsp_spvw"),
    "market_excess": lambda column: column("crsp_spvw") - column("rfree"),
}


def read_goyal_welch(
    path: Any,
    series: str | Sequence[str] | None = None,
    *,
    hindsight: bool = False,
    lag_inflation: bool | None = None,
    **options: Any,
) -> Any:
    """The nine predictors by month, from the classic or the newer layout, as CSV or xlsx.

    They are dp, ep, bm, ntis, tbl, tms, dfy, svar and infl. Each row holds what was known by the end of its
    month. The table starts in the first month that has all that was asked for; any later gap is NaN.

    Args:
        path: The file.
        series: One name, for a Series, or a list. Besides the nine there are "risk_free", "market",
            "market_excess", "de", "dfr" and the file's own columns.
        hindsight: Whether to give the file's own values, which hold figures that were published later.
        lag_inflation: Decides for infl alone. False leaves it in the month measured, to deflate returns with.
        options: Those of `read_prices`, such as `decimal` and `sheet`.
    """
    table = read_table(path, ReadOptions(**options), usual_sheet="Monthly")
    if table.names[table.date_column].lower() in ("yyyyq", "quarter", "yyyy", "year"):
        raise InputError(f"{table.source} is not monthly. Use the Monthly sheet, which starts with yyyymm.")
    names = [series] if isinstance(series, str) else list(PREDICTORS if series is None else series)
    as_filed = dict.fromkeys(names, hindsight)
    if lag_inflation is not None:
        as_filed |= {name: not lag_inflation for name in names if str(name).lower() == "infl"}
    months = table.dates.to_period("M").rename("month")
    values = pd.DataFrame({name: _series(table, months, name, as_filed[name]) for name in names})
    values = values.reindex(months.sort_values())
    complete = values.notna().all(axis=1)
    if not complete.any():
        empty = listing(values.columns[values.isna().all()]) or "them all"
        raise InputError(f"{table.source} has no month with {empty}. Ask for other series=.")
    values = marked_as_month_ends(values.loc[complete.idxmax() :])
    return values[series] if isinstance(series, str) else values


def _series(table: Table, months: pd.PeriodIndex, name: str, hindsight: bool) -> pd.Series:
    names, lower = [name.lower() for name in table.names], str(name).lower()

    def column(wanted: str) -> pd.Series:
        places = [place for place in table.columns if names[place] in (wanted, _NEWER_NAMES.get(wanted))]
        if len(places) != 1:
            raise InputError(
                f"{table.source} needs one column {wanted!r} for the series {name!r}, and has {len(places)}. "
                f"Its columns are {listing((table.names[place] for place in table.columns), 60)}; "
                f"from the usual ones come {listing(_DERIVED, len(_DERIVED))}."
            )
        values = table.numbers(places).iloc[:, 0].set_axis(months)
        if lower in ("dp", "ep", "de", "ygap") and wanted != lower and (wrong := values <= 0).any():
            raise InputError(
                f"{values.name} is {values[wrong].iloc[0]:g} on line {table.lines[wrong.argmax()]}, and "
                "has no logarithm. Correct or empty that cell."
            )
        values = table.in_order(values)
        return values if hindsight else _as_known(values, wanted)

    if lower in _REMADE and not hindsight:
        return _REMADE[lower](column)
    return _DERIVED[lower](column) if lower in _DERIVED and lower not in names else column(lower)


def _as_known(values: pd.Series, name: str) -> pd.Series:
    """For each month, the latest figure that was out by its end."""
    if name in _FITTED_TO_ALL_YEARS:
        raise InputError(
            f"The series {name!r} is estimated from all the file's years, so no row of it was known at the "
            "time. To have it all the same, pass hindsight=True."
        )
    if name in _INTERPOLATED:
        months = pd.period_range(values.index[0], values.index[-1])
        since_measured = months.month % np.where(months.year < _FIRST_QUARTERLY, 12, 3)
        values = values.reindex(months - since_measured.to_numpy()).set_axis(months)
    return values.shift(_MONTHS_LATE.get(name, 0), freq="M")
