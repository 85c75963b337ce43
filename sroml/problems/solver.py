"""Solving a batch of dates in convex regions, with the adversary that rho calls for on each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sroml.decisions.losses import BaseLoss
from sroml.decisions.master import MasterProblem
from sroml.problems.adversary import Adversary
from sroml.problems.algorithm import Algorithm, Game, Status, iterate
from sroml.problems.first_order import FirstOrder
from sroml.problems.initialisation import Start, initialise, start_at
from sroml.problems.minimax import Minimax
from sroml.problems.oracle import STARTS, LinearisedOracle, NominalOracle, Oracle
from sroml.problems.projected_gradient import ProjectedGradient
from sroml.problems.proximal_bundle import ProximalBundle

LINEAR = 0.06  # the relative change in the gradient up to which the linearisation counts as accurate
RESCALE = (
    1e-3  # a loss this far below its scale at the start needs its curvature and tolerance measured again
)


@dataclass(frozen=True, eq=False)
class Answer:
    """One date's result. The fields from `nominal_loss` on are those of `Solution`."""

    decision: np.ndarray
    slope: np.ndarray  # of the worst loss at the decision
    master: MasterProblem
    scale: float  # how much the loss varies among good decisions
    is_rescaled: bool  # that proved far less than at the start, so the tolerances and curvature were off
    excess: float  # the share by which the search had strayed outside the ball
    nominal_loss: float
    worst_case_loss: float
    lower_bound: float
    converged: bool
    status: Status
    iterations: int
    algorithm: str
    move: Tensor | None
    threshold: float = 0.0
    heuristic: bool = False


