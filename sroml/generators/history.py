"""The rows of a history that a model reads."""

from typing import Any

import numpy as np
import pandas as pd

from sroml.core.labels import as_history, check_finite


def as_ordered(history: Any, name: str, labels: pd.Index | None) -> pd.DataFrame:
    """`as_history` with gaps allowed, which costs next to nothing for a table that is in order already."""
    if (
        isinstance(history, pd.DataFrame)
        and len(history)
        and labels is not None
        and history.columns.equals(labels)
        and history.index.is_monotonic_increasing
        and history.index.is_unique
        and history.to_numpy().dtype == np.float64
    ):
        return history
    return as_history(history, name, labels, gaps=True)


def last_rows(history: pd.DataFrame, most: int, least: int) -> np.ndarray:
    """Up to `most` last rows, all finite. Rows from before some outcome's first value are left out."""
    table = history.to_numpy()
    first = max(len(table) - most, 0)
    if not np.isfinite(table[first:]).all():
        listed = int((~np.isnan(table)).argmax(0).max())
        first = max(first, min(listed, len(table) - least))
        check_finite(history.iloc[first:], "The history")
    return table[first:]
