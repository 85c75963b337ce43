"""The quadratic program behind each step of a solve: the worst of several planes, near a centre."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sroml.decisions.lifting import Lifted, lift
from sroml.decisions.region import Region

AWAKE = 30  # of the decisions pressed against a bound, this many still take part in a step
REACH = 100.0  # where decisions are unbounded, a bound covers this many units around the centre


@dataclass(frozen=True)
class Step:
    point: np.ndarray
    weights: np.ndarray  # of the planes; they sum to one
    bound: Callable[[], float]  # the worst plane plus the change in costs is nowhere in the region below this
    pressures: np.ndarray | None = None  # the limits' multipliers, bounds first; negative at a lower one


@dataclass(frozen=True, eq=False)
class Program:
    """Minimises max(offsets + slopes·δ) + costs + ½ δᵀ·metric·δ over the steps δ from a centre into a region.

    `units` is the usual size of each decision, and costs are rates·|w − holdings|. A polyhedral region is
    one dense program for DAQP, an active-set solver. Users' constraints, and the rare program on which
    DAQP fails, go to Clarabel through cvxpy.
    """

    region: Region
    units: np.ndarray
    rates: np.ndarray
    holdings: np.ndarray

    @classmethod
    def without_costs(cls, region: Region) -> "Program":
        zeros = np.zeros(len(region.labels))
        return cls(region, zeros + region.scale, zeros, zeros)

    def costs(self, point: np.ndarray) -> float:
        return float(self.rates @ np.abs(point - self.holdings))

    def nearest(self, point: np.ndarray) -> np.ndarray | None:
        """The closest decision in the region, or None if it is empty. Costs must be zero."""
        size = len(point)
        step = self.step(point, np.eye(size) / self.units.max() ** 2, np.zeros((1, size)), np.zeros(1))
        return None if step is None else step.point

    def step(
        self,
        centre: np.ndarray,
        metric: np.ndarray,
        slopes: np.ndarray,
        offsets: np.ndarray,
        last: Step | None = None,
    ) -> Step | None:
        """The minimiser, or None if the region is empty.

        In a large program, decisions that the `last` step pressed hard against their bounds sit this one out.
        """
        metric = metric * self.units * self.units[:, None]
        scale = metric.trace() / len(centre)
        scaled = centre, metric / scale, slopes * (self.units / scale), offsets / scale, scale
        dense = None if self.region.custom else self._dense_step(*scaled, last)
        return dense or self._conic_step(*scaled)

    def _resting(self, centre: np.ndarray, pressures: np.ndarray) -> np.ndarray:
        pressed = centre == np.where(pressures < 0, self.region.lower, self.region.upper)
        sizes = np.abs(pressures) * pressed
        return sizes > max(np.sort(sizes[pressed])[:AWAKE].max(initial=0), 1e-9)

    @cached_property
    def _lifted(self) -> Lifted:
        return lift(self.region, self.units, self.rates, self.holdings)

    def _dense_step(
        self,
        centre: np.ndarray,
        metric: np.ndarray,
        slopes: np.ndarray,
        offsets: np.ndarray,
        scale: float,
        last: Step | None,
    ) -> Step | None:
        lifted, size = self._lifted, len(centre)
        width, limits = lifted.rows.shape[1], len(lifted.lower)
        here = lifted.activity(centre)
        prices = lifted.prices / scale
        # DAQP needs curvature everywhere. A little on the added variables only shortens the step.
        hessian = np.zeros((width + 1, width + 1))
        hessian.flat[:: width + 2] = 1e-3 if prices.any() else 1e-8
        hessian[:size, :size] = metric
        hessian[-1, -1] = 0.1 / ((slopes * slopes) @ (1 / metric.diagonal()) + 1e-6).max()
        rows = np.zeros((len(lifted.rows) + len(slopes), width + 1))
        rows[: len(lifted.rows), :width] = lifted.rows
        rows[len(lifted.rows) :, :size] = slopes
        rows[len(lifted.rows) :, -1] = -1
        lower = np.concatenate([lifted.lower - here, np.full(len(slopes), -np.inf)])
        upper = np.concatenate([lifted.upper - here, -offsets])
        linear = np.append(prices, 1)
        if size < 2 * AWAKE or last is None or last.pressures is None:
            found = _solve(hessian, linear, rows, lower, upper)
        elif lifted.anchors:
            found = _solve(hessian, linear, rows, lower, upper, np.pad(last.pressures, (0, len(slopes))))
        else:
            found = _solve_awake(
                hessian, linear, rows, lower, upper, self._resting(centre, last.pressures[:size])
            )
        if found is None:
            return None
        solved, multipliers = found
        total = multipliers[limits:].sum()
        if not total > 0:
            return None
        weights = multipliers[limits:].clip(0) / total

        def bound() -> float:
            gradient = prices.copy()
            gradient[:size] += weights @ slopes
            return scale * (
                weights @ offsets + lifted.least(gradient, multipliers[width:limits] / total, here, REACH)
            )

        return Step(
            self._snapped(centre + self.units * solved[:size], 1e-11), weights, bound, multipliers[:limits]
        )

    def _conic_step(
        self, centre: np.ndarray, metric: np.ndarray, slopes: np.ndarray, offsets: np.ndarray, scale: float
    ) -> Step | None:
        import cvxpy as cp

        move, height = cp.Variable(len(centre)), cp.Variable()
        point = centre + cp.multiply(self.units, move)
        planes = offsets + slopes @ move <= height
        limits = [planes, *self.region.constraints(point)]
        model = height
        if self.rates.any():
            model = height + (self.rates @ cp.abs(point - self.holdings) - self.costs(centre)) / scale
        if _minimise(model + cp.quad_form(move, metric / 2, assume_PSD=True), limits) is None:
            return None
        weights = planes.dual_value / planes.dual_value.sum()

        def bound() -> float:
            least = _minimise(model, [*limits, move <= REACH, move >= -REACH])
            return -np.inf if least is None else scale * (least - 1e-9)

        return Step(self._snapped(point.value, 1e-9), np.where(weights > 1e-7, weights, 0), bound)

    def _snapped(self, point: np.ndarray, rounding: float) -> np.ndarray:
        """Bounds hold exactly, and a position that is not traded does not move by a rounding error."""
        for kink in (*self._lifted.anchors, self.region.lower, self.region.upper):
            point = np.where(np.abs(point - kink) <= rounding * self.units, kink, point)
        return point.clip(self.region.lower, self.region.upper)


def _solve(
    hessian: np.ndarray,
    linear: np.ndarray,
    rows: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    guess: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray] | None:
    """DAQP's solution and its multipliers (bounds, then rows), starting from a guess at those."""
    import daqp

    equal = np.where(lower == upper, 5, 0).astype(np.intc)
    # The tighter tolerance can cycle among nearly parallel planes.
    for options in ({"primal_tol": 1e-12, "dual_start": guess}, {"primal_tol": 1e-10}):
        solved, _, status, details = daqp.solve(
            hessian, linear, rows, upper, lower, equal, iter_limit=50 * len(upper), **options
        )
        if status == 1:
            return solved, details["lam"]
    return None


