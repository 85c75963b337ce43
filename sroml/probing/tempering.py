"""Warm-up: start from the prior and lower the temperature in steps, with resampling."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from sroml.probing.crowd import POPULATIONS, Crowd
from sroml.probing.mixture import fit_mixture
from sroml.probing.moves import GLOBAL, Moves

SHOWN = 0.9
"""Automatic τ makes at least this share of states show an event."""
DIVERGENCE = 2.0
"""Automatic τ takes `low()` and `high()` this many nats from the prior: two deviations, for a linear G."""

_MISSED = 0.07  # aimed at, so that sampling error rarely takes the share below SHOWN
_KEPT = 0.3  # the effective share of particles that a step in temperature leaves
_RENEWAL, _MOST_MOVES = 0.5, 14
_MOST_STAGES = 200
_DRIFT = 0.25  # standard deviations by which moves may change the mean of G in a crowd that is in balance
_COMMON, _NEGLIGIBLE = 0.04, 1e-3
_STALLED, _PATIENCE = 0.02, 50  # a share of the gap or of the prior's spread; moves of the whole crowd
_SEARCH = 8  # crowds' worth of draws, before an event is called unreachable

Enough = Callable[[np.ndarray], bool]
"""Whether these normalised particle weights have gone far enough."""


class Tempering:
    """A crowd on its way from the prior to the target. It is valid after each step, if the budget ends."""

    def __init__(self, crowd: Crowd, moves: Moves, rng: np.random.Generator) -> None:
        self.crowd, self.moves, self.rng, self.target = crowd, moves, rng, crowd.target
        self.unreachable, self._prior_values = False, crowd.values

    def to_temperature(self, betas: np.ndarray) -> None:
        """Go from the prior to a stated temperature."""
        left = 1.0
        while left > 0:
            left -= self._cool(betas, lambda _: False, most=left)[0]
        self.crowd = self.crowd.rows(np.arange(len(self.crowd)), betas)
        self._find_lost_modes()

    def automatic(self) -> bool:
        """Choose the temperature. Returns False if it could neither show the events nor rule them out."""
        if not self._show_events():
            return self.unreachable
        if not self.target.is_event.all():
            self._diverge()
        self._find_lost_modes()
        return self._show_events()

    def _show_events(self) -> bool:
        target, easy = self.target, (self.crowd, self.moves)
        for _ in range(_MOST_STAGES):
            missed = target.misses(self.crowd.values) > 0
            if 1 - missed.any(1).mean() >= SHOWN + 0.01:
                return True
            beyond = np.median((self.crowd.positions**2).sum(1)) > target.law.reach
            if not beyond and self.moves.gains[GLOBAL] > 0.3:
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

    def _search(self) -> bool:
        """Look all over the plausible region for closer states, and start again from any that turn up.

        Tempering only follows slopes. This finds what lies beyond a plateau or a local ceiling.
        """
        target, size = self.target, len(self.crowd)
        positions, values, log_weights = self._far_and_wide(np.linspace(0, 1, _SEARCH))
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
        self._rebalance()
        return True

    def _far_and_wide(self, reaches: Iterable[float]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Plausible positions, their values and the log prior mass that each stands for.

        Each reach draws a crowd's worth: 0 as the prior does, 1 out to the edge of the plausible region.
        """
        law, found = self.target.law, []
        for reach in reaches:
            scale = 1 + reach * (np.sqrt(law.reach / (law.dimension + 1)) - 1)
            positions, log_weights = law.draw_wide(len(self.crowd), self.rng, scale)
            plausible = np.isfinite(log_weights) & ((positions**2).sum(1) <= law.reach)
            if plausible.any():
                found.append(
                    (positions[plausible], self.target.evaluate(positions[plausible]), log_weights[plausible])
                )
        positions, values, log_weights = (np.concatenate(part) for part in zip(*found, strict=True))
        return positions, values, log_weights - np.log(len(self.crowd) * len(found))

    def _find_lost_modes(self) -> None:
        """Tempering loses a mode that no slope leads to. Look for one, and let global moves fill it."""
        crowd, target, mixture = self.crowd, self.target, self.moves.mixture
        energy = target.penalties(crowd.values) @ crowd.betas
        typical = np.quantile(energy, 0.95) + 1
        seen = (target.penalties(self._prior_values) @ crowd.betas <= typical).mean()
        if seen > _COMMON:  # the prior's own draws have shown every mode that matters
            return
        positions, values, log_weights = self._far_and_wide([0.6] if seen > _COMMON / 6 else [0.6, 0.9])
        wide_energy = target.penalties(values) @ crowd.betas
        lost = (wide_energy <= typical) & (mixture.defended.split_density(positions)[1][-1] > 0.5)
        log_mass = np.median(crowd.log_density - mixture.defended.log_density(crowd.positions))
        if np.logaddexp.reduce((log_weights - wide_energy)[lost]) < log_mass + np.log(_NEGLIGIBLE):
            return
        # Only where they lie is learnt from these draws: they are spread far wider than the target.
        found = fit_mixture(np.tile(positions[lost], (2, 1)), np.ones(2 * lost.sum()))
        self.moves = self.moves._with(
            mixture=mixture.joined(found._with(spreads=found.spreads.clip(max=1)), 0.5)
        )
        for _ in range(2):
            self.moves.make(GLOBAL, crowd, self.rng)
        self._rebalance()

    def _rebalance(self) -> None:
        """Refit and move at the same temperature, so that new states come to their right share."""
        for _ in range(4):
            self._resample(np.zeros(len(self.crowd)), self.crowd.betas)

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
        for _ in range(_MOST_MOVES):
            before = self.target.penalties(self.crowd.values) @ betas
            self.moves = self.moves.stirred(self.crowd, self.rng, _RENEWAL, _MOST_MOVES)
            after = self.target.penalties(self.crowd.values) @ betas
            if abs(before.mean() - after.mean()) <= max(_DRIFT, 3 / len(after) ** 0.5) * after.std() + 1e-6:
                break
            self._refit()

    def _refit(self) -> None:
        self.moves = self.moves._with(mixture=fit_mixture(self.crowd.positions, np.ones(len(self.crowd))))

    def polish(self) -> None:
        """Fit the proposal to the moved crowd. With several components, balance them and fit again."""
        self._refit()
        if len(self.moves.mixture.weights) > 1:
            self.moves = self.moves.stirred(self.crowd, self.rng, _RENEWAL, _MOST_MOVES)
            self._refit()


def _added_divergence(weights: np.ndarray, energy: np.ndarray, beta: float) -> float:
    """What reweighting particles, already tilted by exp(−beta·energy), adds to their divergence."""
    held = weights[weights > 0]
    return float(held @ np.log(held * len(weights)) + beta * (energy.mean() - weights @ energy))


def _far_enough(
    added: Callable[[np.ndarray], float], left: float, lowest: np.ndarray, weights: np.ndarray
) -> bool:
    return added(weights) >= left or weights @ lowest >= 0.995
