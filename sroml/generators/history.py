"""The rows of a history that a model reads."""

from typing import Any

import numpy as np
import pandas as pd

from sroml.core.labels import as_history, check_finite
from sroml.core.timeline import clock_times

_TELLING_CHANGES = 5  # fewer, as in the zeros of an item that seldom sells, may match by chance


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


def rows_to_end_of(training: pd.DataFrame, table: pd.DataFrame) -> int:
    """How many of the table's rows go up to the end of the training data: by date, or else by value.

    It is more than the table has if the training data go on after it, and zero if the two have no link.
    """
    dates, trained = clock_times(table.index), clock_times(training.index)
    if dates is not None and trained is not None:
        if getattr(table.index, "tz", None) and getattr(training.index, "tz", None):
            dates, trained = table.index, training.index
        end = table.index[-1].end_time if isinstance(table.index, pd.PeriodIndex) else dates[-1]
        return int((dates <= trained[-1]).sum() + (trained > end).sum())
    values, seen = table.to_numpy(), training.to_numpy()
    offsets = [*np.flatnonzero((values == seen[0]).all(1)), *-np.flatnonzero((seen == values[0]).all(1))]
    for offset in sorted(offsets, key=abs):
        own, other = values[max(offset, 0) :], seen[max(-offset, 0) :]
        own, other = own[: len(other)], other[: len(own)]
        if np.array_equal(own, other) and (
            len(own) == len(seen) or np.diff(own, axis=0).any(1).sum() >= _TELLING_CHANGES
        ):
            return int(offset) + len(seen)
    return 0
