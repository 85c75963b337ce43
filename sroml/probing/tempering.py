"""Warm-up: start from the prior and lower the temperature in steps, with resampling."""

from collections.abc import Callable
from functools import partial

import numpy as np

from sroml.probing.crowd import POPULATIONS, Crowd
from sroml.probing.mixture import fit_mixture
from sroml.probing.moves import GLOBAL, Moves

SHOWN = 0.9
"""Automatic τ makes at least this share of states show an event."""
DIVERGENCE = 2.0
"""Automatic τ takes `low()` and `high()` this many nats from the prior: two deviations, for a linear G."""

_MISSED = 0.075  # aimed at, so that sampling error rarely takes the share below SHOWN
_KEPT = 0.3  # the effective share of particles that a step in temperature leaves
_RENEWAL, _MOST_MOVES = 0.9, 14
_MOST_STAGES = 200
_STALLED = 0.01
_SEARCH = 8  # crowds' worth of draws, before an event is called unreachable

Enough = Callable[[np.ndarray], bool]
"""Whether these normalised particle weights have gone far enough."""


class Tempering:
    """A crowd on its way from the prior to the target. It is valid after each step, if the budget ends."""

    def __init__(self, crowd: Crowd, moves: Moves, rng: np.random.Generator) -> None:
        self.crowd, self.moves, self.rng, self.target = crowd, moves, rng, crowd.target
        self.unreachable = False

    def to_temperature(self, betas: np.ndarray) -> None:
        """Go from the prior to a stated temperature."""
        left = 1.0
        while left > 0:
            left -= self._cool(betas, lambda _: False, most=left)[0]
        self.crowd = self.crowd.rows(np.arange(len(self.crowd)), betas)

    def automatic(self) -> bool:
        """Choose the temperature. Returns False if it could neither show the events nor rule them out."""
        if not self._show_events():
            return self.unreachable
        if self.target.is_event.all():
            return True
        self._diverge()
        return self._show_events()

    def _show_events(self) -> bool:
        target, easy = self.target, (self.crowd, self.moves)
        for _ in range(_MOST_STAGES):
            missed = target.misses(self.crowd.values) > 0
            if 1 - missed.any(1).mean() >= SHOWN + 0.01:
                return True
            beyond = np.median((self.crowd.positions**2).sum(1)) > target.law.reach
            if not beyond and self.moves.gains[GLOBAL] > 0.2:
                easy = self.crowd, self.moves
            if not (missed.any(1).all() and (beyond or self._stalled())):
                self._cool_events(missed)
            elif not self._search():
                assert target.best is not None
                self.unreachable = target.best.gap > 0
                # The coldest crowd that still mixed well shows what comes closest.
                self.crowd, self.moves = easy
                break
        return False

    def _cool_events(self, missed: np.ndarray) -> None:
        """Once some state shows them all, a term that is shown often enough is pressed no further."""
        events = self.target.is_event
        allowed = _MISSED / events.sum()
        active = events if missed.any(1).all() else missed.mean(0) > allowed
        missing = missed[:, active].any(1)
        self._cool(self.target.scales * active, lambda weights: weights @ missing <= allowed * active.sum())

    def _stalled(self) -> bool:
        """Whether the particles have become alike, next to the gap that remains and to the prior's spread."""
        target = self.target
        gaps = np.sqrt(target.penalties(self.crowd.values) @ (target.scales * target.is_event))
        remaining = target.gaps(self.crowd.values).min()
        return np.median(gaps) - gaps.min() <= max(_STALLED * min(remaining, 1), 1e-9 * gaps.min())

    def _search(self) -> bool:
        """Look all over the plausible region for closer states, and start again from any that turn up.

        Tempering only follows slopes. This finds what lies beyond a plateau or a local ceiling.
        """
        target, law, size = self.target, self.target.law, len(self.crowd)
        scales = np.linspace(1, np.sqrt(law.reach / (law.dimension + 1)), _SEARCH)
        drawn = [law.draw_wide(size, self.rng, scale) for scale in scales]
        positions, log_weights = (np.concatenate(part) for part in zip(*drawn, strict=True))
        plausible = np.isfinite(log_weights) & ((positions**2).sum(1) <= law.reach)
        positions, log_weights = positions[plausible], log_weights[plausible] - np.log(len(positions))
        values = np.concatenate([target.evaluate(part) for part in np.array_split(positions, _SEARCH)])
        reached = target.gaps(self.crowd.values).min()
        closer = np.flatnonzero(
            target.gaps(values) < reached - max(_STALLED * min(reached, 1), 1e-9 * reached)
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
        for _ in range(4):
            self._resample(np.zeros(size), self.crowd.betas)
        return True

    def _diverge(self) -> None:
        """Cool the terms that are no events, until the crowd is DIVERGENCE from where it started."""
        direction = self.target.scales * ~self.target.is_event
        beta = divergence = 0.0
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
        """Resample each population by itself, refit the proposal, and move."""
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
        self.moves = self.moves.stirred(self.crowd, self.rng, _RENEWAL, _MOST_MOVES)


def _added_divergence(weights: np.ndarray, energy: np.ndarray, beta: float) -> float:
    """What reweighting particles, already tilted by exp(−beta·energy), adds to their divergence."""
    held = weights[weights > 0]
    return float(held @ np.log(held * len(weights)) + beta * (energy.mean() - weights @ energy))


def _far_enough(
    added: Callable[[np.ndarray], float], left: float, lowest: np.ndarray, weights: np.ndarray
) -> bool:
    return added(weights) >= left or weights @ lowest >= 0.995
