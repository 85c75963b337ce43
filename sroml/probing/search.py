"""Looking over the whole plausible region for the states that come closest to an event."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sroml.probing.crowd import POPULATIONS, Crowd
from sroml.probing.target import Target

_WIDE_CROWDS = 8  # crowds' worth of draws that are spread over the region
_OTHER_CLIMBS = 3
_GENERATION = 32
_PRECISION = 0.005  # of a ceiling: a share of the gap left, or of the prior's spread if that is less
_HOPELESS = 0.25  # a climb is given up when its states differ by less than this share of what it lags by


class Seen(NamedTuple):
    """Plausible positions, their values, and the log prior mass that each stands for."""

    positions: np.ndarray
    values: np.ndarray
    log_masses: np.ndarray


def search(crowd: Crowd, rng: np.random.Generator) -> Seen:
    """Climb from the crowd, then from the best of many distant draws, until some state shows the event.

    The closest state is left in `target.best`.
    """
    target, dimension = crowd.target, crowd.positions.shape[1]
    size = min(_GENERATION, len(crowd) // POPULATIONS)
    shape = np.atleast_2d(np.cov(crowd.positions.T)) + 1e-6 * np.eye(dimension)
    found = [_climb(target, crowd.positions.mean(0), shape, size, rng)]
    if target.gaps(found[0].values).min() > 0:
        peaks = [_closest(target, found[0])]
        found.append(wide := far_and_wide(crowd, np.linspace(0, 1, _WIDE_CROWDS), rng))
        for _ in range(_OTHER_CLIMBS):
            elsewhere = (_directions(wide.positions) @ _directions(np.array(peaks)).T < 0.5).all(1)
            if not elsewhere.any() or any(target.gaps(part.values).min() == 0 for part in found):
                break
            start = _closest(target, Seen(*(part[elsewhere] for part in wide)))
            found.append(_climb(target, start, np.eye(dimension) / 2, size, rng))
            peaks += [start, _closest(target, found[-1])]
    return _joined(found)


def far_and_wide(crowd: Crowd, reaches: Iterable[float], rng: np.random.Generator) -> Seen:
    """A crowd's worth of draws for each reach: 0 as the prior has them, 1 out to the region's edge."""
    target, law, found = crowd.target, crowd.target.law, []
    for reach in reaches:
        scale = 1 + reach * (np.sqrt(law.reach / (law.dimension + 1)) - 1)
        positions, log_masses = law.draw_wide(len(crowd), rng, scale)
        plausible = np.isfinite(log_masses) & ((positions**2).sum(1) <= law.reach)
        if plausible.any():
            found.append(
                Seen(positions[plausible], target.evaluate(positions[plausible]), log_masses[plausible])
            )
    seen = _joined(found)
    return seen._replace(log_masses=seen.log_masses - np.log(len(crowd) * len(found)))


def _climb(target: Target, start: np.ndarray, shape: np.ndarray, size: int, rng: np.random.Generator) -> Seen:
    """Close the gap by CMA-ES, which needs no gradient and copes with steps."""
    from cmaes import CMA

    strategy = CMA(start, 1.0, seed=int(rng.integers(2**31)), population_size=size, cov=shape)
    found, least, idle = list[Seen](), np.inf, 0
    while least > 0 and idle < 10 + len(start) and len(found) < 100 + 20 * len(start):
        asked = np.array([strategy.ask() for _ in range(size)])
        positions = target.law.pulled_in(asked)
        found.append(Seen(positions, target.evaluate(positions), -(positions**2).sum(1) / 2))
        gaps = target.gaps(found[-1].values)
        # Outside the region nothing changes, so a fine keeps the strategy from wandering off.
        outside = np.linalg.norm(asked - positions, axis=1) / np.sqrt(asked.var(0).sum() + 1e-300)
        strategy.tell(list(zip(asked, gaps + gaps.std() * outside, strict=True)))
        precision = _PRECISION * min(gaps.min(), 1)
        least, idle = min(least, gaps.min()), 0 if gaps.min() < least - precision else idle + 1
        assert target.best is not None
        if np.quantile(gaps, 0.75) - gaps.min() <= max(precision, _HOPELESS * (least - target.best.gap)):
            break
    return _joined(found)


def _closest(target: Target, seen: Seen) -> np.ndarray:
    return seen.positions[target.gaps(seen.values).argmin()]


def _directions(positions: np.ndarray) -> np.ndarray:
    return positions / (np.linalg.norm(positions, axis=1, keepdims=True) + 1e-300)


def _joined(found: list[Seen]) -> Seen:
    return Seen(*map(np.concatenate, zip(*found, strict=True)))