@dataclass(frozen=True, eq=False)
class Solver:
    """`adversary` faces the terms of `loss` that the master problems do not hold."""

    adversary: Adversary
    loss: BaseLoss
    algorithm: Algorithm
    tick: Callable[[], Any]

    def solve(self, rows: list[int], masters: list[MasterProblem]) -> list[Answer]:
        """The answer for each of the objective's dates in `rows`, in its own master problem."""
        adversary, rho = self.adversary, self.adversary.geometry.radius
        dates = torch.tensor(rows, device=adversary.objective.theta.device)
        starts = initialise(adversary.objective, dates, masters)
        if not rho:
            return self._run(NominalOracle, dates, starts)
        limits = thresholds(adversary, dates, starts)
        if isinstance(self.algorithm, ProjectedGradient):
            linear = [isinstance(self.algorithm, FirstOrder)] * len(rows)
        else:
            linear = [rho <= limit for limit in limits]
        answers: dict[int, Answer] = {}
        for oracle in (LinearisedOracle, Oracle):
            if chosen := [at for at in range(len(rows)) if linear[at] == (oracle is LinearisedOracle)]:
                answers |= zip(
                    chosen, self._run(oracle, dates[chosen], [starts[at] for at in chosen]), strict=True
                )
            for at in chosen:
                if linear[at] and not answers[at].converged and isinstance(self.algorithm, ProximalBundle):
                    linear[at], limits[at] = False, float(np.nextafter(rho, 0))  # the search refuted it
        return [replace(answers[at], threshold=limit) for at, limit in enumerate(limits)]

    def resume(
        self, row: int, masters: list[MasterProblem], decisions: list[np.ndarray], earlier: Answer
    ) -> list[Answer]:
        """One date's answers from given decisions, and from the worst generator of an earlier answer."""
        objective, geometry = self.adversary.objective, self.adversary.geometry
        dates, points = (objective.first + row).expand(len(masters)), None
        if earlier.move is not None:
            points = geometry.retract(dates, geometry.points(dates, earlier.move.expand(len(dates), -1)))
        starts = start_at(objective, dates, masters, decisions)
        return self._run(Oracle if geometry.radius else NominalOracle, dates, starts, points)

    def with_objective(self, **changes: Any) -> Solver:
        objective = replace(self.adversary.objective, **changes)
        return replace(self, adversary=replace(self.adversary, objective=objective))

    @property
    def is_published(self) -> bool:
        return isinstance(self.algorithm, ProjectedGradient) and self.algorithm.decision_step is not None

    def _run(
        self, kind: type[Oracle], dates: Tensor, starts: list[Start], points: Tensor | None = None
    ) -> list[Answer]:
        algorithm = self.algorithm
        count = algorithm.starts if isinstance(algorithm, Minimax | ProximalBundle) else STARTS
        game = Game(kind(self.adversary, count), dates, starts, points)
        if self.is_published:
            return self._as_published(algorithm, game)
        return self._by_bundle(ProximalBundle(algorithm.steps), game)

    def _as_published(self, algorithm: Algorithm, game: Game) -> list[Answer]:
        """The paper's iteration proves nothing, so its last decision is searched and bounded in place."""
        whole = self.with_objective(loss=self.loss).adversary
        last, statuses = iterate(
            algorithm, replace(game, oracle=replace(game.oracle, adversary=whole)), self.tick
        )
        ends = [
            start._replace(decision=w)
            for start, w in zip(game.starts, last.decisions.cpu().numpy(), strict=True)
        ]
        answers = self._by_bundle(
            ProximalBundle()._with(steps=0), replace(game, starts=ends, points=last.points)
        )
        return [
            replace(answer, status=status, iterations=last.k)
            for answer, status in zip(answers, statuses, strict=True)
        ]

    def _by_bundle(self, method: ProximalBundle, game: Game) -> list[Answer]:
        state, statuses = iterate(method, game, self.tick)
        objective, bundles = self.adversary.objective, [date.bundle for date in state.dates]
        centres = objective.theta.new_tensor(np.array([bundle.centre for bundle in bundles]))
        highest = state.known.points[
            torch.arange(len(bundles), device=centres.device), state.known.values.argmax(1)
        ]
        points, excess = self.adversary.geometry.checked(game.dates, highest)
        worst = centres.new_tensor([bundle.found for bundle in bundles])
        if (moved := (points != highest).any(1)).any():
            worst[moved] = self.adversary.at(game.dates[moved], centres[moved], points[moved]).values
        moves, nominal = (
            self.adversary.geometry.moves(game.dates, points),
            objective.nominal_value(game.dates, centres),
        )
        hurt = (worst > nominal) & bool(objective.movable)
        answers = []
        for row, (date, bundle) in enumerate(zip(state.dates, bundles, strict=True)):
            cost = bundle.master.cost(bundle.centre)
            loss = (worst if hurt[row] else nominal)[row].item() + cost
            answer = Answer(
                decision=bundle.centre,
                slope=bundle.at_centre.slopes[bundle.at_centre.values.argmax()],
                master=bundle.master,
                scale=date.local_scale,
                is_rescaled=max(abs(loss), bundle.gentlest)
                < RESCALE * min(date.scale, abs(bundle.first_value)),
                excess=excess[row].item(),
                nominal_loss=nominal[row].item() + cost,
                worst_case_loss=loss,
                lower_bound=float(min(bundle.lower_bound, loss)),
                converged=statuses[row] == "converged",
                status=statuses[row],
                iterations=bundle.steps,
                algorithm=game.oracle.name,
                move=moves[row].clone() if hurt[row] else None,
            )
            answers.append(answer)
        return answers


def thresholds(adversary: Adversary, dates: Tensor, starts: list[Start]) -> list[float]:
    """The radius at which the gradient along the linearised adversary's ray has changed by `LINEAR`.

    The radii tried are set by how much the loss varies among decisions, and not by rho.
    """
    if adversary.objective.has_steps:
        return [0.0] * len(starts)
    decisions = adversary.objective.theta.new_tensor(np.array([start.decision for start in starts]))
    scales, gradients = (
        decisions.new_tensor([start.scale for start in starts]),
        adversary.at_centre(dates, decisions).gradients,
    )
    ray = replace(adversary.geometry, radius=1e-3).steepest(dates, gradients) / 1e-3
    rate = (gradients * ray).sum(1)
    ladder = 8.0 ** torch.arange(-4, 2, dtype=rate.dtype, device=rate.device)
    found, going = torch.full_like(rate, torch.inf).masked_fill(rate <= 0, 0), (rate > 0).nonzero()[:, 0]
    for rung in ladder:
        if not len(going):
            break
        radius = rung * scales[going] / rate[going]
        moved = adversary.at(dates[going], decisions[going], radius[:, None] * ray[going]).gradients
        change = (moved - gradients[going]).norm(dim=1) / gradients[going].norm(dim=1)
        bent = change > (LINEAR / 3 if rung < ladder[-1] else 1e-9)
        found[going[bent]] = (radius * LINEAR / change)[bent]
        going = going[~bent]
    return found.tolist()
