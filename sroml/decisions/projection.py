"""The nearest points of a region, leaving aside its cardinality."""

import numpy as np

from sroml.decisions.master import MasterProblem
from sroml.decisions.region import Distance, Region


def project(region: Region, point: np.ndarray, inside: np.ndarray | None = None) -> np.ndarray | None:
    """The closest decision in the region, or None if it is empty. A point `inside` it saves work."""
    if not (len(region.rows) or region.custom):
        return point.clip(region.lower, region.upper) if (region.lower <= region.upper).all() else None
    start = point
    if len(region.centres) and not region.custom:
        if (inside := _within_distances(region, point) if inside is None else inside) is None:
            return None
        start = inside
    return MasterProblem.over(region).proximal_point(point, 1 / region.scale**2, start)


def closest(region: Region, distance: Distance, inside: np.ndarray) -> np.ndarray:
    """The decision in the region at which the distance is least, given one `inside` it."""
    reach = max(np.abs(inside - distance.centre).max(), region.scale)
    proximity = 0.01 * distance.weights.max() / reach  # too weak to do more than break ties
    found = MasterProblem.over(region, (distance,)).proximal_point(inside, proximity, inside)
    return inside if found is None else found


def _within_distances(region: Region, point: np.ndarray) -> np.ndarray | None:
    """A feasible decision. Each distance in turn is made as short as the limits before it allow."""
    found = project(region.first_rows(region.linear), point)
    for row, (distance, limit) in enumerate(region.distances, region.linear):
        if found is not None and distance(found) > limit:
            found = closest(region.first_rows(row), distance, found)
            found = found if distance(found) <= limit + 1e-10 * region.scale else None
    return found
