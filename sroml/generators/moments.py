"""Estimates of means and covariances that hold up when rows are few."""

import numpy as np

_AMPLE_ROWS_PER_OUTCOME = 10
_RIDGE = 1e-10  # on correlations, where a mix of assets has no risk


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


def shrunk_means(returns: np.ndarray) -> np.ndarray:
    """James-Stein means: the sample's m, shrunk towards a, the mean of the portfolio of least variance.

    The share kept of m − a is max(0, 1 − (n − 3) / ((T − n + 3) q)), where q = (m − a)ᵀ Σ⁻¹ (m − a). An asset
    whose return never varies keeps it, and one that is a mix of others does not count in n.
    """
    means, risky = returns.mean(0), np.ptp(returns, axis=0) > 0
    values = returns[:, risky]
    rows, assets = values.shape
    if assets <= 3:
        return means
    # With few rows the sample's Σ is singular, or nearly so. Once shrunk, it costs no degrees of freedom.
    ample = rows > 2 * assets
    shrinkage, spread = 0 if ample else correlation_shrinkage(values), values.std(0, ddof=1)
    scores = _scores(values)
    variances, axes = np.linalg.eigh((1 - shrinkage) * scores.T @ scores / rows + shrinkage * np.eye(assets))
    real, precisions = variances > _RIDGE, 1 / variances.clip(_RIDGE)
    sample, ones = means[risky] / spread @ axes, 1 / spread @ axes
    target = (ones * precisions) @ sample / ((ones * precisions) @ ones)
    distance = (precisions * (sample - target * ones) ** 2)[real].sum()
    excess = max(real.sum() - 3, 0)
    chance = excess / (rows - excess * ample)
    means[risky] = target + (1 - chance / distance if distance > chance else 0) * (means[risky] - target)
    return means


def _scores(values: np.ndarray) -> np.ndarray:
    spread = values.std(0)
    return (values - values.mean(0)) / np.where(spread > 0, spread, 1)
