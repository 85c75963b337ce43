"""A prior as the samplers see it: standard normal positions, cut by a box."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from sroml.core.errors import InputError
from sroml.core.seeds import numpy_stream
from sroml.probing.links import Links

IMPLAUSIBLE = 1e-12
"""The prior's plausible region leaves out at most this much of its mass."""
_DETERMINED = 1e-10  # a variable with less than this share of its variance left has no freedom of its own
_END = 3.0  # where the first and the last rank lie, if they are given
_REFERENCE_DRAWS = 16_384


class PriorDraws(NamedTuple):
    """What many draws say of the prior itself."""

    states: np.ndarray
    centre: np.ndarray  # their mean position
    log_mass: float  # of the box, under the uncut normal law
    mass_error: float  # relative


class PriorTransform:
    """A normal law over the variables (or over what their `links` make of them), inside a box.

    A position u (d,) stands for mean + root·u. The d free directions are scaled by the prior's own
    spread, so no sampler ever sees a state's units. `fixed` is NaN where a variable is free.
    """

    def __init__(
        self,
        variables: pd.Index,
        mean: np.ndarray,
        covariance: np.ndarray,
        bounds: np.ndarray,
        links: Links,
        fixed: np.ndarray,
    ) -> None:
        from scipy.special import ndtr

        self.variables, self.links, self._fixed = variables, links, fixed
        self.lower, self.upper = links.normal(bounds)
        self.mean, self._left = mean.copy(), covariance.copy()
        self._floor = _DETERMINED * np.diag(covariance)
        for index in np.flatnonzero(~np.isnan(fixed)).tolist():
            self._condition(index, np.nan_to_num(links.normal(fixed), posinf=_END, neginf=-_END)[index])
        with np.errstate(divide="ignore", invalid="ignore"):
            low, high = (np.stack([self.lower, self.upper]) - self.mean) / np.sqrt(np.diag(self._left))
        # The tightest bounds go first, which evens the weights in `_propose`. Names settle ties, so that
        # the order of the variables changes nothing.
        order = np.lexsort((np.array(variables.map(str), dtype=str), np.round(ndtr(high) - ndtr(low), 6)))
        columns = {index: column for index in order if (column := self._eliminate(index)) is not None}
        self._pivots = list(columns)
        self.dimension = len(columns)
        self.root = np.array(list(columns.values())).reshape(self.dimension, len(mean)).T
        self.free = (self.root != 0).any(1)
        self._boxed = self.free & (np.isfinite(self.lower) | np.isfinite(self.upper))

    def _eliminate(self, index: int) -> np.ndarray | None:
        """One step of a Cholesky factorisation that allows constant and duplicate variables."""
        alive = np.diag(self._left) > self._floor
        if not alive[index]:
            return None
        column = alive * self._left[index] / np.sqrt(self._left[index, index])
        self._left -= np.outer(column, column)
        return column

    def _condition(self, index: int, value: float) -> None:
        column, gap = self._eliminate(index), value - self.mean[index]
        if column is not None:
            self.mean += column * gap / column[index]
        elif abs(gap) > 1e-9 * abs(value) + np.sqrt(self._floor[index]):
            raise InputError(
                f"{self.variables[index]!r} cannot be given as {self._fixed[index]:g}: the prior leaves it "
                "no freedom, since it is constant or follows from other given variables."
            )

    def states(self, positions: np.ndarray) -> np.ndarray:
        """(batch, d) to (batch, k), in natural units."""
        states = self.links.natural(self.mean + positions @ self.root.T)
        return np.where(np.isnan(self._fixed), states, self._fixed)

    def position(self, state: np.ndarray) -> np.ndarray | None:
        """The position of one state, or None if the prior rules it out."""
        way = np.nan_to_num(self.links.normal(state), posinf=_END, neginf=-_END) - self.mean
        spread = np.linalg.norm(self.root, axis=1)
        scaled = (
            self.root[self.free] / spread[self.free, None],
            (way / np.where(self.free, spread, 1))[self.free],
        )
        position = np.linalg.lstsq(*scaled)[0]
        same = np.allclose(self.states(position[None])[0], state, rtol=1e-6, atol=1e-9 * spread)
        return position if same and self.inside(position[None])[0] else None

    def pull_back(self, gradient: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """A gradient in the states as one in the positions."""
        return gradient * self.links.slopes(self.mean + positions @ self.root.T) @ self.root

    def inside(self, positions: np.ndarray) -> np.ndarray:
        boxed = self._boxed
        values = self.mean[boxed] + positions @ self.root[boxed].T
        return ((values >= self.lower[boxed]) & (values <= self.upper[boxed])).all(1)

    def pulled_in(self, positions: np.ndarray) -> np.ndarray:
        """Each position, or the last plausible one on the way to it from the prior's mean."""
        centre, boxed = self.reference.centre, self._boxed
        ways, values = positions - centre, self.mean[boxed] + self.root[boxed] @ centre
        rates, squares, leans = ways @ self.root[boxed].T, (ways**2).sum(1), ways @ centre
        with np.errstate(divide="ignore", invalid="ignore"):
            to_box = np.abs((np.where(rates > 0, self.upper[boxed], self.lower[boxed]) - values) / rates)
            to_edge = (np.sqrt(leans**2 + squares * (self.reach - centre @ centre)) - leans) / squares
        room = np.fmin(to_box.min(1, initial=np.inf), to_edge) * (1 - 1e-9)
        return centre + np.minimum(room, 1)[:, None] * ways

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Independent positions, by rejection from proposals that are already in the box."""
        if not self._boxed.any():
            return rng.standard_normal((count, self.dimension))
        kept, found, size = [], 0, min(max(2 * count, 2048), 2**16)
        while found < count:
            positions, log_weights = self._propose(size, rng)
            chances = np.exp(log_weights - max(log_weights.max(), -1e300))
            if chances.sum() < 2e-3 * size:
                raise InputError(
                    "The prior has almost no mass inside its bounds: they conflict with its correlations. "
                    "Widen the bounds, or the ranges given to within(...)."
                )
            kept.append(positions[rng.random(size) < chances])
            found += len(kept[-1])
        return np.concatenate(kept)[:count]

    def draw_wide(self, count: int, rng: np.random.Generator, scale: float) -> tuple[np.ndarray, np.ndarray]:
        """Positions `scale` times as spread out, and their log importance weights under the prior."""
        positions, log_weights = self._propose(count, rng, scale)
        tilt = self.dimension * np.log(scale) - (1 - scale**-2) * (positions**2).sum(1) / 2
        return positions, log_weights + tilt - self.reference.log_mass

    def _propose(
        self, count: int, rng: np.random.Generator, scale: float = 1.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw each direction in the interval that the earlier ones leave it; weigh by those intervals."""
        positions, log_weights = rng.standard_normal((count, self.dimension)), np.zeros(count)
        for place, index in enumerate(self._pivots):
            if self._boxed[index]:
                row = scale * self.root[index]
                centre = self.mean[index] + positions[:, :place] @ row[:place]
                low, high = ((bound[index] - centre) / row[place] for bound in (self.lower, self.upper))
                positions[:, place], log_mass = _cut_normal(low, high, rng)
                log_weights += log_mass
        positions *= scale
        return positions, np.where(self.inside(positions), log_weights, -np.inf)

    @cached_property
    def reference(self) -> PriorDraws:
        rng = numpy_stream(0, "reference")
        positions = self.draw(_REFERENCE_DRAWS, rng)
        log_weights = self._propose(_REFERENCE_DRAWS, rng)[1]
        weights = np.exp(log_weights - log_weights.max())
        error = weights.std() / weights.mean() / np.sqrt(len(weights))
        log_mass = log_weights.max() + np.log(weights.mean())
        return PriorDraws(self.states(positions), positions.mean(0), log_mass, error)

    @cached_property
    def reach(self) -> float:
        """The squared radius of the plausible region."""
        from scipy.special import chdtri

        return chdtri(self.dimension, IMPLAUSIBLE) - 2 * self.reference.log_mass


def _cut_normal(low: np.ndarray, high: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A standard normal draw in each interval, and the interval's log mass. Accurate far in the tails."""
    from scipy.special import log_ndtr, ndtri_exp

    sign = np.where(low > -high, -1.0, 1.0)  # work in the left tail, where the distribution function is exact
    top = log_ndtr(np.maximum(sign * low, sign * high))
    share = -np.expm1(log_ndtr(np.minimum(sign * low, sign * high)) - top)
    return sign * ndtri_exp(top + np.log1p(-share * rng.random(len(low)))), top + np.log(share)
