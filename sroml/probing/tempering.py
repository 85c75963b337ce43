"""Warm-up: start from the prior and lower the temperature in steps, with resampling."""

from collections.abc import Callable
from functools import partial

import numpy as np

from sroml.probing.balancing import MOST_TURNS, Balancing
from sroml.probing.crowd import POPULATIONS, Crowd
from sroml.probing.mixture import fit_mixture
from sroml.probing.moves import GLOBAL
from sroml.probing.search import Seen, far_and_wide, search, wide_scales
from sroml.probing.transform import IMPLAUSIBLE

SHOWN = 0.9
"""Automatic τ makes at least this share of states show an event."""
DIVERGENCE = 2.0
"""Automatic τ takes `low()` and `high()` this many nats from the prior: two deviations, for a linear G."""

_MISSED = 0.07  # aimed at, so that sampling error rarely takes the share below SHOWN
_KEPT = 0.3  # the effective share of particles that a step in temperature leaves
_RENEWAL = 0.5
_MOST_STAGES = 200
_DRIFT = 0.25  # standard deviations by which moves may change the mean of G in a crowd that is in balance
_FURTHEST = 6.0  # standard deviations, beyond which a quantity counts as no higher or lower
_PLATEAU = 0.95  # the share of particles on one value from which they say too little of G
_STALLED, _PATIENCE = 0.02, 50  # a share of the gap or of the prior's spread; moves of the whole crowd
_HARD, _LEAST_STAGES = 0.3, 3  # from this gain of the global move down, cooling is costly
_CLEAR_GAP = 0.5  # in the prior's spreads. A search that ends closer than this is a close call.

Enough = Callable[[np.ndarray], bool]
"""Whether these normalised particle weights have gone far enough."""


