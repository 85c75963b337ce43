"""Estimates of means and covariances that hold up when rows are few."""

import numpy as np

_AMPLE_ROWS_PER_OUTCOME = 10


def covariance_root(values: np.ndarray, shrinkage: float | None = None) -> np.ndarray:
    """F with FFᵀ the covariance of the rows, its correlations shrunk towards zero by `shrinkage`.

    By default that is zero given ten rows an outcome, and otherwise the estimate of Schäfer and Strimmer.
    F is the symmetric root of the correlations, scaled by rows, so it exists for duplicate columns too.
    """
    rows, columns = values.shape
    spread = values.std(0, ddof=1)
    scores = (values - values.mean(0)) / np.where(spread > 0, spread, 1)
    correlation = scores.T @ scores / (rows - 1)
    if shrinkage is None:
        shrinkage = 0 if rows >= _AMPLE_ROWS_PER_OUTCOME * columns else _shrinkage(scores, correlation)
    variances, axes = np.linalg.eigh((1 - shrinkage) * correlation + shrinkage * np.eye(columns))
    return spread[:, None] * (axes * np.sqrt(np.where(variances > 1e-12, variances, 0)) @ axes.T)


def _shrinkage(scores: np.ndarray, correlation: np.ndarray) -> float:
    """The sampling variance of the correlations, as a share of their square."""
    rows, apart = len(scores), ~np.eye(len(correlation), dtype=bool)
    noise = ((scores**2).T @ scores**2 / rows - correlation**2)[apart].sum() / (rows - 1)
    return float(np.clip(noise / max((correlation[apart] ** 2).sum(), 1e-12), 1 / rows, 1))
