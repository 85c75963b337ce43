"""The decision's side of a solve, for one date: a variable-metric proximal bundle method.

Each generator met leaves a tangent plane of its loss. For a convex loss every plane lies below the worst-case
loss everywhere, so the planes both guide the next step and prove the lower bound.
"""

import numpy as np

from sroml.core.errors import InputError
from sroml.decisions.program import Program, Step

CROWDED = 5
STIFFEST = 1e18
SHARPEST = 1e3  # one step may show a bend this many times the metric's whole; a sharper one is a kink


class Bundle:
    """The best decision so far (the centre), the planes, and a metric that learns the curvature.

    Values leave out trading costs, except in `total` and `lower_bound`.
    """

    def __init__(self, program: Program, start: np.ndarray, metric: np.ndarray, convex: bool) -> None:
        self.program, self.centre, self.metric, self.convex = program, start, metric, convex
        self.value, self.lower_bound, self.gap, self.promise = -np.inf, -np.inf, np.inf, np.inf
        self.stiffness, self.steps, self.stalls, self.kinked = 1.0, 0, 0, False
        self.idle = 0  # steps in a row that promised nothing, and left the gap open
        self.opening_metric, self.gentlest = metric, np.inf  # the least that the loss has sloped, in units
        self.puzzled = False  # the last plane lies too high at the centre to be believed
        self.doubt = np.inf if convex else 0.0  # a plane this far above the loss found is still believed
        self.last: Step | None = None
        # Rows of [value, slope, point]: all the planes, and those of the generators held at the centre.
        self.planes = self.held = np.empty((0, 1 + 2 * len(start)))

    @property
    def total(self) -> float:
        return self.value + self.program.costs(self.centre)

    @property
    def found(self) -> float:
        """The worst loss that the adversary reached at the centre."""
        return self.held[:, 0].max()

    @property
    def slope(self) -> np.ndarray:
        return self.held[self.held[:, 0].argmax(), 1 : 1 + len(self.centre)]

    def learn(self, values: np.ndarray, slopes: np.ndarray) -> None:
        """Take in the losses of some generators at the centre. An empty place has the value −∞."""
        if not self.convex and len(self.held) and values.max() > self.found + self.doubt:
            self.stiffness, self.stalls = min(self.stiffness, 1.0), 0  # it was the adversary that had lagged
        self.held = self._add(self.centre, values, slopes)
        if values.max() > self.value + 2 * self.gap:  # the steps that led here were too bold
            self.metric, self.stiffness, self.stalls = self.opening_metric, 1.0, 0
        self.value = max(self.value, values.max())

    def propose(self, tolerance: float) -> np.ndarray | None:
        """The next decision to try, or None if none can beat the centre by more than the tolerance."""
        if not self.convex and tolerance < np.inf:
            self.doubt = 3 * tolerance
        slopes, offsets = self._model()
        step = self.last = self.program.step(
            self.centre, self.stiffness * self.metric, slopes, offsets, self.last
        )
        if step is None:
            self.stiffness *= 10
            return self.centre if self.stiffness < 1e6 else None
        height = (offsets + slopes @ (step.point - self.centre)).max()
        self.promise = self.program.costs(self.centre) - self.program.costs(step.point) - height
        if self.convex and self.promise <= tolerance:
            self.lower_bound = max(self.lower_bound, self.total + step.bound())
        # Without convexity no bound exists, and what the planes still promise must do.
        self.gap = (
            self.total - self.lower_bound if self.convex else 10 * self.promise * max(self.stiffness, 1)
        )
        self.stalls = self.stalls + 1 if self.promise <= 1e-15 * abs(self.value) else 0
        if (
            self.convex
            and self.gap > tolerance
            and (self.stalls or (self.kinked and self.promise < tolerance / 3))
        ):
            self.stiffness = max(self.stiffness / 5, 1e-9)  # look further, which tightens the bound
        self.idle = self.idle + 1 if self.promise <= tolerance < self.gap else 0
        if self.convex and (self.stalls == 2 or self.idle % 10 == 9):
            self._even_out_metric()
        self.steps += 1
        if np.abs(step.point / self.program.units).max() > 1e9:
            raise InputError(
                "The loss falls without limit on this feasible set. Bound it, as with sr.Box or sr.Leverage."
            )
        if len(offsets) > (room := 20 + min(3 * len(self.centre), 500)):
            needed = step.weights > 0
            needed[-room // 2 :] = needed[np.argsort(offsets)[-room // 4 :]] = True
            self.planes = self.planes[needed]
        return None if self.gap <= tolerance or self.stalls > 6 else step.point

    def judge(self, trial: np.ndarray, values: np.ndarray, slopes: np.ndarray) -> bool:
        """Take in the same generators' losses at the trial, and say whether it became the centre."""
        worst, self.puzzled = int(values.argmax()), False
        if not np.isfinite(values[worst] + slopes[worst].sum()):  # outside the domain of a user's loss
            self.stiffness = min(10 * self.stiffness, STIFFEST)
            return False
        planes = self._add(trial, values, slopes)
        # Where many planes meet, what looks like curvature is a kink, which the planes already describe.
        crowded = self.last is not None and np.count_nonzero(self.last.weights) > CROWDED
        smooth = not crowded and self._learn_curvature(self.held[worst], planes[worst])
        self.kinked = not smooth
        gain = self.total - values[worst] - self.program.costs(trial)
        gain = min(gain, self.promise)  # the planes may know better than an adversary that stopped short
        rounding = 1e-14 * (abs(self.value) + np.abs(slopes[worst]) @ np.abs(trial))
        if gain < 0.05 * self.promise - rounding:
            at_centre = values[worst] + slopes[worst] @ (self.centre - trial)
            self.puzzled = not self.convex and at_centre > self.found + self.doubt
            if self.puzzled:  # this plane will be lowered, so only a shorter step avoids the trial
                self.stiffness = min(4 * self.stiffness, STIFFEST)
            elif not smooth and gain < -2 * self.promise:
                self.stiffness = min(self.stiffness * 1.3, 1e3)
            return False
        if not smooth and gain > 0.7 * self.promise - rounding:
            self.stiffness = max(self.stiffness / 3, 1e-9)
        self.centre, self.held = trial, planes
        self.value = values[worst]
        self._forget_twins(slopes[worst], int((values > -np.inf).sum()))
        return True

    def _add(self, point: np.ndarray, values: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        planes = np.empty((len(values), self.planes.shape[1]))
        planes[:, 0], planes[:, 1 : 1 + len(point)], planes[:, 1 + len(point) :] = values, slopes, point
        self.planes = np.concatenate([self.planes, planes[values > -np.inf]])
        self.gentlest = min(self.gentlest, np.abs(slopes[values.argmax()] * self.program.units).max())
        return planes

    def _forget_twins(self, slope: np.ndarray, newest: int) -> None:
        """Older planes that all but equal the centre's add nothing, and would blur the last digits."""
        units = self.program.units
        apart = np.abs(self.planes[:, 1 : 1 + len(slope)] - slope) @ units > 1e-4 * (np.abs(slope) @ units)
        apart[-newest:] = True
        self.planes = self.planes[apart]

    def _model(self) -> tuple[np.ndarray, np.ndarray]:
        """Each plane's slope, and its height at the centre relative to the centre's value."""
        size = len(self.centre)
        slopes, away = self.planes[:, 1 : 1 + size], self.centre - self.planes[:, 1 + size :]
        heights = self.planes[:, 0] + (slopes * away).sum(1)
        # A plane may prove the centre worse than the adversary had found.
        self.value = max(self.value, heights.max(where=heights <= self.found + self.doubt, initial=-np.inf))
        if self.convex:
            return slopes, heights - self.value
        # Otherwise a plane holds only near its own point, and is lowered with the distance.
        distance = 0.02 * self.stiffness * (away @ self.metric * away).sum(1)
        return slopes, -np.maximum(np.abs(heights - self.value), distance)

    def _learn_curvature(self, before: np.ndarray, after: np.ndarray) -> bool:
        """A BFGS update, if the loss between two planes of one generator looks like a parabola."""
        size = len(self.centre)
        change, step = after[1 : 1 + size] - before[1 : 1 + size], after[1 + size :] - before[1 + size :]
        bend, rise = change @ step, after[0] - before[0] - before[1 : 1 + size] @ step
        if not abs(rise - bend / 2) < 0.15 * bend + 1e-14 * abs(after[0]):
            return False
        expected = self.stiffness * (self.metric @ step)
        stiff = expected @ step
        if not (bend > 1e-6 * stiff > 0):
            return False
        share = min(max(bend, 0.1 * stiff), 10 * stiff)
        if share != bend:  # Powell's damping, both ways
            change = expected + (change - expected) * ((share - stiff) / (bend - stiff))
        squares = self.program.units**2
        if change**2 @ squares > SHARPEST * share * self.stiffness * (self.metric.diagonal() @ squares):
            return False
        self.metric = (
            self.metric
            + (np.outer(change, change / share) - np.outer(expected, expected / stiff)) / self.stiffness
        )
        return True

    def _even_out_metric(self) -> None:
        """Curvatures many orders apart, left by kinks or by steeper ground, make the steps inexact."""
        areas = np.outer(self.program.units, self.program.units)
        sizes, directions = np.linalg.eigh(self.metric * areas)
        usual = np.quantile(np.abs(sizes), 0.4)
        self.metric = directions * sizes.clip(usual / 100, usual * 100) @ directions.T / areas
