"""The loss as a function of the decision and the generator's parameters, for a batch of dates.

Every method takes `dates`, which says for each row which date of the batch it belongs to. A `move` is a
change in the parameters that may move.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor

from sroml.core.errors import InputError
from sroml.core.seeds import torch_stream
from sroml.decisions.losses import BaseLoss
from sroml.decisions.outcomes import Latent, Outcomes
from sroml.generators.generator import Generator
from sroml.problems.geometry import Geometry
from sroml.problems.gradients import NUMBERS_AT_ONCE, differences, differentiate, in_chunks, unexplained

MOST_WITHOUT_GRADIENTS = 300  # parameters; each costs two evaluations in every step


class Evaluation(NamedTuple):
    values: Tensor  # (rows,)
    slopes: Tensor  # (rows, d), in the decision
    gradients: Tensor  # (rows, movable), in the parameters


@dataclass(frozen=True, eq=False)
class Objective:
    """Each date has one or more contexts, whose losses are averaged with the weights `mix`."""

    loss: BaseLoss
    model: Generator
    latent: Latent
    contexts: Tensor | None  # (dates, len(mix), ...)
    mix: Tensor
    horizon: int
    is_portfolio: bool
    movable: tuple[str, ...]  # the names of the parameters that may move
    # What checks of users' code have found.
    has_steps: bool = False  # autograd misses some of the parameters' effect, so differences stand in
    decision_widths: Tensor | None = None  # the same for the decision, with the steps for its differences
    is_doubted: bool = False  # the loss is declared convex, but is not

    @property
    def is_convex(self) -> bool:
        """Whether cuts can be trusted everywhere. Slopes by differences are not exact enough for that."""
        return self.loss.is_convex and not self.is_doubted and self.decision_widths is None

    def moved(self, move: Tensor | None) -> Objective:
        """The objective whose fitted generator has moved by this much."""
        return (
            self
            if move is None
            else replace(self, model=self.model.with_parameters(self.parameters(move[None])[0]))
        )

    def checked_for_steps(self) -> Objective:
        """The objective with `has_steps` set, if the generator's own gradients miss some of its change."""
        stream, first = torch_stream(0, "steps"), self.first
        sizes = torch.cat(
            [part.abs() + part.square().mean().sqrt() for part in self.centre.split(self.sizes)]
        )
        moves = 0.02 * torch.randn(4, len(sizes), generator=stream).to(sizes) * sizes.where(sizes > 0, 0.05)
        scales = self.nominal_variances(first)[0].rsqrt()
        tilts = torch.randn(len(scales), generator=stream).to(scales) * scales

        def feature(moves: Tensor) -> Tensor:
            mean, variance = self.outcomes(first.expand(len(moves)), moves).portfolio_moments(tilts)
            return (mean + variance).view(len(moves), -1).sum(1)

        def evaluate(moves: Tensor) -> tuple[Tensor, ...]:
            return in_chunks(lambda part: differentiate(feature, part), self.numbers_per_row, moves)

        if not unexplained(evaluate, 0 * moves, moves).any():
            return self
        self.check_few_parameters(f"The generator {self.model!r}")
        return replace(self, has_steps=True)

    def check_few_parameters(self, culprit: str) -> None:
        if len(self.centre) > MOST_WITHOUT_GRADIENTS:
            raise InputError(
                f"{culprit} changes in a way that its gradient does not show, as by a rounding, a step or "
                "a part in NumPy. The worst case is then found without gradients, which is possible for up "
                f"to {MOST_WITHOUT_GRADIENTS} parameters, not {len(self.centre):,}. Write it in smooth "
                "torch, or name fewer in Ambiguity(parameters=...)."
            )

    @cached_property
    def theta(self) -> Tensor:
        return self.model.theta

    @cached_property
    def centre(self) -> Tensor:
        """The fitted values of the parameters that may move."""
        return self.theta[self._positions]

    @cached_property
    def sizes(self) -> list[int]:
        """The numbers in each parameter that may move."""
        return [math.prod(self.model.parameter_shapes[name]) for name in self.movable]

    @cached_property
    def distinct_dates(self) -> Tensor:
        return torch.arange(1 if self.contexts is None else len(self.contexts), device=self.theta.device)

    @property
    def first(self) -> Tensor:
        """`dates` for one row, on the first date."""
        return self.distinct_dates[:1]

    @cached_property
    def _positions(self) -> Tensor:
        sizes = [math.prod(shape) for shape in self.model.parameter_shapes.values()]
        everything = torch.arange(len(self.theta), device=self.theta.device)
        positions = dict(zip(self.model.parameter_names, everything.split(sizes or [0]), strict=False))
        return torch.cat([everything[:0], *(positions[name] for name in self.movable)])

    @cached_property
    def numbers_per_row(self) -> int:
        outcomes = self.model.latent_dim if self.model.labels is None else len(self.model.labels)
        return len(self.mix) * (len(self.theta) + len(self.latent.values) * outcomes * self.horizon**2)

    def parameters(self, moves: Tensor) -> Tensor:
        if self.movable == self.model.parameter_names:
            return self.theta + moves
        return self.theta.expand(len(moves), -1).index_add(1, self._positions, moves)

    def outcomes(self, dates: Tensor, moves: Tensor | None = None) -> Outcomes:
        """The outcomes in every context of every row, with batch shape (rows * contexts,)."""
        theta = self.theta.expand(len(dates), -1) if moves is None else self.parameters(moves)
        contexts = None if self.contexts is None else self.contexts[dates].flatten(0, 1)
        return self.model.generate(self._each_context(theta), self.latent, contexts, self.horizon)

    def nominal(self, dates: Tensor) -> Outcomes:
        """`outcomes` with no move, generated once."""
        return self._nominal[self._places(dates)]

    def nominal_value(self, dates: Tensor, decisions: Tensor) -> Tensor:
        return self.value(decisions, self.nominal(dates))

    def nominal_variances(self, dates: Tensor) -> Tensor:
        """An outcome that never varies gets a tiny variance, so that one can divide by it."""
        return self._variances[self._places(dates)]

    def _places(self, dates: Tensor) -> Tensor:
        if self.contexts is None:
            return 0 * dates
        return (dates[:, None] * len(self.mix) + torch.arange(len(self.mix), device=dates.device)).flatten()

    @cached_property
    def _variances(self) -> Tensor:
        variances = self._nominal.variances
        largest = variances.amax(1, keepdim=True)
        return variances.maximum(1e-12 * torch.where(largest > 0, largest, 1))

    @cached_property
    def _nominal(self) -> Outcomes:
        with torch.no_grad():
            return self.outcomes(self.distinct_dates)

    def value(self, decisions: Tensor, outcomes: Outcomes) -> Tensor:
        """The loss of decisions (rows, ..., d) on the same rows' outcomes."""
        spread = (slice(None), *[None] * (decisions.ndim - 2))
        values = self.loss.value(
            self._each_context(decisions), outcomes[spread] if decisions.ndim > 2 else outcomes
        )
        if values.shape != (expected := (len(self.mix) * len(decisions), *decisions.shape[1:-1])):
            raise InputError(
                f"{self.loss!r}.value must give one number for each decision, here the shape {expected}, "
                f"not {tuple(values.shape)}. Reduce over the draws alone, as with mean(-1)."
            )
        return (
            values
            if len(self.mix) == 1
            else values.unflatten(0, (len(decisions), -1)).movedim(1, -1) @ self.mix
        )

    def at_nominal(self, dates: Tensor, decisions: Tensor) -> tuple[Tensor, Tensor]:
        """The nominal loss and its slope, for decisions (rows, ..., d). It may be NaN."""

        def evaluate(dates: Tensor, decisions: Tensor) -> tuple[Tensor, ...]:
            outcomes = self.nominal(dates)
            values, slopes = differentiate(lambda decisions: self.value(decisions, outcomes), decisions)
            return values, slopes if self.decision_widths is None else self._slopes(decisions, outcomes)

        tries = decisions[0].numel() // decisions.shape[-1]
        light = all(term.portfolio for _, term in self.loss.terms)
        each = len(self.mix) * len(self.latent.values) if light else self.numbers_per_row
        if tries > 1 and tries * each > NUMBERS_AT_ONCE:
            parts = [self.at_nominal(dates, part) for part in decisions.chunk(2, 1)]
            return torch.cat([part[0] for part in parts], 1), torch.cat([part[1] for part in parts], 1)
        values, slopes = in_chunks(evaluate, max(tries * each, self.numbers_per_row), dates, decisions)
        return values, slopes

    def at(self, dates: Tensor, decisions: Tensor, points: Tensor, geometry: Geometry) -> Evaluation:
        """The loss and its gradients at points of a ball."""

        def loss(dates: Tensor, decisions: Tensor, points: Tensor) -> Tensor:
            return self.value(decisions, self.outcomes(dates, geometry.moves(dates, points)))

        def evaluate(dates: Tensor, decisions: Tensor, points: Tensor) -> tuple[Tensor, ...]:
            values, slopes, gradients = differentiate(partial(loss, dates), decisions, points)
            if self.decision_widths is not None:
                slopes = self._slopes(decisions, self.outcomes(dates, geometry.moves(dates, points)))
            if self.has_steps:
                width = geometry.width(points.shape[1])
                gradients = differences(
                    lambda rows, tried: loss(dates[rows], decisions[rows], tried),
                    points,
                    width,
                    self.numbers_per_row,
                )
            return values, slopes, gradients

        found = Evaluation(*in_chunks(evaluate, self.numbers_per_row, dates, decisions, points))
        if not (found.values.sum() + found.slopes.sum() + found.gradients.sum()).isfinite():
            raise self.not_finite(
                "at some feasible decision, for some generator in the ball. Make both finite there, as by "
                "adding 1e-12 inside a logarithm or a root, or lower rho"
            )
        return found

    def _slopes(self, decisions: Tensor, outcomes: Outcomes) -> Tensor:
        """Slopes by differences, for decisions (rows, ..., d)."""
        assert self.decision_widths is not None
        flat, within = decisions.flatten(0, -2), torch.arange(len(self.mix), device=decisions.device)
        each = len(flat) // len(decisions)

        def loss(rows: Tensor, tried: Tensor) -> Tensor:
            return self.value(tried, outcomes[((rows // each)[:, None] * len(within) + within).flatten()])

        return differences(loss, flat, self.decision_widths, self.numbers_per_row).view_as(decisions)

    def not_finite(self, where: str) -> InputError:
        return InputError(f"The loss {self.loss!r} or its gradient is NaN or infinite {where}.")

    def _each_context(self, rows: Tensor) -> Tensor:
        return rows if len(self.mix) == 1 else rows.repeat_interleave(len(self.mix), 0)
