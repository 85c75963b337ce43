"""The decision's side of the proximal bundle method, for one date.

Each step minimises the highest cut plus proximity·½·δᵀ·metric·δ. A trial that gains enough of what the cuts
predicted becomes the centre, which is a serious step. Any other trial only leaves its cuts: a null step.
"""

import numpy as np

from sroml.core.errors import InputError
from sroml.decisions.master import MasterProblem, Step
from sroml.problems.cuts import Cuts
from sroml.problems.metric import bfgs_update, evened_out

# Kiwiel's proximity control. A step's gain is judged as a share of its predicted decrease.
SERIOUS, AMPLE, DIRE = 0.05, 0.7, -2.0
LENGTHEN, SHORTEN, RETREAT = 1 / 3, 1.3, 10.0  # factors on the proximal parameter
LEAST_PROXIMITY, MOST_AT_A_KINK, MOST_PROXIMITY = 1e-9, 1e3, 1e18
LOOK_FURTHER = 1 / 5  # the bound tightens only once the cuts are known far from the centre
SMOOTH_CUTS = 5  # where more cuts meet, what looks like curvature is a kink, which they already describe
STALLS = 6  # steps in a row that predict no decrease above rounding, after which it gives up
IDLE_STEPS = 10  # steps in a row that predict too little to matter, after which the metric is suspect
UNBOUNDED = 1e9  # a step of this many units shows that there is no minimum


class Bundle:
    """The best decision so far (the centre), the cuts, and the metric, for a convex loss.

    Values leave out the costs that the master problem holds, except in `total` and `lower_bound`.
    """

    def __init__(self, master: MasterProblem, metric: np.ndarray, first: Cuts) -> None:
        self.master, self.first_metric, self.metric, self.proximity = master, metric, metric, 1.0
        self.centre, self.at_centre, self.value = first.points[0], first, first.values.max()
        self.cuts, self.gentlest = first.take(first.values > -np.inf), np.inf
        self.lower_bound, self.gap, self.predicted = -np.inf, np.inf, np.inf
        self.steps = self.stalls = self.idle = 0
        self.first_value, self.at_a_kink = self.value, False
        self.last: Step | None = None
        self._note_slope(first)

    @property
    def total(self) -> float:
        return self.value + self.master.cost(self.centre)

    @property
    def found(self) -> float:
        """The worst loss that the oracle reached at the centre. `value` is higher if a cut proves more."""
        return self.at_centre.values.max()

    def learn(self, cuts: Cuts) -> None:
        """Take in a new answer at the centre."""
        if cuts.values.max() > self.value + 2 * self.gap:
            self._forget_curvature()
        self.at_centre, self.cuts = cuts, self.cuts.joined(cuts)
        self.value = max(self.value, cuts.values.max())

    def propose(self, tolerance: float) -> np.ndarray | None:
        """The next decision to try, or None if none can beat the centre by more than the tolerance."""
        offsets = self._offsets()
        while not (
            step := self.master.step(
                self.centre, self.proximity * self.metric, self.cuts.slopes, offsets, self.last
            )
        ):
            if (proximity := self.proximity * RETREAT) > MOST_AT_A_KINK**2:
                return None
            self.proximity, self.last = proximity, None
        if np.abs(step.point / self.master.units).max() > UNBOUNDED:
            raise InputError(
                "The loss falls without limit on this feasible set. Bound it, as with sr.Box or sr.Leverage."
            )
        height = (offsets + self.cuts.slopes @ (step.point - self.centre)).max()
        self.predicted = self.master.cost(self.centre) - self.master.cost(step.point) - height
        self.stalls = self.stalls + 1 if self.predicted <= 1e-15 * abs(self.value) else 0
        self.last, self.cuts = step, self.cuts.pruned(step.weights, offsets)
        self._measure_gap(step, tolerance)
        return None if self.gap <= tolerance or self.stalls > STALLS else step.point

    def accepts(self, cuts: Cuts) -> bool:
        """Take in the answer at a trial, and say whether the step was serious."""
        self.steps += 1
        worst, trial, units = int(cuts.values.argmax()), cuts.points[0], self.master.units
        value, slope = cuts.values[worst], cuts.slopes[worst]
        if not np.isfinite(value + slope.sum()):  # outside the domain of a user's loss
            self._scale_proximity(RETREAT)
            return False
        self._note_slope(cuts)
        self._learn_curvature(cuts, worst)
        # The cuts may know better than an oracle that stopped short.
        gain = min(self.total - value - self.master.cost(trial), self.predicted)
        gain += 1e-14 * (abs(self.value) + np.abs(slope) @ np.abs(trial))
        if gain < SERIOUS * self.predicted:
            self.cuts = self.cuts.joined(cuts)
            if self.at_a_kink and gain < DIRE * self.predicted:
                self.proximity = min(self.proximity * SHORTEN, MOST_AT_A_KINK)
            return False
        if self.at_a_kink and gain > AMPLE * self.predicted:
            self._scale_proximity(LENGTHEN)
        self.cuts = self.cuts.without_duplicates(slope, units).joined(cuts)
        self.centre, self.at_centre, self.value = trial, cuts, value
        return True

    def contradicts_centre(self, cuts: Cuts) -> bool:
        """Whether these cuts lie too high at the centre to be believed. A convex loss's never do."""
        return False

    def _offsets(self) -> np.ndarray:
        """Each cut's height at the centre, relative to the centre's value."""
        heights = self.cuts.heights(self.centre)
        self.value = max(self.value, heights.max())
        return heights - self.value

    def _measure_gap(self, step: Step, tolerance: float) -> None:
        if self.predicted <= tolerance:  # before that, no bound could be close enough to be worth its time
            self.lower_bound = max(self.lower_bound, self.total + step.bound())
        self.gap = self.total - self.lower_bound
        if self.gap > tolerance and (self.stalls or (self.at_a_kink and self.predicted < tolerance / 3)):
            self._scale_proximity(LOOK_FURTHER)
        self.idle = self.idle + 1 if self.predicted <= tolerance < self.gap else 0
        if self.stalls == 2 or (self.idle + 1) % IDLE_STEPS == 0:
            self.metric = evened_out(self.metric, self.master.units)

    def _scale_proximity(self, factor: float) -> None:
        self.proximity = min(max(self.proximity * factor, LEAST_PROXIMITY), MOST_PROXIMITY)

    def _learn_curvature(self, cuts: Cuts, worst: int) -> None:
        metric = None
        if self.last is None or np.count_nonzero(self.last.weights) <= SMOOTH_CUTS:
            metric = bfgs_update(self.proximity * self.metric, self.at_centre, cuts, worst, self.master.units)
        self.metric, self.at_a_kink = (
            (self.metric, True) if metric is None else (metric / self.proximity, False)
        )

    def _forget_curvature(self) -> None:
        """What was learned while a much worse generator went unseen would mislead."""
        self.metric, self.proximity, self.stalls = self.first_metric, 1.0, 0

    def _note_slope(self, cuts: Cuts) -> None:
        steepness = np.abs(cuts.slopes[cuts.values.argmax()] * self.master.units).max()
        self.gentlest = min(self.gentlest, steepness)


