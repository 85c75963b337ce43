"""The feasible region as numbers: the one description that every solver reads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sroml.core.errors import InputError


class Distance(NamedTuple):
    """Σ weights·|w − centre|. Leverage, turnover and trading costs all have this form."""

    weights: np.ndarray
    centre: np.ndarray

    def __call__(self, point: np.ndarray) -> float:
        return float(self.weights @ np.abs(point - self.centre))


@dataclass(frozen=True, eq=False)
class Region:
    """lower ≤ w ≤ upper, and each row's value between `row_lower` and `row_upper`.

    The value of a row is rows·w for the first rows, and rows·|w − centre| for the last len(centres).
    """

    labels: pd.Index
    lower: np.ndarray
    upper: np.ndarray
    rows: np.ndarray
    centres: np.ndarray
    row_lower: np.ndarray
    row_upper: np.ndarray
    custom: tuple[Callable[[Any], Any], ...] = ()  # users' cvxpy constraints
    cardinality: tuple[int, float] | None = None  # the most positions, and the least size of each

    @classmethod
    def everything(cls, labels: pd.Index) -> Region:
        free, no_rows = np.full(len(labels), np.inf), np.empty((0, len(labels)))
        return cls(labels, -free, free, no_rows, no_rows, np.empty(0), np.empty(0))

    # Narrowing.

    def bounded(self, lower: np.ndarray, upper: np.ndarray) -> Region:
        return replace(self, lower=np.maximum(self.lower, lower), upper=np.minimum(self.upper, upper))

    def without(self, barred: tuple[Any, ...]) -> Region:
        """The region with these decisions fixed at zero, whatever their own bounds."""
        allowed = ~self.labels.isin(barred)
        return replace(self, lower=np.where(allowed, self.lower, 0), upper=np.where(allowed, self.upper, 0))

    def with_rows(self, rows: np.ndarray, lower: Any, upper: Any) -> Region:
        at = self.linear
        return replace(
            self,
            rows=np.vstack([self.rows[:at], rows, self.rows[at:]]),
            row_lower=np.hstack([self.row_lower[:at], lower, self.row_lower[at:]]),
            row_upper=np.hstack([self.row_upper[:at], upper, self.row_upper[at:]]),
        )

    def with_distance(self, centre: np.ndarray, limit: float, weights: np.ndarray | None = None) -> Region:
        return replace(
            self,
            rows=np.vstack([self.rows, np.ones(len(centre)) if weights is None else weights]),
            centres=np.vstack([self.centres, centre]),
            row_lower=np.append(self.row_lower, -np.inf),
            row_upper=np.append(self.row_upper, limit),
        )

    def first_rows(self, count: int) -> Region:
        """The region without its later distances."""
        kept = {name: getattr(self, name)[:count] for name in ("rows", "row_lower", "row_upper")}
        return replace(self, centres=self.centres[: count - self.linear], **kept)

    def priced(self, costs: Sequence[Distance], units: np.ndarray | float) -> tuple[Region, np.ndarray]:
        """The region with an unlimited row for each cost, and prices such that prices·values is their sum.

        Each row's largest entry becomes one over the decisions' `units`, which makes multipliers comparable.
        """
        region = self
        for cost in costs:
            region = region.with_distance(cost.centre, np.inf, cost.weights)
        lengths = np.abs(region.rows * units).max(1, initial=0)
        lengths[lengths == 0] = 1
        scaled = replace(
            region,
            rows=region.rows / lengths[:, None],
            row_lower=region.row_lower / lengths,
            row_upper=region.row_upper / lengths,
        )
        return scaled, lengths * (np.arange(len(lengths)) >= len(self.rows))

    # What the limits imply.

    @property
    def linear(self) -> int:
        """The number of linear rows."""
        return len(self.rows) - len(self.centres)

    @property
    def distances(self) -> list[tuple[Distance, float]]:
        """The other rows, each with its limit."""
        rows = zip(self.rows[self.linear :], self.centres, self.row_upper[self.linear :], strict=True)
        return [(Distance(weights, centre), limit) for weights, centre, limit in rows]

    @cached_property
    def budget(self) -> float | None:
        """Σw, if a row fixes it."""
        fixed = (self.rows == 1).all(1) & (self.row_lower == self.row_upper)
        return float(self.row_lower[fixed][0]) if fixed.any() else None

    @cached_property
    def box(self) -> tuple[np.ndarray, np.ndarray]:
        """The bounds, tightened by what the distances and the caps on sums imply."""
        low, high = self.lower, self.upper
        for (weights, centre), limit in self.distances:
            reach = np.divide(limit, weights, out=np.full(len(low), np.inf), where=weights > 0)
            low, high = np.maximum(low, centre - reach), np.minimum(high, centre + reach)
        for row, cap in zip(self.rows[: self.linear], self.row_upper, strict=False):
            members = row == 1
            if (members | (row == 0)).all() and np.isfinite(low[members]).all():
                spare = max(cap - low[members].sum(), 0)
                high = np.minimum(high, np.where(members, low, np.inf) + spare)
        return low, high

    @cached_property
    def scale(self) -> float:
        """The size of decision that the limits force, or 1 if they allow zero."""
        lower, upper = np.append(self.lower, self.row_lower), np.append(self.upper, self.row_upper)
        return float(np.abs(np.clip(0, lower, upper)).max()) or 1.0

    # The rows near a point, for active-set solvers.

    def values(self, point: np.ndarray) -> np.ndarray:
        if not len(self.centres):
            return self.rows @ point
        distances = (self.rows[self.linear :] * np.abs(point - self.centres)).sum(1)
        return np.append(self.rows[: self.linear] @ point, distances)

    def normals(self, point: np.ndarray, rising: np.ndarray | bool) -> np.ndarray:
        """The rows' gradients. A decision on a kink takes the slope above it if it is `rising`."""
        if not len(self.centres):
            return self.rows
        normals = self.rows.copy()
        normals[self.linear :] *= np.where(self._above(point, rising), 1, -1)
        return normals

    def segments(self, point: np.ndarray, rising: np.ndarray | bool) -> tuple[np.ndarray, np.ndarray]:
        """The bounds or kinks nearest to each decision, between which those gradients hold."""
        if not len(self.centres):
            return self.lower, self.upper
        above = self._above(point, rising)
        floor, ceiling = np.where(above, self.centres, -np.inf), np.where(above, np.inf, self.centres)
        return np.maximum(self.lower, floor.max(0)), np.minimum(self.upper, ceiling.min(0))

    def _above(self, point: np.ndarray, rising: np.ndarray | bool) -> np.ndarray:
        return np.where(rising, point >= self.centres, point > self.centres)

    def snapped(self, point: np.ndarray, rounding: np.ndarray) -> np.ndarray:
        """Bounds hold exactly, and a position that is not traded does not move by a rounding error."""
        for centre in self.centres:
            point = np.where(np.abs(point - centre) <= rounding, centre, point)
        point = np.where(point <= self.lower + rounding, self.lower, point)
        return np.where(point >= self.upper - rounding, self.upper, point)

    # The same for conic solvers.

    def constraints(self, w: Any) -> list[Any]:
        """Every limit but `cardinality`, on the cvxpy expression w."""
        import cvxpy as cp

        limits = _between(w, self.lower, self.upper)
        if linear := self.linear:
            limits += _between(self.rows[:linear] @ w, self.row_lower[:linear], self.row_upper[:linear])
        limits += [weights @ cp.abs(w - centre) <= limit for (weights, centre), limit in self.distances]
        return limits + [limit for function in self.custom for limit in _own_constraints(function, w)]


