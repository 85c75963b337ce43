"""A global search for a loss that need not be convex, along segments from the best decision so far.

The segments run along each decision's axis and towards random points, to the edge of the region. Each is
scanned on a grid, and every interval that could hide a better decision is split until it cannot. That
finds other basins, and the exact place of a jump. It is a search, and proves nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sroml.decisions.projection import project
from sroml.decisions.region import Region

# Even steps find wide basins. Growing ones find those near the start, however long the segment.
GRID = np.union1d(np.linspace(0, 1, 13), np.geomspace(1e-5, 0.05, 8))
RANDOM_SEGMENTS = 16
SPLITS, PARTS = 14, 5  # an interval shrinks to 5⁻¹⁴ of its length, or about 1e-10
SWEEPS = 10
HAIR = 1e-8  # of a segment; a change over so short a way is a jump


class Scan(NamedTuple):
    points: np.ndarray  # the best on each segment
    values: np.ndarray
    basins: np.ndarray  # decisions beyond a rise, lowest first
    is_convex: bool  # as far as the grid shows


@dataclass(frozen=True, eq=False)
class LineSearch:
    loss: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # values and slopes of decisions (m, d)
    region: Region
    reach: np.ndarray  # how far each decision may be moved
    tolerance: float
    stream: np.random.Generator

    def random_ends(self, start: np.ndarray) -> np.ndarray:
        """Ends with all decisions high, with all low, and at random."""
        low, high = self._box(start)
        shares = np.vstack(
            [np.zeros(len(start)), np.ones(len(start)), self.stream.random((RANDOM_SEGMENTS, len(start)))]
        )
        return self._projected(low + shares * (high - low), start)

    def descend(self, start: np.ndarray) -> tuple[np.ndarray, Scan]:
        """The best decision that repeated scans reach, and the first scan."""
        value, scans = self.loss(start[None])[0][0], []
        for _ in range(SWEEPS):
            axes = np.diag(self.reach)
            ends = np.vstack(
                [self._projected(np.vstack([start + axes, start - axes]), start), self.random_ends(start)]
            )
            scans.append(scan := self.scan(start, ends))
            if not scan.values.min() < value - self.tolerance:
                break
            # Gains along different axes often add up, so take the best few together as well.
            order = np.argsort(scan.values[: 2 * len(start)])
            order = order[scan.values[order] < value - self.tolerance]
            order = order[np.sort(np.unique(order % len(start), return_index=True)[1])]
            together = self._projected(start + (scan.points[order] - start).cumsum(0), start)
            candidates = np.vstack([scan.points[scan.values.argmin()], together])
            values = self.loss(candidates)[0]
            start, value = candidates[values.argmin()], values.min()
        return start, scans[0]

    def is_convex(self, start: np.ndarray) -> bool:
        """Whether the loss looks convex on the grids of some segments."""
        ends = self.random_ends(start)
        _, values, slopes = self._on_grids(start, ends, np.tile(GRID, (len(ends), 1)))
        return bool(_least_possible(GRID[None], values, slopes, self.tolerance)[1].all())

    def scan(self, start: np.ndarray, ends: np.ndarray) -> Scan:
        segments = np.arange(len(ends))
        shares, best, lowest = np.tile(GRID, (len(ends), 1)), np.zeros(len(ends)), np.full(len(ends), np.inf)
        for split in range(SPLITS + 1):
            tried, values, slopes = self._on_grids(start, ends[segments], shares)
            for segment, own, at in zip(segments, values, shares, strict=True):
                if own.min() < lowest[segment]:
                    lowest[segment], best[segment] = own.min(), at[own.argmin()]
            hopes, convex = _least_possible(shares, values, slopes, self.tolerance)
            if not split:
                basins, is_convex = _basins(tried, values, self.tolerance), bool(convex.all())
            rows, places = np.nonzero(hopes < lowest[segments, None] - self.tolerance)
            if not len(rows):
                break
            kept = np.argsort(hopes[rows, places])[: 2 * len(ends)]
            rows, places = rows[kept], places[kept]
            segments, shares = (
                segments[rows],
                np.linspace(shares[rows, places], shares[rows, places + 1], PARTS + 1, axis=1),
            )
        return Scan(self._along(start, ends, best[:, None]), lowest, basins, is_convex)

    def between_jumps(self, start: np.ndarray) -> Region:
        """The region with a bound at each jump that this decision touches, for a local solver."""
        hairs = HAIR * self.reach
        values, slopes = self.loss(np.vstack([start, start - np.diag(hairs), start + np.diag(hairs)]))
        rises = (values[1:] - values[0]).reshape(2, -1)
        below, above = rises > self.tolerance + 2 * np.abs(slopes).max(0) * hairs
        return self.region.bounded(np.where(below, start, -np.inf), np.where(above, start, np.inf))

    def _on_grids(self, start: np.ndarray, ends: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, ...]:
        """The decisions at these shares of each segment, with the loss and its slope along the segment."""
        tried = self._along(start, ends[:, None], shares[..., None])
        values, slopes = self.loss(tried.reshape(-1, len(start)))
        return (
            tried,
            values.reshape(shares.shape),
            (slopes.reshape(tried.shape) * (ends - start)[:, None]).sum(2),
        )

    def _box(self, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        low, high = self.region.box
        return np.maximum(low, start - self.reach), np.minimum(high, start + self.reach)

    def _projected(self, points: np.ndarray, inside: np.ndarray) -> np.ndarray:
        nearest = (project(self.region, point, inside) for point in points)
        return np.array([inside if point is None else point for point in nearest]).reshape(points.shape)

    def _along(self, start: np.ndarray, ends: np.ndarray, shares: np.ndarray) -> np.ndarray:
        return np.where(shares == 1, ends, start + shares * (ends - start))


def _least_possible(
    shares: np.ndarray, values: np.ndarray, slopes: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """How low the loss might be in each interval, and whether its ends fit a convex function."""
    lengths, left, right = np.diff(shares), values[:, :-1], values[:, 1:]
    with np.errstate(invalid="ignore", divide="ignore"):
        onward, backward = left + slopes[:, :-1] * lengths, right - slopes[:, 1:] * lengths
        slack = tolerance + 1e-9 * (np.abs(left) + np.abs(right))
        convex = ~((onward > right + slack) | (backward > left + slack))
        # A convex loss stays above both tangents. One that jumps follows one of them up to the jump.
        crossing = np.nan_to_num((left - backward) / (left - backward + right - onward)).clip(0, 1)
        hopes = np.where(convex, left + crossing * (onward - left), np.fmin(onward, backward))
    return hopes, convex


def _basins(points: np.ndarray, values: np.ndarray, tolerance: float) -> np.ndarray:
    """On each segment, the lowest point that lies lower than an earlier one."""
    beyond = np.where(values < np.maximum.accumulate(values, axis=1) - tolerance, values, np.inf)
    order = np.argsort(beyond.min(1))[: np.isfinite(beyond).any(1).sum()]
    return points[order, beyond.argmin(1)[order]]
