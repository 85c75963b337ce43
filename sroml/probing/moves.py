"""The three moves that walkers make, and how warm-up tunes them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sroml.core.declaration import Declaration
from sroml.probing.crowd import POPULATIONS, Crowd
from sroml.probing.mixture import Mixture
from sroml.probing.samplers import Sampler
from sroml.probing.sieve import Sieve, fit_sieve
from sroml.probing.target import Target

GLOBAL, PARTIAL, LOCAL = range(3)
_PARTIAL_AIM, _LONGEST_PARTIAL = 0.3, 0.95
_MOST_TRIES = 16_384
_EASY = 0.2  # a global move that renews this much of the crowd has no rival worth trying
_NO_SIEVE = 0.35  # and one that renews this much needs no sieve
_RENEWALS = 6  # of an average walker, after which one that has not moved counts as left behind
_PULL = 0.03  # standard deviations by which such walkers may move a mean
_FEW = 32  # walkers of each population, who make the moves that gain less than the main one


class Outcome(NamedTuple):
    acceptance: float
    log_weights: np.ndarray = np.empty(0)  # log(target / proposal) of the global proposals
    shown: np.ndarray = np.empty(0, dtype=bool)  # which of those show the event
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
    def first(cls, sampler: Sampler, dimension: int) -> Moves:
        return cls(
            sampler, Mixture.standard(dimension), (1.0, 0.5, sampler.step or sampler.first_step(dimension))
        )

    @property
    def main(self) -> int:
        """The move that all walkers make."""
        if self.sampler.bare:
            return LOCAL
        return GLOBAL if self.gains[GLOBAL] >= _EASY else int(np.argmax(self.gains))

    @property
    def others(self) -> list[int]:
        """Those that a few walkers make as well, to reach what the main move cannot."""
        if self.sampler.bare:
            return []
        moves = [LOCAL] if self.gains[GLOBAL] >= _EASY else [GLOBAL, PARTIAL, LOCAL]
        return [move for move in moves if move != self.main]

    def turn(self, crowd: Crowd, rng: np.random.Generator) -> Iterator[tuple[int, Crowd]]:
        """Each move of one turn, with the walkers that make it."""
        yield self.main, crowd
        for move in self.others:
            with crowd.some(_FEW, rng) as few:
                yield move, few

    def cost(self, walkers: int) -> int:
        """The most evaluations that a turn takes. A gradient may have to be refreshed first."""
        few = min(_FEW * POPULATIONS, walkers)
        return (walkers + few * len(self.others)) * (1 + self.sampler.needs_gradient)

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

    def lagging(self, crowd: Crowd) -> np.ndarray | None:
        """The walkers that global moves leave behind, if the share of their places matters to the means.

        The proposal has too little mass there, so nothing says that as many are there as should be.
        """
        log_weights = crowd.log_density - self.log_proposal(crowd.positions, crowd.target)
        # A walker moves at the rate E[min(1 / its weight, 1 / another's)].
        order = np.argsort(-log_weights)
        inverse = np.exp(np.minimum(np.median(log_weights) - log_weights[order], 50))
        rates = inverse.cumsum() + inverse * np.arange(len(crowd))[::-1]
        staying, positions = np.exp(-_RENEWALS * rates / rates.mean()), crowd.positions[order]
        pull = np.abs(staying @ (positions - positions.mean(0))) / len(crowd)
        return positions[staying >= staying[0] / 2] if (pull > _PULL * positions.std(0)).any() else None

    def _global(self, crowd: Crowd, rng: np.random.Generator) -> Outcome:
        positions, tried = self._candidates(len(crowd), crowd.target, rng)
        proposal, rows = crowd.look(positions), np.arange(len(positions))
        forth, back = (self.log_proposal(x, crowd.target) for x in (positions, crowd.positions[rows]))
        accepted = crowd.consider(proposal, back - forth, rng, rows)
        crowd.target.remember(positions, proposal.values)
        shown = crowd.target.misses(proposal.values).max(1, initial=0) == 0
        return Outcome(accepted / len(crowd), proposal.log_density - forth, shown, tried)

    def _candidates(self, count: int, target: Target, rng: np.random.Generator) -> tuple[np.ndarray, int]:
        """Up to `count` draws that are in the box and pass the sieve, and how many were tried.

        Drawing again only rescales the proposal, and keeps the batch full.
        """
        kept, tried, size = [], 0, count
        while count and tried < _MOST_TRIES:
            draws = self.mixture.defended.draw(size, rng)
            places = np.flatnonzero(target.transform.inside(draws))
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
    ) -> tuple[Moves, float]:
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

    def sieved(self, crowd: Crowd, rng: np.random.Generator) -> Moves:
        """With a sieve for the global proposals, if they fare poorly and one would help."""
        if self.sieve is None and self.gains[GLOBAL] >= _NO_SIEVE:
            return self
        # Proposals that have been through a sieve no longer show what one is worth.
        return self._with(sieve=fit_sieve(crowd, rng, on_trial=self.sieve is None))

    def stirred(self, crowd: Crowd, rng: np.random.Generator, renewal: float, most: int) -> Moves:
        """Move the crowd until about `renewal` of its variance has been replaced, or for `most` turns."""
        moves = self.tuned(GLOBAL, crowd, rng)[0]
        renewed, moves = moves.gains[GLOBAL], moves.sieved(crowd, rng)
        for _ in range(most):
            if renewed >= renewal:
                break
            for move, walkers in (
                [(GLOBAL, crowd)] if moves.gains[GLOBAL] >= _EASY else moves.turn(crowd, rng)
            ):
                moves = moves.tuned(move, walkers, rng)[0]
                renewed += moves.gains[move] * len(walkers) / len(crowd)
        return moves

    def settling(self, crowd: Crowd, rng: np.random.Generator) -> Iterator[Moves]:
        """Finish warm-up, until each step size is in its band."""
        moves = self
        if self.sampler.bare:
            for turn in range(self.sampler.warmup):
                yield (moves := moves.tuned(LOCAL, crowd, rng, rate=min(1, 10 / (turn + 1)))[0])
            return
        for move in sorted({moves.main, *moves.others} - {GLOBAL}):
            with crowd.some(_FEW, rng) as few:
                for turn in range(20):
                    moves, miss = moves.tuned(move, few, rng, rate=1 if turn < 8 else 0.5)
                    yield moves
                    longest = move == PARTIAL and miss > 0 and moves.steps[move] >= _LONGEST_PARTIAL
                    if abs(miss) < (0.04 if turn < 3 else 0.08) or longest:
                        break
