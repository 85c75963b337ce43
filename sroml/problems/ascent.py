"""The adversary's search: ascent from many starts at once, one row for each date and start."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from sroml.core.errors import InputError
from sroml.core.labels import label_order
from sroml.core.seeds import torch_stream
from sroml.problems.geometry import TINY, Geometry, row_dots
from sroml.problems.objective import Evaluation, Objective, differentiate, in_chunks

SAME_PEAK = 0.1  # the squared distance between two points, as a share of their own, within which they are one


class Peaks(NamedTuple):
    """Points of the ball, with the loss and its slope in the decision at each."""

    points: Tensor
    values: Tensor
    slopes: Tensor


class Party(NamedTuple):
    """Climbers, one a row. Those in a team face the same decision on the same date."""

    dates: Tensor
    decisions: Tensor
    points: Tensor
    tolerances: Tensor
    teams: Tensor  # numbered from zero, in order


@dataclass(frozen=True, eq=False)
class Adversary:
    objective: Objective
    geometry: Geometry
    seed: int

    def at(self, dates: Tensor, decisions: Tensor, points: Tensor) -> Evaluation:
        return self.objective.at(dates, decisions, points, self.geometry.moves)

    def at_centre(self, dates: Tensor, decisions: Tensor) -> Evaluation:
        return self.at(dates, decisions, decisions.new_zeros(len(dates), len(self.objective.centre)))

    def linearised(self, dates: Tensor, decisions: Tensor) -> Tensor:
        """The worst point if the loss were linear in the parameters."""
        return self.geometry.steepest(dates, self.at_centre(dates, decisions).gradients)

    def climb(self, party: Party, steps: int) -> Peaks:
        """Ascend until a row has less than its tolerance to gain, to first order.

        Step lengths come from the last change in direction (Barzilai and Borwein), with backtracking.
        A row also stops when it has joined a higher one.
        """
        geometry, (dates, decisions, points, tolerances, teams) = self.geometry, party
        values, slopes, gradients = self.at(dates, decisions, points)
        found = Peaks(points.clone(), values.clone(), slopes.clone())
        rows = torch.arange(len(dates), device=dates.device)
        uphill = geometry.uphill(dates, points, gradients)
        lengths, promise = torch.ones_like(values), row_dots(gradients, uphill)
        for step in range(steps):
            going = (promise * lengths.clamp_max(1).sqrt() > tolerances[rows]) & (lengths > 1e-4)
            if step and len(dates) > teams[-1] + 1:
                going &= ~_is_following(found, teams, rows, points)
            if step and not going.all():  # one step always pays: it sharpens the slope in the decision
                rows, points, uphill, lengths, promise = (
                    t[going] for t in (rows, points, uphill, lengths, promise)
                )
                if not len(rows):
                    break
            trial = geometry.retract(dates[rows], points.addcmul(uphill, lengths[:, None]))
            values, slopes, gradients = self.at(dates[rows], decisions[rows], trial)
            onward, moved = geometry.uphill(dates[rows], trial, gradients), trial - points
            better = values > found.values[rows]
            spectral = row_dots(moved, moved) / row_dots(moved, uphill - onward).clamp_min(TINY)
            lengths = torch.where(
                better,
                spectral.minimum(3 * lengths).clamp(1e-3, 10),
                spectral.clamp(0.1 * lengths, 0.5 * lengths),
            )
            promise = torch.where(better, row_dots(gradients, onward), promise)
            if not better.all():
                trial[~better], onward[~better] = points[~better], uphill[~better]
            points, uphill = trial, onward
            found.points[rows] = points
            found.values[rows[better]], found.slopes[rows[better]] = values[better], slopes[better]
        return found

    def worst_move(
        self, decision: Tensor, known: Tensor | None, tolerance: float, count: int = 6, turn: int = 0
    ) -> Tensor:
        """The worst move found for one date's decision (1, d). It is at least as bad as the `known` one."""
        first = self.objective.first
        fresh = self.random_starts(first, count, turn)[0], self.restarts(first, decision, count, turn)[0]
        starts = torch.cat([self.linearised(first, decision), *fresh])
        if known is not None:
            unmoved = self.geometry.points(first, known[None].to(decision))
            starts = torch.cat([starts, self.geometry.retract(first, unmoved)])
        count = len(starts)
        dates, tolerances = first.expand(count), decision.new_full((count,), tolerance)
        peaks = self.climb(Party(dates, decision.expand(count, -1), starts, tolerances, dates), steps=100)
        return self.geometry.moves(first, peaks.points[peaks.values.argmax(), None])

    def restarts(self, dates: Tensor, decisions: Tensor, count: int, turn: int) -> Tensor:
        """Starts for a later search, which must find the narrow peaks that plain `random_starts` miss."""
        starts, rows = self.random_starts(dates, count, turn), dates.repeat_interleave(count)
        if turn > 2 and turn % 2:
            noise = torch.randn(starts.shape[1:], generator=torch_stream(self.seed, "noise", turn)).to(starts)
            return self.geometry.steepest(rows, noise.repeat(len(dates), 1)).view_as(starts)
        try:  # a unit that only wakes at the edge of the ball shows in the gradient beyond it
            beyond = self.at(rows, decisions.repeat_interleave(count, 0), 2 * starts.flatten(0, 1)).gradients
        except InputError:  # the generator need not be finite out there
            return starts
        aimed = self.geometry.steepest(rows, beyond).view_as(starts)
        return torch.where(aimed.any(2, keepdim=True), aimed, starts)

    def random_starts(self, dates: Tensor, count: int, turn: int) -> Tensor:
        """Random points, (dates, count, movable), drawn alike for every date.

        Most directions in a large model change nothing, so these follow the gradients of random features
        of the outcomes, in opposite pairs.
        """
        objective, stream = self.objective, torch_stream(self.seed, "starts", turn)
        size, pairs = len(objective.centre), (count + 1) // 2
        width = objective.nominal(dates[:1]).mean.shape[-1]
        tilts, blends = torch.randn(2, pairs, width, generator=stream, dtype=torch.float64).to(
            objective.theta
        )
        if (labels := objective.model.labels) is not None:  # dealt out by name, so that order does not matter
            ranks = label_order(labels).argsort()
            tilts, blends = tilts[:, ranks], blends[:, ranks]
        rows = dates.repeat_interleave(pairs)
        which = torch.arange(pairs, device=dates.device).repeat(len(dates))

        def feature_gradients(rows: Tensor, which: Tensor) -> tuple[Tensor, ...]:
            spread = objective.nominal(rows).variances.sqrt()
            scale = 1 / spread.maximum(1e-6 * spread.amax(1, keepdim=True)).clamp_min(1e-100)
            each = which.repeat_interleave(len(objective.mix))

            def feature(points: Tensor) -> Tensor:
                outcomes = objective.outcomes(rows, self.geometry.moves(rows, points))
                variance = outcomes.portfolio_moments(blends[each] * scale)[1]
                return (outcomes.mean * tilts[each] * scale).sum(1) + (variance + 1e-9).sqrt()

            return differentiate(feature, tilts.new_zeros(len(rows), size))[1:]

        (gradients,) = in_chunks(feature_gradients, objective.numbers_per_row, rows, which)
        # A parameter with no effect here, such as one of two zeros that multiply, may have one further out.
        noise = torch.randn(pairs, size, generator=stream).to(gradients)[which]
        lengths = gradients.norm(dim=1, keepdim=True)
        gradients = torch.where(
            gradients == 0, noise * torch.where(lengths > 0, lengths, 1) / size**0.5, gradients
        )
        points = self.geometry.steepest(rows, gradients)
        opposite = self.geometry.retract(rows, -points)
        return torch.stack([points, opposite], 1).view(len(dates), -1, size)[:, :count]


def _is_following(found: Peaks, teams: Tensor, rows: Tensor, points: Tensor) -> Tensor:
    """Whether each of these rows has come close to the highest of its team, and so climbs the same peak."""
    heights = found.values.new_zeros(len(teams)).scatter_reduce(
        0, teams, found.values, "amax", include_self=False
    )
    highest = (found.values == heights[teams]).nonzero()[:, 0]
    leaders = torch.zeros_like(teams).scatter_reduce(0, teams[highest], highest, "amin", include_self=False)
    leaders = leaders[teams[rows]]
    apart = found.points[leaders].sub_(points)
    return (leaders != rows) & (row_dots(apart, apart) <= SAME_PEAK * row_dots(points, points))
