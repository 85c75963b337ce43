"""The two local moves: Langevin where there is a gradient, the stretch move where there is none."""

from dataclasses import KW_ONLY
from typing import ClassVar

import numpy as np

from sroml.core.declaration import Declaration
from sroml.core.errors import InputError, check_count, check_number
from sroml.probing.crowd import POPULATIONS, Crowd


class Sampler(Declaration):
    """A local move with its settings. A subclass supplies `name`, `aim`, `first_step` and `move`.

    Args:
        bare: run as published: from prior draws, with no tempering and no global proposals.
        walkers: chains in each of the four independent populations. By default, one for each particle of
            warm-up.
        warmup: steps that a bare run discards.
        step: a fixed step size. By default it is tuned in warm-up, towards the acceptance rate `aim`.
    """

    _: KW_ONLY
    bare: bool = False
    walkers: int | None = None
    warmup: int = 1000
    step: float | None = None

    name: ClassVar[str]
    aim: ClassVar[float]
    needs_gradient: ClassVar[bool] = False

    def _check(self) -> None:
        kind = type(self).__name__
        check_count(self.warmup, f"{kind}'s warmup", least=0)
        if self.walkers is not None:
            check_count(self.walkers, f"{kind}'s walkers", most=4096)
        if self.step is not None:
            check_number(self.step, f"{kind}'s step", least=0, strict=True)

    def count(self, dimension: int) -> int | None:
        """Walkers in each population, or None to keep all the particles of warm-up."""
        return self.walkers or (32 if self.bare else None)

    def first_step(self, dimension: int) -> float:
        raise NotImplementedError

    def move(self, crowd: Crowd, step: float, root: np.ndarray, rng: np.random.Generator) -> int:
        """Offer each walker one move and count those accepted. root·rootᵀ is the local covariance."""
        raise NotImplementedError


class MALA(Sampler):
    """The Metropolis-adjusted Langevin algorithm: a step along the gradient, plus noise of size `step`.

    It is preconditioned by the covariance learnt in warm-up, or by the prior's if `bare`. See `Sampler`.
    """

    name = "mala"
    aim = 0.55
    needs_gradient = True

    def count(self, dimension: int) -> int | None:
        return self.walkers or (4 if self.bare else None)

    def first_step(self, dimension: int) -> float:
        return 1.3 * dimension ** (-1 / 6)

    def move(self, crowd: Crowd, step: float, root: np.ndarray, rng: np.random.Generator) -> int:
        noise = rng.standard_normal(crowd.positions.shape)
        forth = noise + step / 2 * crowd.gradient() @ root
        proposal = crowd.look(crowd.positions + step * forth @ root.T, gradient=True)
        back = forth + step / 2 * proposal.gradient @ root
        return crowd.consider(proposal, ((noise**2).sum(1) - (back**2).sum(1)) / 2, rng)


class Ensemble(Sampler):
    """The stretch move of Goodman and Weare, with the scale a = 1 + `step`. It needs no gradient.

    Each half of a population moves along lines through the other half. See `Sampler`.
    """

    name = "ensemble"
    aim = 0.35

    def count(self, dimension: int) -> int | None:
        least = 2 * dimension + 2 if self.bare else 2  # alone, the move never leaves the walkers' span
        if self.walkers is not None and (self.walkers < least or self.walkers % 2):
            raise InputError(
                f"Ensemble's walkers must be even and at least {least} here, not {self.walkers}."
            )
        return self.walkers or (max(40, least) if self.bare else None)

    def first_step(self, dimension: int) -> float:
        return 3.3 / dimension**0.5

    def move(self, crowd: Crowd, step: float, root: np.ndarray, rng: np.random.Generator) -> int:
        halves = np.arange(len(crowd)).reshape(POPULATIONS, 2, -1).swapaxes(0, 1)
        accepted = 0
        for moving, resting in (halves, halves[::-1]):
            rows = moving.ravel()
            partners = crowd.positions[
                (resting[:, :1] + rng.integers(resting.shape[1], size=moving.shape)).ravel()
            ]
            stretch = (1 + step * rng.random(len(rows))) ** 2 / (1 + step)
            proposal = crowd.look(partners + stretch[:, None] * (crowd.positions[rows] - partners))
            accepted += crowd.consider(proposal, (partners.shape[1] - 1) * np.log(stretch), rng, rows)
        return accepted
