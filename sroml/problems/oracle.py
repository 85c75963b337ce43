"""The worst case of a loss at given decisions: its value, and the slopes that make cuts.

An oracle holds no state. Its answers are `Maxima` with the batch shape (rows, places): the distinct local
maxima that it knows at each row's decision, with the value −∞ in empty places. A caller hands them back
with the next decision, and the oracle climbs on from them.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from sroml.problems.adversary import Adversary
from sroml.problems.ascent import SAME_MAXIMUM, Ascents, Maxima
from sroml.problems.evolution import evolved
from sroml.problems.starts import fresh_starts

STARTS = 8  # in each search
KEPT = 5  # local maxima that follow the decision as it moves
# How exactly it is asked to climb, as shares of the sharpness: at first, at each step, and in later searches.
OPENING, FOLLOWING, SEARCHING = 6e-3, 2e-4, 5e-5


@dataclass(frozen=True, eq=False)
class Oracle:
    """Climbs from every maximum that it knows, and searches from fresh starts for others."""

    adversary: Adversary
    starts: int = STARTS

    name: ClassVar[str] = "minimax"
    confirmations: ClassVar[int] = 2  # searches in a row that must find nothing worse
    learns: ClassVar[bool] = True  # whether what a search finds improves its later answers

    def at(self, dates: Tensor, decisions: Tensor, points: Tensor | None = None) -> Maxima:
        """A first answer, with no ascent: at the given points, or else at the linearised worst ones."""
        points = self.adversary.linearised(dates, decisions) if points is None else points
        values, slopes, _ = self.adversary.at(dates, decisions, points)
        return Maxima(points[:, None], values[:, None], slopes[:, None])

    def follow(self, dates: Tensor, decisions: Tensor, known: Maxima, tolerances: Tensor) -> Maxima:
        """The answer to decisions near the last ones. Each maximum keeps its place."""
        return self._ascend(
            dates, decisions, known.points, known.values, tolerances, self.adversary.geometry.following_steps
        )

    def search(
        self, dates: Tensor, decisions: Tensor, known: Maxima, tolerances: Tensor, turn: int
    ) -> Maxima:
        """The highest maxima among those known and those reached from fresh starts, highest first."""
        starts = self._starts(dates, decisions, turn)
        unseen = Maxima(starts, starts.new_zeros(starts.shape[:2]), known.slopes)
        found = self.merge(dates, decisions, known, unseen, tolerances, self.adversary.geometry.search_steps)
        if not self.adversary.objective.has_steps:
            return found
        points = evolved(self.adversary, dates, decisions, found.points[:, 0], turn)
        return self.merge(dates, decisions, found, self.at(dates, decisions, points), tolerances)

    def merge(
        self,
        dates: Tensor,
        decisions: Tensor,
        known: Maxima,
        others: Maxima,
        tolerances: Tensor,
        steps: int = 0,
    ) -> Maxima:
        """The highest maxima at these decisions, from the points of two answers."""
        points, values = (
            torch.cat([known.points, others.points], 1),
            torch.cat([known.values, others.values], 1),
        )
        found = distinct(self._ascend(dates, decisions, points, values, tolerances, steps))
        order = found.values.argsort(dim=1, descending=True, stable=True)
        order = torch.nn.functional.pad(order, (0, KEPT))[:, :KEPT]  # a repeat of one counts as empty
        owner = torch.arange(len(dates), device=order.device)[:, None]
        return distinct(Maxima(*(part[owner, order] for part in found)))

    def worst_move(self, decision: Tensor, move: Tensor | None, turns: Iterable[int] = (0, 1)) -> Tensor:
        """The worst move found for the first date's decision (1, d), starting from a known one."""
        dates, geometry = self.adversary.objective.first, self.adversary.geometry
        points = None if move is None else geometry.retract(dates, geometry.points(dates, move))
        found = self.at(dates, decision, points)
        for turn in turns:
            found = self.search(
                dates, decision, found, SEARCHING * self.sharpness(dates, decision, found).abs(), turn
            )
        found = self.follow(dates, decision, found, SEARCHING * self.sharpness(dates, decision, found).abs())
        return geometry.moves(dates, found.points[0, found.values.argmax(1)])

    def sharpness(self, dates: Tensor, decisions: Tensor, found: Maxima) -> Tensor:
        """How much the worst generator found adds to the loss, as in equation (2.10)."""
        return found.values.amax(1) - self.adversary.objective.nominal_value(dates, decisions)

    def _starts(self, dates: Tensor, decisions: Tensor, turn: int) -> Tensor:
        return fresh_starts(self.adversary, dates, decisions, self.starts, turn)

    def _ascend(
        self, dates: Tensor, decisions: Tensor, points: Tensor, values: Tensor, tolerances: Tensor, steps: int
    ) -> Maxima:
        filled = values > -torch.inf
        owner = filled.nonzero()[:, 0]
        ascents = Ascents(dates[owner], decisions[owner], points[filled], tolerances[owner], owner)
        found = Maxima(points.clone(), values.clone(), points.new_zeros(*filled.shape, decisions.shape[1]))
        found.points[filled], found.values[filled], found.slopes[filled] = self.adversary.geometry.ascend(
            self.adversary.at, ascents, steps
        )
        return found


class LinearisedOracle(Oracle):
    """Answers as Algorithm 1 does, by equation (3.4). One search then checks the linearisation."""

    name = "first_order"
    confirmations = 1
    learns = False

    def follow(self, dates: Tensor, decisions: Tensor, known: Maxima, tolerances: Tensor) -> Maxima:
        found = Maxima(known.points.clone(), torch.full_like(known.values, -torch.inf), known.slopes.clone())
        for whole, first in zip(found, self.at(dates, decisions), strict=True):
            whole[:, :1] = first
        return found

    def _starts(self, dates: Tensor, decisions: Tensor, turn: int) -> Tensor:
        if turn == 0:
            return decisions.new_zeros(len(dates), 0, len(self.adversary.objective.centre))
        return fresh_starts(self.adversary, dates, decisions, self.starts // 2, turn)


class NominalOracle(Oracle):
    """For a ball of no size, where the fitted generator is the only one."""

    name = "nominal"
    confirmations = 0
    learns = False

    def at(self, dates: Tensor, decisions: Tensor, points: Tensor | None = None) -> Maxima:
        values, slopes = self.adversary.objective.at_nominal(dates, decisions)
        return Maxima(values.new_zeros(len(dates), 1, 0), values[:, None], slopes[:, None])

    def follow(self, dates: Tensor, decisions: Tensor, known: Maxima, tolerances: Tensor) -> Maxima:
        return self.at(dates, decisions)

    def search(
        self, dates: Tensor, decisions: Tensor, known: Maxima, tolerances: Tensor, turn: int
    ) -> Maxima:
        return known

    def sharpness(self, dates: Tensor, decisions: Tensor, found: Maxima) -> Tensor:
        return decisions.new_zeros(len(dates))


def distinct(found: Maxima) -> Maxima:
    """Only the highest of those that climbed the same hill."""
    points, values, _ = found
    if values.shape[1] == 1:
        return found
    products = points @ points.mT
    lengths = products.diagonal(dim1=1, dim2=2)
    near = lengths[:, None] + lengths[:, :, None] - 2 * products <= SAME_MAXIMUM * lengths[:, None]
    rank = values.argsort(dim=1, descending=True, stable=True).argsort(1)
    return found._replace(
        values=values.masked_fill((near & (rank[:, None] < rank[:, :, None])).any(2), -torch.inf)
    )
