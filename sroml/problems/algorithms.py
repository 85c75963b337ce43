"""The paper's two algorithms. They differ only in how the adversary answers a decision."""

from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor

from sroml.core.declaration import Declaration
from sroml.core.errors import InputError, check_count, check_number
from sroml.problems.ascent import Adversary, Party, Peaks

LINEAR = 0.06  # the relative change in the gradient up to which the linearisation counts as accurate


class Algorithm(Declaration):
    """`steps` alone limits the decision steps. With step sizes, the paper's iteration runs as printed."""

    steps: int | None = None
    decision_step: float | None = None

    name: ClassVar[str]
    remembers: ClassVar[bool]

    def _check(self) -> None:
        owner = type(self).__name__
        if self.steps is not None:
            check_count(self.steps, f"{owner}'s steps")
        sizes = {name: size for name, size in self.__getstate__().items() if name.endswith("_step")}
        if any(size is not None for size in sizes.values()):
            if self.steps is None or None in sizes.values():
                raise InputError(
                    f"{self!r} needs steps and {' and '.join(sizes)} together, or no step size at all."
                )
            for name, size in sizes.items():
                check_number(size, f"{owner}'s {name}", least=0, strict=True)

    def answer(self, adversary: Adversary, party: Party) -> Peaks:
        """The adversary's answer to new decisions, from its points at the last ones."""
        raise NotImplementedError

    def published_answer(
        self, adversary: Adversary, dates: Tensor, decisions: Tensor, points: Tensor
    ) -> Tensor:
        """The same, as the paper has it."""
        raise NotImplementedError


class FirstOrder(Algorithm):
    """Algorithm 1: the adversary linearises the loss at the fitted parameters. It serves for a small rho.

    `FirstOrder(steps=..., decision_step=...)` is the published iteration.
    """

    name: ClassVar[str] = "first_order"
    remembers: ClassVar[bool] = False

    def answer(self, adversary: Adversary, party: Party) -> Peaks:
        return adversary.climb(
            party._replace(points=adversary.linearised(party.dates, party.decisions)), steps=0
        )

    def published_answer(
        self, adversary: Adversary, dates: Tensor, decisions: Tensor, points: Tensor
    ) -> Tensor:
        return adversary.linearised(dates, decisions)


class Minimax(Algorithm):
    """Algorithm 2: adversary and decision take turns. Here the decision faces every adversary met so far.

    `starts` is the number of fresh starts in each search for a worse generator.
    `Minimax(steps=12_000, decision_step=0.1, adversary_step=0.001)` is the published iteration.
    """

    adversary_step: float | None = None
    starts: int = 8

    name: ClassVar[str] = "minimax"
    remembers: ClassVar[bool] = True

    def _check(self) -> None:
        super()._check()
        check_count(self.starts, "Minimax's starts", most=1000)

    def answer(self, adversary: Adversary, party: Party) -> Peaks:
        return adversary.climb(party, steps=20)

    def published_answer(
        self, adversary: Adversary, dates: Tensor, decisions: Tensor, points: Tensor
    ) -> Tensor:
        gradients = adversary.at(dates, decisions, points).gradients
        return adversary.geometry.project(dates, points + (self.adversary_step or 0) * gradients)


def thresholds(adversary: Adversary, dates: Tensor, decisions: Tensor, scales: Tensor) -> Tensor:
    """The radius at which the gradient along the linearised adversary's ray has changed by `LINEAR`.

    The radii tried are set by how much the loss varies among decisions, and not by rho.
    """
    gradients = adversary.at_centre(dates, decisions).gradients
    ray = replace(adversary.geometry, radius=1e-3).steepest(dates, gradients) / 1e-3
    rate = (gradients * ray).sum(1)
    ladder = 8.0 ** torch.arange(-4, 2, dtype=rate.dtype, device=rate.device)
    found, going = torch.full_like(rate, torch.inf).masked_fill(rate <= 0, 0), (rate > 0).nonzero()[:, 0]
    for rung in ladder:
        if not len(going):
            break
        radius = rung * scales[going] / rate[going]
        moved = adversary.at(dates[going], decisions[going], radius[:, None] * ray[going]).gradients
        change = (moved - gradients[going]).norm(dim=1) / gradients[going].norm(dim=1)
        bent = change > (LINEAR / 3 if rung < ladder[-1] else 1e-9)
        found[going[bent]] = (radius * LINEAR / change)[bent]
        going = going[~bent]
    return found
