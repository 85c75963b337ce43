"""Whether a region holds any decision, and which positions to hold when their number is limited."""

from dataclasses import replace

import numpy as np

from sroml.decisions.projection import project
from sroml.decisions.region import Region

SLACK = 1e-12


def has_point(region: Region) -> bool:
    if (region.lower > region.upper).any():
        return False
    if _is_plain(region):
        least, most = region.lower.sum(), region.upper.sum()
        return bool((least <= region.row_upper + SLACK).all() and (most >= region.row_lower - SLACK).all())
    point = project(region, np.zeros(len(region.labels)))
    return point is not None and (region.cardinality is None or choose_support(region, point) is not None)


def _is_plain(region: Region) -> bool:
    """Whether there are only bounds and at most one budget."""
    budget = len(region.rows) <= 1 and bool((region.rows == 1).all())
    return budget and not (len(region.centres) or region.custom or region.cardinality)


def on_support(region: Region, signs: np.ndarray) -> Region:
    """The convex part of the region that is long where signs > 0, short where < 0 and flat elsewhere."""
    _, minimum = region.cardinality or (0, 0.0)
    side = [signs == 0, np.full(len(signs), minimum == 0), signs > 0]
    lower = np.select(side, [0, -np.inf, minimum], -np.inf)
    upper = np.select(side, [0, np.inf, np.inf], -minimum)
    return replace(region.bounded(lower, upper), cardinality=None)


def choose_support(region: Region, wish: np.ndarray) -> np.ndarray | None:
    """The signs of a feasible choice of positions that keeps the most of `wish`, or None if there is none."""
    assert region.cardinality is not None
    count, minimum = region.cardinality
    order = np.argsort(-np.abs(wish), kind="stable")
    sides = np.where((wish < 0) | (region.upper <= 0), -1, 1)
    for size in (np.clip((np.abs(wish) > minimum / 2).sum(), 1, count), count):
        signs = np.zeros(len(wish), dtype=int)
        signs[order[:size]] = sides[order[:size]]
        if has_point(on_support(region, signs)):
            return signs
    return _search_support(region, wish)


def _search_support(region: Region, wish: np.ndarray) -> np.ndarray | None:
    """The same by integer programming. Users' conic limits enter it as separating planes."""
    import cvxpy as cp

    assert region.cardinality is not None
    count, minimum = region.cardinality
    size = len(wish)
    w, long, short = cp.Variable(size), cp.Variable(size, boolean=True), cp.Variable(size, boolean=True)
    far = 100 * max(np.abs(wish).sum(), minimum, 1.0)
    limits = [
        *replace(region, custom=()).constraints(w),
        w <= cp.multiply(np.clip(region.upper, 0, far), long) - minimum * short,
        w >= cp.multiply(np.clip(region.lower, -far, 0), short) + minimum * long,
        long + short <= 1,
        cp.sum(long + short) <= count,
    ]
    kept = cp.Maximize((wish - minimum / 2) @ long + (-wish - minimum / 2) @ short)
    for _ in range(100):
        cp.Problem(kept, limits).solve(solver=cp.HIGHS, mip_rel_gap=0.05)
        if w.value is None:
            break
        signs = np.round(np.asarray((long - short).value)).astype(int)
        if has_point(on_support(region, signs)):
            return signs
        outside = np.asarray(w.value)
        inside = project(region, outside)
        assert inside is not None
        limits.append((outside - inside) @ (w - inside) <= 0)
        limits.append(
            cp.sum(long[signs == 1]) + cp.sum(short[signs == -1]) - cp.sum((long + short)[signs == 0])
            <= np.abs(signs).sum() - 1
        )
    return None
