"""The loss as the adversary sees it: a function of a point in the ball."""

from dataclasses import dataclass

from torch import Tensor

from sroml.problems.geometry import Geometry
from sroml.problems.gradients import in_chunks
from sroml.problems.objective import Evaluation, Objective


@dataclass(frozen=True, eq=False)
class Adversary:
    objective: Objective
    geometry: Geometry
    seed: int

    def at(self, dates: Tensor, decisions: Tensor, points: Tensor) -> Evaluation:
        return self.objective.at(dates, decisions, points, self.geometry)

    def values(self, dates: Tensor, decisions: Tensor, points: Tensor) -> Tensor:
        """The loss alone, with no gradients."""

        def loss(dates: Tensor, decisions: Tensor, points: Tensor) -> tuple[Tensor]:
            outcomes = self.objective.outcomes(dates, self.geometry.moves(dates, points))
            return (self.objective.value(decisions, outcomes),)

        return in_chunks(loss, self.objective.numbers_per_row, dates, decisions, points)[0]

    def at_centre(self, dates: Tensor, decisions: Tensor) -> Evaluation:
        return self.at(dates, decisions, decisions.new_zeros(len(dates), len(self.objective.centre)))

    def linearised(self, dates: Tensor, decisions: Tensor) -> Tensor:
        """The worst point if the loss were linear in the parameters, as in equation (3.4)."""
        return self.geometry.steepest(dates, self.at_centre(dates, decisions).gradients)
