"""Walkers on one target, and the Metropolis rule that every move goes through."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from sroml.probing.target import Target

POPULATIONS = 4
"""Groups of walkers that never exchange a state, so that R̂ can compare them."""


class Proposal(NamedTuple):
    positions: np.ndarray
    values: np.ndarray
    log_density: np.ndarray  # −∞ outside the box
    gradient: np.ndarray  # NaN unless it was asked for


class Crowd:
    """Walkers at positions (n, d), one population after another, at the inverse temperatures `betas`."""

    def __init__(self, target: Target, positions: np.ndarray, values: np.ndarray, betas: np.ndarray) -> None:
        self.target, self.betas = target, betas
        self.positions, self.values = positions.copy(), values.copy()
        self.log_density = target.log_density(positions, values, betas)
        self._gradient = np.full(positions.shape, np.nan)

    def __len__(self) -> int:
        return len(self.positions)

    def rows(self, rows: np.ndarray, betas: np.ndarray | None = None) -> Crowd:
        return Crowd(
            self.target, self.positions[rows], self.values[rows], self.betas if betas is None else betas
        )

    @contextlib.contextmanager
    def some(self, count: int, rng: np.random.Generator) -> Iterator[Crowd]:
        """`count` walkers picked at random from each population, to be moved and put back."""
        rows = rng.permuted(np.arange(len(self)).reshape(POPULATIONS, -1), axis=1)[:, :count].ravel()
        part = self.rows(rows)
        part._gradient = self._gradient[rows]
        yield part
        self._put(rows, part._state)

    @property
    def _state(self) -> Proposal:
        return Proposal(self.positions, self.values, self.log_density, self._gradient)

    def _put(self, rows: np.ndarray, state: Iterable[np.ndarray]) -> None:
        for mine, theirs in zip(self._state, state, strict=True):
            mine[rows] = theirs

    def gradient(self) -> np.ndarray:
        """Of the log density. Moves that need none do not pay for it, so it is filled in when asked for."""
        stale = np.isnan(self._gradient[:, 0])
        if stale.any():
            self._gradient[stale] = self.target.differentiate(self.positions[stale], self.betas)[1]
        return self._gradient

    def look(self, positions: np.ndarray, *, gradient: bool = False) -> Proposal:
        """Evaluate proposals. Those outside the box cost nothing, and the user's function never sees them."""
        inside = self.target.transform.inside(positions)
        values, slope = np.zeros((len(positions), self.values.shape[1])), np.full(positions.shape, np.nan)
        if gradient and inside.any():
            values[inside], slope[inside] = self.target.differentiate(positions[inside], self.betas)
        elif inside.any():
            values[inside] = self.target.evaluate(positions[inside])
        log_density = np.where(inside, self.target.log_density(positions, values, self.betas), -np.inf)
        return Proposal(positions, values, log_density, slope)

    def consider(
        self,
        proposal: Proposal,
        correction: np.ndarray,
        rng: np.random.Generator,
        rows: np.ndarray | None = None,
    ) -> int:
        """Accept or reject, given log q(back) − log q(forth). Returns how many walkers moved."""
        rows = np.arange(len(self)) if rows is None else rows
        odds = proposal.log_density - self.log_density[rows] + correction
        accepted = -rng.standard_exponential(len(rows)) < odds
        self._put(rows[accepted], (part[accepted] for part in proposal))
        return int(accepted.sum())
