"""How covariates move each outcome's mean and spread: two ridge regressions that set their own penalties."""

import numpy as np
import torch
from torch import Tensor

_WIDEST_LOG_GAIN = 4.0
_PENALTIES = np.logspace(-8, 6, 57)  # for each row of data


def gain(log_gain: Tensor) -> Tensor:
    """exp, levelling off so that a covariate far outside its history cannot blow a spread up."""
    return (_WIDEST_LOG_GAIN * (log_gain / _WIDEST_LOG_GAIN).tanh()).exp()


class _Ridge:
    """Ridge regression of many targets on the same centred features."""

    def __init__(self, features: np.ndarray) -> None:
        self.left, self.sizes, self.right = np.linalg.svd(features, full_matrices=False)

    def best_penalties(self, targets: np.ndarray) -> np.ndarray:
        """For each target, the penalty of the highest marginal likelihood."""
        rows, targets = len(targets), targets - targets.mean(0)
        penalties = rows * _PENALTIES[:, None]
        kept = self.sizes**2 / (self.sizes**2 + penalties)
        unexplained = (targets**2).sum(0) - kept @ (self.left.T @ targets) ** 2
        costs = (rows - 1) * np.log(unexplained.clip(1e-300)) - np.log1p(-kept).sum(1, keepdims=True)
        return penalties[costs.argmin(0), 0]

    def slopes(self, targets: np.ndarray, penalties: np.ndarray) -> np.ndarray:
        """(targets, features)"""
        return ((targets.T @ self.left) * self.sizes / (self.sizes**2 + penalties[:, None])) @ self.right


def regress(features: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Slopes of the mean and of the log spread, each (n, width), and the targets cleared of both."""
    ridge, level = _Ridge(features), targets.mean(0)
    slopes = ridge.slopes(targets - level, ridge.best_penalties(targets))
    residuals = targets - level - features @ slopes.T
    spread_slopes = _spread_slopes(ridge, features, np.abs(residuals))
    return slopes, spread_slopes, level + residuals / _gains(features, spread_slopes)


def _gains(features: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    return gain(torch.from_numpy(features @ slopes.T)).numpy()


def _spread_slopes(ridge: _Ridge, features: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """A gamma regression with a log link. Its weights are constant, so every step is the same ridge."""
    slopes = np.zeros((sizes.shape[1], features.shape[1]))
    for _ in range(20):
        ratios = sizes / _gains(features, slopes) + 1e-12
        working = features @ slopes.T + ratios / ratios.mean(0) - 1
        slopes += 0.5 * (ridge.slopes(working, ridge.best_penalties(working)) - slopes)
    return slopes
