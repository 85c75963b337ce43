"""The three moves that walkers make, and how warm-up tunes them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sroml.core.declaration import Declaration
from sroml.probing.crowd import Crowd
from sroml.probing.mixture import Mixture
from sroml.probing.samplers import Sampler
from sroml.probing.sieve import Sieve, fit_sieve
from sroml.probing.target import Target

GLOBAL, PARTIAL, LOCAL = range(3)
_PARTIAL_AIM, _LONGEST_PARTIAL = 0.3, 0.95
_MOST_TRIES = 16_384
_EASY = 0.35  # a global move that renews this much of the crowd has no rival worth trying


class Outcome(NamedTuple):
    acceptance: float
    log_weights: np.ndarray | None = None  # log(target / proposal) of the global ones in the event
    tried: int = 0  # all global proposals, with those that the box or the sieve discarded


class Moves(Declaration):
    """A frozen kernel.

    GLOBAL draws afresh from the mixture. PARTIAL renews only part of a walker's place within its component,
    which still works where the mixture fits badly. LOCAL is the sampler's own move. `steps` are their sizes,
    and `gains` the share of the crowd's variance that each renewed when it was last made.
    """

    sampler: Sampler
    mixture: Mixture
    steps: tuple[float, ...]
    gains: tuple[float, ...] = (1.0, 0.0, 0.0)
    sieve: Sieve | None = None

    @classmethod
    def first(cls, sampler: Sampler, dimension: int) -> "Moves":
        return cls(
            sampler, Mixture.standard(dimension), (1.0, 0.5, sampler.step or sampler.first_step(dimension))
        )

    @property
    def cycle(self) -> tuple[int, ...]:
        """The order of moves: mostly the one that gains most, and each of the others at times."""
        if self.sampler.bare:
            return (LOCAL,)
        if self.gains[GLOBAL] >= _EASY:
            return (GLOBAL, GLOBAL, GLOBAL, LOCAL, GLOBAL, GLOBAL, GLOBAL)
        best = int(np.argmax(self.gains))
        return (GLOBAL, PARTIAL, LOCAL) + 6 * (best,)

    def make(self, move: int, crowd: Crowd, rng: np.random.Generator) -> Outcome:
        if move == LOCAL:
            return Outcome(
                self.sampler.move(crowd, self.steps[LOCAL], self.mixture.pooled_root, rng) / len(crowd)
            )
        return self._global(crowd, rng) if move == GLOBAL else self._partial(crowd, rng)

    def log_proposal(self, positions: np.ndarray, target: Target) -> np.ndarray:
        """The density of global proposals that pass the sieve, less d/2·log 2π."""
        passing = 0 if self.sieve is None else self.sieve.log_chance(positions, target)
        return self.mixture.defended.log_density(positions) + passing

    def _global(self, crowd: Crowd, rng: np.random.Generator) -> Outcome:
        positions, tried = self._candidates(len(crowd), crowd.target, rng)
        proposal, rows = crowd.look(positions), np.arange(len(positions))
        forth, back = (self.log_proposal(x, crowd.target) for x in (positions, crowd.positions[rows]))
        accepted = crowd.consider(proposal, back - forth, rng, rows)
        crowd.target.recent.append((positions, proposal.values))
        shown = ~crowd.target.misses(proposal.values).any(1)
        return Outcome(accepted / len(crowd), (proposal.log_density - forth)[shown], tried)

    def _candidates(self, count: int, target: Target, rng: np.random.Generator) -> tuple[np.ndarray, int]:
        """Up to `count` draws that are in the box and pass the sieve, and how many were tried.

        Drawing again only rescales the proposal, and keeps the batch full.
        """
        kept, tried, size = [], 0, count
        while count and tried < _MOST_TRIES:
            draws = self.mixture.defended.draw(size, rng)
            places = np.flatnonzero(target.law.inside(draws))
            if self.sieve is not None:
                places = places[
                    np.log(rng.random(len(places))) < self.sieve.log_chance(draws[places], target)
                ]
            kept.append(draws[places[:count]])
            count -= len(kept[-1])
            tried += size if count else int(places[len(kept[-1]) - 1]) + 1
            size = min(32 + int(1.2 * count * size / (len(places) + 1)), 1024)
        return np.concatenate(kept), tried

    def _partial(self, crowd: Crowd, rng: np.random.Generator) -> Outcome:
        """A Crank-Nicolson step in a component chosen by its share. That is reversible under the mixture."""
        mixture, step = self.mixture.defended, self.steps[PARTIAL]
        back, shares = mixture.split_density(crowd.positions)
        components = (shares.cumsum(0)[:-1] < rng.random(len(crowd))).sum(0)
        means = mixture.means[components]
        kept = np.sqrt(1 - step**2) * (crowd.positions - means)
        proposal = crowd.look(means + kept + step * mixture.noise(components, rng))
        return Outcome(
            crowd.consider(proposal, back - mixture.log_density(proposal.positions), rng) / len(crowd)
        )

    def tuned(
        self, move: int, crowd: Crowd, rng: np.random.Generator, rate: float = 1.0
    ) -> tuple["Moves", float]:
        """Make a move and learn from it. Also returns by how much its acceptance missed its aim."""
        before = crowd.positions.copy()
        acceptance = self.make(move, crowd, rng).acceptance
        jumps = ((crowd.positions - before) ** 2).mean(0) / (2 * crowd.positions.var(0) + 1e-300)
        steps, gains, miss = list(self.steps), list(self.gains), 0.0
        # A move that is seldom accepted is judged over several turns.
        trust = min(1.0, 0.05 + len(crowd) * max(acceptance, gains[move]) / 30)
        gains[move] += trust * float(min(jumps.mean(), acceptance) - gains[move])
        if move == PARTIAL or (move == LOCAL and self.sampler.step is None):
            miss = acceptance - (self.sampler.aim if move == LOCAL else _PARTIAL_AIM)
            change = 1.6 * miss - (acceptance < 0.02)
            steps[move] = min(
                steps[move] * float(np.exp(rate * change)), _LONGEST_PARTIAL if move == PARTIAL else 1e3
            )
        return self._with(steps=tuple(steps), gains=tuple(gains)), miss

    def sieved(self, crowd: Crowd, rng: np.random.Generator) -> "Moves":
        """With a sieve for the global proposals, if they fare poorly and a trial shows that it helps."""
        plain = self._with(sieve=None)
        if (self.sieve is None and self.gains[GLOBAL] >= _EASY) or (sieve := fit_sieve(crowd, rng)) is None:
            return plain
        trial = self._with(sieve=sieve, gains=(1.0, *self.gains[1:])).tuned(GLOBAL, crowd, rng)[0]
        return trial if self.sieve is not None or trial.gains[GLOBAL] > 1.3 * self.gains[GLOBAL] else plain

    def stirred(self, crowd: Crowd, rng: np.random.Generator, renewal: float, most: int) -> "Moves":
        """Move the crowd until about `renewal` of its variance has been replaced, or `most` times."""
        moves, renewed = self, 0.0
        for turn in range(most):
            move = moves.cycle[turn % len(moves.cycle)]
            moves = moves.tuned(move, crowd, rng)[0]
            if turn == 0 and (moves.gains[GLOBAL] < _EASY or moves.sieve is not None):
                moves = moves.sieved(crowd, rng)
            renewed += moves.gains[move]
            if renewed >= renewal:
                break
        return moves

    def settling(self, crowd: Crowd, rng: np.random.Generator) -> Iterator["Moves"]:
        """Finish warm-up on the walkers that will be kept, until each step size is in its band."""
        moves = self
        if self.sampler.bare:
            for turn in range(self.sampler.warmup):
                yield (moves := moves.tuned(LOCAL, crowd, rng, rate=min(1, 10 / (turn + 1)))[0])
            return
        yield (moves := moves.tuned(GLOBAL, crowd, rng)[0])
        for move in sorted(set(moves.cycle) - {GLOBAL}):
            for turn in range(20):
                moves, miss = moves.tuned(move, crowd, rng, rate=1 if turn < 8 else 0.5)
                yield moves
                if abs(miss) < 0.08 or (
                    move == PARTIAL and miss > 0 and moves.steps[move] >= _LONGEST_PARTIAL
                ):
                    break
