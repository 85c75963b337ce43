"""The bundle method's estimate of the loss's curvature. Without it, steps would grow with the decisions."""

import numpy as np

from sroml.problems.cuts import Cuts

PARABOLA = 0.15  # how far the loss between two cuts may be from a parabola, as a share of its bend
DAMPING = 10.0  # one step changes the curvature along it by at most this factor
SHARPEST = 1e3  # one step may show a bend this many times the metric's whole; a sharper one is a kink
WIDEST_SPREAD = 100.0  # of curvatures either side of the usual one, once they have been evened out


def bfgs_update(
    metric: np.ndarray, before: Cuts, after: Cuts, which: int, units: np.ndarray
) -> np.ndarray | None:
    """The metric that fits two cuts of one generator, or None if a kink lies between them."""
    change, step = after.slopes[which] - before.slopes[which], after.points[which] - before.points[which]
    bend, rise = change @ step, after.values[which] - before.values[which] - before.slopes[which] @ step
    if not abs(rise - bend / 2) < PARABOLA * bend + 1e-14 * abs(after.values[which]):
        return None
    expected = metric @ step
    expected_bend = expected @ step
    if not (bend > 0 and expected_bend > 0):
        return None
    damped = min(max(bend, expected_bend / DAMPING), expected_bend * DAMPING)
    if damped != bend:  # Powell's damping, both ways
        change = expected + (change - expected) * ((damped - expected_bend) / (bend - expected_bend))
    if (change * (change / damped)) @ units**2 > SHARPEST * (metric.diagonal() @ units**2):
        return None
    return metric + np.outer(change, change / damped) - np.outer(expected, expected / expected_bend)


def evened_out(metric: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Curvatures many orders apart, left by kinks or by steeper ground, make the steps inexact."""
    areas = np.outer(units, units)
    sizes, directions = np.linalg.eigh(metric * areas)
    usual = np.quantile(np.abs(sizes), 0.4)
    return directions * sizes.clip(usual / WIDEST_SPREAD, usual * WIDEST_SPREAD) @ directions.T / areas
