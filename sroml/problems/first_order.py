"""Algorithm 1 of Zhang and Li: first-order worst-case sampler refinement. Line numbers are the paper's."""

from sroml.problems.algorithm import Game
from sroml.problems.projected_gradient import Iterates, ProjectedGradient, onto_feasible_set


class FirstOrder(ProjectedGradient):
    """Algorithm 1: the adversary linearises the loss at the fitted parameters. It serves for a small rho.

    `FirstOrder(steps=..., decision_step=...)` is the published iteration. Without a step size,
    `ProximalBundle` moves the decision against this adversary.
    """

    def step(self, game: Game, state: Iterates, rows: list[int]) -> Iterates:
        adversary, dates, w = game.oracle.adversary, game.dates, state.decisions
        # Line 7: g = ∇θ J(ω, θ̂).
        g = adversary.at_centre(dates, w).gradients
        # Lines 8 to 12: ε = ρ·sign(g)·|g|^(q−1) / ‖g‖^(q−1), or zero if g is.
        epsilon = adversary.geometry.steepest(dates, g)
        # Lines 13 and 14: ω = Π(ω − α·∇ω J(ω, θ̂ + ε)).
        slopes = adversary.at(dates, w, epsilon).slopes
        w = onto_feasible_set(game, w - slopes * (self.decision_step or 0))
        return Iterates(state.k + 1, w, epsilon)