class LocalBundle(Bundle):
    """For a loss that need not be convex. A cut then holds only near its own point, and there is no bound."""

    LOCALITY = 0.02  # a cut is lowered by at least this share of its squared distance in the metric
    MARGIN = 10.0  # the predicted decrease stands in for the gap, which it understates
    PATIENCE = 30  # null steps in a row

    null_steps = 0

    def propose(self, tolerance: float) -> np.ndarray | None:
        # Cuts cannot describe a jump, so null steps at one would never end. A kink takes one a decision.
        if self.null_steps <= self.PATIENCE + 2 * len(self.centre) and self.stalls <= STALLS:
            return super().propose(tolerance)
        self.gap = 0.0  # it can gain no more, and the global search goes on from here
        return None

    def accepts(self, cuts: Cuts) -> bool:
        serious = super().accepts(cuts)
        self.null_steps = 0 if serious else self.null_steps + 1
        return serious

    def learn(self, cuts: Cuts) -> None:
        if cuts.values.max() > self.found:  # the oracle had lagged, so the cuts were right
            self.proximity, self.stalls, self.null_steps = min(self.proximity, 1.0), 0, 0
        super().learn(cuts)

    def contradicts_centre(self, cuts: Cuts) -> bool:
        return bool(cuts.heights(self.centre)[cuts.values.argmax()] > self.found)

    def _offsets(self) -> np.ndarray:
        heights, away = self.cuts.heights(self.centre), self.centre - self.cuts.points
        distances = self.LOCALITY * self.proximity * (away @ self.metric * away).sum(1)
        return -np.maximum(np.abs(heights - self.value), distances)

    def _measure_gap(self, step: Step, tolerance: float) -> None:
        self.gap = self.MARGIN * self.predicted * max(self.proximity, 1)
