"""The ball that measures a change in parameters by what it does to the outcomes."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, partial

import torch
from torch import Tensor

from sroml.core.latent import tail_draws
from sroml.core.seeds import torch_stream
from sroml.decisions.outcomes import AffineOutcomes, Latent
from sroml.problems.ascent import TINY, Ascents, Evaluate, Maxima, row_dots
from sroml.problems.balls import Ball
from sroml.problems.geometry import Geometry
from sroml.problems.gradients import NUMBERS_AT_ONCE, differences, differentiate, in_chunks
from sroml.problems.objective import Objective
from sroml.problems.surface_ascent import ascend_surface

FURTHEST = 1e3  # in radii. Moves that cancel out make the ball endless, and a search needs an end.
PROBES = 32  # random directions that measure how much each parameter matters
PRECISION, ON_A_STAIRCASE = 1e-6, 1e-3  # the relative error in a size that counts as none
FEWEST_CHECKING, MOST_CHECKING = 2**12, 2**16  # draws that check a worst generator's distance
SEARCHING = 32  # a search measures distances on this many times fewer
OWN_SHARE = 0.25  # of the weight among them that goes to the solve's own draws
# Shares of rho by which the check may differ from the search: ignored, and put down to chance.
SLIGHT, BY_CHANCE = 0.004, 0.02
FINER = 4  # a search that strays outside the ball is run again with this many times the draws


class OutcomeBall(Ball):
    """The generated outcomes change by at most `rho` of their own standard deviations, in root mean square.

    So rho means the same for every generator and every scale of data: 0.1 allows all means to be wrong by a
    tenth of a standard deviation, or all volatilities by a tenth.
    """

    def geometry(self, radius: float, objective: Objective, reference: Callable[[], Objective]) -> Geometry:
        measured = reference()
        if _is_own_module(measured):
            measured = _on_searching_draws(
                measured,
                max(_checking_count(measured) // SEARCHING, len(measured.latent.values)),
                objective.latent,
            )
        if measured.has_steps:
            scales = _scales_by_values(measured, radius)
        else:
            numbers = measured.numbers_per_row + PROBES * len(measured.centre)
            (scales,) = in_chunks(partial(_scales, measured), numbers, measured.distinct_dates)
        return OutcomeGeometry(2, radius, reference=measured, scales=scales, rho=radius, own=objective.latent)


def outcome_change(reference: Objective, dates: Tensor, moves: Tensor) -> Tensor:
    """The mean square change of the outcomes, each in its own standard deviations, (rows,)."""
    change = reference.outcomes(dates, moves) - reference.nominal(dates)
    variances = reference.nominal_variances(dates)
    return change.mean_square(1 / (variances * variances.shape[1])).view(len(dates), -1) @ reference.mix


def on_checking_draws(reference: Objective) -> Objective:
    """The objective on draws that no search sees, and that are many enough to settle a distance."""
    return (
        reference
        if _is_affine(reference)
        else _on_tail_draws(reference, _checking_count(reference), "checking")
    )


def _checking_count(reference: Objective) -> int:
    """As many as are quick, given the outcomes' number and the generator's size."""
    if not _is_own_module(reference):
        return FEWEST_CHECKING
    outcomes = reference.nominal_variances(reference.first).numel() * reference.horizon
    affordable = NUMBERS_AT_ONCE // max(outcomes, len(reference.theta) // 32)
    return min(max(affordable, FEWEST_CHECKING), MOST_CHECKING)


def _is_own_module(reference: Objective) -> bool:
    """Only those can bend noise at will. A built-in generator adds each row's noise linearly."""
    return reference.model.training is None


def _is_affine(reference: Objective) -> bool:
    """If so, any draws with matched moments give distances exactly."""
    return isinstance(reference.nominal(reference.first), AffineOutcomes)


