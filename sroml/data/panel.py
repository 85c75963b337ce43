"""Firms by month, with the macro state beside them."""

from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd

from sroml.core.declaration import Declaration
from sroml.core.errors import InputError, check_kind, listing, warn
from sroml.core.labels import as_array, as_history, check_returns, check_unique
from sroml.core.months import as_month, as_months
from sroml.data.ranks import rank_cross_section

MOST_MISSING = 0.7
MOST_VALUES = 2_000_000_000  # rows × characteristics, and months × assets


@dataclass(frozen=True)
class Rows:
    """A whole panel as arrays, sorted by month and then by asset. Its slices share one of these."""

    months: pd.PeriodIndex  # those that have rows
    assets: pd.Index
    month: np.ndarray  # each row's place in `months`
    asset: np.ndarray  # each row's place in `assets`
    ranks: np.ndarray  # (rows, columns), float32
    missing: np.ndarray  # (months, columns): how many values were imputed
    returns: np.ndarray  # (months, assets): the excess return of the month after, or NaN

    @cached_property
    def scored(self) -> np.ndarray:
        """The places of the months that have some target."""
        return np.flatnonzero(~np.isnan(self.returns).all(1))

    def span(self, month: int) -> slice:
        """The rows of one month."""
        return slice(*np.searchsorted(self.month, [month, month + 1]))


