"""Algorithm 2 of Zhang and Li: two-timescale alternating minimax refinement. Line numbers are the paper's."""

from sroml.core.errors import check_count
from sroml.problems.algorithm import Game
from sroml.problems.oracle import STARTS
from sroml.problems.projected_gradient import Iterates, ProjectedGradient, onto_feasible_set


class Minimax(ProjectedGradient):
    """Algorithm 2: the adversary and the decision take turns.

    `Minimax(steps=12_000, decision_step=0.1, adversary_step=0.001)` is the published iteration. Without
    step sizes, the adversary climbs to a local maximum at each turn and `ProximalBundle` moves the decision.
    `starts` is the number of fresh starts in each search for a worse generator.
    """

    adversary_step: float | None = None
    starts: int = STARTS

    def _check(self) -> None:
        super()._check()
        check_count(self.starts, "Minimax's starts", most=1000)

    def step(self, game: Game, state: Iterates, rows: list[int]) -> Iterates:
        adversary, dates, w, epsilon = game.oracle.adversary, game.dates, state.decisions, state.points
        # Line 8: θ′ = θ + α·∇θ J(ω, θ), where θ is θ̂ + ε.
        epsilon = epsilon + adversary.at(dates, w, epsilon).gradients * (self.adversary_step or 0)
        # Line 9: θ = θ̂ + Π(θ′ − θ̂).
        epsilon = adversary.geometry.project(dates, epsilon)
        # Line 11: ω = Π(ω − α·∇ω J(ω, θ)).
        slopes = adversary.at(dates, w, epsilon).slopes
        w = onto_feasible_set(game, w - slopes * (self.decision_step or 0))
        return Iterates(state.k + 1, w, epsilon)
