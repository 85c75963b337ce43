"""The episodes of history that look most like given states."""

import numpy as np
import pandas as pd

_USUAL = 0.9  # quantile of the distance from one row of history to its own nearest other episode


def nearest_episodes(states: pd.DataFrame, history: pd.DataFrame, count: int, apart: int) -> pd.DataFrame:
    """The closest rows of `history`, at least `apart` from each other, and the state that each is near."""
    from scipy.spatial.distance import cdist

    unit = history.std().replace(0, np.inf) * np.sqrt(history.shape[1])
    past = (history / unit).to_numpy()
    distances = cdist(past, (states[history.columns] / unit).to_numpy())
    chosen: list[int] = []
    for row in np.argsort(distances.min(1), kind="stable"):
        if len(chosen) < count and all(abs(row - other) >= apart for other in chosen):
            chosen.append(row)
    some = np.arange(len(past))[:: max(1, len(past) // 1000)]
    elsewhere = np.abs(some[:, None] - np.arange(len(past))) >= min(apart, len(past) // 2)
    usual = np.quantile(np.where(elsewhere, cdist(past[some], past), np.inf).min(1), _USUAL)
    closest = distances[chosen].min(1)
    columns = {
        "distance": closest,
        "near": closest <= usual,
        "mode": states.index[distances[chosen].argmin(1)],
    }
    return pd.DataFrame(columns, history.index[chosen])