def _on_searching_draws(reference: Objective, count: int, own: Latent) -> Objective:
    """The solve's own draws count too. A network could otherwise move just those, unseen."""
    tails = _on_tail_draws(reference, count, "reference").latent
    assert tails.weights is not None
    shares = torch.full_like(own.values[:, 0], 1 / len(own.values)) if own.weights is None else own.weights
    weights = torch.cat([(1 - OWN_SHARE) * tails.weights, OWN_SHARE * shares])
    return replace(reference, latent=Latent(torch.cat([tails.values, own.values]), weights))


def _on_tail_draws(reference: Objective, count: int, purpose: str) -> Objective:
    draws = tail_draws(count, reference.latent.values.shape[1], purpose)
    return replace(reference, latent=Latent(*(part.to(reference.theta.device) for part in draws)))


@dataclass(frozen=True, eq=False)
class OutcomeGeometry(Geometry):
    """Coordinates scale each parameter by its effect, so that rescaling a network changes nothing."""

    _: KW_ONLY
    reference: Objective
    scales: Tensor  # (dates, movable)
    own: Latent  # the solve's draws
    rho: float  # `radius` differs from it to make up for the error of the draws

    # The best moves lie far along curved ridges, but then change little with the decision.
    following_steps = 6
    search_steps = 120
    extra_searches = 0

    def moves(self, dates: Tensor, points: Tensor) -> Tensor:
        return points * self.scales[dates if len(self.scales) > 1 else 0]

    def size(self, dates: Tensor, points: Tensor) -> Tensor:
        (squares,) = in_chunks(
            lambda *part: (self._squares(*part),), self.reference.numbers_per_row, dates, points
        )
        return squares.sqrt()[:, None]

    def steepest(self, dates: Tensor, gradients: Tensor) -> Tensor:
        """The natural gradient, by conjugate gradients on the ball's curvature near its centre."""
        point, residual = torch.zeros_like(gradients), _unit(gradients)
        direction, left = residual, row_dots(residual, residual)[:, None]
        near = self.radius if self.reference.has_steps else 1e-5
        for _ in range(6):
            if not (left > 1e-8).any():
                break
            curved = (
                self._measure(dates, near * _unit(direction))[1] * direction.norm(dim=1, keepdim=True) / near
            )
            bend = row_dots(direction, curved)[:, None]
            step = torch.where(
                (left > 1e-8) & (bend > 1e-6 * row_dots(direction, direction)[:, None]), left / bend, 0
            )
            point, residual = point + step * direction, residual - step * curved
            before, left = left, row_dots(residual, residual)[:, None]
            direction = residual + left / before.clamp_min(TINY) * direction
        return self.retract(dates, self.radius * _unit(point))

    def ascend(self, evaluate: Evaluate, ascents: Ascents, steps: int) -> Maxima:
        return ascend_surface(evaluate, self._measure, self._retract_along, self.radius, ascents, steps)

    def retract(self, dates: Tensor, points: Tensor) -> Tensor:
        """Along the ray to the surface, by secants on the logarithms, and never outside it."""
        target = self.radius * (1 - self._precision)
        furthest = (FURTHEST * self.radius / points.norm(dim=1, keepdim=True).clamp_min(TINY)).clamp_max(
            FURTHEST
        )
        points, room = points * furthest.clamp_max(1), furthest.clamp_min(1).log()
        at, slope = points.new_zeros(len(points), 1), points.new_ones(len(points), 1)
        miss = (self.size(dates, points).clamp_min(TINY) / target).log()
        for turn in range(60):
            short = (miss < -self._precision) & (at < room - 1e-9) & (turn < 6)
            if not len(rows := ((miss > self._precision) | short).nonzero()[:, 0]):
                return points * at.exp()
            step = (-miss[rows] / slope[rows]).clamp(-20, 1.5) - (1e-4 * 1.5**turn if turn >= 6 else 0)
            step = step.minimum((room - at)[rows])
            at[rows] += step
            now = (self.size(dates[rows], points[rows] * at[rows].exp()).clamp_min(TINY) / target).log()
            slope[rows], miss[rows] = ((now - miss[rows]) / step).clamp(0.2, 20), now
        return torch.where(miss > self._precision, 0, points * at.exp())

    def checked(self, dates: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        if self._checking is self.reference:
            return super().checked(dates, points)
        exact = replace(self, radius=self.rho, reference=self._checking)
        excess = exact.size(dates, points)[:, 0] / self.rho - 1
        if (moved := excess > -SLIGHT).any():
            points = points.clone()
            points[moved] = exact.retract(dates[moved], points[moved])
        return points, excess

    def refined(self, excess: float) -> Geometry | None:
        if abs(excess) <= SLIGHT or excess < -BY_CHANCE:  # far inside, it is the solve's own draws that bind
            return None
        count = FINER * max(len(self.reference.latent.values) - len(self.own.values), FEWEST_CHECKING // 8)
        if excess <= BY_CHANCE or 2 * count > len(self._checking.latent.values):
            return replace(self, radius=self.radius / (1 + excess))
        return replace(self, reference=_on_searching_draws(self.reference, count, self.own))

    @property
    def _precision(self) -> float:
        return ON_A_STAIRCASE if self.reference.has_steps else PRECISION

    @cached_property
    def _checking(self) -> Objective:
        return on_checking_draws(self.reference)

    def _retract_along(self, dates: Tensor, points: Tensor, outward: Tensor) -> Tensor:
        """Far from the centre the size need not grow along the ray, but it does along `outward`."""
        target, slope = self.radius * (1 - self._precision), points.new_full((len(points), 1), self.radius)
        points, miss = points.clone(), self.size(dates, points) - target
        for _ in range(4):
            if not len(rows := (miss.abs() > self._precision * target).nonzero()[:, 0]):
                return points
            step = (-miss[rows] / slope[rows]).clamp(-0.5, 0.5)
            points[rows] += step * outward[rows]
            now = self.size(dates[rows], points[rows]) - target
            slope[rows], miss[rows] = ((now - miss[rows]) / step).clamp(target / 5, 5 * target), now
        if len(rows := (miss > self._precision * target).nonzero()[:, 0]):
            points[rows] = self.retract(dates[rows], points[rows])
        return points

    def _squares(self, dates: Tensor, points: Tensor) -> Tensor:
        return outcome_change(self.reference, dates, self.moves(dates, points))

    def _measure(self, dates: Tensor, points: Tensor) -> tuple[Tensor, ...]:
        """The squared size, and the gradient of half of it."""
        numbers = self.reference.numbers_per_row
        if self.reference.has_steps:
            width = self.width(points.shape[1])
            gradients = differences(
                lambda rows, tried: self._squares(dates[rows], tried), points, width, numbers
            )
            return self.size(dates, points)[:, 0].square(), gradients / 2
        squares, gradients = in_chunks(
            lambda dates, points: differentiate(partial(self._squares, dates), points), numbers, dates, points
        )
        return squares, gradients / 2


def _scales_by_values(reference: Objective, radius: float) -> Tensor:
    """`_scales` with no gradients: each parameter is moved alone until it spans about the radius."""
    centre, dates = reference.centre, reference.distinct_dates.repeat_interleave(len(reference.centre))
    axes = torch.eye(len(centre)).to(centre).repeat(len(reference.distinct_dates), 1)
    steps = 1e-3 * axes @ torch.where(centre != 0, centre.abs(), 1)
    for _ in range(8):
        (squares,) = in_chunks(
            lambda *part: (outcome_change(reference, *part),),
            reference.numbers_per_row,
            dates,
            axes * steps[:, None],
        )
        steps = steps * (radius / squares.sqrt()).clamp(0.1, 4)
    return (steps * (squares > 0) / radius).view(-1, len(centre))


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
        if _is_own_module(reference):  # a unit that is off for every draw can be moved until it is on
            usual = effect.mean(1, keepdim=True)
            scale.copy_(torch.where((scale == 0) & (usual > 0), usual.rsqrt(), scale))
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
