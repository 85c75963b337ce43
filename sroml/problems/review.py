"""Checks of an answer against all that the bundle method took on trust, and the remedy for each.

It trusted the gradients of users' code, a declaration of convexity or else the first basin that it met,
the loss's scale at the start, and a ball that is measured on few draws.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sroml.core.seeds import numpy_stream
from sroml.problems.global_search import LineSearch
from sroml.problems.gradients import unexplained
from sroml.problems.objective import Objective
from sroml.problems.proximal_bundle import GAP, NOMINAL_GAP, ProximalBundle
from sroml.problems.solver import Answer, Solver

REMEDIES = 12  # for one date, after which it has not converged
ROUNDS, BASINS = 12, 4  # of the global search, and the local solves in each
SEGMENTS = 8  # along which gradients are checked
# Lengths in the decisions' units. Differences over the first see a part computed outside torch. Over the
# second they smooth a staircase, such as a count of draws.
FINE, COARSE = 1e-6, 2e-2
ABOVE_FLOAT32 = 1e-3  # a length over which single precision cannot be the cause
STAIRCASE_STEPS = 60  # smoothed slopes give no last digits, so a local solve stops early


def reviewed(solver: Solver, row: int, answer: Answer) -> Answer:
    """The answer itself if it passes every check, or else a better one."""
    if solver.is_published:
        return answer
    loss = solver.adversary.objective.loss
    is_own = not all(term.built_in for _, term in loss.terms)
    if is_own and (mended := _with_true_gradients(solver, row, answer)) is not solver:
        solver = mended
        answer = _after(answer, solver.solve([row], [answer.master])[0])
    if loss.is_convex and is_own and not _looks_convex(solver, row, answer):
        solver = solver.with_objective(is_doubted=True)
    if not solver.adversary.objective.is_convex:
        answer = _globally(solver, row, answer)
    for _ in range(REMEDIES):
        if geometry := solver.adversary.geometry.refined(answer.excess):
            solver = replace(solver, adversary=replace(solver.adversary, geometry=geometry))
        elif not (answer.is_rescaled and solver.adversary.objective.is_convex):
            return answer
        answer = _after(answer, solver.resume(row, [answer.master], [answer.decision], answer)[0])
    return replace(answer, converged=False, status="search limit")


def _after(earlier: Answer, later: Answer) -> Answer:
    return replace(later, iterations=earlier.iterations + later.iterations, threshold=earlier.threshold)


def _with_true_gradients(solver: Solver, row: int, answer: Answer) -> Solver:
    """The solver with differences in place of whichever gradients of the loss miss some of its change."""
    adversary = solver.adversary
    changes: dict[str, Any] = {}
    objective, stream = adversary.objective, numpy_stream(adversary.seed, "gradients")
    date, decision = objective.first + row, objective.theta.new_tensor(answer.decision)
    ends = objective.theta.new_tensor(
        _line_search(solver, row, answer, [objective]).random_ends(answer.decision)
    )
    ends, units = ends[:SEGMENTS], objective.theta.new_tensor(answer.master.units)
    starts = decision.lerp(ends, ends.new_tensor(np.geomspace(0.9, 1e-3, SEGMENTS))[:, None])
    ways = (ends - decision) / ((ends - decision) / units).norm(dim=1, keepdim=True).clamp_min(1e-300)

    def in_decision(decisions: Tensor) -> tuple[Tensor, ...]:
        return tuple(part[0] for part in objective.at_nominal(date, decisions[None]))

    def missed(length: float) -> Tensor:
        return unexplained(in_decision, starts, starts + length * ways)

    if missed(FINE).any() and missed(ABOVE_FLOAT32).any():
        changes["decision_widths"] = FINE * units
    elif missed(COARSE).sum() >= SEGMENTS / 2:
        changes["decision_widths"] = COARSE * units
        solver = replace(solver, algorithm=ProximalBundle(STAIRCASE_STEPS))
    if objective.movable and not objective.has_steps:
        noise = decision.new_tensor(stream.standard_normal((SEGMENTS, len(objective.centre))))
        points = 0.3 * adversary.geometry.steepest(date.expand(SEGMENTS), noise)

        def in_parameters(points: Tensor) -> tuple[Tensor, ...]:
            return adversary.at(date.expand(len(points)), decision.expand(len(points), -1), points)[::2]

        if unexplained(in_parameters, 0 * points, points).any():
            objective.check_few_parameters(f"The loss {objective.loss!r}")
            changes["has_steps"] = True
    return solver.with_objective(**changes) if changes else solver


def _line_search(solver: Solver, row: int, answer: Answer, generators: list[Objective]) -> LineSearch:
    """A search on the highest loss among some generators, which needs no adversary."""
    objective, master = solver.adversary.objective, answer.master
    date, (low, high) = objective.first + row, master.region.box
    outcomes = objective.nominal(date)
    size = max(
        np.abs(answer.decision).max(),
        master.units.max(),
        (outcomes.mean.abs() + outcomes.variances.sqrt()).max().item(),
    )
    reach = np.minimum(high - low, 10 * size)
    tolerance = max(NOMINAL_GAP * answer.scale, GAP * (answer.worst_case_loss - answer.nominal_loss) / 2)
    loss = partial(
        _highest, [replace(each, loss=solver.loss, decision_widths=None) for each in generators], date
    )
    return LineSearch(
        loss, master.region, reach, tolerance, numpy_stream(solver.adversary.seed, "lines", answer.iterations)
    )


def _highest(
    generators: list[Objective], date: Tensor, decisions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    tried = generators[0].theta.new_tensor(decisions[None])
    values, slopes = (
        torch.cat(parts) for parts in zip(*(each.at_nominal(date, tried) for each in generators), strict=True)
    )
    values, worst = values.nan_to_num(torch.inf, torch.inf).max(0)
    return values.cpu().numpy(), slopes[worst, torch.arange(len(worst))].nan_to_num(0, 0, 0).cpu().numpy()


def _looks_convex(solver: Solver, row: int, answer: Answer) -> bool:
    search = _line_search(solver, row, answer, [solver.adversary.objective])
    return search.is_convex(answer.decision)


def _globally(solver: Solver, row: int, answer: Answer) -> Answer:
    """Search along lines against the generators met so far, then solve locally from what that finds."""
    objective, master = solver.adversary.objective, answer.master
    generators, best, steps, failures = [objective.moved(answer.move)], answer, answer.iterations, 0
    for _ in range(ROUNDS):
        search = _line_search(solver, row, replace(best, master=master, iterations=steps), generators)
        found, scan = search.descend(best.decision)
        if found is best.decision and (failures or not len(scan.basins)):
            at_a_jump = not scan.is_convex and best.status in ("stalled", "iteration limit")
            converged = best.converged or at_a_jump  # where the local solver cannot tell
            break
        starts = [found, *scan.basins[:BASINS]]
        masters = [replace(master, region=search.between_jumps(start)) for start in starts]
        answers = solver.resume(row, masters, starts, best)
        generators += [objective.moved(each.move) for each in answers if each.move is not None]
        least = min(answers, key=lambda each: each.worst_case_loss)
        failures = 0 if least.worst_case_loss < best.worst_case_loss - search.tolerance else failures + 1
        steps += sum(each.iterations for each in answers) + 1
        best = least if least.worst_case_loss < best.worst_case_loss else best
    else:
        converged = False
    status = "converged" if converged else best.status if not best.converged else "search limit"
    return replace(
        best,
        lower_bound=-np.inf,
        converged=converged,
        status=status,
        iterations=steps,
        threshold=answer.threshold,
    )