def _solve_awake(
    hessian: np.ndarray,
    linear: np.ndarray,
    rows: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    resting: np.ndarray,
) -> tuple[np.ndarray, np.ndarray] | None:
    """`_solve` with the resting variables held at zero."""
    free = np.append(~resting, True)  # the last variable, the planes' height, has no bounds
    kept = np.append(~resting, np.ones(len(rows), dtype=bool))
    found = _solve(
        hessian[np.ix_(free, free)], linear[free], rows.compress(free, 1), lower[kept], upper[kept]
    )
    if found is None:
        return None
    solved, of_rows = np.zeros(len(free)), found[1][free.sum() - 1 :]
    solved[free] = found[0]
    return solved, np.append(-(hessian @ solved + linear + of_rows @ rows)[:-1], of_rows)


def _minimise(objective: Any, limits: list[Any]) -> float | None:
    import cvxpy as cp

    problem = cp.Problem(cp.Minimize(objective), limits)
    for tolerance in (1e-11, 1e-8):
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                problem.solve(
                    solver=cp.CLARABEL, tol_feas=tolerance, tol_gap_abs=tolerance, tol_gap_rel=tolerance
                )
        except cp.SolverError:
            continue
        if problem.status in (cp.OPTIMAL, cp.INFEASIBLE):
            break
    return np.asarray(problem.value).item() if problem.status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE) else None
