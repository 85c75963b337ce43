"""Looking over the whole plausible region for the states that come closest to an event."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sroml.probing.crowd import Crowd
from sroml.probing.target import Target

_SCALES, _DRAWS = 9, 640  # that are spread over the region
_FLAT_ROUNDS = 8  # of those, where no slope shows the way
_OTHER_CLIMBS = 3
_GENERATION = 32
_PRECISION = 0.005  # of a ceiling: a share of the gap left, or of the prior's spread if that is less
_HOPELESS = 0.25  # a climb is given up when its states differ by less than this share of what it lags by


class Seen(NamedTuple):
    """Positions, their values, and the log prior mass that each stands for."""

    positions: np.ndarray
    values: np.ndarray
    log_masses: np.ndarray

    def part(self, chosen: np.ndarray) -> Seen:
        return Seen(*(column[chosen] for column in self))


def search(crowd: Crowd, rng: np.random.Generator) -> Seen:
    """Climb from the crowd, then from the best of many distant draws, until some state shows the event.

    The closest state is left in `target.best`.
    """
    target, dimension = crowd.target, crowd.positions.shape[1]
    assert target.best is not None
    known = np.vstack([target.best.position, target.transform.reference.centre])
    shape = np.atleast_2d(np.cov(crowd.positions.T)) + 1e-6 * np.eye(dimension)
    found = [_evaluated(target, known), _climb(target, crowd.positions.mean(0), shape, rng)]
    if _gap(target, found[1:]) == 0:
        return _joined(found)
    for _ in range(_FLAT_ROUNDS):
        wide = far_and_wide(target, wide_scales(target), _DRAWS, rng)
        found.append(wide := wide.part((wide.positions**2).sum(1) <= target.transform.reach))
        if _gap(target, found) == 0 or (target.gaps(wide.values) == _gap(target, found)).mean() < 0.5:
            break
    peaks = [_closest(target, found[1])]
    for _ in range(_OTHER_CLIMBS):
        elsewhere = (_directions(wide.positions) @ _directions(np.array(peaks)).T < 0.5).all(1)
        if not elsewhere.any() or _gap(target, found) == 0:
            break
        start = _closest(target, wide.part(elsewhere))
        found.append(_climb(target, start, np.eye(dimension) / 2, rng))
        peaks += [start, _closest(target, found[-1])]
    return _joined(found)


def wide_scales(target: Target) -> np.ndarray:
    """From well within the prior's own spread, out to the edge of the plausible region."""
    return np.append(
        0.4, np.linspace(1, np.sqrt(target.transform.reach / (target.transform.dimension + 1)), _SCALES - 1)
    )


def far_and_wide(target: Target, scales: Iterable[float], count: int, rng: np.random.Generator) -> Seen:
    """`count` draws for each scale, spread out that many times as far as the prior's."""
    found = []
    for scale in scales:
        positions, log_masses = target.transform.draw_wide(count, rng, scale)
        if (inside := np.isfinite(log_masses)).any():
            found.append(Seen(positions[inside], target.evaluate(positions[inside]), log_masses[inside]))
    seen = _joined(found)
    return seen._replace(log_masses=seen.log_masses - np.log(count * len(found)))


def _climb(target: Target, start: np.ndarray, shape: np.ndarray, rng: np.random.Generator) -> Seen:
    """Close the gap by CMA-ES, which needs no gradient and copes with steps."""
    from cmaes import CMA

    strategy = CMA(start, 1.0, seed=int(rng.integers(2**31)), population_size=_GENERATION, cov=shape)
    found, least, idle = list[Seen](), np.inf, 0
    while least > 0 and idle < 10 + len(start) and len(found) < 100 + 20 * len(start):
        asked = np.array([strategy.ask() for _ in range(_GENERATION)])
        positions = target.transform.pulled_in(asked)
        found.append(_evaluated(target, positions))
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


def _evaluated(target: Target, positions: np.ndarray) -> Seen:
    """Positions that were not drawn stand for the mass of a small cell around them."""
    return Seen(positions, target.evaluate(positions), -(positions**2).sum(1) / 2 - 2 * positions.shape[1])


def _gap(target: Target, found: list[Seen]) -> float:
    return min(target.gaps(seen.values).min(initial=np.inf) for seen in found)


def _closest(target: Target, seen: Seen) -> np.ndarray:
    return seen.positions[target.gaps(seen.values).argmin()]


def _directions(positions: np.ndarray) -> np.ndarray:
    return positions / (np.linalg.norm(positions, axis=1, keepdims=True) + 1e-300)


def _joined(found: list[Seen]) -> Seen:
    return Seen(*map(np.concatenate, zip(*found, strict=True)))
