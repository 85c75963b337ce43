"""Covariates: which rows go with which outcomes, and the features that a model sees of them."""

from collections.abc import Container, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from sroml.core.declaration import Declaration
from sroml.core.errors import InputError, listing, warn
from sroml.core.labels import as_array, check_unique, row_name
from sroml.core.month_ends import check_shifted
from sroml.core.timeline import comparable, following_labels, is_dated, oldest_first

MOST_LEVELS = 500
_NAME = "The covariates"


class Covariates(Declaration):
    """Turns covariates into standardised features: one for a number, and one for each level of a category.

    `levels` has the categorical covariates. A level in `spare_levels` was declared, but no training row
    had it, so it stands for the average. Features are in the order of their names, whatever the table's.
    """

    names: tuple[Any, ...]
    levels: dict[Any, tuple[Any, ...]]
    spare_levels: dict[Any, tuple[Any, ...]]
    means: dict[Any, np.ndarray]
    scales: dict[Any, np.ndarray]

    @classmethod
    def learn(cls, table: pd.DataFrame, training: pd.DataFrame) -> Covariates:
        """From all the rows given, and those among them that have outcomes."""
        levels, spare_levels, means, scales = {}, {}, {}, {}
        for name, column in training.items():
            if pd.api.types.is_numeric_dtype(column):
                raw = _numbers(column.to_numpy(), name, training.index)[:, None]
            else:
                levels[name] = _levels(column)
                declared = table[name].astype("category").cat.categories.tolist()
                spare_levels[name] = tuple(level for level in declared if level not in levels[name])
                raw = column.to_numpy(object)[:, None] == np.array(levels[name], object)
            varies = (raw != raw[0]).any(0)
            means[name], scales[name] = raw.mean(0), varies / np.where(varies, raw.std(0), 1)
        return cls(tuple(table.columns), levels, spare_levels, means, scales)

    @property
    def width(self) -> int:
        return sum(map(len, self.means.values()))

    @property
    def numeric(self) -> pd.Index:
        return pd.Index([name for name in self.names if name not in self.levels])

    @property
    def sources(self) -> np.ndarray:
        """For each feature, a number for the covariate that it comes from."""
        return np.repeat(np.arange(len(self.names)), [len(self.means[name]) for name in self._order])

    def features(self, table: pd.DataFrame) -> np.ndarray:
        """(rows, width). Other columns than the covariates are left out."""
        positions = {name: position for position, name in enumerate(table.columns.tolist())}
        self._check_present(positions)
        cells, index = table.to_numpy(object), table.index
        return np.hstack([self._encode(name, cells[:, positions[name]], index) for name in self._order])

    def among(self, table: pd.DataFrame | None) -> pd.DataFrame:
        """These covariates' columns of a wider table. One that was an array has them in order."""
        if table is None:
            raise InputError(
                f"The model was fitted with the covariates {listing(self.names)}. Pass covariates=."
            )
        if isinstance(table.columns, pd.RangeIndex) and table.shape[1] == len(self.names):
            return table.set_axis(list(self.names), axis=1)
        self._check_present(table.columns)
        return table[list(self.names)]

    def varied_by(self, variables: pd.Index | None, count: int) -> pd.Index:
        """The names of `count` state variables, checked. Unnamed ones are the numeric covariates."""
        numeric = self.numeric
        if variables is None and count != len(numeric):
            raise InputError(f"States need a column for each of {listing(numeric)}, but they have {count}.")
        variables = numeric if variables is None else variables
        if categorical := [name for name in variables if name in self.levels]:
            raise InputError(
                f"The covariates {listing(categorical)} are categorical, so no state can vary them."
            )
        idle, held = variables.difference(numeric, sort=False), numeric.difference(variables, sort=False)
        if len(idle) == len(variables):
            raise InputError(
                f"The states ({listing(variables)}) cannot move a generator of {listing(self.names)}. "
                "Fit it with some of them as covariates."
            )
        if len(idle) and len(held) and tuple(variables) not in self._warned_of:
            self._warned_of.add(tuple(variables))
            warn(
                f"The states' {listing(idle)} do not move the generator, and its covariates {listing(held)} "
                "are held still. If these are the same variables, give them the same names."
            )
        return variables

    def features_of_states(self, states: Tensor, variables: pd.Index, others: pd.DataFrame) -> Tensor:
        """(B, rows, width), from states (B, k) and the rows of the covariates that they do not name."""
        free = [name for name in self.numeric if name in variables]
        others = others.copy()
        others[free] = 0.0
        at_zero = self.features(others)
        slopes = np.zeros((len(variables), self.width))
        for name in free:
            slopes[variables.get_loc(name), self.sources == self._order.index(name)] = self.scales[name]
        return states.new_tensor(at_zero) + (states @ states.new_tensor(slopes))[:, None]

    def rows_after(self, covariates: Any, history: pd.Index, count: int) -> pd.DataFrame:
        """At least one and at most `count` rows, starting with the one that follows the history."""
        if covariates is None:
            raise InputError(
                f"The model was fitted with the covariates {listing(self.names)}. "
                "Pass covariates= with their row after the history."
            )
        if self._is_by_name(covariates):
            return _rows_of(dict(covariates))[:count]
        if not isinstance(covariates, pd.DataFrame | pd.Series):
            array = as_array(covariates, _NAME)
            one_row = array.size == len(self.names)
            table = as_covariates(array.reshape(1, -1) if one_row else array, self.names)
            return table if one_row else _some(table.iloc[len(history) :][:count], history)
        table = as_covariates(covariates, self.names)
        if len(table) == 1 and not is_dated(table.index):
            return table
        index = comparable(table.index, history)
        first, recent = _position_after(index, history[-1]), history[-50:]
        if is_dated(index) and first - _position_after(index, recent[0]) > 1.1 * len(recent):
            # They have dates that the outcomes skip, such as weekends.
            places = index.get_indexer(following_labels(history, count))
            return _some(table.iloc[places[np.logical_and.accumulate(places >= 0)]], history)
        return _some(table.iloc[first : first + count], history)

    def rows_ahead(
        self, covariates: Any, history: pd.Index, count: int, needed: Sequence[Any] | None = None
    ) -> pd.DataFrame:
        """`count` rows after the history. The last one given is repeated only for what has never changed."""
        rows = self.rows_after(covariates, history, count)
        changing = self.changing(needed or self.names)
        if len(rows) < count and changing:
            raise InputError(
                f"{_NAME} {listing(changing)} change from row to row, but are given for only {len(rows)} of "
                f"the {count} rows ahead. Give a value or a forecast for each row: in a table, or in lists "
                f"such as {{{changing[0]!r}: [value] * {count}}}."
            )
        return rows if len(rows) == count else rows.iloc[np.arange(count).clip(max=len(rows) - 1)]

    def changing(self, names: Sequence[Any]) -> list[Any]:
        """Those among the names that took more than one value in training."""
        return [name for name in names if self.scales[name].any()]

    def surprises(self, past: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """The memory (width,) and past shocks (rows, width) of these numeric covariates as AR(1)s."""
        memory, shocks = np.zeros(self.width), np.zeros((max(len(past) - 1, 1), self.width))
        for name, column in past.items():
            gaps = (
                np.nan_to_num((column - column.mean()).to_numpy(float, na_value=np.nan)) * self.scales[name]
            )
            place = np.flatnonzero(self.sources == self._order.index(name))[0]
            memory[place] = _memory(gaps)
            shocks[: len(past) - 1, place] = gaps[1:] - memory[place] * gaps[:-1]
        return memory, shocks - shocks.mean(0)

    def _is_by_name(self, covariates: Any) -> bool:
        """A Series is a row, unless it is the model's only covariate through time."""
        if isinstance(covariates, pd.Series):
            named = self.names[0] in covariates.index and (len(covariates) == 1 or self.names[0] != 0)
            return named or len(self.names) > 1
        return isinstance(covariates, Mapping)

    @cached_property
    def _warned_of(self) -> set[tuple[Any, ...]]:
        return set()

    @cached_property
    def _order(self) -> list[Any]:
        return sorted(self.names, key=str)

    @cached_property
    def _level_features(self) -> dict[Any, dict[Any, np.ndarray]]:
        return {
            name: dict.fromkeys(self.spare_levels[name], np.zeros(len(levels)))
            | dict(zip(levels, (np.eye(len(levels)) - self.means[name]) * self.scales[name], strict=True))
            for name, levels in self.levels.items()
        }

    def _check_present(self, given: Container[Any]) -> None:
        if absent := [name for name in self.names if name not in given]:
            raise InputError(f"{_NAME} lack {listing(absent)}. The model needs {listing(self.names, 20)}.")

    def _encode(self, name: Any, cells: np.ndarray, index: pd.Index) -> np.ndarray:
        if name not in self.levels:
            return (_numbers(cells, name, index)[:, None] - self.means[name]) * self.scales[name]
        known = self._level_features[name]
        for row, cell in enumerate(cells):
            if cell not in known:
                raise InputError(
                    f"The covariate {name!r} is {cell!r} at {row_name(index[row])}, but the model knows only "
                    f"{listing(known, 12)}. Use one, or declare it in a pandas Categorical and refit."
                )
        return np.array([known[cell] for cell in cells])


def _rows_of(values: dict[Any, Any]) -> pd.DataFrame:
    """One row of values or, if all are lists, as many rows as the shortest has."""
    columns = [list(value) if pd.api.types.is_list_like(value) else [value] for value in values.values()]
    rows = list(zip(*columns, strict=False))
    if not rows:
        raise InputError(f"{_NAME} in a dict need a value each.")
    return pd.DataFrame(
        rows, [f"row {row + 1} ahead" for row in range(len(rows))], list(values), dtype=object
    )


def forecast(past: pd.Series, count: int) -> np.ndarray:
    """A number's last value, followed by its expected return to its mean as an AR(1): `count` in all."""
    values = np.append(
        past.iloc[:-1].dropna().to_numpy(float),
        _numbers(past.iloc[-1:].to_numpy(), past.name, past.index[-1:]),
    )
    gaps = values - values.mean()
    return values.mean() + gaps[-1] * _memory(gaps) ** np.arange(count)


def _memory(gaps: np.ndarray) -> float:
    return gaps[1:] @ gaps[:-1] / max(gaps @ gaps, 1e-300)


def as_covariates(covariates: Any, names: Sequence[Any] | None = None) -> pd.DataFrame:
    """A table with distinct columns and rows, oldest first. Its cells are checked when they are used."""
    if isinstance(covariates, pd.Series):
        unnamed = covariates.name is None and names is not None
        covariates = covariates.to_frame(names[0]) if unnamed and names else covariates.to_frame()
    elif isinstance(covariates, Mapping):
        raise InputError(f"{_NAME} must be a table with the outcomes' index here, not a dict.")
    elif not isinstance(covariates, pd.DataFrame):
        array = as_array(covariates, _NAME)
        array = array[:, None] if array.ndim == 1 else array
        if array.ndim != 2 or (names is not None and array.shape[1] != len(names)):
            width = "covariates" if names is None else len(names)
            raise InputError(f"{_NAME} must have the shape (rows, {width}), not {array.shape}.")
        covariates = pd.DataFrame(array, columns=names)
    if covariates.empty:
        raise InputError(f"{_NAME} are empty. Leave covariates= out if there are none.")
    check_unique(covariates.columns, "the columns of the covariates")
    check_unique(covariates.index, "the dates of the covariates")
    check_shifted(covariates)
    return (
        covariates.sort_index()
        if pd.api.types.is_integer_dtype(covariates.index)
        else oldest_first(covariates)
    )


def rows_at(covariates: Any, index: pd.Index, names: Sequence[Any] | None = None) -> pd.DataFrame:
    """The covariates' row for each label of `index`. An array has no labels, so it goes by position."""
    table = as_covariates(covariates, names)
    if isinstance(covariates, pd.DataFrame | pd.Series):
        positions = comparable(table.index, index).get_indexer(index)
    else:
        positions = np.where(np.arange(len(index)) < len(table), np.arange(len(index)), -1)
    if (positions < 0).any():
        raise InputError(
            f"{_NAME} have no row for {listing(map(row_name, index[positions < 0]))}. "
            "Give them a row for each row of the outcomes, under the same label."
        )
    return table.iloc[positions]


def _position_after(index: pd.Index, last: Any) -> int:
    if is_dated(index) or (pd.api.types.is_integer_dtype(index) and isinstance(last, int | np.integer)):
        return int(index.searchsorted(last, side="right"))
    return index.get_loc(last) + 1 if last in index else len(index)


def _some(rows: pd.DataFrame, history: pd.Index) -> pd.DataFrame:
    if not len(rows):
        raise InputError(
            f"{_NAME} have no row for the date after the history, which ends at {row_name(history[-1])}. "
            "Add the next row, or pass it alone as a dict."
        )
    return rows


def _numbers(cells: np.ndarray, name: Any, index: pd.Index) -> np.ndarray:
    values = as_array(np.where(pd.isna(cells), np.nan, cells), f"The covariate {name!r}")
    if not np.isfinite(values).all():
        where = row_name(index[np.isfinite(values).argmin()])
        raise InputError(f"The covariate {name!r} is NaN or infinite at {where}. Drop or fill those rows.")
    return values


def _levels(column: pd.Series) -> tuple[Any, ...]:
    if column.isna().any():
        where = row_name(column.isna().idxmax())
        raise InputError(f"The covariate {column.name!r} is missing at {where}. Drop or fill those rows.")
    levels = column.drop_duplicates().tolist()
    if len(levels) > min(MOST_LEVELS, len(column) / 2):
        raise InputError(
            f"The covariate {column.name!r} is not numeric and has {len(levels)} different values in "
            f"{len(column)} rows, too many for a category. Convert it to numbers, or move it to the index."
        )
    return tuple(sorted(levels, key=str))
