"""Priors: which states of the world are plausible."""

import dataclasses
import math
import numbers
from collections.abc import Mapping
from dataclasses import KW_ONLY
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from sroml.core.declaration import Declaration
from sroml.core.errors import InputError, check_count, check_kind, check_number, listing
from sroml.core.labels import as_array, as_matrix, as_table, as_vector, check_labels, check_unique
from sroml.core.seeds import numpy_stream
from sroml.probing.links import Links
from sroml.probing.transform import PriorTransform

MOST_VARIABLES = 500
MOST_NUMBERS = 250_000_000  # in one table of states: 2 GB


class Outline(NamedTuple):
    """All that a kind of prior has to state.

    `table` has a row for each variable, and the columns `logged`, `mean` (of the normal variable behind it),
    `lower`, `upper`, `anchor` (NaN if there is none) and `scale` (the unit of an explanation's shift). It may
    have the other columns of `Links`.
    """

    table: pd.DataFrame
    covariance: np.ndarray
    history: pd.DataFrame | None = None


class Prior(Declaration):
    """A law over states. `a & b` joins two priors over different variables, as independent."""

    _: KW_ONLY
    fixed: Mapping[Any, float] | None = None
    ranges: Mapping[Any, tuple[float, float]] | None = None

    def _describe(self) -> Outline:
        raise NotImplementedError

    @cached_property
    def _outline(self) -> Outline:
        """What `_describe` says, with `ranges` applied and a column for `fixed`."""
        table, covariance, history = self._describe()
        check_count(len(table), "The number of state variables", most=MOST_VARIABLES)
        table = table.copy() if "fixed" in table else table.assign(fixed=np.nan)
        check_labels(
            pd.Index([*(self.fixed or {}), *(self.ranges or {})]), table.index, "The prior", partial=True
        )
        for name, (low, high) in (self.ranges or {}).items():
            lower, upper = table.at[name, "lower"], table.at[name, "upper"]
            if max(low, lower) >= min(high, upper):
                raise InputError(
                    f"The range ({low:g}, {high:g}) for {name!r} leaves nothing of the prior's bounds "
                    f"({lower:g}, {upper:g}). Check its units, or widen the bounds."
                )
            table.loc[name, ["lower", "upper"]] = max(low, lower), min(high, upper)
        for name, value in (self.fixed or {}).items():
            table.loc[name, "fixed"] = value
        for name, row in table.dropna(subset="fixed").iterrows():
            if not row.lower <= row.fixed <= row.upper or (row.logged and row.fixed <= 0):
                raise InputError(
                    f"{name!r} is given as {row.fixed:g}, outside the prior's bounds "
                    f"({row.lower:g}, {row.upper:g}). Check its units, or widen the bounds."
                )
        return Outline(table, covariance, history)

    @cached_property
    def _transform(self) -> PriorTransform:
        table, covariance, _ = self._outline
        mean, fixed, *bounds = table[["mean", "fixed", "lower", "upper"]].to_numpy().T
        transform = PriorTransform(table.index, mean, covariance, np.array(bounds), Links.of(table), fixed)
        stranded = (
            ~transform.free
            & np.isnan(fixed)
            & ((transform.mean < transform.lower) | (transform.mean > transform.upper))
        )
        if stranded.any():
            raise InputError(
                f"The prior holds {listing(table.index[stranded])} constant, outside its bounds."
            )
        return transform

    @cached_property
    def _anchor(self) -> pd.Series:
        """The anchor state. Where there is none, the centre of the normal law stands in."""
        table = self._outline.table
        centre = pd.Series(Links.of(table).natural(table["mean"].to_numpy()), table.index)
        return table.anchor.fillna(centre).rename("anchor")

    @property
    def variables(self) -> pd.Index:
        """The names of the state's variables."""
        return self._outline.table.index

    def given(self, values: Mapping[Any, float] | None = None, /, **named: float) -> Self:
        """The conditional prior with these variables held fixed. The others move as they are correlated."""
        new = {name: check_number(x, f"The given {name!r}") for name, x in _merged(values, named).items()}
        return self._narrowed(fixed={**(self.fixed or {}), **new})

    def within(self, ranges: Mapping[Any, Any] | None = None, /, **named: Any) -> Self:
        """The prior cut to `name=(low, high)`. None leaves a side open."""
        merged = dict(self.ranges or {})
        for name, pair in _merged(ranges, named).items():
            low, high = as_range(pair, name)
            earlier = merged.get(name, (low, high))
            merged[name] = max(low, earlier[0]), min(high, earlier[1])
        return self._narrowed(ranges=merged)

    @property
    def _conditions(self) -> str:
        """What `given` and `within` have added, for a repr."""
        given = [f", given {name}={value:g}" for name, value in (self.fixed or {}).items()]
        within = [f", {name} within ({low:g}, {high:g})" for name, (low, high) in (self.ranges or {}).items()]
        return "".join(given + within)

    def _narrowed(self, **changes: Any) -> Self:
        prior = self._with(**changes)
        prior._transform  # noqa: B018 (so that a contradiction is refused here, and not at first use)
        return prior

    def sample(self, count: int, seed: int = 0) -> pd.DataFrame:
        """Independent states, one a row."""
        count = check_count(count, "count", most=MOST_NUMBERS // len(self.variables))
        positions = self._transform.draw(count, numpy_stream(seed, "prior"))
        return pd.DataFrame(self._transform.states(positions), columns=self.variables)

    def __and__(self, other: Prior) -> Prior:
        check_kind(other, "The prior after &", Prior, "GaussianPrior(mean, covariance)")
        return JointPrior((self, other))


class GaussianPrior(Prior):
    """A normal law, cut to a box if `lower` or `upper` is given.

    Args:
        mean: a Series or dict that names the variables, or a vector.
        covariance: a matrix, matched by name if it is a DataFrame.
        lower, upper: a number, a vector, or a Series or dict for some of the variables.
        anchor: the state that an explanation's `from_anchor` is measured from. By default the mean.
    """

    mean: Any
    covariance: Any
    lower: Any = None
    upper: Any = None
    _: KW_ONLY
    anchor: Any = dataclasses.field(default=None, repr=False)

    def _check(self) -> None:
        if isinstance(self.mean, Mapping | pd.Series):
            names = pd.Series(self.mean).index
        elif isinstance(self.covariance, pd.DataFrame):
            names = self.covariance.columns
        else:
            names = pd.RangeIndex(as_array(self.mean, "GaussianPrior's mean").size)
        check_count(len(names), "The number of state variables", most=MOST_VARIABLES)
        mean = pd.Series(as_vector(self.mean, "GaussianPrior's mean", names), names)
        as_table(mean.to_frame("mean"), "GaussianPrior's mean")
        covariance = self.covariance
        if not isinstance(covariance, pd.DataFrame):
            covariance = np.atleast_2d(as_array(covariance, "GaussianPrior's covariance"))
        covariance = as_matrix(covariance, "GaussianPrior's covariance", names)
        self._set(mean=mean, covariance=pd.DataFrame(covariance, names, names))
        table = self._outline.table
        if (empty := table.lower >= table.upper).any():
            raise InputError(
                f"GaussianPrior's lower must be below its upper, but is not for {listing(names[empty])}."
            )

    def _describe(self) -> Outline:
        names, covariance = self.mean.index, self.covariance.to_numpy()
        table = pd.DataFrame(
            {"mean": self.mean, "logged": False, "scale": np.sqrt(np.abs(np.diag(covariance)))}
        )
        for column, default in (("lower", -np.inf), ("upper", np.inf)):
            given = default if getattr(self, column) is None else getattr(self, column)
            table[column] = as_vector(given, f"GaussianPrior's {column}", names, missing=default)
        table["anchor"] = np.nan if self.anchor is None else as_vector(self.anchor, "The anchor", names)
        return Outline(table, covariance)


class JointPrior(Prior):
    """Independent priors over different variables, such as a firm's characteristics and the macro state."""

    parts: tuple[Prior, ...]

    def _check(self) -> None:
        names = pd.Index([name for part in self.parts for name in part.variables])
        check_unique(names, "the variables of the joined priors")

    def _describe(self) -> Outline:
        from scipy.linalg import block_diag

        tables, covariances, histories = zip(*(part._outline for part in self.parts), strict=True)
        known = [history for history in histories if history is not None]
        history = pd.concat(known, axis=1, join="inner") if known else None
        return Outline(pd.concat(tables), block_diag(*covariances), history)


def as_range(pair: Any, name: Any) -> tuple[float, float]:
    """(low, high) as floats, with None for an open side."""
    if isinstance(pair, tuple | list | np.ndarray) and len(pair) == 2:
        low, high = (end if x is None else x for x, end in zip(pair, (-math.inf, math.inf), strict=True))
        if isinstance(low, numbers.Real) and isinstance(high, numbers.Real) and float(low) < float(high):
            return float(low), float(high)
    raise InputError(
        f"The range of {name!r} must be (low, high) with low below high, not {pair!r}. "
        "None leaves a side open, and given(...) fixes a value."
    )


def _merged(mapping: Any, named: Mapping[str, Any]) -> dict[Any, Any]:
    return {**({} if mapping is None else dict(mapping)), **named}
