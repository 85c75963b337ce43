"""How an adversary moves inside a ball.

A point is a row of coordinates in which the ball is a plain p-norm ball; `moves` turns it into a change in
the parameters.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from sroml.problems.ascent import TINY, Ascents, Evaluate, Maxima, ascend


@dataclass(frozen=True, eq=False)
class Geometry:
    exponent: float
    radius: float
    scaling: Tensor | None = None  # a vector or a symmetric matrix

    # The most steps of an ascent from the last maximum, and from a fresh start.
    following_steps: ClassVar[int] = 20
    search_steps: ClassVar[int] = 60
    extra_searches: ClassVar[int] = 6  # the most that finding worse generators can ask for

    def moves(self, dates: Tensor, points: Tensor) -> Tensor:
        if self.scaling is None:
            return points
        return points * self.scaling if self.scaling.ndim == 1 else points @ self.scaling

    def points(self, dates: Tensor, moves: Tensor) -> Tensor:
        """The inverse of `moves`."""
        if self.scaling is not None and self.scaling.ndim == 2:
            return moves @ torch.linalg.pinv(self.scaling, hermitian=True)
        scales = self.moves(dates, torch.ones_like(moves))
        return torch.where(scales != 0, moves / scales, 0)

    def size(self, dates: Tensor, points: Tensor) -> Tensor:
        """The least radius that holds each point, (rows, 1)."""
        return _norm(points, self.exponent)

    def steepest(self, dates: Tensor, gradients: Tensor) -> Tensor:
        """The point of the ball that lies furthest along each gradient."""
        if self.exponent == 1:
            largest = gradients.abs().argmax(1, keepdim=True)
            direction = torch.zeros_like(gradients).scatter(1, largest, gradients.gather(1, largest))
        elif self.exponent == 2:
            direction = gradients
        else:
            relative = gradients.abs() / _norm(gradients, math.inf).clamp_min(TINY)
            direction = gradients.sign() * relative ** (1 / (self.exponent - 1))
        return direction * (self.radius / self.size(dates, direction).clamp_min(TINY)).clamp_max(1 / TINY)

    def ascend(self, evaluate: Evaluate, ascents: Ascents, steps: int) -> Maxima:
        """The local maxima that these starts lead to."""
        return ascend(evaluate, self.steepest, self.retract, ascents, steps)

    def width(self, size: int) -> float:
        """The step for differences: a third of the usual coordinate, so that it spans many jumps."""
        return self.radius / 3 * size ** (-1 / max(self.exponent, 2))

    def checked(self, dates: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        """Where sizes are estimates: the points truly inside, and the share by which each lay outside."""
        return points, points.new_zeros(len(points))

    def refined(self, excess: float) -> Geometry | None:
        """The geometry to search in again after such a check, or None if this one served."""
        return None

    def retract(self, dates: Tensor, points: Tensor) -> Tensor:
        """Back into the ball, by the cheapest way."""
        if self.exponent == math.inf:
            return points.clamp(-self.radius, self.radius)
        return points * (self.radius / self.size(dates, points).clamp_min(self.radius))

    def project(self, dates: Tensor, points: Tensor) -> Tensor:
        """The nearest point of the ball."""
        if self.exponent in (2, math.inf):
            return self.retract(dates, points)
        sizes, p = points.abs() / self.radius, self.exponent

        def shrunk(multiplier: Tensor) -> Tensor:
            if p == 1:
                return (sizes - multiplier).relu()
            return _bisect(lambda x: x + multiplier * x ** (p - 1) > sizes, sizes.clamp_max(1))

        most = _norm(sizes, math.inf if p == 1 else p / (p - 1))
        nearest = points.sign() * self.radius * shrunk(_bisect(lambda m: _norm(shrunk(m), p) < 1, most))
        return self.retract(dates, torch.where(_norm(sizes, p) > 1, nearest, points))


def _norm(points: Tensor, p: float) -> Tensor:
    if p in (1, 2, math.inf):
        return torch.linalg.vector_norm(points, p, dim=1, keepdim=True)
    largest = _norm(points, math.inf).clamp_min(TINY)  # high powers would overflow
    return largest * torch.linalg.vector_norm(points / largest, p, dim=1, keepdim=True)


def _bisect(is_past: Callable[[Tensor], Tensor], high: Tensor) -> Tensor:
    low = torch.zeros_like(high)
    for _ in range(50):
        middle = (low + high) / 2
        past = is_past(middle)
        low, high = torch.where(past, low, middle), torch.where(past, middle, high)
    return high
