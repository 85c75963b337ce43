"""The gates that a run must pass before its states are trusted."""

from typing import Any

import numpy as np

from sroml.core.declaration import Declaration
from sroml.probing.crowd import Crowd

MOST_RHAT = 1.05
LEAST_ESS = 100
_CHANCE = 0.03  # of finding a drift where there is none, for each of two tests


class Diagnostics(Declaration):
    """How far the states can be trusted.

    Attributes:
        rhat: rank-normalised split R̂ between the populations, at the worst variable or G.
        ess: bulk effective sample size, at the worst variable or G.
        acceptance: of the sampler's local move.
        evaluations: states at which G was evaluated, warm-up included.
        passed: whether warm-up finished, R̂ ≤ 1.05 and the effective sample size is as asked.
    """

    rhat: float
    ess: float
    acceptance: float
    evaluations: int
    passed: bool

    def __getitem__(self, name: str) -> Any:
        return self.__getstate__()[name]

    def keys(self) -> list[str]:
        return list(self.__getstate__())

    def __repr__(self) -> str:
        return (
            f"Diagnostics(rhat={self.rhat:.3f}, ess={self.ess:.0f}, acceptance={self.acceptance:.2f}, "
            f"evaluations={self.evaluations}, passed={self.passed})"
        )


def judge(series: np.ndarray) -> tuple[float, float]:
    """The worst rank-normalised split R̂ and bulk effective sample size of series (chain, draw, variable).

    A series that never moves gives NaN. The ranks are worked out here, once for both.
    """
    from arviz_stats.base import array_stats

    if series.shape[1] < 4 or (np.ptp(series, axis=(0, 1)) == 0).any():
        return np.nan, np.nan
    bulk, tails = _normal_scores(series), _normal_scores(np.abs(series - np.median(series, axis=(0, 1))))
    with np.errstate(invalid="ignore", divide="ignore"):
        rhats = [array_stats.rhat(x, chain_axis=0, draw_axis=1, method="split") for x in (bulk, tails)]
    # A two-valued G can lie equally far from its median everywhere; it then has no tails to compare.
    return float(np.fmax(*rhats).max()), float(effective_size(bulk).min())


def split_rhat(series: np.ndarray) -> float:
    """The worst plain split R̂ of series (chain, draw, variable). One chain's halves are compared too."""
    half = series.shape[1] // 2
    parts = np.concatenate([series[:, :half], series[:, half : 2 * half]])
    if half < 2:
        return np.nan
    with np.errstate(invalid="ignore", divide="ignore"):
        return float(np.sqrt(1 + parts.mean(1).var(0, ddof=1) / parts.var(1).mean(0)).max())


def has_drifted(before: Crowd, after: Crowd) -> bool:
    """Whether moves have shifted the walkers as a whole, which they cannot if those follow the target."""
    from scipy.special import chdtrc

    (old, old_squares), (new, new_squares) = ((x.positions, (x.positions**2).sum(1)) for x in (before, after))
    energy = after.log_density - before.log_density + (new_squares - old_squares) / 2
    outward = (new - old) @ (new + old).mean(0)
    for changes in (new - old, np.column_stack([new_squares - old_squares, energy, outward])):
        # The part of a column of ones that the changes explain is Hotelling's statistic.
        fit, _, rank, _ = np.linalg.lstsq(changes, np.ones(len(changes)), rcond=1e-6)
        if rank and chdtrc(rank, (changes @ fit).sum()) < _CHANCE:
            return True
    return False


def effective_size(series: np.ndarray) -> np.ndarray:
    """For the mean of series (chain, draw, ...)."""
    from arviz_stats.base import array_stats

    return array_stats.ess(series, chain_axis=0, draw_axis=1, method="mean")


def _normal_scores(series: np.ndarray) -> np.ndarray:
    from scipy.special import ndtri

    scores = []
    for values in series.reshape(-1, series.shape[2]).T:
        _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
        ranks = counts.cumsum() - (counts - 1) / 2
        scores.append(ndtri((ranks - 3 / 8) / (len(values) + 1 / 4))[places])
    return np.stack(scores, axis=1).reshape(series.shape)
