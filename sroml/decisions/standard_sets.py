"""The built-in feasible sets."""

import difflib
import math
from collections.abc import Callable, Mapping
from dataclasses import field, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from sroml.core.errors import InputError, check_count, check_number, listing
from sroml.core.labels import as_vector, check_labels, check_unique, keep_labels
from sroml.decisions.feasible_sets import FeasibleSet
from sroml.decisions.region import Region


def _limits(owner: Any, labels: pd.Index, floor: float, cap: float) -> tuple[np.ndarray, np.ndarray]:
    """The owner's lower and upper limit for each label; `floor` and `cap` stand in for those left out."""
    name = type(owner).__name__
    lower = as_vector(floor if owner.lower is None else owner.lower, f"{name}'s lower", labels, missing=floor)
    upper = as_vector(cap if owner.upper is None else owner.upper, f"{name}'s upper", labels, missing=cap)
    for at in np.flatnonzero((lower > upper) | (lower == np.inf) | (upper == -np.inf)):
        raise InputError(
            f"{owner!r} is empty: for {labels[at]!r}, nothing lies from {lower[at]:g} up to {upper[at]:g}."
        )
    return lower, upper


class Bounds(FeasibleSet):
    lower: Any = None
    upper: Any = None

    def own_labels(self, outcomes: pd.Index) -> pd.Index | None:
        for bounds in (self.lower, self.upper):
            if isinstance(bounds, Mapping | pd.Series):
                labels = pd.Index(list(bounds.keys()))
                if not labels.isin(outcomes).any():
                    self._check_not_mistyped(labels, outcomes)
                    return labels
            elif np.ndim(bounds) == 1 and len(bounds) != len(outcomes):
                return pd.RangeIndex(len(bounds))
        return None

    def _check_not_mistyped(self, labels: pd.Index, outcomes: pd.Index) -> None:
        """A lone decision broadcasts against any outcomes, so no later error would show the slip."""
        names = [str(outcome).casefold() for outcome in outcomes]
        alike = all(difflib.get_close_matches(str(label).casefold(), names, 1, 0.8) for label in labels)
        if alike or len(labels) == 1 < len(outcomes):
            raise InputError(
                f"{self!r} has bounds for {listing(labels)}, but the outcomes are {listing(outcomes)}. "
                f"Correct the labels or, for decisions of their own, pass decisions={labels.tolist()!r}."
            )


class Simplex(Bounds):
    """Weights that sum to one, each between `lower` and `upper` (numbers, or given by label)."""

    lower: Any = 0.0
    upper: Any = 1.0

    def narrow(self, region: Region, holdings: np.ndarray) -> Region:
        count = len(region.labels)
        lower, upper = _limits(self, region.labels, 0.0, 1.0)
        if lower.sum() > 1 + 1e-12:
            most = math.floor(1e4 / count) / 1e4
            raise InputError(
                f"{self!r} on {count} assets needs {lower.sum():.6g} in total; lower it to {most:g} or less."
            )
        if upper.sum() < 1 - 1e-12:
            least = math.ceil(1e4 / count) / 1e4
            raise InputError(
                f"{self!r} on {count} assets holds at most {upper.sum():.6g}; "
                f"raise upper to {least:g} or more."
            )
        return region.bounded(lower, upper).with_rows(np.ones(count), 1.0, 1.0)


class Box(Bounds):
    """Each decision between `lower` and `upper`: numbers, or given by label. None is no limit."""

    def narrow(self, region: Region, holdings: np.ndarray) -> Region:
        return region.bounded(*_limits(self, region.labels, -np.inf, np.inf))


class Budget(FeasibleSet):
    """Decisions that sum to `total`, or to at most `upper` (a capacity) and at least `lower`."""

    total: float | None = None
    upper: float | None = None
    lower: float | None = None

    def _check(self) -> None:
        if (self.total is None) == (self.upper is None and self.lower is None):
            raise InputError(
                f"{self!r} needs either a total, as in Budget(1), or limits, as in Budget(upper=200)."
            )
        for name, value in self.__getstate__().items():
            if value is not None:
                check_number(value, f"Budget's {name}")

    def narrow(self, region: Region, holdings: np.ndarray) -> Region:
        limits = (
            _limits(self, pd.Index(["the sum"]), -np.inf, np.inf) if self.total is None else [self.total] * 2
        )
        return region.with_rows(np.ones(len(region.labels)), *limits)


class Leverage(FeasibleSet):
    """Σ|w| ≤ limit. A 130/30 portfolio is `Budget(1) & Leverage(1.6)`."""

    limit: float

    def _check(self) -> None:
        check_number(self.limit, "Leverage's limit", least=0)

    def narrow(self, region: Region, holdings: np.ndarray) -> Region:
        return region.with_distance(np.zeros(len(region.labels)), self.limit)


