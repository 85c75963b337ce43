"""GARCH(1,1) filters on standardised outcomes, whose long-run variance is 1.

The variance follows h' = 1 + reaction * (news - 1) + decay * (h - 1). An outcome's news is its own squared
value, mixed with the mean of all the squares, since a storm in the market reaches a stock that was quiet.
"""

import itertools
from typing import NamedTuple

import numpy as np
from torch import Tensor

_LARGEST_SQUARE = 50.0  # bounds the variance, so that no simulated path explodes
_DECAYS = (0.5, 0.7, 0.8, 0.86, 0.9, 0.93, 0.95, 0.97, 0.98)
# The share of the variance that past news sets: reaction / (1 - decay).
_SHARES = (0.2, 0.4, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98)
_COMMONS = (0.0, 0.25, 0.5, 0.75)
_MOST_ROWS = 2_500


class Filter(NamedTuple):
    """One coefficient of each kind for each outcome."""

    reaction: np.ndarray
    decay: np.ndarray
    common: np.ndarray

    @property
    def memory(self) -> int:
        """How many rows back the news still has any weight to speak of."""
        return int(np.ceil(np.log(1e-4) / np.log(self.decay.max())))

    def weights(self) -> np.ndarray:
        """The weight of each past row's news in the next variance, oldest first: (memory, n)."""
        return self.reaction * self.decay ** np.arange(self.memory)[::-1, None]

    def variances(self, values: np.ndarray) -> np.ndarray:
        """Each row's variance, given the rows before it."""
        surprise, result = surprises(values, self.common), np.ones_like(values)
        for decay in np.unique(self.decay):
            own = self.decay == decay
            result[:, own] += self.reaction[own] * _discounted(surprise[:, own], decay)
        return result


def surprises[Array: (np.ndarray, Tensor)](values: Array, common: Array) -> Array:
    """The news less its long-run mean, for rows (..., n)."""
    squares = (values * values).clip(max=_LARGEST_SQUARE)
    return squares + common * (squares.mean(-1)[..., None] - squares) - 1


def ewma(decay: float, outcomes: int) -> Filter:
    """A sliver of the long-run variance stays in, so that a quiet spell cannot bring it to zero."""
    return Filter(*(np.full(outcomes, value) for value in (0.9999 * (1 - decay), decay, 0.0)))


def garch(values: np.ndarray, residuals: np.ndarray) -> Filter:
    """The filter of `values` on a grid that best explains the size of `residuals`.

    The likelihood is Laplace's, which one jump cannot sway as it does the normal's. Each outcome adds the
    mean likelihood of all outcomes to its own, which steadies the choice.
    """
    values, sizes = values[-_MOST_ROWS:], np.abs(residuals[-_MOST_ROWS:]).astype(np.float32) + 1e-12
    # A constant variance wins unless a filter gains more than its coefficients would by chance.
    grid, costs = [(0.0, _DECAYS[0], 0.0)], [np.log(sizes.mean(0)) - 3 / len(sizes)]
    for decay, common in itertools.product(_DECAYS, _COMMONS if values.shape[1] > 1 else (0.0,)):
        discounted = _discounted(surprises(values, np.array(common)), decay).astype(np.float32)
        for share in _SHARES:
            spread = np.sqrt(1 + share * (1 - decay) * discounted)
            grid.append((share * (1 - decay), decay, common))
            costs.append(np.log((sizes / spread).mean(0)) + np.log(spread).mean(0))
    table = np.array(costs)
    return Filter(*np.array(grid)[(table + table.mean(1, keepdims=True)).argmin(0)].T)


def _discounted(surprise: np.ndarray, decay: float) -> np.ndarray:
    from scipy.signal import lfilter

    return lfilter([0, 1], [1, -decay], surprise, axis=0)