def _own_constraints(function: Callable[[Any], Any], w: Any) -> Sequence[Any]:
    import cvxpy as cp

    try:
        made = function(w)
    except (TypeError, ValueError, LookupError) as error:
        raise InputError(
            f"Constraints' function failed on w, a cvxpy vector of {w.size} decisions that goes by "
            f"position: {error}"
        ) from error
    limits = made if isinstance(made, list | tuple) else [made]
    for limit in limits:
        if not isinstance(limit, cp.Constraint):
            raise InputError(f"Constraints' function must return cvxpy constraints, not {limit!r}.")
        if unset := [parameter.name() for parameter in limit.parameters() if parameter.value is None]:
            raise InputError(f"The cvxpy parameter {unset[0]} in Constraints has no value; set its .value.")
        whole = any(v.attributes["boolean"] or v.attributes["integer"] for v in limit.variables())
        if whole or not limit.is_dcp():
            raise InputError(f"The constraint {limit} is not convex by cvxpy's rules; rewrite it.")
    return limits


def _between(expression: Any, lower: np.ndarray, upper: np.ndarray) -> list[Any]:
    fixed = lower == upper
    floor, cap = np.isfinite(lower) & ~fixed, np.isfinite(upper) & ~fixed
    return [
        *([expression[fixed] == lower[fixed]] if fixed.any() else []),
        *([expression[floor] >= lower[floor]] if floor.any() else []),
        *([expression[cap] <= upper[cap]] if cap.any() else []),
    ]