class Panel(Declaration):
    """A long table of firms by month, ranked and ready for a `Pipeline`.

    The row of `firms` for month t holds what was known at t and, in `target`, the return of month t+1.
    Firms may come, go and skip months, and a row with no target is decided but not scored.

    Args:
        firms: One row for each firm and month.
        macro: The macro state known at each month, in natural units.
        date, asset, target: The columns of `firms` that hold these.
        characteristics: The columns to learn from; by default all other numeric ones. Each month's values
            are imputed with the median, winsorised at 1% and 99% and ranked into [−1, 1].
        risk_free: Monthly rates, indexed by the month earned, to subtract from the targets.

    `panel["2006":"2015"]` selects decision months, both ends included. Earlier months stay available to
    the risk model. A slice's `macro` ends with it, and its `characteristics` leave out those over 70% missing
    in its own months.
    """

    firms: pd.DataFrame
    macro: pd.DataFrame
    _: KW_ONLY
    date: Hashable
    asset: Hashable
    target: Hashable
    characteristics: Sequence[Hashable] | None = None
    risk_free: pd.Series | None = None
    columns: tuple[Hashable, ...] = field(default=(), init=False)  # every ranked column, however sparse
    window: tuple[int, int] = field(default=(0, 0), init=False)  # the slice of `rows.months` to decide

    def _check(self) -> None:
        check_kind(self.firms, "Panel's firms", pd.DataFrame, "a DataFrame with a row a firm and month")
        levels = [name for name in self.firms.index.names if name in (self.date, self.asset)]
        if levels and not self.firms.columns.isin(levels).any():
            self._set(firms=self.firms.reset_index(levels))
        self._set(columns=self._chosen_columns())
        if boxed := [name for name in (*self.columns, self.target) if self.firms[name].dtype == object]:
            self._set(firms=self.firms.astype(dict.fromkeys(boxed, "Float64")))
        # Reshaping a table pads it with empty rows for firms that are not listed. They must not be ranked.
        if (
            not (filled := self.firms[[*self.columns, self.target]].notna().any(axis=1)).all()
            and filled.any()
        ):
            self._set(firms=self.firms[filled])
        self._set(macro=_by_month(self.macro, "Panel's macro"))
        if self.risk_free is not None:
            self._set(risk_free=_as_rates(self.risk_free))
        _check_covers(self.macro, self.rows.months, "Panel's macro")
        self._set(macro=self.macro.dropna())
        self._select(0, len(self.rows.months))
        if not self.characteristics:
            raise InputError(
                f"Every characteristic is over 70% missing: {listing(self.columns)}. Add others."
            )

    @property
    def months(self) -> pd.PeriodIndex:
        """The decision months."""
        return self.rows.months[slice(*self.window)]

    @property
    def assets(self) -> pd.Index:
        """The firms that have a row in some decision month."""
        return self.rows.assets[np.unique(self.rows.asset[self.span])]

    @property
    def states(self) -> pd.DataFrame:
        """The macro state of each decision month."""
        return self.macro.loc[self.months]

    @property
    def covariates(self) -> pd.DataFrame:
        """The macro state known before each month, to fit a generator of `returns` with."""
        return self.macro.set_axis(self.macro.index + 1)

    @property
    def returns(self) -> pd.DataFrame:
        """The targets, less any risk-free rate, as month earned × asset; NaN where there is none."""
        earned = self.rows.returns[slice(*self.window)]
        return pd.DataFrame(earned, self.months + 1, self.rows.assets, copy=True)[self.assets]

    @property
    def span(self) -> slice:
        """The part of `rows` that lies in the decision months."""
        return slice(*np.searchsorted(self.rows.month, self.window))

    def cross_section(self, month: Any) -> pd.DataFrame:
        """One decision month's ranks, as asset × characteristic."""
        span = self.rows.span(self.locate(month))
        assets = self.rows.assets[self.rows.asset[span]]
        ranks = pd.DataFrame(self.rows.ranks[span].astype(np.float64), assets, list(self.columns))
        return ranks[list(self.characteristics or ())]

    def before(self, month: Any) -> Self:
        """Every month before this one, even those that a slice left out: all with targets known by then."""
        if not (place := self.locate(month)):
            raise InputError(f"The panel has no month before {month}.")
        return self._part(0, place)

    def locate(self, month: Any) -> int:
        """A decision month's place in `rows.months`."""
        month = as_month(month, "The decision month")
        if month not in self.months:
            raise InputError(f"The panel has no rows for {month}; choose one of its {self._extent()}.")
        return int(self.rows.months.get_loc(month))

    def __getitem__(self, months: Any) -> Self:
        months = months if isinstance(months, slice) else slice(months, months)
        if months.step is not None:
            raise InputError("A panel's slice takes no step; to train on some months, use fit(months=).")
        start = 0 if months.start is None else self.months.searchsorted(_bound(months.start, 1))
        stop = (
            len(self) if months.stop is None else self.months.searchsorted(_bound(months.stop, 12), "right")
        )
        if start >= stop:
            raise InputError(
                f"The slice from {months.start or 'the start'} to {months.stop or 'the end'} holds none of "
                f"the panel's {self._extent()}."
            )
        return self._part(self.window[0] + int(start), self.window[0] + int(stop))

    def __len__(self) -> int:
        return self.window[1] - self.window[0]

    def __repr__(self) -> str:
        return (
            f"Panel({len(self.assets):,} firms, {self._extent()}, {len(self.characteristics or ())} "
            f"characteristics, {self.macro.shape[1]} macro variables)"
        )

    @cached_property
    def rows(self) -> Rows:
        """The arrays that pipelines work on."""
        month, months = as_months(self.firms[self.date], f"The column {self.date!r}").factorize(sort=True)
        asset, assets = pd.Index(self.firms[self.asset].to_numpy()).factorize(sort=True)
        if (asset < 0).any():
            raise InputError(f"The column {self.asset!r} has no name in {months[month[asset.argmin()]]}.")
        size = max(len(month) * len(self.columns), len(months) * len(assets))
        if size > MOST_VALUES:
            raise InputError(
                f"The panel needs {size:,} values and the limit is {MOST_VALUES:,}. Cut it down."
            )
        order = np.lexsort((asset, month))
        month, asset = month[order], asset[order]

        def place(row: int) -> str:
            return f"{assets[asset[row]]} in {months[month[row]]}"

        twice = np.flatnonzero((np.diff(month) == 0) & (np.diff(asset) == 0))
        if len(twice):
            raise InputError(f"firms has duplicate rows for {place(twice[0])}. Keep one a firm and month.")
        columns = [*self.columns, self.target]
        values = self.firms[columns].to_numpy(dtype=np.float64, na_value=np.nan)
        if np.isinf(values).any():
            row, column = np.argwhere(np.isinf(values)[order])[0]
            raise InputError(f"firms has infinity in {columns[column]!r} for {place(row)}. Make it NaN.")
        target = values[order, -1]
        returns = np.full((len(months), len(assets)), np.nan)
        returns[month, asset] = target
        check_returns(pd.DataFrame(returns, months, assets, copy=False), f"The target {self.target!r}")
        # A row with nothing but a target would tell that the firm lasts another month.
        described = ~np.isnan(values[:, :-1]).all(1)[order]
        kept = described | (np.bincount(month, described) == 0)[month]
        order, month, asset = order[kept], month[kept], asset[kept]
        ranks, missing = _rank_by_month(values[:, :-1], order, month)
        returns = self._less_risk_free(returns, months + 1)
        return Rows(months, assets.rename(self.asset), month, asset, ranks, missing, returns)

    def _chosen_columns(self) -> tuple[Hashable, ...]:
        check_unique(self.firms.columns, "the columns of firms")
        if self.firms.empty:
            raise InputError("Panel's firms has no rows.")
        keys = [self.date, self.asset, self.target]
        numeric = [name for name, column in self.firms.items() if _holds_numbers(column)]
        given = [self.characteristics] if isinstance(self.characteristics, str) else self.characteristics
        if given is None:
            for name in self.firms.columns.difference([*keys, *numeric], sort=False):
                _check_is_text(self.firms[name])
        chosen = [name for name in numeric if name not in keys] if given is None else list(given)
        if unknown := [name for name in [*keys, *chosen] if name not in self.firms.columns]:
            raise InputError(f"firms lacks {listing(unknown)}. It has {listing(self.firms.columns, 20)}.")
        check_unique(pd.Index([*keys, *chosen]), "Panel's date, asset, target and characteristics")
        if text := [name for name in [self.target, *chosen] if name not in numeric]:
            raise InputError(f"firms has columns that are not numbers: {listing(text)}. Convert them.")
        if not chosen:
            raise InputError("Panel needs a characteristic: a numeric column of firms besides the target.")
        return tuple(chosen)

    def _less_risk_free(self, returns: np.ndarray, earned: pd.PeriodIndex) -> np.ndarray:
        if self.risk_free is None:
            return returns
        # Tables that end in the same month leave the last targets without a rate. Those go unscored.
        needed = earned[~np.isnan(returns).all(1)]
        _check_covers(self.risk_free.to_frame(), needed[:-1], "Panel's risk_free (by the month earned)")
        return returns - self.risk_free.reindex(earned).to_numpy()[:, None]

    def _part(self, start: int, stop: int) -> Self:
        part = self._with()
        part._set(rows=self.rows, macro=self.macro.loc[: self.rows.months[stop - 1]])
        part._select(start, stop)
        return part

    def _select(self, start: int, stop: int) -> None:
        self._set(window=(start, stop))
        shares = self.rows.missing[start:stop].sum(0) / (self.span.stop - self.span.start)
        kept = [name for name, share in zip(self.columns, shares, strict=True) if share <= MOST_MISSING]
        self._set(characteristics=tuple(kept))

    def _extent(self) -> str:
        return f"{len(self)} months from {self.months[0]} to {self.months[-1]}"


