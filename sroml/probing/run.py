"""Sampling with frozen moves, until the gates pass or the budget ends."""

import math

import numpy as np

from sroml.core.declaration import Declaration
from sroml.core.seeds import numpy_stream
from sroml.probing.behaviours import Term
from sroml.probing.crowd import POPULATIONS, Crowd
from sroml.probing.diagnostics import MOST_RHAT, judge, split_rhat
from sroml.probing.moves import GLOBAL, Moves
from sroml.probing.target import Found, Target
from sroml.probing.transform import PriorTransform

_KEPT_PER_EFFECTIVE = 50  # a slower run is thinned, so that its size follows what was asked for
_SURPRISE = 0.08  # the share of all global proposals' weight that one of them may have


class Chains(Declaration):
    """Everything needed to continue: positions (draw, walker, d) and their values (draw, walker, terms).

    `log_weights` belong to the global proposals that showed the event, out of `tried`; `acceptances` to the
    local moves. `heaviest` and `total` are the largest log weight of any global proposal, and that of all.
    """

    moves: Moves
    betas: np.ndarray
    positions: np.ndarray
    values: np.ndarray
    log_weights: np.ndarray
    acceptances: np.ndarray
    tried: int = 0
    heaviest: float = -math.inf
    total: float = -math.inf
    turns: int = 0
    thin: int = 1
    rhat: float = math.nan
    ess: float = math.nan

    @classmethod
    def starting(cls, crowd: Crowd, moves: Moves) -> Chains:
        return cls(moves, crowd.betas, crowd.positions[None], crowd.values[None], np.empty(0), np.empty(0))

    def passes(self, ess: float) -> bool:
        return bool(self.rhat <= MOST_RHAT and self.ess >= ess)

    @property
    def surprised(self) -> bool:
        """Whether a global proposal has come upon much mass that warm-up did not know of."""
        return self.moves.main == GLOBAL and self.heaviest > self.total + math.log(_SURPRISE)

    def crowd(self, target: Target) -> Crowd:
        return Crowd(target, self.positions[-1], self.values[-1], self.betas)

    def continued(self, target: Target, ess: float, seed: int, *, until_surprised: bool = False) -> Chains:
        run, walkers = self, self.positions.shape[1]
        while not run.passes(ess) and not (until_surprised and run.surprised):
            if len(run.positions) * walkers > max(_KEPT_PER_EFFECTIVE * ess, 16 * walkers, 8192):
                kept = slice((len(run.positions) - 1) % 2, None, 2)
                run = run._with(positions=run.positions[kept], values=run.values[kept], thin=2 * run.thin)
            draws = min(run._draws_needed(ess), target.left // (run.thin * run.moves.cost(walkers)))
            if draws < 1:
                return run._judged(target)
            run = run._advanced(target, draws, seed)
        return run

    def _draws_needed(self, ess: float) -> int:
        draws, walkers = self.positions.shape[:2]
        if self.moves.sampler.bare and self.turns == 0:
            return 200
        if self.turns == 0:  # at least until each walker has been renewed once, on average
            gain = self.moves.gains[self.moves.main]
            return min(math.ceil(max(1, ess / walkers) / (gain + 1e-3)), 200)
        shortfall = 1.08 * ess / self.ess - 1 if self.ess > 0 else 1.0
        return math.ceil(draws * min(max(shortfall, 0.1 if self.rhat <= MOST_RHAT else 0.5), 2))

    def _advanced(self, target: Target, draws: int, seed: int) -> Chains:
        from sroml.probing.kernel import CrowdKernel

        kernel = CrowdKernel(
            self.crowd(target), self.moves, self.thin, numpy_stream(seed, "run", target.evaluations)
        )
        positions, values = kernel.run(draws)
        _, weights, shown, tried = zip(*kernel.outcomes, strict=True)
        log_weights = np.concatenate(weights)
        return self._with(
            positions=np.concatenate([self.positions, positions]),
            values=np.concatenate([self.values, values]),
            log_weights=np.concatenate([self.log_weights, log_weights[np.concatenate(shown)]]),
            acceptances=np.concatenate([self.acceptances, kernel.acceptances]),
            tried=self.tried + sum(tried),
            heaviest=float(log_weights.max(initial=self.heaviest)),
            total=float(np.logaddexp.reduce(log_weights, initial=self.total)),
            turns=self.turns + draws * self.thin,
        )._judged(target)

    def _judged(self, target: Target) -> Chains:
        series = self.states(target.transform)[:, :, target.transform.free]
        energy = target.penalties(by_population(self.values)) @ (
            self.betas if self.betas.any() else target.scales
        )
        # G is rightly constant where every state shows an event.
        if np.ptp(energy) > 1e-12 * np.abs(energy).max():
            series = np.dstack([series, energy])
        rhat, ess = judge(series)
        # Paths strung together hide a drift that all walkers share. Nor has warm-up vouched for bare ones.
        paths = series.reshape(-1, len(self.positions), series.shape[2])
        halves = paths if self.moves.sampler.bare else paths.swapaxes(0, 1).reshape(1, -1, series.shape[2])
        if not (drift := split_rhat(halves)) <= MOST_RHAT:
            rhat = float(np.maximum(rhat, drift))
        return self._with(rhat=rhat, ess=ess)

    def states(self, transform: PriorTransform) -> np.ndarray:
        """(population, draw, variable)"""
        positions = by_population(self.positions)
        return transform.states(positions.reshape(-1, transform.dimension)).reshape(*positions.shape[:2], -1)


class Survey(Declaration):
    """What a probe learnt besides its chains.

    `terms` have their tolerances set. `side_run` is at the automatic temperature, if the chains aren't.
    """

    terms: tuple[Term, ...]
    prior_positions: np.ndarray
    prior_values: np.ndarray
    anchor_values: np.ndarray | None
    best: Found
    finished: bool
    unreachable: bool
    side_run: Chains | None


def by_population(draws: np.ndarray) -> np.ndarray:
    """(draw, walker, x) as (population, draw, x), one walker's path after another.

    Laid out so, a walker that is stuck shows as autocorrelation, and lowers the effective sample size.
    """
    return draws.swapaxes(0, 1).reshape(POPULATIONS, -1, draws.shape[-1])
