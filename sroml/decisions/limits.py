"""A polyhedral region and the trading costs as plain arrays, which both solvers read."""

from typing import NamedTuple

import numpy as np

from sroml.decisions.region import Region


class Limits(NamedTuple):
    """lower ≤ w ≤ upper, and each row's value between its limits. Costs are prices·values.

    The value of a row is rows·w for the first rows, and rows·|w − centre| for the last len(centres).
    So leverage and turnover are rows with a limit, and trading costs are a row with a price.
    """

    lower: np.ndarray
    upper: np.ndarray
    rows: np.ndarray
    centres: np.ndarray
    row_lower: np.ndarray
    row_upper: np.ndarray
    prices: np.ndarray

    @classmethod
    def of(
        cls, region: Region, rates: np.ndarray, holdings: np.ndarray, units: np.ndarray | float = 1.0
    ) -> Limits:
        """Each row's largest entry is one over the decisions' `units`, which makes multipliers comparable."""
        count = len(region.labels)
        kinked = [(np.ones(count), centre, limit, 0.0) for centre, limit in region.distances]
        kinked += [(rates, holdings, np.inf, 1.0)] * bool(rates.any())
        weights, centres, limits, prices = (np.array([row[part] for row in kinked]) for part in range(4))
        rows = np.vstack([region.rows, weights.reshape(-1, count)])
        lengths = np.abs(rows * units).max(1, initial=0)
        lengths[lengths == 0] = 1
        return cls(
            lower=np.array(region.lower, dtype=float),
            upper=np.array(region.upper, dtype=float),
            rows=rows / lengths[:, None],
            centres=centres.reshape(-1, count).astype(float),
            row_lower=np.append(region.row_lower, np.full(len(limits), -np.inf)) / lengths,
            row_upper=np.append(region.row_upper, limits) / lengths,
            prices=np.append(np.zeros(len(region.rows)), prices) * lengths,
        )

    def values(self, point: np.ndarray) -> np.ndarray:
        plain = len(self.rows) - len(self.centres)
        if plain == len(self.rows):
            return self.rows @ point
        return np.append(self.rows[:plain] @ point, (self.rows[plain:] * np.abs(point - self.centres)).sum(1))

    def normals(self, point: np.ndarray, rising: np.ndarray | bool) -> np.ndarray:
        """The rows' gradients. A decision on a kink takes the slope above it if it is `rising`."""
        if not len(self.centres):
            return self.rows
        normals = self.rows.copy()
        normals[-len(self.centres) :] *= np.where(self._above(point, rising), 1, -1)
        return normals

    def segments(self, point: np.ndarray, rising: np.ndarray | bool) -> tuple[np.ndarray, np.ndarray]:
        """The bounds or kinks nearest to each decision, between which those gradients hold."""
        if not len(self.centres):
            return self.lower, self.upper
        above = self._above(point, rising)
        floor, ceiling = np.where(above, self.centres, -np.inf), np.where(above, np.inf, self.centres)
        return np.maximum(self.lower, floor.max(0)), np.minimum(self.upper, ceiling.min(0))

    def _above(self, point: np.ndarray, rising: np.ndarray | bool) -> np.ndarray:
        return np.where(rising, point >= self.centres, point > self.centres)

    def snapped(self, point: np.ndarray, rounding: np.ndarray) -> np.ndarray:
        """Bounds hold exactly, and a position that is not traded does not move by a rounding error."""
        for centre in self.centres:
            point = np.where(np.abs(point - centre) <= rounding, centre, point)
        point = np.where(point <= self.lower + rounding, self.lower, point)
        return np.where(point >= self.upper - rounding, self.upper, point)

    def least(
        self,
        slope: np.ndarray,
        multipliers: np.ndarray,
        origin: np.ndarray,
        box: tuple[np.ndarray, np.ndarray],
        budget: float | None,
    ) -> float:
        """A lower bound on the change in slope·w + costs from `origin`. Any row multipliers give one.

        `box` is finite. The `budget`, if there is one, is kept exactly.
        """
        ends = np.where(multipliers > 0, self.row_upper, self.row_lower)
        binding = np.isfinite(ends)
        pressures = self.prices + multipliers * binding
        edges = np.array([box[0], *np.sort(self.centres, 0).clip(*box), box[1]])
        rates = np.array([slope + pressures @ self.normals(edge, True) for edge in edges[:-1]])
        room = edges[1:] - edges[:-1]
        if budget is None:
            taken = room * (rates < 0)
        else:  # spend it on the cheapest stretches first
            order, taken = np.argsort(rates, None, kind="stable"), np.empty(room.shape)
            ordered = room.ravel()[order]
            taken.flat[order] = (budget - box[0].sum() - (ordered.cumsum() - ordered)).clip(0, ordered)
        best = box[0] + taken.sum(0)
        values = self.values(best)
        change = slope @ (best - origin) + self.prices @ (values - self.values(origin))
        return float(change + multipliers[binding] @ (values - ends)[binding])
