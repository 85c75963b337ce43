"""The rows of a history that a model reads, and the labels of the rows that follow it."""

from typing import Any

import numpy as np
import pandas as pd

from sroml.core.labels import as_history, check_finite, is_dated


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


def following_labels(index: pd.Index, count: int) -> pd.Index:
    """Labels for `count` more rows. Trading days go on as business days, with no holidays."""
    if isinstance(index, pd.PeriodIndex):
        return pd.period_range(index[-1] + 1, periods=count, name=index.name)
    if not is_dated(index):
        first = index[-1] + 1 if pd.api.types.is_integer_dtype(index) else len(index)
        return pd.RangeIndex(first, first + count, name=index.name)
    step = index.freq or pd.DatetimeIndex(index, freq="infer").freq or _usual_step(index)
    return pd.date_range(index[-1], periods=count + 1, freq=step, name=index.name)[1:]


def _usual_step(dates: pd.DatetimeIndex) -> Any:
    gap = dates.diff().median() if len(dates) > 1 else pd.Timedelta(days=1)
    if gap == pd.Timedelta(days=1) and (dates.day_of_week < 5).all():
        return "B"
    return pd.DateOffset(months=round(gap.days / 30.4)) if gap.days >= 28 else gap
