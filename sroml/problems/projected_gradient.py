"""What the paper's two algorithms share: a fixed number of projected gradient steps of fixed size."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from sroml.core.errors import InputError, check_number
from sroml.decisions.projection import project
from sroml.problems.algorithm import Algorithm, Game, Status


class Iterates(NamedTuple):
    """The paper's k, ω and θ − θ̂, with a row for each date."""

    k: int
    decisions: Tensor
    points: Tensor


class ProjectedGradient(Algorithm):
    decision_step: float | None = None

    def _check(self) -> None:
        super()._check()
        sizes = {name: size for name, size in self.__getstate__().items() if name.endswith("_step")}
        if any(size is not None for size in sizes.values()):
            if self.steps is None or None in sizes.values():
                raise InputError(
                    f"{self!r} needs steps and {' and '.join(sizes)} together, or no step size at all."
                )
            for name, size in sizes.items():
                check_number(size, f"{type(self).__name__}'s {name}", least=0, strict=True)

    def init(self, game: Game) -> Iterates:
        # Line 5 of both: any feasible ω, and θ = θ̂. The draws of line 4 are the objective's.
        centre = game.oracle.adversary.objective.centre
        decisions = centre.new_tensor(np.array([start.decision for start in game.starts]))
        return Iterates(0, decisions, centre.new_zeros(len(decisions), len(centre)))

    def terminate(self, game: Game, state: Iterates, row: int) -> Status | None:
        # Line 6 of both: for k = 0 to K − 1.
        return "iteration limit" if state.k == self.steps else None


def onto_feasible_set(game: Game, decisions: Tensor) -> Tensor:
    """The projection Π of each row onto its own date's region."""
    pairs = zip(game.starts, decisions.cpu().numpy(), strict=True)
    nearest = [project(start.master.region, decision, start.decision) for start, decision in pairs]
    return decisions.new_tensor(np.array(nearest))
