"""The quadratic program behind each step of a solve: the worst of several planes, near a centre."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sroml.decisions.clarabel import solve_tightly
from sroml.decisions.dense_step import Model, Solved, dense_step
from sroml.decisions.limits import Limits
from sroml.decisions.region import Region

SLACK, EXACT = 0.05, 1e-14  # the share of its gain that a step may give up, in a series and alone
REACH = 100.0  # where decisions are unbounded, a bound covers this many units around the centre


@dataclass(frozen=True)
class Step:
    point: np.ndarray
    weights: np.ndarray  # of the planes; they sum to one
    bound: Callable[[], float]  # the worst plane plus the change in costs is nowhere in the region below this
    solved: Solved | None = None  # for the next step to start from


@dataclass(frozen=True, eq=False)
class Program:
    """Minimises max(offsets + slopes·δ) + costs + ½ δᵀ·metric·δ over the steps δ from a centre into a region.

    `units` is the usual size of each decision, and costs are rates·|w − holdings|. A polyhedral region
    goes to `dense_step`. Users' constraints, and the rare program on which that fails, go to Clarabel.
    """

    region: Region
    units: np.ndarray
    rates: np.ndarray
    holdings: np.ndarray

    @classmethod
    def without_costs(cls, region: Region) -> Program:
        zeros = np.zeros(len(region.labels))
        return cls(region, zeros + region.scale, zeros, zeros)

    def costs(self, point: np.ndarray) -> float:
        return float(self.rates @ np.abs(point - self.holdings)) if self._trades else 0.0

    def nearest(self, point: np.ndarray) -> np.ndarray | None:
        """The closest decision in the region, or None if it is empty. Costs must be zero."""
        start = point if self.region.custom or not self.region.distances else self._within_distances(point)
        return None if start is None else self._drawn_to(point, 1 / self.units.max() ** 2, start)

    def cheapest(self, start: np.ndarray) -> np.ndarray:
        """The decision that costs least to trade to, given a feasible one."""
        reach = max(np.abs(start - self.holdings).max(), self.units.max())
        found = self._drawn_to(start, 0.01 * self.rates.max() / reach, start)
        return start if found is None else found

    def _within_distances(self, point: np.ndarray) -> np.ndarray | None:
        """A feasible decision. Each distance in turn is made as short as the limits before it allow."""
        region, ones = self.region, np.ones(len(point))
        found = replace(self, region=replace(region, distances=())).nearest(point)
        for place, (centre, limit) in enumerate(region.distances):
            program = Program(replace(region, distances=region.distances[:place]), self.units, ones, centre)
            if found is not None and program.costs(found) > limit:
                found = program.cheapest(found)
                found = found if program.costs(found) <= limit + 1e-10 * self.units.max() else None
        return found

    def _drawn_to(self, centre: np.ndarray, stiffness: float, start: np.ndarray) -> np.ndarray | None:
        flat = np.zeros((1, len(centre))), np.zeros(1)
        step = self._step(centre, stiffness * np.eye(len(centre)), *flat, _start(start), EXACT)
        return None if step is None else step.point

    def step(
        self,
        centre: np.ndarray,
        metric: np.ndarray,
        slopes: np.ndarray,
        offsets: np.ndarray,
        last: Step | None = None,
    ) -> Step | None:
        """The minimiser from a feasible centre, or None if no solver finds it. `last` speeds it up."""
        return self._step(centre, metric, slopes, offsets, (last and last.solved) or _start(centre), SLACK)

    def _step(
        self,
        centre: np.ndarray,
        metric: np.ndarray,
        slopes: np.ndarray,
        offsets: np.ndarray,
        last: Solved,
        slack: float,
    ) -> Step | None:
        units, limits = self.units, self._limits
        scale = metric.diagonal() @ (units * units) / len(units)
        shrunk = units / scale
        model = Model(
            centre, units, metric * units * shrunk[:, None], slopes * shrunk, offsets / scale, scale
        )
        solved = None if self.region.custom else dense_step(limits, model, last, slack)
        if solved is None or not (total := solved.weights.sum()) > 0:
            return self._conic_step(model)
        weights = np.maximum(solved.weights, 0) / total

        def bound() -> float:
            far, (low, high) = REACH * max(1, np.abs(centre / units).max()) * units, self.region.box
            box = np.maximum(low, centre - far), np.minimum(high, centre + far)
            multipliers = solved.multipliers * (scale / total)
            return weights @ offsets + limits.least(
                weights @ slopes, multipliers, centre, box, self.region.budget
            )

        return Step(solved.point, weights, bound, solved)

    @cached_property
    def _trades(self) -> bool:
        return bool(self.rates.any())

    @cached_property
    def _limits(self) -> Limits:
        return Limits.of(self.region, self.rates, self.holdings, self.units)

    def _conic_step(self, model: Model) -> Step | None:
        import cvxpy as cp

        centre, units, metric, slopes, offsets, scale = model
        move, height = cp.Variable(len(centre)), cp.Variable()
        point = centre + cp.multiply(units, move)
        planes = offsets + slopes @ move <= height
        limits = [planes, *self.region.constraints(point)]
        change = height
        if self._trades:
            change = height + (self.rates @ cp.abs(point - self.holdings) - self.costs(centre)) / scale
        if _minimise(change + cp.quad_form(move, metric / 2, assume_PSD=True), limits) is None:
            return None
        weights = planes.dual_value / planes.dual_value.sum()

        def bound() -> float:
            least = _minimise(change, [*limits, move <= REACH, move >= -REACH])
            return -np.inf if least is None else scale * (least - 1e-9)

        return Step(
            self._limits.snapped(point.value, 1e-9 * units), np.where(weights > 1e-7, weights, 0), bound
        )


def _start(point: np.ndarray) -> Solved:
    return Solved(point, np.empty(0), np.empty(0))


def _minimise(objective: Any, limits: list[Any]) -> float | None:
    import cvxpy as cp

    problem = cp.Problem(cp.Minimize(objective), limits)
    solved = solve_tightly(problem) in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE)
    return np.asarray(problem.value).item() if solved else None
