"""The three moves that walkers make, and how warm-up tunes them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sroml.core.declaration import Declaration
from sroml.probing.crowd import Crowd
from sroml.probing.mixture import Mixture
from sroml.probing.samplers import Sampler

GLOBAL, PARTIAL, LOCAL = range(3)
_PARTIAL_AIM, _LONGEST_PARTIAL = 0.3, 0.95
_EASY = 0.35  # a global move that renews this much of the crowd has no rival worth trying


class Outcome(NamedTuple):
    acceptance: float
    log_weights: np.ndarray | None = None  # of global proposals: log(target / proposal), −∞ outside the box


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

    def _global(self, crowd: Crowd, rng: np.random.Generator) -> Outcome:
        mixture, law = self.mixture.defended, crowd.target.law
        # Drawing again what falls outside the box only rescales the proposal, and keeps the batch full.
        draws = mixture.draw(len(crowd), rng)
        inside = law.inside(draws)
        while inside.sum() < len(crowd) and len(draws) < 32 * len(crowd):
            more = mixture.draw(len(draws), rng)
            draws, inside = np.concatenate([draws, more]), np.concatenate([inside, law.inside(more)])
        chosen = np.argsort(~inside, kind="stable")[: len(crowd)]
        proposal = crowd.look(draws[chosen])
        forth = mixture.log_density(proposal.positions)
        accepted = crowd.consider(proposal, mixture.log_density(crowd.positions) - forth, rng)
        tried = chosen[-1] + 1 if inside[chosen[-1]] else len(draws)
        log_weights = np.concatenate([proposal.log_density - forth, np.full(tried - len(crowd), -np.inf)])
        return Outcome(accepted / len(crowd), log_weights)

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

    def stirred(self, crowd: Crowd, rng: np.random.Generator, renewal: float, most: int) -> "Moves":
        """Move the crowd until about `renewal` of its variance has been replaced, or `most` times."""
        moves, renewed = self, 0.0
        for turn in range(most):
            move = moves.cycle[turn % len(moves.cycle)]
            moves = moves.tuned(move, crowd, rng)[0]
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
