"""A step within polyhedral limits, by DAQP, a dense active-set solver.

Each program that DAQP sees is small: decisions stay between two kinks, and those pressed hard against a
bound or a kink are left out, as are cuts that lie low. It is solved again while that costs much.
"""

from typing import NamedTuple

import numpy as np

from sroml.decisions.region import Region

_WARM = 16  # decisions, from which a warm start pays
_SMALL = 64  # fewer decisions than this all take part, with all cuts
_AWAKE = 20  # of the decisions pressed against a bound or a kink, this many still take part
_MOST_ROUNDS = 30


class Model(NamedTuple):
    """max(offsets + slopes·δ) + ½ δᵀ·metric·δ + prices·values, for the step δ from `centre`.

    Steps are in `units`, and the loss is divided by `scale`.
    """

    centre: np.ndarray
    units: np.ndarray
    metric: np.ndarray
    slopes: np.ndarray
    offsets: np.ndarray
    prices: np.ndarray  # of the region's rows
    scale: float


class Iterate(NamedTuple):
    point: np.ndarray
    weights: np.ndarray  # the cuts' multipliers
    multipliers: np.ndarray  # the rows'
    rising: np.ndarray | bool = True  # which way each decision would rather go
    resting: np.ndarray | None = None

    @classmethod
    def at(cls, point: np.ndarray) -> Iterate:
        return cls(point, np.empty(0), np.empty(0))


def polyhedral_step(region: Region, model: Model, last: Iterate, slack: float) -> Iterate | None:
    """The minimiser, to within the share `slack` of what it gains, or None if DAQP fails.

    `last` is an earlier answer, or only a start. Where there are kinks its point must be feasible.
    """
    large = len(model.centre) >= _SMALL
    cuts = _highest(model, last) if large and last.weights.size else None
    for turn in range(_MOST_ROUNDS):
        found = _solve_part(region, model, last, cuts)
        if found is None or not (large or len(region.centres)):
            return found
        priced, done = _priced(region, model, found, cuts, slack)
        if not done and turn and np.abs((found.point - last.point) / model.units).max() < 1e-11:
            # Many multipliers fit a corner. The extreme ones would turn all decisions one way, then back.
            between = (found.weights + last.weights) / 2, (found.multipliers + last.multipliers) / 2
            priced, done = _priced(region, model, Iterate(found.point, *between), cuts, slack)
        if done:
            return priced
        last = priced
        if cuts is not None:
            cuts |= _highest(model, last)
    return None


def _highest(model: Model, last: Iterate) -> np.ndarray:
    heights = model.offsets + model.slopes @ ((last.point - model.centre) / model.units)
    count = min(20 + 3 * int(np.count_nonzero(last.weights)) // 2, len(heights))
    return heights >= np.partition(heights, -count)[-count]


def _priced(
    region: Region, model: Model, found: Iterate, cuts: np.ndarray | None, slack: float
) -> tuple[Iterate, bool]:
    """The answer with its sides and its resting decisions, and whether little more is to be gained."""
    point, step = found.point, (found.point - model.centre) / model.units
    smooth = model.metric @ step + found.weights @ model.slopes
    pressures = model.prices + found.multipliers
    above, below = (smooth + pressures @ region.normals(point, side) * model.units for side in (True, False))
    up, down = np.where(point < region.upper, -above, -np.inf), np.where(point > region.lower, below, -np.inf)
    wishes = np.maximum(up, down)
    held = (point == region.lower) | (point == region.upper) | (point == region.centres).any(0)
    resting = None
    if len(point) >= _SMALL and np.count_nonzero(pressed := held & (wishes < 0)) > _AWAKE:
        resting = pressed & (wishes < np.partition(wishes[pressed], -_AWAKE)[-_AWAKE])

    heights = model.offsets + model.slopes @ step
    gain = model.prices @ (region.values(model.centre) - region.values(point)) - heights.max()
    eager = held & (wishes > 1e-11 * (np.abs(smooth).max() + np.abs(above - smooth).max()))
    forgone = (wishes[eager] ** 2 / model.metric.diagonal()[eager]).sum()
    overlooked = 0 if cuts is None else heights.max() - heights[cuts].max()
    return found._replace(rising=up > down, resting=resting), bool(forgone + overlooked <= slack * abs(gain))


def _solve_part(region: Region, model: Model, last: Iterate, cuts: np.ndarray | None) -> Iterate | None:
    """The best point on the segments of `last`, with its resting decisions where they are."""
    centre, units, metric, slopes, offsets, prices, _ = model
    start, free = last.point, slice(None) if last.resting is None else ~last.resting
    if cuts is not None:
        slopes, offsets = slopes[cuts], offsets[cuts]
    normals = region.normals(start, last.rising) * units
    (floor, ceiling) = region.segments(start, last.rising)
    way, values, count = (start - centre) / units, region.values(start), len(normals)
    linear = (metric @ way + prices @ normals)[free]
    size = len(linear)
    if len(slopes) == 1:  # a lone cut needs no height, and so its step is exact
        linear, slopes, offsets = linear + slopes[0, free], 0 * slopes, 0 * offsets
    # The last variable is the cuts' height. DAQP needs curvature there, which only shortens the step.
    hessian = np.zeros((size + 1, size + 1))
    hessian[:size, :size] = metric[free][:, free]
    hessian[size, size] = 0.1 / (((slopes * slopes) @ (1 / metric.diagonal())).max() + 1e-6)
    rows = np.zeros((count + len(slopes), size + 1))
    rows[:count, :size], rows[count:, :size], rows[count:, size] = normals[:, free], slopes[:, free], -1
    upper = np.concatenate(
        [((ceiling - start) / units)[free], region.row_upper - values, -offsets - slopes @ way]
    )
    lower = np.full(len(upper), -np.inf)
    lower[:size], lower[size : size + count] = ((floor - start) / units)[free], region.row_lower - values
    guess = None
    if size >= _WARM and (
        active := np.count_nonzero(last.weights)
    ):  # what bound the last answer may bind this one
        at_bounds, slack = 1.0 * (upper[:size] == 0) - (lower[:size] == 0), upper[size + count :]
        guess = np.concatenate([at_bounds, last.multipliers, slack <= np.sort(slack)[:active][-1]])
    if (found := _solve(hessian, np.concatenate([linear, [1.0]]), rows, lower, upper, guess)) is None:
        return None
    point, weights = start.copy(), np.zeros(len(model.offsets))
    point[free] += units[free] * found[0][:size]
    weights[slice(None) if cuts is None else cuts] = found[1][size + count :]
    return Iterate(region.snapped(point, 1e-11 * units), weights, found[1][size : size + count])


def _solve(
    hessian: np.ndarray,
    linear: np.ndarray,
    rows: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    guess: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray] | None:
    """DAQP's solution and its multipliers: of the bounds, then of the rows, as `guess` has them."""
    import daqp

    kinds = np.multiply(lower == upper, 5, dtype=np.intc)  # 5 is DAQP's mark for an equality
    # The tighter tolerance can cycle among nearly parallel cuts.
    for options in ({"primal_tol": 1e-12, "dual_start": guess}, {"primal_tol": 1e-10}):
        solved, _, status, details = daqp.solve(
            hessian, linear, rows, upper, lower, kinds, iter_limit=50 * len(upper), **options
        )
        if status == 1:
            return solved, details["lam"]
    return None
