"""Gradients by autograd and by differences, and a check of autograd against a function's own values.

A function here maps rows (rows, ...) to one value each, and its rows must not depend on one another.
"""

from collections.abc import Callable

import torch
from torch import Tensor

NUMBERS_AT_ONCE = 4_000_000  # rows are evaluated in chunks of about this many numbers
PIECES = 4  # that a segment is cut into for the check
UNEXPLAINED = 0.01  # the share of a change that a gradient may miss


def differentiate(function: Callable[..., Tensor], *inputs: Tensor) -> tuple[Tensor, ...]:
    """A function's values, then its gradient in each input."""
    with torch.enable_grad():
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        values = function(*leaves)
        if not values.requires_grad:
            return values, *map(torch.zeros_like, inputs)
        return values.detach(), *torch.autograd.grad(values.sum(), leaves, materialize_grads=True)


@torch.no_grad()
def differences(
    function: Callable[[Tensor, Tensor], Tensor], points: Tensor, widths: Tensor | float, numbers_per_row: int
) -> Tensor:
    """Central differences of `function(rows, points)` at points (rows, m); `rows` names the owners."""
    count, size = points.shape
    steps = torch.diag_embed(torch.ones_like(points) * widths)
    tried = (points[:, None, None] + torch.stack([steps, -steps], 1)).flatten(0, 2)
    owners = torch.arange(count, device=points.device).repeat_interleave(2 * size)
    (values,) = in_chunks(lambda *part: (function(*part),), numbers_per_row, owners, tried)
    above, below = values.view(count, 2, size).unbind(1)
    return (above - below) / (2 * widths)


def unexplained(evaluate: Callable[[Tensor], tuple[Tensor, ...]], starts: Tensor, ends: Tensor) -> Tensor:
    """Whether the values change along each segment in a way that the gradients cannot account for.

    That shows a step, a rounding, or a part computed outside torch. `evaluate` gives values and gradients.
    """
    shares = torch.linspace(0, 1, PIECES + 1).to(starts)
    values, gradients = evaluate(starts[:, None].lerp(ends[:, None], shares[:, None]).flatten(0, 1))
    values, gradients = values.view(len(starts), -1), gradients.view(len(starts), PIECES + 1, -1)
    terms = gradients * (ends - starts)[:, None] / PIECES
    rises = terms.sum(2)
    missed = (values.diff() - (rises[:, 1:] + rises[:, :-1]) / 2).sum(1).abs()
    # Kinks and curvature account for as much as the gradient varies, and rounding for a little more.
    allowed = terms.diff(dim=1).norm(dim=2).sum(1) + rises.diff().abs().sum(1)
    return missed > allowed + UNEXPLAINED * terms.norm(dim=2).sum(1) + 1e-12 * values.abs().amax(1)


def in_chunks(
    function: Callable[..., tuple[Tensor, ...]], numbers_per_row: int, *inputs: Tensor
) -> tuple[Tensor, ...]:
    rows = max(NUMBERS_AT_ONCE // numbers_per_row, 1)
    if len(inputs[0]) <= rows:
        return function(*inputs)
    parts = [function(*chunk) for chunk in zip(*(tensor.split(rows) for tensor in inputs), strict=True)]
    return tuple(torch.cat(column) for column in zip(*parts, strict=True))
