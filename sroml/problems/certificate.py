"""Upper bounds on a decision's loss under the true generator."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sroml.core.declaration import Declaration
from sroml.core.errors import check_choice, check_count, check_number
from sroml.decisions.outcomes import AffineOutcomes, Latent, Outcomes
from sroml.problems.compiled import CompiledProblem
from sroml.problems.gradients import differentiate
from sroml.problems.objective import Objective
from sroml.problems.oracle import Oracle

SECTIONS = 40  # the fresh draws are cut into this many parts to measure their error
SKEWED = 1.0  # parts more skewed than this are too small for the central limit theorem
MOST_NUMBERS = 5_000_000  # up to which the draws grow by themselves
SEARCHING = 2000  # fresh draws on which the worst generator is searched for again
CONSTANTS = ("decision", "outcome", "latent")


class Certificate(Declaration):
    """Two upper bounds on the true loss. Both hold only if the ball covers the true generator.

    Attributes:
        bound: Theorem A.1 of the paper, with the unknown slack set to zero.
        fresh_bound: The worst-case loss on fresh draws plus its one-sided confidence margin. It is far
            tighter, and rests on the central limit theorem in place of Lipschitz constants.
        empirical: That worst-case loss itself.
        constants: Each Lipschitz constant, and whether it was given, derived or estimated.
        failed_assumptions: Where this problem departs from the theorem, so that `bound` is only a guide.
    """

    bound: float
    fresh_bound: float
    empirical: float
    delta: float
    draws: int
    constants: pd.DataFrame
    failed_assumptions: tuple[str, ...]

    def __repr__(self) -> str:
        constants = ", ".join(
            f"{name} {row['value']:.3g} ({row['source']})" for name, row in self.constants.iterrows()
        )
        return "\n".join(
            [
                "If the ball covers the true generator, "
                f"then with probability {1 - self.delta:.4g} the true loss is at most",
                f"  {self.fresh_bound:>12.6g}  by {self.draws:,} fresh draws, "
                f"whose worst-case loss is {self.empirical:.6g}",
                f"  {self.bound:>12.6g}  by Theorem A.1",
                f"Lipschitz constants: {constants}.",
                *self.failed_assumptions,
            ]
        )


@torch.no_grad()
def certify(
    compiled: CompiledProblem,
    chosen: np.ndarray,
    move: Tensor | None,
    delta: float,
    draws: int | None,
    given: dict[str, float],
) -> Certificate:
    """For a decision, and the `move` (1, movable) that was worst for it on the solve's own draws."""
    from scipy.stats import t

    check_number(delta, "delta", least=0, most=1, strict=True)
    for name, value in given.items():
        check_choice(name, "A key of lipschitz", CONSTANTS)
        check_number(value, f"lipschitz[{name!r}]", least=0)
    count = min(10 * compiled.options.count, 20_000) if draws is None else draws
    count = max(check_count(count, "draws"), 10 * SECTIONS)
    numbers = len(compiled.outcome_labels) * compiled.options.horizon * len(compiled.mix)
    most = MOST_NUMBERS // numbers if draws is None else count
    (region,), decision = compiled.regions, compiled.model.theta.new_tensor(chosen)[None]
    if compiled.objective().movable:  # the wide search needs fewer draws than the last climb
        move = Oracle(compiled.adversary(_fresh(compiled, min(count, SEARCHING)))).worst_move(decision, move)
    while True:
        objective = _fresh(compiled, count)
        if objective.movable:
            move = Oracle(compiled.adversary(objective)).worst_move(decision, move, turns=())
        worst = objective.outcomes(objective.first, move)
        empirical = objective.value(decision, worst).item()
        error, skewness = _sampling_error(objective, decision, move, empirical)
        if skewness <= SKEWED or 4 * count > most:
            break
        count *= 4

    low, high = region.box
    radius = float(np.linalg.norm(np.maximum(-low, high)))
    if (low >= 0).all() and region.budget is not None:
        radius = min(radius, region.budget)
    failed = _failed_assumptions(objective, radius)
    constants = _constants(objective, worst, move, decision, radius, given)
    in_decision, in_outcome, in_latent = constants["value"]
    # Fresh draws are independent of the decision, so it alone covers an unbounded set well enough.
    meshes = radius * np.logspace(-8, 0, 200) if 0 < radius < math.inf else np.zeros(1)
    log_cover = len(low) * np.log1p(2 * radius / meshes) if meshes.any() else 0
    margin = (
        in_outcome * in_latent * np.sqrt(2 * (log_cover - math.log(delta)) / count) + 2 * in_decision * meshes
    )
    # Rare large losses make a mean look both low and precise. This is the Cornish-Fisher allowance for that.
    quantile = t.ppf(1 - delta, SECTIONS - 1)
    fresh = empirical + error * (quantile + skewness * (2 * quantile**2 + 1) / (6 * SECTIONS**0.5))
    return Certificate(
        empirical + float(margin.min()), float(fresh), empirical, delta, count, constants, failed
    )


