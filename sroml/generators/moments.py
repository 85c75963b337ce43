"""Estimates of means and covariances that hold up when rows are few."""

import numpy as np

_AMPLE_ROWS_PER_OUTCOME = 10
_CLEAR_DIFFERENCE = 2.5  # in standard errors


def covariance_root(values: np.ndarray, shrinkage: float | None = None, ddof: int = 1) -> np.ndarray:
    """F with FFᵀ the covariance of the rows, its correlations shrunk towards zero by `shrinkage`.

    F is the symmetric root of the correlations, scaled by rows, so it exists for duplicate columns too.
    """
    scores = _scores(values)
    shrinkage = correlation_shrinkage(values) if shrinkage is None else shrinkage
    correlation = (1 - shrinkage) * scores.T @ scores / len(values) + shrinkage * np.eye(values.shape[1])
    variances, axes = np.linalg.eigh(correlation)
    root = axes * np.sqrt(np.where(variances > 1e-12, variances, 0)) @ axes.T
    return values.std(0, ddof=ddof)[:, None] * root


def correlation_shrinkage(values: np.ndarray) -> float:
    """Zero given ample rows. Otherwise the correlations' sampling variance as a share of their square,
    which is the estimate of Schäfer and Strimmer."""
    (rows, columns), scores = values.shape, _scores(values)
    if rows >= _AMPLE_ROWS_PER_OUTCOME * columns or columns == 1:
        return 0.0
    squares, apart = (scores.T @ scores / rows) ** 2, ~np.eye(columns, dtype=bool)
    noise = ((scores**2).T @ scores**2 / rows - squares)[apart].sum() / (rows - 1)
    return float(np.clip(noise / max(squares[apart].sum(), 1e-12), 1 / rows, 1))


def shrunk_means(values: np.ndarray) -> np.ndarray:
    """The column means, pulled to their median: wholly if not clearly apart from it, and less beyond."""
    means, moving = values.mean(0), np.ptp(values, axis=0) > 0
    gaps, noise = means - np.median(means), _CLEAR_DIFFERENCE**2 * values.var(0) / len(values)
    return means - gaps * moving * np.minimum(noise / np.maximum(gaps**2, 1e-300), 1)


def _scores(values: np.ndarray) -> np.ndarray:
    spread = values.std(0)
    return (values - values.mean(0)) / np.where(spread > 0, spread, 1)
