"""How each variable is tied to the normal variable that a prior models."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


class Links(NamedTuple):
    """Masks (k,). A `logged` variable is exp(z), a `ranked` one is 2Φ(z) − 1, and any other is z itself."""

    logged: np.ndarray
    ranked: np.ndarray

    @classmethod
    def named(cls, links: Iterable[str]) -> "Links":
        """From "log", "rank" or "none" for each variable."""
        names = np.array(list(links))
        return cls(names == "log", names == "rank")

    def normal(self, values: np.ndarray) -> np.ndarray:
        """Values (..., k) as z, which is infinite at and beyond the ends of their range."""
        from scipy.special import ndtri

        with np.errstate(divide="ignore"):
            logs = np.log(np.maximum(values, 0))
        return np.select(list(self), [logs, ndtri((np.clip(values, -1, 1) + 1) / 2)], values)

    def natural(self, normal: np.ndarray) -> np.ndarray:
        from scipy.special import erf

        values = normal.copy()
        values[..., self.logged] = np.exp(normal[..., self.logged])
        values[..., self.ranked] = erf(normal[..., self.ranked] / 2**0.5)
        return values

    def slopes(self, normal: np.ndarray) -> np.ndarray:
        """The derivative of `natural`."""
        slopes = np.ones_like(normal)
        slopes[..., self.logged] = np.exp(normal[..., self.logged])
        slopes[..., self.ranked] = (2 / np.pi) ** 0.5 * np.exp(-(normal[..., self.ranked] ** 2) / 2)
        return slopes