class Tempering(Balancing):
    """A crowd on its way from the prior to the target."""

    unreachable = False

    def to_temperature(self, betas: np.ndarray) -> None:
        """Go from the prior to a stated temperature."""
        left = 1.0
        while left > 0:
            left -= self._cool(betas, lambda _: False, most=left)[0]
        self.crowd = self.crowd.rows(np.arange(len(self.crowd)), betas)
        self._find_lost_modes()

    def automatic(self) -> bool:
        """Choose the temperature. Returns False if it could neither show the events nor rule them out."""
        self.unreachable = False
        if not self._show_events():
            return self.unreachable
        if not self.target.is_event.all():
            self._diverge()
        self._find_lost_modes()
        return self._show_events()

    def _show_events(self) -> bool:
        """Cool until the events show. Before that gets costly, search whether any plausible state does."""
        target, closest = self.target, None
        for stage in range(_MOST_STAGES):
            missed = target.misses(self.crowd.values) > 0
            if 1 - missed.any(1).mean() >= SHOWN + 0.01:
                return True
            assert target.best is not None
            unseen = target.best.gap > 0
            outside = ((self.crowd.positions**2).sum(1) > target.transform.reach).mean()
            stuck = missed.any(1).all() and (self._stalled() or (unseen and outside > 0.5))
            costly = outside > 0.02 or (stage >= _LEAST_STAGES and self.moves.gains[GLOBAL] < _HARD)
            if stuck or (unseen and costly and closest is None):
                closest = closest or (self.crowd, self.moves)
                seen = search(self.crowd, self.rng)
                self.unreachable = target.best.gap > (0 if stuck else _CLEAR_GAP)
                if self.unreachable or (stuck and not self._restart(seen)):
                    self.crowd, self.moves = closest  # colder crowds have mixed too badly to sample
                    break
            if not stuck:
                self._cool_events(missed)
        return False

    def _cool_events(self, missed: np.ndarray) -> None:
        """Once some state shows them all, a term that is shown often enough is pressed no further."""
        scales, events = self.target.scales, self.target.is_event
        if missed.any(1).all():
            self._cool(scales * events, lambda _: False)
            return
        allowed = _MISSED / events.sum()
        active = missed.mean(0) > 1.25 * allowed
        self._cool(scales * active, lambda weights: (weights @ missed[:, active]).min() <= allowed)

    def _stalled(self) -> bool:
        """Whether the particles have become alike, next to the gap that remains and to the prior's spread."""
        target = self.target
        gaps = np.sqrt(target.penalties(self.crowd.values) @ (target.scales * target.is_event))
        remaining = target.gaps(self.crowd.values).min()
        return np.median(gaps) - gaps.min() <= max(self._resolution(remaining), 1e-9 * gaps.min())

    def _resolution(self, gap: float) -> float:
        """The least progress that counts. A ceiling that proves costly to climb is measured more coarsely."""
        effort = self.target.evaluations / (_PATIENCE * len(self.crowd))
        return _STALLED * min(gap, max(1, effort**2))

    def _restart(self, seen: Seen) -> bool:
        """Go on from states beyond the plateau or the local ceiling where the crowd is stuck, if any."""
        target, size, (positions, values, log_weights) = self.target, len(self.crowd), seen
        reached = target.gaps(self.crowd.values).min()
        closer = np.flatnonzero(
            target.gaps(values) < reached - max(self._resolution(reached), 1e-9 * reached)
        )
        if not len(closer):
            return False
        direction = target.scales * target.is_event
        energy = target.penalties(values[closer]) @ direction
        advantage = (target.penalties(self.crowd.values) @ direction).min() - energy
        if not (advantage > 0).any():
            return False
        # Cold enough that the new states outweigh the old ones, even if those had all the prior's mass.
        beta = ((3 - log_weights[closer]) / advantage)[advantage > 0].min()
        log_weights = log_weights[closer] - beta * energy
        leading = np.argsort(-log_weights)[: size // 4]
        rows = np.resize(closer[leading], size).reshape(-1, POPULATIONS).T.ravel()
        self.crowd = Crowd(target, positions[rows], values[rows], beta * direction)
        self.polish()
        return True

    def _diverge(self) -> None:
        """Cool the terms that are no events, until the crowd is DIVERGENCE from where it started."""
        direction = self.target.scales * ~self.target.is_event
        beta = divergence = 0.0
        energy = self.target.penalties(self.crowd.values) @ direction
        if (energy == energy.max()).mean() >= _PLATEAU:
            self._leave_plateau(direction, energy.max())
            return
        # A quantity with a long tail would outgrow the prior, and there would be no law to sample.
        penalties = self.target.penalties(self.crowd.values)
        self.target.level_off(np.minimum(penalties.mean(0) - _FURTHEST * penalties.std(0), penalties.min(0)))
        for _ in range(_MOST_STAGES):
            energy = self.target.penalties(self.crowd.values) @ direction
            lowest = energy <= energy.min() + 1e-6 + 1e-12 * abs(energy.min())
            if lowest.mean() >= 0.98:  # G is as low as it gets, so no temperature moves the crowd further
                return
            added = partial(_added_divergence, energy=energy, beta=beta)
            step, weights = self._cool(
                direction, partial(_far_enough, added, DIVERGENCE - divergence, lowest)
            )
            beta, divergence = beta + step, divergence + added(weights)
            if divergence >= DIVERGENCE:
                return

    def _leave_plateau(self, direction: np.ndarray, plateau: float) -> None:
        """Where G is nearly always flat, cool until most states are those rare ones in which it is lower."""
        from scipy.optimize import brentq
        from scipy.special import logsumexp

        target, betas = self.target, self.crowd.betas
        positions, values, log_masses = far_and_wide(target, wide_scales(target), len(self.crowd), self.rng)
        log_masses -= target.penalties(values) @ betas
        log_masses -= logsumexp(log_masses)
        below = target.penalties(values) @ direction < plateau - 1e-6
        lower = np.flatnonzero(below & (log_masses > np.log(IMPLAUSIBLE)))
        if not len(lower):
            return
        masses = np.exp(log_masses[lower] - logsumexp(log_masses[lower]))
        target.level_off(
            np.quantile(target.penalties(values[lower]), 0.1, 0, weights=masses, method="inverted_cdf")
        )
        depths = np.maximum(plateau - target.penalties(values[lower]) @ direction, 1e-9)
        odds = np.log(SHOWN / (1 - SHOWN))
        beta = brentq(lambda beta: logsumexp(log_masses[lower] + beta * depths) - odds, 0, 100 / depths.max())
        self.crowd = self.crowd.rows(np.arange(len(self.crowd)), betas + beta * direction)
        weights = np.exp(log_masses[lower] + beta * depths - odds)
        rows = self.rng.choice(lower, len(lower), p=weights / weights.sum())
        self._take_in(self._scouted(positions[rows], values[rows]))

    def _cool(self, direction: np.ndarray, enough: Enough, most: float = np.inf) -> tuple[float, np.ndarray]:
        """Add a step along `direction` to the betas: until `enough`, `most`, or too few particles count."""
        energy = self.target.penalties(self.crowd.values) @ direction
        energy -= energy.min()

        def weights(step: float) -> np.ndarray:
            raw = np.exp(-step * energy)
            return raw / raw.sum()

        def too_far(step: float) -> bool:
            now = weights(step)
            return enough(now) or 1 / (now @ now) < _KEPT * len(now)

        # Beyond this step only the lowest particles count, so a longer one would change nothing.
        step = most if most < np.inf else 40 / energy[energy > 0].min(initial=1e300)
        if too_far(step):
            low, high = np.log(1e-4 / max(energy.max(), 1e-300)), np.log(step)
            for _ in range(18):
                middle = (low + high) / 2
                low, high = (low, middle) if too_far(np.exp(middle)) else (middle, high)
            step = min(float(np.exp(high)), step)
        self._resample(-step * energy, self.crowd.betas + step * direction)
        return step, weights(step)

    def _resample(self, log_weights: np.ndarray, betas: np.ndarray) -> None:
        """Resample each population by itself, refit the proposal, and move until G stops drifting."""
        log_weights = log_weights.reshape(POPULATIONS, -1)
        weights = np.exp(log_weights - log_weights.max(1, keepdims=True))
        weights /= weights.sum(1, keepdims=True)
        size = weights.shape[1]
        # Systematic resampling keeps relatives side by side, where the effective sample size notices them.
        marks = (np.arange(size) + self.rng.random((POPULATIONS, 1))) / size
        rows = [
            place * size + np.searchsorted(weights[place].cumsum()[:-1], marks[place])
            for place in range(POPULATIONS)
        ]
        self.moves = self.moves._with(mixture=fit_mixture(self.crowd.positions, weights.ravel()))
        self.crowd = self.crowd.rows(np.concatenate(rows), betas)
        for _ in range(MOST_TURNS):
            before = self.target.penalties(self.crowd.values) @ betas
            self.moves = self.moves.stirred(self.crowd, self.rng, _RENEWAL, MOST_TURNS)
            after = self.target.penalties(self.crowd.values) @ betas
            if abs(before.mean() - after.mean()) <= max(_DRIFT, 3 / len(after) ** 0.5) * after.std() + 1e-6:
                break
            self._refit()


def _added_divergence(weights: np.ndarray, energy: np.ndarray, beta: float) -> float:
    """What reweighting particles, already tilted by exp(−beta·energy), adds to their divergence."""
    held = weights[weights > 0]
    return float(held @ np.log(held * len(weights)) + beta * (energy.mean() - weights @ energy))


def _far_enough(
    added: Callable[[np.ndarray], float], left: float, lowest: np.ndarray, weights: np.ndarray
) -> bool:
    return added(weights) >= left or weights @ lowest >= 0.995
