"""A feasible set as numbers, once its labels and the current holdings are known."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sroml.core.errors import InputError


@dataclass(frozen=True, eq=False)
class Region:
    """lower ≤ w ≤ upper and row_lower ≤ rows·w ≤ row_upper, with three further kinds of limit."""

    labels: pd.Index
    lower: np.ndarray
    upper: np.ndarray
    rows: np.ndarray
    row_lower: np.ndarray
    row_upper: np.ndarray
    distances: tuple[tuple[np.ndarray, float], ...] = ()  # Σ|w − centre| ≤ limit
    custom: tuple[Callable[[Any], Any], ...] = ()  # users' cvxpy constraints
    cardinality: tuple[int, float] | None = None  # the most positions, and the least size of each

    @classmethod
    def everything(cls, labels: pd.Index) -> Region:
        free, none = np.full(len(labels), np.inf), np.empty(0)
        return cls(labels, -free, free, np.empty((0, len(labels))), none, none)

    def bounded(self, lower: np.ndarray, upper: np.ndarray) -> Region:
        return replace(self, lower=np.maximum(self.lower, lower), upper=np.minimum(self.upper, upper))

    def without(self, barred: tuple[Any, ...]) -> Region:
        """The region with these decisions fixed at zero, whatever their own bounds."""
        allowed = ~self.labels.isin(barred)
        return replace(self, lower=np.where(allowed, self.lower, 0), upper=np.where(allowed, self.upper, 0))

    def with_rows(self, rows: np.ndarray, lower: Any, upper: Any) -> Region:
        return replace(
            self,
            rows=np.vstack([self.rows, rows]),
            row_lower=np.append(self.row_lower, lower),
            row_upper=np.append(self.row_upper, upper),
        )

    def with_distance(self, centre: np.ndarray, limit: float) -> Region:
        return replace(self, distances=(*self.distances, (centre, limit)))

    @cached_property
    def budget(self) -> float | None:
        """Σw, if a row fixes it."""
        fixed = (self.rows == 1).all(1) & (self.row_lower == self.row_upper)
        return float(self.row_lower[fixed][0]) if fixed.any() else None

    @cached_property
    def box(self) -> tuple[np.ndarray, np.ndarray]:
        """The bounds, tightened by what the distances and the caps on sums imply."""
        low, high = self.lower, self.upper
        for centre, limit in self.distances:
            low, high = np.maximum(low, centre - limit), np.minimum(high, centre + limit)
        for row, cap in zip(self.rows, self.row_upper, strict=True):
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

    def constraints(self, w: Any) -> list[Any]:
        """Every limit but `cardinality`, on the cvxpy expression w."""
        import cvxpy as cp

        limits = _between(w, self.lower, self.upper)
        if len(self.rows):
            limits += _between(self.rows @ w, self.row_lower, self.row_upper)
        limits += [cp.norm1(w - centre) <= limit for centre, limit in self.distances]
        for function in self.custom:
            try:
                made = function(w)
            except (TypeError, ValueError, LookupError) as error:
                raise InputError(
                    f"Constraints' function failed on w, a cvxpy vector of {w.size} decisions that goes by "
                    f"position: {error}"
                ) from error
            for limit in made if isinstance(made, list | tuple) else [made]:
                if not isinstance(limit, cp.Constraint):
                    raise InputError(f"Constraints' function must return cvxpy constraints, not {limit!r}.")
                if not limit.is_dcp() or any(
                    v.attributes["boolean"] or v.attributes["integer"] for v in limit.variables()
                ):
                    raise InputError(f"The constraint {limit} is not convex by cvxpy's rules; rewrite it.")
                limits.append(limit)
        return limits


def _between(expression: Any, lower: np.ndarray, upper: np.ndarray) -> list[Any]:
    fixed = lower == upper
    floor, cap = np.isfinite(lower) & ~fixed, np.isfinite(upper) & ~fixed
    return [
        *([expression[fixed] == lower[fixed]] if fixed.any() else []),
        *([expression[floor] >= lower[floor]] if floor.any() else []),
        *([expression[cap] <= upper[cap]] if cap.any() else []),
    ]
