"""Solving with a limit on the number of positions: relax it, round, then improve by swaps."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from sroml.decisions.master import MasterProblem
from sroml.decisions.region import Region
from sroml.decisions.support import choose_support, has_point, on_support
from sroml.problems.proximal_bundle import GAP
from sroml.problems.solver import Answer

CHOICES = 6  # positions considered for leaving, and for entering, in one round
ROUNDS = 20


def solve_sparse(
    solve: Callable[[list[MasterProblem]], list[Answer]],
    review: Callable[[Answer], Answer],
    master: MasterProblem,
    relaxed: Answer,
) -> Answer:
    """The best decision found for one date. The relaxed problem's bound stays valid for it."""
    region = master.region
    if _fits(region, relaxed.decision):
        return relaxed
    signs = choose_support(region, relaxed.decision)
    assert signs is not None, "regions are checked before solving"
    candidates, best = [signs], None
    tried: set[bytes] = set()
    for _ in range(ROUNDS):
        fresh = {
            signs.tobytes(): on_support(region, signs) for signs in candidates if signs.tobytes() not in tried
        }
        tried.update(fresh)
        masters = [replace(master, region=part) for part in fresh.values() if has_point(part)]
        found = min(solve(masters), key=lambda answer: answer.worst_case_loss) if masters else None
        if found is None or (
            best is not None
            and found.worst_case_loss
            >= best.worst_case_loss - GAP * (best.worst_case_loss - relaxed.worst_case_loss)
        ):
            break
        best = found
        candidates = list(_neighbours(region, best, relaxed.decision))
    assert best is not None
    best = review(best)
    proved = best.worst_case_loss - relaxed.lower_bound <= 2 * (best.worst_case_loss - best.lower_bound)
    return replace(
        best,
        lower_bound=min(relaxed.lower_bound, best.worst_case_loss),
        heuristic=not (proved and np.isfinite(best.lower_bound)),
    )


def _fits(region: Region, decision: np.ndarray) -> bool:
    count, minimum = region.cardinality or (len(decision), 0.0)
    sizes = np.abs(decision[decision != 0])
    return len(sizes) <= count and bool((sizes >= minimum).all())


def _neighbours(region: Region, answer: Answer, wish: np.ndarray) -> Iterator[np.ndarray]:
    """Supports that differ by one position leaving, one entering, or both."""
    assert region.cardinality is not None
    signs = np.sign(answer.decision).astype(int)
    held, free = np.flatnonzero(signs), np.flatnonzero(signs == 0)
    edge = answer.slope - (answer.slope[held].mean() if len(held) and region.linear else 0)
    sides = np.where(((edge > 0) & (region.lower < 0)) | (region.upper <= 0), -1, 1)
    by_slope, by_wish = free[np.argsort((sides * edge)[free])], free[np.argsort(-np.abs(wish[free]))]
    entering = list(dict.fromkeys(np.column_stack([by_slope, by_wish]).flat))[:CHOICES]
    leaving = held[np.argsort(np.abs(answer.decision[held]))][:CHOICES]
    for out, into in product([None, *leaving], [None, *entering]):
        changed = signs.copy()
        if out is not None:
            changed[out] = 0
        if into is not None:
            changed[into] = sides[into]
        if np.count_nonzero(changed) <= region.cardinality[0]:
            yield changed
