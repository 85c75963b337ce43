"""Cuts: the tangent planes that generators leave. For a convex loss each lies below the worst case."""

from typing import NamedTuple

import numpy as np

SAME_SLOPE = 1e-4


class Cuts(NamedTuple):
    """values + slopes·(w − points), one cut a row."""

    values: np.ndarray
    slopes: np.ndarray
    points: np.ndarray

    @classmethod
    def at(cls, point: np.ndarray, values: np.ndarray, slopes: np.ndarray) -> Cuts:
        return cls(values, slopes, point[None].repeat(len(values), 0))

    def take(self, chosen: np.ndarray) -> Cuts:
        return Cuts(self.values[chosen], self.slopes[chosen], self.points[chosen])

    def joined(self, new: Cuts) -> Cuts:
        """With the new cuts, leaving out the empty places among them."""
        new = new if new.values.min() > -np.inf else new.take(new.values > -np.inf)
        return Cuts(*map(np.concatenate, zip(self, new, strict=True)))

    def heights(self, point: np.ndarray) -> np.ndarray:
        return self.values + (self.slopes * (point - self.points)).sum(1)

    def without_duplicates(self, slope: np.ndarray, units: np.ndarray) -> Cuts:
        """Without those that all but share this slope. They add nothing, and blur a step's last digits."""
        return self.take(np.abs(self.slopes - slope) @ units > SAME_SLOPE * (np.abs(slope) @ units))

    def pruned(self, weights: np.ndarray, heights: np.ndarray) -> Cuts:
        """Few enough for quick steps: those that the last step used, the newest and the highest.

        A kinked optimum in d decisions needs d + 1 cuts to prove it, so the room grows with d.
        """
        room = 20 + min(3 * self.slopes.shape[1], 500)
        if len(weights) <= room:
            return self
        needed = weights > 0
        needed[-room // 2 :] = needed[np.argsort(heights)[-room // 4 :]] = True
        return self.take(needed)
