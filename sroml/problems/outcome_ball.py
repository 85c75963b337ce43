"""The ball that measures a change in parameters by what it does to the outcomes."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial

import torch
from torch import Tensor

from sroml.core.seeds import torch_stream
from sroml.problems.balls import Ball
from sroml.problems.geometry import TINY, Geometry, row_dots
from sroml.problems.objective import Objective, differentiate, in_chunks

FURTHEST = 30  # in radii. Moves that cancel out make the ball endless, and the search needs an end.
PROBES = 32  # random directions that measure how much each parameter matters


class OutcomeBall(Ball):
    """The generated outcomes change by at most `rho` of their own standard deviations, in root mean square.

    So rho means the same for every generator and every scale of data: 0.1 allows all means to be wrong by a
    tenth of a standard deviation, or all volatilities by a tenth.
    """

    def geometry(self, radius: float, objective: Objective, reference: Callable[[], Objective]) -> Geometry:
        measured = reference()
        numbers = measured.numbers_per_row + PROBES * len(measured.centre)
        (scales,) = in_chunks(partial(_scales, measured), numbers, measured.distinct_dates)
        return OutcomeGeometry(2, radius, reference=measured, scales=scales)


def outcome_change(reference: Objective, dates: Tensor, moves: Tensor) -> Tensor:
    """The mean square change of the outcomes, each in its own standard deviations, (rows,)."""
    change = reference.outcomes(dates, moves) - reference.nominal(dates)
    squares = (change.mean.square() + change.variances) / reference.nominal_variances(dates)
    return squares.mean(1).view(len(dates), -1) @ reference.mix


@dataclass(frozen=True, eq=False)
class OutcomeGeometry(Geometry):
    """Coordinates scale each parameter by its effect, so that rescaling a network changes nothing."""

    _: KW_ONLY
    reference: Objective
    scales: Tensor  # (dates, movable)

    def moves(self, dates: Tensor, points: Tensor) -> Tensor:
        return points * self.scales[dates if len(self.scales) > 1 else 0]

    def size(self, dates: Tensor, points: Tensor) -> Tensor:
        def measure(dates: Tensor, points: Tensor) -> tuple[Tensor]:
            return (outcome_change(self.reference, dates, self.moves(dates, points)),)

        return in_chunks(measure, self.reference.numbers_per_row, dates, points)[0].sqrt()[:, None]

    def steepest(self, dates: Tensor, gradients: Tensor) -> Tensor:
        """The natural gradient, by conjugate gradients on the ball's curvature at its centre."""
        point, residual = torch.zeros_like(gradients), _unit(gradients)
        direction, left = residual, row_dots(residual, residual)[:, None]
        for _ in range(6):
            if not (left > 1e-8).any():
                break
            curved = self._normal(dates, 1e-5 * _unit(direction)) * direction.norm(dim=1, keepdim=True) / 1e-5
            bend = row_dots(direction, curved)[:, None]
            step = torch.where(
                (left > 1e-8) & (bend > 1e-6 * row_dots(direction, direction)[:, None]), left / bend, 0
            )
            point, residual = point + step * direction, residual - step * curved
            before, left = left, row_dots(residual, residual)[:, None]
            direction = residual + left / before.clamp_min(TINY) * direction
        return self.retract(dates, self.radius * _unit(point))

    def uphill(self, dates: Tensor, points: Tensor, gradients: Tensor) -> Tensor:
        """The gradient of the loss as seen through `retract`, which slides along the surface."""
        normal = self._normal(dates, points)
        pressure = row_dots(gradients, points)[:, None] / row_dots(normal, points)[:, None].clamp_min(TINY)
        along = gradients - pressure.relu() * normal
        length = gradients.norm(dim=1, keepdim=True).maximum(along.norm(dim=1, keepdim=True))
        return along * (self.radius / length.clamp_min(1e-150))

    def retract(self, dates: Tensor, points: Tensor) -> Tensor:
        """Along the ray to the surface, by secants on the logarithms, and never outside it."""
        target = self.radius * (1 - 1e-6)
        furthest = (FURTHEST * self.radius / points.norm(dim=1, keepdim=True).clamp_min(TINY)).clamp_max(1e3)
        points, room = points * furthest.clamp_max(1), furthest.clamp_min(1).log()
        at, slope = points.new_zeros(len(points), 1), points.new_ones(len(points), 1)
        miss = (self.size(dates, points).clamp_min(TINY) / target).log()
        for turn in range(60):
            rows = (
                ((miss > 1e-6) | ((miss < -1e-6) & (at < room - 1e-9) & (turn < 6))).flatten().nonzero()[:, 0]
            )
            if not len(rows):
                return points * at.exp()
            step = (-miss[rows] / slope[rows]).clamp(-20, 1.5) - (0.01 * 1.2**turn if turn >= 8 else 0)
            step = step.minimum((room - at)[rows])
            at[rows] += step
            now = (self.size(dates[rows], points[rows] * at[rows].exp()).clamp_min(TINY) / target).log()
            slope[rows], miss[rows] = ((now - miss[rows]) / step).clamp(0.2, 5), now
        return torch.where(miss > 1e-6, 0, points * at.exp())

    def _normal(self, dates: Tensor, points: Tensor) -> Tensor:
        """The gradient of half the squared size."""

        def measure(dates: Tensor, points: Tensor) -> tuple[Tensor, ...]:
            return differentiate(
                lambda u: outcome_change(self.reference, dates, self.moves(dates, u)) / 2, points
            )

        return in_chunks(measure, self.reference.numbers_per_row, dates, points)[1]


