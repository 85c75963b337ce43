"""Local ascent within a convex ball, from many starts at once. Steps head for the linearised worst point."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

TINY = 1e-300
SAME_MAXIMUM = 0.1  # two points climb the same hill if their squared distance is this share of their own
# Step lengths, where 1 goes all the way to the linearised worst point.
SHORTEST, LONGEST = 1e-4, 10.0
GROWTH, BACKTRACKING = 3.0, (0.1, 0.5)  # how fast a length may change, after a gain and after a loss


# From dates, decisions and points to the loss, its slopes in the decision and its gradients in the point.
type Evaluate = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]


class Maxima(NamedTuple):
    """Points of the ball, with the loss and its slope in the decision at each."""

    points: Tensor
    values: Tensor
    slopes: Tensor


class Ascents(NamedTuple):
    """One ascent a row. Those in a group face the same decision on the same date."""

    dates: Tensor
    decisions: Tensor
    points: Tensor
    tolerances: Tensor
    groups: Tensor  # numbered from zero, in order


def ascend(
    evaluate: Evaluate,
    steepest: Callable[[Tensor, Tensor], Tensor],
    retract: Callable[[Tensor, Tensor], Tensor],
    ascents: Ascents,
    steps: int,
) -> Maxima:
    """Climb until a row has less than its tolerance to gain, to first order, or has joined a higher one."""
    dates, decisions, points, tolerances, groups = ascents
    values, slopes, gradients = evaluate(dates, decisions, points)
    found = Maxima(points.clone(), values.clone(), slopes.clone())
    rows = torch.arange(len(dates), device=dates.device)
    uphill = steepest(dates, gradients) - points
    lengths, promise = torch.ones_like(values), row_dots(gradients, uphill)
    for step in range(steps):
        if step:  # the first step always pays, since it sharpens the slope in the decision
            going = (promise * lengths.clamp_max(1).sqrt() > tolerances[rows]) & (lengths > SHORTEST)
            if len(dates) > groups[-1] + 1:
                going &= ~has_joined_the_highest(found, groups, rows, points)
            if not going.any():
                break
            if not going.all():
                rows, points, uphill, lengths, promise = (
                    part[going] for part in (rows, points, uphill, lengths, promise)
                )
        trial = retract(dates[rows], points.addcmul(uphill, lengths[:, None]))
        values, slopes, gradients = evaluate(dates[rows], decisions[rows], trial)
        onward, better = steepest(dates[rows], gradients) - trial, values > found.values[rows]
        lengths = _spectral_lengths(trial - points, uphill - onward, lengths, better)
        promise = torch.where(better, row_dots(gradients, onward), promise)
        if not better.all():
            trial[~better], onward[~better] = points[~better], uphill[~better]
        points, uphill = trial, onward
        found.points[rows] = points
        found.values[rows[better]], found.slopes[rows[better]] = values[better], slopes[better]
    return found


def _spectral_lengths(moved: Tensor, turned: Tensor, lengths: Tensor, better: Tensor) -> Tensor:
    """The step of Barzilai and Borwein, from the last change in direction, with backtracking."""
    spectral = row_dots(moved, moved) / row_dots(moved, turned).clamp_min(TINY)
    onward = spectral.minimum(GROWTH * lengths).clamp(10 * SHORTEST, LONGEST)
    return torch.where(better, onward, spectral.clamp(BACKTRACKING[0] * lengths, BACKTRACKING[1] * lengths))


def has_joined_the_highest(found: Maxima, groups: Tensor, rows: Tensor, points: Tensor) -> Tensor:
    """Whether each of these rows has come close to the highest of its group, and so adds nothing."""
    heights = found.values.new_zeros(len(groups))
    heights = heights.scatter_reduce(0, groups, found.values, "amax", include_self=False)
    highest = (found.values == heights[groups]).nonzero()[:, 0]
    leaders = torch.zeros_like(groups).scatter_reduce(0, groups[highest], highest, "amin", include_self=False)
    leaders = leaders[groups[rows]]
    apart = found.points[leaders].sub_(points)
    return (leaders != rows) & (row_dots(apart, apart) <= SAME_MAXIMUM * row_dots(points, points))


def row_dots(left: Tensor, right: Tensor) -> Tensor:
    """(rows,). NumPy makes no table of products on the way, and is several times faster for that."""
    if left.is_cpu:
        return torch.from_numpy(np.einsum("ij,ij->i", left.numpy(), right.numpy()))
    return torch.linalg.vecdot(left, right)
