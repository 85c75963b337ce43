"""Where a search for the worst generator starts. Each function gives points (dates, count, movable)."""

import torch
from torch import Tensor

from sroml.core.errors import InputError
from sroml.core.labels import label_order
from sroml.core.seeds import torch_stream
from sroml.problems.adversary import Adversary
from sroml.problems.gradients import differentiate, in_chunks

VERTEX_NUMBERS = 30_000_000  # that one date may spend on trying vertices in a search


def fresh_starts(adversary: Adversary, dates: Tensor, decisions: Tensor, count: int, turn: int) -> Tensor:
    """The starts of search number `turn`. Each kind finds maxima that the others miss."""
    starts = feature_starts(adversary, dates, count, turn)
    if turn == 0:
        return starts
    starts = _aimed_from_beyond(adversary, dates, decisions, starts)
    if adversary.geometry.exponent == 1:
        return torch.cat([starts, _worst_vertices(adversary, dates, decisions, starts)], 1)
    return starts


def _worst_vertices(adversary: Adversary, dates: Tensor, decisions: Tensor, starts: Tensor) -> Tensor:
    """On a 1-norm ball every vertex can be a local maximum, so no gradient leads from one to the next.

    All are tried if there are few. Otherwise those are tried along which the loss is steepest at some start.
    """
    objective, geometry, (_, count, size) = adversary.objective, adversary.geometry, starts.shape
    tried = min(max(VERTEX_NUMBERS // (2 * objective.numbers_per_row), count), size)
    axes = torch.arange(size, device=dates.device).expand(len(dates), -1)
    if tried < size:
        at_starts = adversary.at(
            dates.repeat_interleave(count), decisions.repeat_interleave(count, 0), starts.flatten(0, 1)
        )
        axes = at_starts.gradients.view_as(starts).abs().amax(1).topk(tried).indices
    axes = axes.repeat(1, 2)
    ends = starts.new_tensor([geometry.radius, -geometry.radius]).repeat_interleave(tried).expand_as(axes)

    def vertices(axes: Tensor, ends: Tensor) -> Tensor:
        return starts.new_zeros(*axes.shape, size).scatter_(-1, axes[..., None], ends[..., None])

    def losses(rows: Tensor, axes: Tensor, ends: Tensor) -> tuple[Tensor]:
        return (adversary.values(dates[rows], decisions[rows], vertices(axes, ends)),)

    rows = torch.arange(len(dates), device=dates.device).repeat_interleave(2 * tried)
    (values,) = in_chunks(losses, objective.numbers_per_row, rows, axes.flatten(), ends.flatten())
    worst = values.view_as(axes).topk(min(count, 2 * tried)).indices
    return vertices(axes.gather(1, worst), ends.gather(1, worst))


def feature_starts(adversary: Adversary, dates: Tensor, count: int, turn: int) -> Tensor:
    """Opposite pairs along the gradients of random features of the outcomes, drawn alike for every date.

    Most directions in a large model change nothing, so plain random ones would be wasted.
    """
    objective, geometry = adversary.objective, adversary.geometry
    stream, size, pairs = (
        torch_stream(adversary.seed, "starts", turn),
        len(objective.centre),
        (count + 1) // 2,
    )
    width = objective.nominal(dates[:1]).mean.shape[-1]
    tilts, blends = torch.randn(2, pairs, width, generator=stream, dtype=torch.float64).to(objective.theta)
    if (labels := objective.model.labels) is not None:  # dealt out by name, so that order does not matter
        ranks = label_order(labels).argsort()
        tilts, blends = tilts[:, ranks], blends[:, ranks]
    rows = dates.repeat_interleave(pairs)
    which = torch.arange(pairs, device=dates.device).repeat(len(dates))

    def feature_gradients(rows: Tensor, which: Tensor) -> tuple[Tensor, ...]:
        scale = objective.nominal_variances(rows).rsqrt()
        each = which.repeat_interleave(len(objective.mix))

        def feature(points: Tensor) -> Tensor:
            """The mean of one random mix of the standardised outcomes, plus the spread of another."""
            outcomes = objective.outcomes(rows, geometry.moves(rows, points))
            variance = outcomes.portfolio_moments(blends[each] * scale)[1]
            return (outcomes.mean * tilts[each] * scale).sum(1) + (variance + 1e-9).sqrt()

        return differentiate(feature, tilts.new_zeros(len(rows), size))[1:]

    (gradients,) = in_chunks(feature_gradients, objective.numbers_per_row, rows, which)
    noise = torch.randn(pairs, size, generator=stream).to(gradients)[which]
    points = geometry.steepest(rows, _with_idle_parameters(gradients, noise))
    opposite = geometry.retract(rows, -points)
    return torch.stack([points, opposite], 1).view(len(dates), -1, size)[:, :count]


def _with_idle_parameters(gradients: Tensor, noise: Tensor) -> Tensor:
    """A parameter with no effect here, such as one of two zeros that multiply, may have one further out."""
    lengths = gradients.norm(dim=1, keepdim=True)
    usual = torch.where(lengths > 0, lengths, 1) / gradients.shape[1] ** 0.5
    return torch.where(gradients == 0, noise * usual, gradients)


def _aimed_from_beyond(adversary: Adversary, dates: Tensor, decisions: Tensor, starts: Tensor) -> Tensor:
    """Each start turned along the gradient at twice its distance.

    A unit of a network that is flat at the centre, and responds only near the ball's edge, shows there.
    """
    rows, decisions = (part.repeat_interleave(starts.shape[1], 0) for part in (dates, decisions))
    try:
        beyond = adversary.at(rows, decisions, 2 * starts.flatten(0, 1)).gradients
    except InputError:  # the generator need not be finite outside the ball
        return starts
    aimed = adversary.geometry.steepest(rows, beyond).view_as(starts)
    return torch.where(aimed.any(2, keepdim=True), aimed, starts)
