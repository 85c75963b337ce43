"""The master problem behind each step of a solve: the highest of several cuts, near a centre."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from sroml.decisions.clarabel import solve_tightly
from sroml.decisions.polyhedral_step import Iterate, Model, polyhedral_step
from sroml.decisions.region import Distance, Region

SLACK, EXACT = 0.05, 1e-14  # the share of its gain that a step may give up, in a series and alone
REACH = 100.0  # where decisions are unbounded, a bound covers this many units around the centre


@dataclass(frozen=True)
class Step:
    point: np.ndarray
    weights: np.ndarray  # of the cuts; they sum to one
    bound: Callable[[], float]  # the highest cut plus the change in costs is nowhere in the region below this
    iterate: Iterate | None = None  # for the next step to start from


@dataclass(frozen=True, eq=False)
class MasterProblem:
    """Minimises max(offsets + slopes·δ) + costs + ½ δᵀ·metric·δ over the steps δ from a centre into a region.

    `units` is the usual size of each decision. `costs` are the terms of the loss that it holds exactly, in
    place of cuts. A polyhedral region goes to `polyhedral_step`. Users' constraints, and the rare problem
    on which that fails, go to Clarabel.
    """

    region: Region
    units: np.ndarray
    costs: tuple[Distance, ...] = ()

    @classmethod
    def over(cls, region: Region, costs: tuple[Distance, ...] = ()) -> MasterProblem:
        """With the units that the region's own limits suggest."""
        return cls(region, np.full(len(region.labels), region.scale), costs)

    def cost(self, point: np.ndarray) -> float:
        return sum([cost(point) for cost in self.costs], 0.0)

    def step(
        self,
        centre: np.ndarray,
        metric: np.ndarray,
        slopes: np.ndarray,
        offsets: np.ndarray,
        last: Step | None = None,
    ) -> Step | None:
        """The minimiser from a feasible centre, or None if no solver finds it. `last` speeds it up."""
        start = (last and last.iterate) or Iterate.at(centre)
        return self._solve(self._model(centre, metric, slopes, offsets), start, SLACK)

    def proximal_point(self, centre: np.ndarray, proximity: float, start: np.ndarray) -> np.ndarray | None:
        """The exact minimiser with no cuts. If the region has distances, `start` must be feasible."""
        size = len(centre)
        model = self._model(centre, proximity * np.eye(size), np.zeros((1, size)), np.zeros(1))
        step = self._solve(model, Iterate.at(start), EXACT)
        return None if step is None else step.point

    @cached_property
    def _priced(self) -> tuple[Region, np.ndarray]:
        return self.region.priced(self.costs, self.units)

    def _model(
        self, centre: np.ndarray, metric: np.ndarray, slopes: np.ndarray, offsets: np.ndarray
    ) -> Model:
        units = self.units
        scale = metric.diagonal() @ (units * units) / len(units)
        shrunk, prices = units / scale, self._priced[1] / scale
        return Model(
            centre, units, metric * units * shrunk[:, None], slopes * shrunk, offsets / scale, prices, scale
        )

    def _solve(self, model: Model, start: Iterate, slack: float) -> Step | None:
        iterate = None if self.region.custom else polyhedral_step(self._priced[0], model, start, slack)
        if iterate is None or not (total := iterate.weights.sum()) > 0:
            return self._conic_step(model)
        weights = np.maximum(iterate.weights, 0) / total
        bound = partial(self._dual_bound, model, weights, iterate.multipliers / total)
        return Step(iterate.point, weights, bound, iterate)

    def _dual_bound(self, model: Model, weights: np.ndarray, multipliers: np.ndarray) -> float:
        """The Lagrangian's least value over the box, with any budget kept exactly.

        By weak duality any weights and multipliers give a bound, so the step need not have been exact.
        """
        region, centre, units = self._priced[0], model.centre, model.units
        far, (low, high) = REACH * max(1, np.abs(centre / units).max()) * units, self.region.box
        low, high = np.maximum(low, centre - far), np.minimum(high, centre + far)
        slope = weights @ model.slopes / units
        ends = np.where(multipliers > 0, region.row_upper, region.row_lower)
        binding = np.isfinite(ends)
        pressures = model.prices + multipliers * binding
        edges = np.array([low, *np.sort(region.centres, 0).clip(low, high), high])
        rates = np.array([slope + pressures @ region.normals(edge, True) for edge in edges[:-1]])
        room = edges[1:] - edges[:-1]
        if self.region.budget is None:
            taken = room * (rates < 0)
        else:  # spend it on the cheapest stretches first
            order, taken = np.argsort(rates, None, kind="stable"), np.empty(room.shape)
            ordered = room.ravel()[order]
            taken.flat[order] = (self.region.budget - low.sum() - ordered.cumsum() + ordered).clip(0, ordered)
        best = low + taken.sum(0)
        values = region.values(best)
        change = slope @ (best - centre) + model.prices @ (values - region.values(centre))
        breach = multipliers[binding] @ (values - ends)[binding]
        return float(model.scale * (weights @ model.offsets + change + breach))

    def _conic_step(self, model: Model) -> Step | None:
        import cvxpy as cp

        move, height = cp.Variable(len(model.centre)), cp.Variable()
        point = model.centre + cp.multiply(model.units, move)
        cuts = model.offsets + model.slopes @ move <= height
        limits = [cuts, *self.region.constraints(point)]
        costs = sum(weights @ cp.abs(point - centre) for weights, centre in self.costs)
        change = height + (costs - self.cost(model.centre)) / model.scale
        if _minimise(change + cp.quad_form(move, model.metric / 2, assume_PSD=True), limits) is None:
            return None
        weights = cuts.dual_value / cuts.dual_value.sum()

        def bound() -> float:
            least = _minimise(change, [*limits, move <= REACH, move >= -REACH])
            return -np.inf if least is None else model.scale * (least - 1e-9)

        found = self._priced[0].snapped(point.value, 1e-9 * model.units)
        return Step(found, np.where(weights > 1e-7, weights, 0), bound)


def _minimise(objective: Any, limits: list[Any]) -> float | None:
    import cvxpy as cp

    problem = cp.Problem(cp.Minimize(objective), limits)
    solved = solve_tightly(problem) in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE)
    return np.asarray(problem.value).item() if solved else None
