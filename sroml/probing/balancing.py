"""Warm-up at one temperature: giving every part of the target its right share of the walkers."""

import numpy as np

from sroml.probing.crowd import POPULATIONS, Crowd
from sroml.probing.diagnostics import has_drifted
from sroml.probing.mixture import fit_mixture
from sroml.probing.moves import GLOBAL, PARTIAL, Moves
from sroml.probing.search import far_and_wide

MOST_TURNS = 14  # of moves between two fits of the proposal
_MOST_POLISHES, _POLISH_TURNS = 8, 40
_COMMON = 0.04  # the prior's own draws show every mode that matters of a behaviour as common as this
_SCOUTS, _SCOUT_TURNS = 64, 30


class Balancing:
    """A crowd and its moves. It is valid after each step, if the budget ends.

    It is `balanced` once global moves have renewed all parts of it, and found nothing to correct.
    """

    def __init__(self, crowd: Crowd, moves: Moves, rng: np.random.Generator) -> None:
        self.crowd, self.moves, self.rng, self.target = crowd, moves, rng, crowd.target
        self.balanced, self._prior_values = False, crowd.values

    def polish(self) -> None:
        """Refit the proposal and renew the crowd with it, until that changes nothing but by chance."""
        self.balanced, lagging, quiet = False, None, 0
        for _ in range(_MOST_POLISHES):
            self._refit()
            if lagging is not None:
                self._offer(lagging, 0.2)
            before = self.crowd.rows(np.arange(len(self.crowd)))
            turns = _POLISH_TURNS if self.moves.main == GLOBAL else MOST_TURNS
            self.moves = self.moves.stirred(self.crowd, self.rng, 1.0, turns)
            renewed = self.moves.main == GLOBAL and self.moves.gains[GLOBAL] * _POLISH_TURNS > 0.5
            lagging = self.moves.lagging(self.crowd) if renewed else None
            quiet = quiet + 1 if lagging is None and not has_drifted(before, self.crowd) else 0
            # Modes trade walkers slowly, so one quiet round says too little of their shares.
            if quiet > (
                renewed and np.ptp(self.moves.mixture.modes(before.positions, np.ones(len(before)))) > 0
            ):
                self.balanced = renewed
                return

    def learn_from(self, walkers: Crowd) -> None:
        """Take in the places where these walkers show that the proposal has too little mass."""
        log_weights = walkers.log_density - self.moves.log_proposal(walkers.positions, self.target)
        if len(walkers) == len(self.crowd):
            self.crowd = walkers
        heavy = log_weights >= log_weights.max() - 1
        self._take_in(self._scouted(walkers.positions[heavy], walkers.values[heavy]))

    def _find_lost_modes(self) -> None:
        """Tempering loses a mode that no slope leads to. Look for one, and let global moves fill it."""
        target, betas = self.target, self.crowd.betas
        typical = np.quantile(target.penalties(self.crowd.values) @ betas, 0.95) + 1
        seen = (target.penalties(self._prior_values) @ betas <= typical).mean()
        if seen > _COMMON:
            return
        scales = [2.0] if seen > _COMMON / 6 else [2.0, 2.5]
        positions, values, _ = far_and_wide(target, scales, len(self.crowd), self.rng)
        lost = (target.penalties(values) @ betas <= typical) & self._is_new(positions)
        if lost.any() and (new := self._is_new(scouts := self._scouted(positions[lost], values[lost]))).any():
            self._take_in(scouts[new])

    def _is_new(self, positions: np.ndarray) -> np.ndarray:
        """Whether the proposal hardly covers these, other than by their lying further out behind it."""
        mixture = self.moves.mixture
        lengths = (mixture.means**2).sum(1)
        behind = ((positions @ mixture.means.T > lengths) & (lengths > 4)).any(1)
        return (mixture.defended.split_density(positions)[1][-1] > 0.5) & ~behind

    def _scouted(self, positions: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Positions typical of the modes that these lie in, which may themselves be far from typical."""
        rows = np.resize(np.arange(len(positions)), min(_SCOUTS, len(self.crowd) // POPULATIONS))
        scouts = Crowd(self.target, positions[rows], values[rows], self.crowd.betas)
        moves = Moves.first(self.moves.sampler, positions.shape[1])
        for _ in range(_SCOUT_TURNS):
            moves = moves.tuned(PARTIAL, scouts, self.rng)[0]
        return scouts.positions

    def _take_in(self, positions: np.ndarray) -> None:
        """Offer the crowd states around these, until they have their right share."""
        self._offer(positions, 0.5)
        for _ in range(3):
            self.moves.make(GLOBAL, self.crowd, self.rng)
        self.polish()

    def _offer(self, positions: np.ndarray, share: float) -> None:
        # Only where they lie is learnt from them: they may be spread far wider than the target.
        found = fit_mixture(np.tile(positions, (2, 1)), np.ones(2 * len(positions)))
        mixture = self.moves.mixture.joined(found._with(spreads=found.spreads.clip(max=1)), share)
        self.moves = self.moves._with(mixture=mixture)

    def _refit(self) -> None:
        self.moves = self.moves._with(mixture=fit_mixture(self.crowd.positions, np.ones(len(self.crowd))))