def _scales(reference: Objective, dates: Tensor) -> tuple[Tensor]:
    """For each date, the move in each parameter that one unit of its coordinate stands for."""
    probes = _probes(reference, dates)
    effects = probes.square().mean(0)  # Hutchinson's estimate of the diagonal of the ball's curvature
    scales = torch.where(effects > 1e-24 * effects.amax(1, keepdim=True), effects.rsqrt(), 0)
    # Many weights of one layer often do the same job. Together they should count as one.
    sizes = reference.sizes
    layers = scales.split(sizes, 1), effects.split(sizes, 1), (probes * scales).split(sizes, 2)
    for scale, effect, block in zip(*layers, strict=True):
        products = torch.einsum("idp,jdp->dij", block, block).triu(1)
        overlap = products.square().sum((1, 2)) / (PROBES * (PROBES - 1) / 2)
        redundancy = (overlap / (scale > 0).sum(1).clamp_min(1)).clamp_min(1)[:, None]
        # There a weight with little effect is saturated, and a long move would wake it abruptly.
        scale.copy_(torch.where(redundancy > 2, scale.minimum(effect.mean(1, keepdim=True).rsqrt()), scale))
        scale /= redundancy.sqrt()
    return (scales,)


def _probes(reference: Objective, dates: Tensor) -> Tensor:
    """Gradients of random sums of the standardised outcomes, (probes, dates, movable)."""
    stream = torch_stream(0, "probes")
    moves = reference.centre.new_zeros(len(dates), len(reference.centre)).requires_grad_()
    probes = moves.new_zeros(PROBES, *moves.shape)
    with torch.enable_grad():
        spreads = reference.nominal_variances(dates).sqrt()
        scores = reference.outcomes(dates, moves).values / spreads[:, None]
    for probe in probes if scores.requires_grad else ():
        signs = (torch.randint(2, scores.shape[1:], generator=stream) * 2 - 1).to(scores)
        probe += torch.autograd.grad(scores, moves, signs.expand_as(scores), retain_graph=True)[0]
    return probes / (scores[0].numel() ** 0.5 * len(reference.mix))


def _unit(rows: Tensor) -> Tensor:
    return rows / rows.norm(dim=1, keepdim=True).clamp_min(TINY)
