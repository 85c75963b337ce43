"""A search by values alone, for a loss that jumps as the generator's parameters move."""

import torch
from torch import Tensor

from sroml.core.seeds import torch_stream
from sroml.problems.adversary import Adversary

GENERATIONS, OFFSPRING, PARENTS = 16, 48, 6
NARROWING = 0.8  # of the mutations, in each generation


def evolved(adversary: Adversary, dates: Tensor, decisions: Tensor, points: Tensor, turn: int) -> Tensor:
    """The worst point that an evolution strategy reaches from each of `points`, one for each date.

    Differences see only the slope of a staircase, and this finds its highest steps.
    """
    geometry, stream = adversary.geometry, torch_stream(adversary.seed, "evolution", turn)
    owners, size = torch.arange(len(dates), device=dates.device)[:, None], points.shape[1]
    rows, decisions = (part.repeat_interleave(OFFSPRING, 0) for part in (dates, decisions))
    best = mean = points
    for generation in range(GENERATIONS):
        noise = torch.randn(OFFSPRING, size, generator=stream).to(points)
        tried = mean[:, None] + 2 * geometry.width(size) * NARROWING**generation * noise
        tried = geometry.project(rows, tried.flatten(0, 1)).view_as(tried)
        tried[:, 0] = best
        values = adversary.values(rows, decisions, tried.flatten(0, 1)).view(len(dates), -1)
        parents = tried[owners, values.topk(PARENTS).indices]
        best, mean = parents[:, 0], parents.mean(1)
    return best
