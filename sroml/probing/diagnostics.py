"""The gates that a run must pass before its states are trusted."""

from typing import Any

import numpy as np

from sroml.core.declaration import Declaration

MOST_RHAT = 1.05
LEAST_ESS = 100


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


def worst_ess(series: np.ndarray, method: str = "bulk") -> float:
    """The least effective sample size of series (chain, draw, variable). One that never moves gives NaN."""
    from arviz_stats.base import array_stats

    if series.shape[1] < 4 or (np.ptp(series, axis=(0, 1)) == 0).any():
        return np.nan
    return float(np.min(array_stats.ess(series, chain_axis=0, draw_axis=1, method=method)))


def worst_rhat(series: np.ndarray) -> float:
    from arviz_stats.base import array_stats

    with np.errstate(invalid="ignore", divide="ignore"):
        return float(np.max(array_stats.rhat(series, chain_axis=0, draw_axis=1)))
