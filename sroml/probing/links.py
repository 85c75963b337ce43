"""How each variable is tied to the normal variable that a prior models."""

from typing import NamedTuple

import numpy as np
import pandas as pd


class Links(NamedTuple):
    """A `logged` variable is exp(z). One with ends lies Φ(z) of the way from `first` to `last`."""

    logged: np.ndarray
    first: np.ndarray
    last: np.ndarray

    @classmethod
    def of(cls, table: pd.DataFrame) -> Links:
        """From whichever of these three columns a table of variables has."""
        logged, first, last = table.reindex(columns=list(cls._fields)).to_numpy(float).T
        return cls(logged == 1, first, last)

    def normal(self, values: np.ndarray) -> np.ndarray:
        """Values (..., k) as z, which is infinite at and beyond the ends of their range."""
        from scipy.special import ndtri

        with np.errstate(divide="ignore", invalid="ignore"):
            logs, shares = np.log(np.maximum(values, 0)), (values - self.first) / (self.last - self.first)
        return np.select([self.logged, self._ended], [logs, ndtri(shares.clip(0, 1))], values)

    def natural(self, normal: np.ndarray) -> np.ndarray:
        from scipy.special import ndtr

        values, ended = normal.copy(), self._ended
        values[..., self.logged] = np.exp(normal[..., self.logged])
        values[..., ended] = self.first[ended] + (self.last - self.first)[ended] * ndtr(normal[..., ended])
        return values

    def slopes(self, normal: np.ndarray) -> np.ndarray:
        """The derivative of `natural`."""
        slopes, ended = np.ones_like(normal), self._ended
        slopes[..., self.logged] = np.exp(normal[..., self.logged])
        density = np.exp(-(normal[..., ended] ** 2) / 2) / np.sqrt(2 * np.pi)
        slopes[..., ended] = (self.last - self.first)[ended] * density
        return slopes

    @property
    def _ended(self) -> np.ndarray:
        return self.first < self.last
