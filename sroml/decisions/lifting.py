"""A polyhedral region as plain linear limits, with a variable of its own for each absolute value."""

from dataclasses import dataclass

import numpy as np

from sroml.decisions.region import Region


@dataclass(frozen=True, eq=False)
class Lifted:
    """lower ≤ (x, rows·x) ≤ upper, where x is w and each |w − anchor|, in the decisions' units."""

    units: np.ndarray
    anchors: list[np.ndarray]
    rows: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    prices: np.ndarray  # the trading cost of each variable
    box: tuple[np.ndarray, np.ndarray]  # bounds on x that the limits imply
    budget: float | None  # Σw, if the region fixes it

    def activity(self, point: np.ndarray) -> np.ndarray:
        """(x, rows·x) at a decision."""
        x = np.concatenate(
            [point / self.units, *(np.abs(point - anchor) / self.units for anchor in self.anchors)]
        )
        return np.concatenate([x, self.rows @ x])

    def least(self, gradient: np.ndarray, multipliers: np.ndarray, here: np.ndarray, reach: float) -> float:
        """A lower bound on gradient·δ over feasible steps from `here`. Any row multipliers give one."""
        width, size = len(gradient), len(self.units)
        limits = np.where(multipliers > 0, self.upper[width:], self.lower[width:])
        binding = (multipliers != 0) & np.isfinite(limits)
        reduced = gradient + multipliers[binding] @ self.rows[binding]
        slack = multipliers[binding] @ (limits - here[width:])[binding]
        far = reach * max(1, np.abs(here[:size]).max())
        low, high = np.maximum(self.box[0] - here[:width], -far), np.minimum(self.box[1] - here[:width], far)
        best = np.where(reduced > 0, low, high)
        if self.budget is not None:  # spend it on the cheapest decisions first
            order = np.argsort(reduced[:size] / self.units)
            room = ((high - low)[:size] * self.units)[order]
            left = self.budget - (here[:size] + low[:size]) @ self.units - (room.cumsum() - room)
            best[order] = low[order] + left.clip(0, room) / self.units[order]
        return float(reduced @ best - slack)


def lift(region: Region, units: np.ndarray, rates: np.ndarray, holdings: np.ndarray) -> Lifted:
    size = len(units)
    traded_from = [holdings] if rates.any() else []
    anchors = {
        anchor.tobytes(): anchor for anchor in [*traded_from, *(centre for centre, _ in region.distances)]
    }
    width = size * (1 + len(anchors))
    w, *blocks = np.split(np.eye(width), 1 + len(anchors))
    distance = dict(zip(anchors, blocks, strict=True))
    free = np.full(size, np.inf)

    parts = [(region.rows @ w, region.row_lower, region.row_upper)]
    for centre, limit in region.distances:
        parts.append((distance[centre.tobytes()].sum(0, keepdims=True), -free[:1], np.array([limit])))
    for key, anchor in anchors.items():
        parts += [(distance[key] - w, -anchor, free), (distance[key] + w, anchor, free)]
    rows, row_lower, row_upper = (np.concatenate(column) for column in zip(*parts, strict=True))

    sizes = np.tile(units, 1 + len(anchors))
    lengths = np.abs(rows * sizes).max(1, initial=0)
    lengths[lengths == 0] = 1
    low, high = region.box
    return Lifted(
        units,
        list(anchors.values()),
        rows * sizes / lengths[:, None],
        np.concatenate([region.lower / units, *(-free for _ in anchors), row_lower / lengths]),
        np.concatenate([region.upper / units, *(free for _ in anchors), row_upper / lengths]),
        rates @ distance[holdings.tobytes()] * sizes if traded_from else np.zeros(width),
        (
            np.concatenate([low, np.zeros(width - size)]) / sizes,
            np.concatenate([high, *(np.maximum(high - a, a - low) for a in anchors.values())]) / sizes,
        ),
        region.budget,
    )