def _holds_numbers(column: pd.Series) -> bool:
    """Databases give numbers as objects. Whole ones held that way are more likely codes, as of a sector."""
    numbers = ("floating", "mixed-integer-float", "decimal")
    return pd.api.types.is_numeric_dtype(column) or pd.api.types.infer_dtype(column) in numbers


def _check_is_text(column: pd.Series) -> None:
    """One stray cell makes text of a whole column, which would then be left out in silence."""

    def numbers(cells: pd.Series) -> pd.Series:
        return pd.to_numeric(cells.astype(str), errors="coerce")

    cells = column.dropna()
    if (numbers(cells.iloc[:: len(cells) // 1000 + 1]) % 1 > 0).mean() > 0.2:
        stray = cells[numbers(cells).isna().to_numpy()].unique()
        beside = f", beside {listing(stray)}" if len(stray) else ""
        raise InputError(
            f"The column {column.name!r} holds numbers as text{beside}. "
            "Convert it with pandas.to_numeric, or leave it out of characteristics=."
        )


def _rank_by_month(values: np.ndarray, order: np.ndarray, month: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    ranks, missing = np.empty(values.shape, dtype=np.float32), []
    for start, stop in pairwise(np.searchsorted(month, np.arange(month[-1] + 2))):
        block = values.T[:, order[start:stop]].T
        ranks[start:stop] = rank_cross_section(block)
        missing.append(np.isnan(block).sum(0))
    return ranks, np.array(missing)


def _bound(value: Any, month_of_year: int) -> pd.Period:
    """A slice's end as a month. A bare year stands for its January or its December."""
    text = str(value)
    return as_month(f"{text}-{month_of_year}" if len(text) == 4 else value, "A panel's slice")


def _by_month(table: Any, name: str) -> pd.DataFrame:
    if not isinstance(table, pd.DataFrame | pd.Series):
        raise InputError(f"{name} must be a pandas table indexed by month, not a {type(table).__name__}.")
    return as_history(table.set_axis(as_months(table.index, f"The index of {name}")), name, gaps=True)


def _as_rates(risk_free: Any) -> pd.Series:
    rates = _by_month(risk_free, "Panel's risk_free")
    if rates.shape[1] != 1:
        raise InputError(f"Panel's risk_free must be one series, not {listing(rates.columns)}.")
    largest = np.nanmax(np.abs(as_array(rates, "risk_free")), initial=0)
    if largest > 0.15:
        raise InputError(f"Panel's risk_free reaches {largest:g}. Give monthly fractions, not percentages.")
    if (usual := rates.iloc[:, 0].median()) > 0.015:
        warn(f"Panel's risk_free is about {usual:.1%} a month. If these are yearly rates, divide them by 12.")
    return rates.iloc[:, 0]


def _check_covers(table: pd.DataFrame, months: pd.PeriodIndex, name: str) -> None:
    if len(absent := months.difference(table.index)):
        raise InputError(f"{name} lacks {listing(absent)}. Add those months, or drop them from firms.")
    if len(months):
        as_history(table.loc[months], name)
