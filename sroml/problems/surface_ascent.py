"""Ascent on the surface of a curved ball, {size(u) ≤ radius}, by limited-memory BFGS on the Lagrangian.

With g the loss's gradient and n that of size²/2, a step is H·(g/λ − n), where H estimates the inverse of
the Lagrangian's curvature. The multiplier λ is set anew at each step, so that the step would end on the
surface if the size were quadratic. Points may leave the surface on the way, and return to it at the end.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from sroml.problems.ascent import SHORTEST, TINY, Ascents, Evaluate, Maxima, has_joined_the_highest, row_dots

MEMORY = 20  # pairs of a step and the change in the gradient along it
MOST_NUMBERS = 20_000_000  # held in that memory
HALVING = 12  # steps, after which only the higher half of a group goes on
PATIENCE = 3  # steps in a row that must promise little, since a kink can make one do so


class Position(NamedTuple):
    points: Tensor
    values: Tensor
    gradients: Tensor
    squares: Tensor  # of the size
    normals: Tensor


def ascend_surface(
    evaluate: Evaluate,
    measure: Callable[[Tensor, Tensor], tuple[Tensor, ...]],
    retract: Callable[[Tensor, Tensor, Tensor], Tensor],
    radius: float,
    ascents: Ascents,
    steps: int,
) -> Maxima:
    """`measure` gives size² and n, and `retract` returns to the surface along given directions."""
    dates, decisions, starts, tolerances, groups = ascents
    values, slopes, gradients = evaluate(dates, decisions, starts)
    first = Maxima(starts, values, slopes)
    if not steps:
        return first
    here = Position(starts, values, gradients, *measure(dates, starts))
    reached, outward = Maxima(starts.clone(), values.clone(), slopes), starts.clone()
    rows, memory = (
        torch.arange(len(dates), device=dates.device),
        starts.new_zeros(len(dates), 2, 0, starts.shape[1]),
    )
    lengths, calm = torch.ones_like(values), torch.zeros_like(values)
    room = min(max(MOST_NUMBERS // (2 * starts.numel()), 1), MEMORY)
    for step in range(steps):
        uphill, radial = _inverse_times(memory, torch.stack([here.gradients, here.normals], 1)).unbind(1)
        reach = (radius**2 - here.squares + row_dots(here.normals, radial)).clamp_min(0.01 * radius**2)
        prices = (row_dots(here.gradients, uphill) / reach).clamp_min(TINY).sqrt()
        direction = uphill / prices[:, None] - radial
        reached.points[rows], outward[rows] = here.points, radial
        reached.values[rows] = merits = _lagrangian(here, prices, radius)
        promise = row_dots(here.gradients - prices[:, None] * here.normals, direction)
        calm = (calm + 1) * (promise * lengths <= tolerances[rows])
        if step:
            going = (calm < min(PATIENCE, step)) & (lengths > SHORTEST)
            if len(dates) > groups[-1] + 1:
                going &= ~has_joined_the_highest(reached, groups, rows, here.points)
            if not step % HALVING:
                going &= _is_in_higher_half(merits, groups[rows])
            if not going.any():
                break
            here = Position(*(part[going] for part in here))
            rows, memory, lengths, calm, prices, direction, merits = (
                part[going] for part in (rows, memory, lengths, calm, prices, direction, merits)
            )
        trial = here.points.addcmul(direction, lengths[:, None])
        values, _, gradients = evaluate(dates[rows], decisions[rows], trial)
        there = Position(trial, values, gradients, *measure(dates[rows], trial))
        better = _lagrangian(there, prices, radius) > merits
        turn = there.normals - here.normals - (there.gradients - here.gradients) / prices[:, None]
        pair = torch.stack([trial - here.points, turn], 1) * better[:, None, None]
        memory = torch.cat([memory, pair[:, :, None]], 2)[:, :, -room:]
        lengths = torch.where(better, (3 * lengths).clamp_max(1), lengths / 4)
        here = Position(
            *(
                new.where(better.view(-1, *[1] * (new.ndim - 1)), old)
                for new, old in zip(there, here, strict=True)
            )
        )
    else:
        reached.points[rows] = here.points
    ends = retract(dates, reached.points, outward)
    last = Maxima(ends, *evaluate(dates, decisions, ends)[:2])
    worse = last.values < first.values
    for new, old in zip(last, first, strict=True):
        new[worse] = old[worse]
    return last


def _is_in_higher_half(values: Tensor, groups: Tensor) -> Tensor:
    """The highest two always are."""
    order = values.argsort(descending=True, stable=True)
    order = order[groups[order].argsort(stable=True)]
    ranks = order.argsort() - torch.searchsorted(groups, groups)
    return ranks < (groups.bincount()[groups] / 2).clamp_min(2)


def _lagrangian(position: Position, prices: Tensor, radius: float) -> Tensor:
    """To first order, the loss that the point would have on the surface."""
    return position.values - prices / 2 * (position.squares - radius**2)


def _inverse_times(memory: Tensor, vectors: Tensor) -> Tensor:
    """H times vectors (rows, count, m), in the compact form of Byrd, Nocedal and Schnabel."""
    if not memory.shape[2]:
        return vectors
    bends, lengths = memory.prod(1).sum(2), memory.norm(dim=3)
    convex = bends > 1e-3 * lengths.prod(1)  # other pairs would make H indefinite
    steps, turns = (memory * convex[:, None, :, None]).unbind(1)
    bends = torch.where(convex, bends, 1)
    ratios = (bends / lengths[:, 1].square().clamp_min(TINY)).log().where(convex, 0)
    scale = (ratios.sum(1) / convex.sum(1).clamp_min(1)).exp()[:, None, None]
    upper = (steps @ turns.mT).triu(1) + torch.diag_embed(bends)
    first = torch.linalg.solve_triangular(upper, steps @ vectors.mT, upper=True)
    rest = scale * (vectors - first.mT @ turns)
    second = torch.linalg.solve_triangular(upper.mT, bends[..., None] * first - turns @ rest.mT, upper=False)
    return rest + second.mT @ steps