class Turnover(FeasibleSet):
    """Σ|Δw| ≤ limit, from the current holdings. Selling 10% of one asset to buy another is 0.2."""

    limit: float

    needs_holdings: ClassVar[bool] = True

    def _check(self) -> None:
        check_number(self.limit, "Turnover's limit", least=0)

    def narrow(self, region: Region, holdings: np.ndarray) -> Region:
        return region.with_distance(holdings, self.limit)


class GroupLimits(FeasibleSet):
    """The sum of each group between `lower` and `upper`: numbers, or given by group.

    `groups` maps each asset to its group, or each group to a list of its assets (which may overlap).
    A plain list gives the group of each asset in order.
    """

    groups: Any
    lower: Any = None
    upper: Any = None

    def _check(self) -> None:
        if self.lower is None and self.upper is None:
            raise InputError("GroupLimits limits nothing; give lower= or upper=.")
        groups = self.groups
        if isinstance(groups, Mapping) and all(map(pd.api.types.is_list_like, groups.values())):
            self._set(groups={name: list(assets) for name, assets in groups.items()})
            return
        by_asset = pd.Series(groups).dropna()
        check_unique(by_asset.index, "the assets of GroupLimits")
        members = {name: by_asset.index[by_asset == name].tolist() for name in by_asset.unique().tolist()}
        self._set(groups=members if isinstance(groups, Mapping | pd.Series) else list(groups))

    def among(self, labels: pd.Index, everyone: pd.Index) -> Self:
        if isinstance(self.groups, list):
            return self._with(groups=list(keep_labels(self.groups, labels, everyone)))
        return self._with(
            groups={name: [a for a in assets if a in labels] for name, assets in self.groups.items()}
        )

    def narrow(self, region: Region, holdings: np.ndarray) -> Region:
        labels, groups = region.labels, self.groups
        if isinstance(groups, list):
            if len(groups) != len(labels):
                raise InputError(
                    f"GroupLimits names {len(groups)} groups for {len(labels)} assets; give one each."
                )
            groups = {name: labels[np.array(groups, dtype=object) == name] for name in dict.fromkeys(groups)}
        for name, assets in groups.items():
            check_labels(pd.Index(assets), labels, f"GroupLimits' group {name!r}", partial=True)
        rows = np.array([labels.isin(assets) for assets in groups.values()], dtype=float).reshape(
            -1, len(labels)
        )
        return region.with_rows(rows, *_limits(self, pd.Index(list(groups)), -np.inf, np.inf))

    def __repr__(self) -> str:
        limits = (
            f"{name}={value if pd.api.types.is_scalar(value) else dict(value)}"
            for name, value in (("lower", self.lower), ("upper", self.upper))
            if value is not None and not isinstance(value, list | tuple | np.ndarray)
        )
        return f"GroupLimits({', '.join([f'<{len(set(self.groups))} groups>', *limits])})"


class MaxHoldings(FeasibleSet):
    """At most `count` positions, each of at least `minimum` in size. The set is not convex."""

    count: int
    minimum: float = 0.0

    def _check(self) -> None:
        check_count(self.count, "MaxHoldings' count")
        check_number(self.minimum, "MaxHoldings' minimum", least=0)

    def narrow(self, region: Region, holdings: np.ndarray) -> Region:
        count, minimum = region.cardinality or (self.count, self.minimum)
        return replace(region, cardinality=(min(count, self.count), max(minimum, self.minimum)))


class Constraints(FeasibleSet):
    """Your own convex limits: `function(w)` returns cvxpy constraints on w, in the order of the labels.

    In a backtest or a pipeline, w always has every asset. Those that cannot be held at the time are zero.
    """

    function: Callable[[Any], Any]
    everyone: pd.Index | None = field(default=None, init=False, repr=False)

    def _check(self) -> None:
        if not callable(self.function):
            raise InputError(
                f"Constraints takes a function, as in lambda w: [w[0] <= w[1]], not {self.function!r}."
            )

    def among(self, labels: pd.Index, everyone: pd.Index) -> Self:
        return self if labels.equals(everyone) else self._with(everyone=everyone)

    def narrow(self, region: Region, holdings: np.ndarray) -> Region:
        function = self.function if self.everyone is None else partial(self._of_some, region.labels)
        return replace(region, custom=(*region.custom, function))

    def _of_some(self, labels: pd.Index, w: Any) -> Any:
        from scipy.sparse import eye_array

        assert self.everyone is not None
        return self.function(
            eye_array(len(self.everyone), format="csc")[:, self.everyone.get_indexer(labels)] @ w
        )
