"""How covariates move each outcome's mean and spread: two ridge regressions that set their own penalties."""

import numpy as np
import torch
from torch import Tensor

_WIDEST_LOG_GAIN = 4.0
_PENALTIES = np.logspace(-8, 6, 57)  # for each row of data
_WEIGHTS = (1, 0.3, 0.1, 0.03, 0.003)
_STRETCHES = 5
_MOST_LOWERINGS = 200
_MOST_WEIGHED = 40  # more covariates than this share one penalty


def gain(log_gain: Tensor) -> Tensor:
    """exp, levelling off so that a covariate far outside its history cannot blow a spread up."""
    return (_WIDEST_LOG_GAIN * (log_gain / _WIDEST_LOG_GAIN).tanh()).exp()


class _Ridge:
    """Ridge regression of many targets on centred features. A feature of less weight is shrunk more."""

    def __init__(self, features: np.ndarray, weights: np.ndarray) -> None:
        self.left, self.sizes, right = np.linalg.svd(features * weights, full_matrices=False)
        self.right = right * weights

    def slopes(self, targets: np.ndarray) -> np.ndarray:
        """(targets, features), each target with the penalty of its highest marginal likelihood."""
        rows, targets = len(targets), targets - targets.mean(0)
        projected, penalties = self.left.T @ targets, rows * _PENALTIES[:, None]
        kept = self.sizes**2 / (self.sizes**2 + penalties)
        unexplained = ((targets**2).sum(0) - kept @ projected**2).clip(1e-300)
        costs = (rows - 1) * np.log(unexplained) - np.log1p(-kept).sum(1, keepdims=True)
        return (projected.T * self.sizes / (self.sizes**2 + penalties[costs.argmin(0)])) @ self.right


def regress(
    features: np.ndarray, sources: np.ndarray, targets: np.ndarray, floors: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Slopes of the mean and of the log spread, each (n, width), and the targets cleared of both.

    `sources` numbers the covariate that each feature comes from. A target's mean is its line or its floor,
    whichever is higher. Rows where the line is lower are lowered with it, so that they do not pull it up.
    """
    ridge, lowered = _Ridge(features, _relevance(features, sources, targets)), targets
    for _ in range(_MOST_LOWERINGS):
        slopes = ridge.slopes(lowered)
        line = lowered.mean(0) + features @ slopes.T
        # Newton's step towards the level at which the errors sum to zero.
        line += (targets - line.clip(floors)).sum(0) / (line > floors).sum(0).clip(1)
        before, lowered = lowered, targets - (floors - line).clip(0)
        if np.abs(lowered - before).mean(0).max() < 1e-4:
            break
    residuals = lowered - line
    spread_slopes = _spread_slopes(features, sources, np.abs(residuals))
    residuals /= _gains(features, spread_slopes)
    return slopes, spread_slopes, line.mean(0) + residuals - residuals.mean(0)


def _relevance(features: np.ndarray, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """A weight for each feature, set covariate by covariate to predict stretches of rows left out.

    Whole stretches are left out because a level that wanders would otherwise be credited to any slow
    covariate, such as the month, and be carried into the next year.
    """
    weights = np.ones(len(sources))
    if not 1 <= sources.max() < _MOST_WEIGHED or len(features) < 4 * _STRETCHES:
        return weights
    folds = [_Fold(features, targets, rows) for rows in np.array_split(np.arange(len(features)), _STRETCHES)]

    def error(trial: np.ndarray) -> float:
        return np.log(sum(fold.errors(trial) for fold in folds) + 1e-9).sum()

    for source in np.tile(np.unique(sources), 2):
        weights = min((np.where(sources == source, weight, weights) for weight in _WEIGHTS), key=error)
    return weights / weights.max()


class _Fold:
    """A ridge regression without some rows, scored on them."""

    def __init__(self, features: np.ndarray, targets: np.ndarray, rows: np.ndarray) -> None:
        x, y = np.delete(features, rows, 0), np.delete(targets, rows, 0)
        self.features, self.targets = features[rows] - x.mean(0), targets[rows] - y.mean(0)
        x = x - x.mean(0)
        self.gram, self.moments = x.T @ x / len(x), x.T @ y / len(x)

    def errors(self, weights: np.ndarray) -> np.ndarray:
        slopes = np.linalg.solve(self.gram + np.diag(0.01 / weights**2), self.moments)
        return ((self.targets - self.features @ slopes) ** 2).sum(0)


def _gains(features: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    return gain(torch.from_numpy(features @ slopes.T)).numpy()


def _spread_slopes(features: np.ndarray, sources: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """A gamma regression with a log link. Its weights are constant, so every step is the same ridge."""
    sizes = sizes + 1e-12
    ridge = _Ridge(features, _relevance(features, sources, sizes))
    slopes = np.zeros((sizes.shape[1], features.shape[1]))
    for _ in range(20):
        ratios = sizes / _gains(features, slopes)
        slopes += 0.5 * (ridge.slopes(features @ slopes.T + ratios / ratios.mean(0)) - slopes)
    return slopes
