"""The loss as a function of the decision and the generator's parameters, for a batch of dates.

Every method takes `dates`, which says for each row which date of the batch it belongs to. A `move` is a
change in the parameters that may move.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from sroml.core.errors import InputError
from sroml.decisions.losses import BaseLoss
from sroml.decisions.outcomes import Latent, Outcomes
from sroml.generators.generator import Generator

NUMBERS_AT_ONCE = 4_000_000  # rows are evaluated in chunks of about this many numbers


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
        if self.contexts is None:
            return self._nominal[0 * dates]
        within = torch.arange(len(self.mix), device=dates.device)
        return self._nominal[(dates[:, None] * len(within) + within).flatten()]

    def nominal_value(self, dates: Tensor, decisions: Tensor) -> Tensor:
        return self.value(decisions, self.nominal(dates))

    def nominal_variances(self, dates: Tensor) -> Tensor:
        """An outcome that never varies gets a tiny variance, so that one can divide by it."""
        variances = self.nominal(dates).variances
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
            return differentiate(lambda decisions: self.value(decisions, outcomes), decisions)

        tries = decisions[0].numel() // decisions.shape[-1]
        light = all(term.portfolio for _, term in self.loss.terms)
        each = len(self.mix) * len(self.latent.values) if light else self.numbers_per_row
        if tries > 1 and tries * each > NUMBERS_AT_ONCE:
            parts = [self.at_nominal(dates, part) for part in decisions.chunk(2, 1)]
            return torch.cat([part[0] for part in parts], 1), torch.cat([part[1] for part in parts], 1)
        values, slopes = in_chunks(evaluate, max(tries * each, self.numbers_per_row), dates, decisions)
        return values, slopes

    def at(
        self, dates: Tensor, decisions: Tensor, points: Tensor, to_moves: Callable[[Tensor, Tensor], Tensor]
    ) -> Evaluation:
        """The loss and its gradients where the parameters have moved by `to_moves(dates, points)`."""

        def evaluate(dates: Tensor, decisions: Tensor, points: Tensor) -> tuple[Tensor, ...]:
            return differentiate(
                lambda decisions, points: self.value(
                    decisions, self.outcomes(dates, to_moves(dates, points))
                ),
                decisions,
                points,
            )

        found = Evaluation(*in_chunks(evaluate, self.numbers_per_row, dates, decisions, points))
        if not (found.values.sum() + found.slopes.sum() + found.gradients.sum()).isfinite():
            raise self.not_finite(
                "at some feasible decision, for some generator in the ball. Make both finite there, as by "
                "adding 1e-12 inside a logarithm or a root, or lower rho"
            )
        return found

    def not_finite(self, where: str) -> InputError:
        return InputError(f"The loss {self.loss!r} or its gradient is NaN or infinite {where}.")

    def _each_context(self, rows: Tensor) -> Tensor:
        return rows if len(self.mix) == 1 else rows.repeat_interleave(len(self.mix), 0)


def differentiate(function: Callable[..., Tensor], *inputs: Tensor) -> tuple[Tensor, ...]:
    """A function's values, then its gradient in each input. Rows must not depend on one another."""
    with torch.enable_grad():
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        values = function(*leaves)
        if not values.requires_grad:
            return values, *map(torch.zeros_like, inputs)
        return values.detach(), *torch.autograd.grad(values.sum(), leaves, materialize_grads=True)


def in_chunks(
    function: Callable[..., tuple[Tensor, ...]], numbers_per_row: int, *inputs: Tensor
) -> tuple[Tensor, ...]:
    rows = max(NUMBERS_AT_ONCE // numbers_per_row, 1)
    if len(inputs[0]) <= rows:
        return function(*inputs)
    parts = [function(*chunk) for chunk in zip(*(tensor.split(rows) for tensor in inputs), strict=True)]
    return tuple(torch.cat(column) for column in zip(*parts, strict=True))