def _fresh(compiled: CompiledProblem, count: int) -> Objective:
    return compiled.objective(latent=compiled.draw(count, "certificate", independent=True))


def _sampling_error(
    objective: Objective, decision: Tensor, move: Tensor | None, whole: float
) -> tuple[float, float]:
    """The standard error of the loss on all the draws, and a cautious estimate of its parts' skewness."""
    sections = [
        replace(objective, latent=Latent(part)) for part in objective.latent.values.tensor_split(SECTIONS)
    ]
    parts = np.array([part.value(decision, part.outcomes(objective.first, move)).item() for part in sections])
    if not (spread := parts.std()):
        return 0.0, 0.0
    skewness = (((parts - parts.mean()) / spread) ** 3).mean() + (
        6 / SECTIONS
    ) ** 0.5  # and its standard error
    return np.sqrt(np.square(parts - whole).sum() / (SECTIONS - 1) / SECTIONS), max(skewness, 0)


def _failed_assumptions(objective: Objective, radius: float) -> tuple[str, ...]:
    failed = [f"{term!r} {term.theorem_caveat}." for _, term in objective.loss.terms if term.theorem_caveat]
    if objective.model.theorem_caveat:
        failed.append(f"{type(objective.model).__name__} {objective.model.theorem_caveat}.")
    if radius == math.inf:
        failed.append(
            "The feasible set is unbounded, so the bound is for this decision and not for all at once."
        )
    return tuple(failed)


def _constants(
    objective: Objective,
    worst: Outcomes,
    move: Tensor | None,
    decision: Tensor,
    radius: float,
    given: dict[str, float],
) -> pd.DataFrame:
    """Estimates are the steepest slopes met at the decision, among the worst generator's draws."""
    draws = worst.values[0]
    in_outcome = differentiate(lambda y: objective.loss.value(decision[0], Outcomes(y)), draws)[1].norm(
        dim=1
    ).max() * len(draws)
    shares = torch.stack([part[: len(draws) // SECTIONS] for part in draws.tensor_split(SECTIONS)])
    pieces = shares if any(not term.paired for _, term in objective.loss.terms) else draws[:, None]
    in_decision = differentiate(
        lambda w: objective.loss.value(w, Outcomes(pieces)), decision.expand(len(pieces), -1)
    )[1]
    estimated = {
        "decision": in_decision.nan_to_num().norm(dim=1).max().item(),
        "outcome": in_outcome.item(),
        "latent": _in_latent(objective, worst, move),
    }
    rows = {name: (value, "estimated") for name, value in estimated.items()}
    for name in CONSTANTS[:2]:
        known = [
            abs(weight) * term.lipschitz(radius).get(name, math.inf) for weight, term in objective.loss.terms
        ]
        if math.isfinite(sum(known)):
            rows[name] = (sum(known), "derived")
    rows |= {name: (value, "given") for name, value in given.items()}
    return pd.DataFrame.from_dict(rows, orient="index", columns=["value", "source"])


def _in_latent(objective: Objective, worst: Outcomes, move: Tensor | None) -> float:
    if isinstance(worst, AffineOutcomes) and worst.latent is objective.latent:
        return torch.linalg.matrix_norm(worst.loading, 2).max().item()
    latent = objective.latent.values
    nudges = 0.1 * latent.roll(1, 0)
    nudged = replace(objective, latent=Latent(latent + nudges)).outcomes(objective.first, move)
    return ((nudged.values - worst.values).norm(dim=-1) / nudges.norm(dim=1)).max().item()
