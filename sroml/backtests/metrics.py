"""Statistics of realised returns and losses."""

import numpy as np
import pandas as pd

LEVEL = 0.95


def cvar(losses: pd.Series) -> float:
    """The mean of the worst 5% of losses. The one on the edge counts in part, so short samples work."""
    worst_first = np.sort(losses.to_numpy())[::-1]
    tail = (1 - LEVEL) * len(losses)
    return float(np.clip(tail - np.arange(len(losses)), 0, 1) @ worst_first / tail)


def wealth(returns: pd.Series) -> pd.Series:
    """What one unit has grown to by the end of each row."""
    return (1 + returns).clip(lower=0).cumprod().rename("wealth")


def drawdowns(returns: pd.Series) -> pd.Series:
    """The share of the highest wealth so far, the starting unit included, that has been lost."""
    path = wealth(returns)
    return (1 - path / path.cummax().clip(lower=1)).rename("drawdown")


def of_returns(returns: pd.Series, periods_per_year: float) -> dict[str, float]:
    mean, volatility = returns.mean() * periods_per_year, returns.std() * periods_per_year**0.5
    varies = volatility > 1e-12 * abs(mean)  # a constant's deviation is rounding error, not zero
    return {
        "mean": mean,
        "volatility": volatility,
        "sharpe": mean / volatility if varies else np.nan,
        "cvar": cvar(-returns),
        "drawdown": drawdowns(returns).max(),
    }


def of_losses(losses: pd.Series) -> dict[str, float]:
    return {
        "mean_loss": losses.mean(),
        "loss_deviation": losses.std(),
        "loss_cvar": cvar(losses),
        "worst_loss": losses.max(),
        "total_loss": losses.sum(),
    }
