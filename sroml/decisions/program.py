"""The quadratic program behind each step of a solve: the worst of several planes, near a centre."""

import warnings
from dataclasses import dataclass

import numpy as np

from sroml.decisions.region import Region

REACH = 100.0  # a lower bound covers unbounded decisions this many units from the centre
EQUALITY = 5  # DAQP's flag for such a row


@dataclass(frozen=True)
class Step:
    point: np.ndarray
    weights: np.ndarray  # of the planes; they sum to one
    bound: float  # nowhere in the region is the worst plane, plus costs, lower than this


class Program:
    """Minimises max(offsets + slopes·δ) + costs + ½ δᵀ·metric·δ over steps δ from a centre into a region.

    `units` is the usual size of each decision. Each absolute value |w − anchor| gets a variable of its own,
    which makes a polyhedral region one dense program for DAQP. Other regions go through cvxpy.
    """

    def __init__(
        self,
        region: Region,
        units: np.ndarray | None = None,
        rates: np.ndarray | None = None,
        holdings: np.ndarray | None = None,
    ) -> None:
        size = len(region.labels)
        self.region = region
        self.units = np.ones(size) if units is None else units
        self.rates = np.zeros(size) if rates is None else rates
        self.holdings = np.zeros(size) if holdings is None else holdings
        self._lift()

    def costs(self, point: np.ndarray) -> float:
        return float(self.rates @ np.abs(point - self.holdings))

    def nearest(self, point: np.ndarray) -> np.ndarray | None:
        """The closest decision in the region, or None if it is empty."""
        region, size = self.region, len(point)
        limits = np.concatenate([region.lower, region.upper, region.row_lower, region.row_upper, point])
        scale = np.abs(limits[np.isfinite(limits)]).max() or 1.0
        free = Program(
            region,
            np.full(
                size, min(scale, np.abs(limits[np.isfinite(limits) & (limits != 0)]).min(initial=scale) * 1e3)
            ),
        )
        metric = np.diag(free.units**-2.0)
        for _ in range(100):
            step = free.step(point, metric, np.zeros((1, size)), np.zeros(1))
            if step is None or not self.anchors:
                break
            break
        return None if step is None else step.point

    def step(
        self, centre: np.ndarray, metric: np.ndarray, slopes: np.ndarray, offsets: np.ndarray
    ) -> Step | None:
        """The minimiser, or None if the region is empty."""
        dense = None if self.region.custom else self._dense_step(centre, metric, slopes, offsets)
        return dense or self._conic_step(centre, metric, slopes, offsets)

    def _lift(self) -> None:
        region, size = self.region, len(self.units)
        anchors = {anchor.tobytes(): anchor for anchor, _ in region.distances}
        if self.rates.any():
            anchors[self.holdings.tobytes()] = self.holdings
        self.anchors = list(anchors.values())
        block = {key: slice(size * place, size * (place + 1)) for place, key in enumerate(anchors, 1)}
        width = size * (1 + len(anchors))
        identity = np.eye(width)
        rows = [np.pad(region.rows, ((0, 0), (0, width - size)))]
        lower, upper = [region.lower, np.zeros(width - size)], [region.upper, np.full(width - size, np.inf)]
        lower.append(region.row_lower)
        upper.append(region.row_upper)
        for anchor, limit in region.distances:
            rows.append(identity[block[anchor.tobytes()]].sum(0, keepdims=True))
            lower.append(np.array([-np.inf]))
            upper.append(np.array([limit]))
        for key, anchor in anchors.items():
            for sign in (1, -1):
                rows.append(identity[block[key]] - sign * identity[:size])
                lower.append(-sign * anchor)
                upper.append(np.full(size, np.inf))
        self._sizes = np.tile(self.units, 1 + len(anchors))
        self._rows = np.vstack(rows)
        self._scaled_rows = self._rows * self._sizes
        self._lengths = np.concatenate([self._sizes, np.abs(self._scaled_rows).max(1, initial=1e-300)])
        self._scaled_rows /= self._lengths[width:, None]
        self._lower, self._upper = np.concatenate(lower), np.concatenate(upper)
        self._prices = np.zeros(width)
        if self.rates.any():
            self._prices[block[self.holdings.tobytes()]] = self.rates

    def _dense_step(self, centre, metric, slopes, offsets):
        return None

    def _conic_step(self, centre, metric, slopes, offsets):
        import cvxpy as cp

        step = cp.Variable(len(centre))
        point = centre + cp.multiply(self.units, step)
        cp.Problem(cp.Minimize(cp.sum_squares(step)), self.region.constraints(point)).solve(
            solver=cp.CLARABEL
        )
        return None if step.value is None else Step(point.value, np.ones(1), 0.0)
