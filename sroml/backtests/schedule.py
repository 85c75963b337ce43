"""Where a backtest starts, when it acts, and how many of its rows make a year."""

import datetime
import re
from typing import Any

import numpy as np
import pandas as pd

from sroml.core.errors import InputError, check_choice, check_count
from sroml.core.labels import row_name
from sroml.core.timeline import clock_times, following_labels, is_dated, open_weekdays

_CALENDAR = {"week": ("W", 52), "month": ("M", 12), "quarter": ("Q", 4), "year": ("Y", 1)}
_USUAL_FREQUENCIES = np.array([1, 2, 4, 12, 13, 24, 26, 52])
_TRADING_DAYS = 252


def start_row(index: pd.Index, start: Any) -> int:
    """The position of the first row that is not before `start`."""
    span = f"The outcomes run from {row_name(index[0])} to {row_name(index[-1])}"
    if not is_dated(index):
        if isinstance(start, str) and start not in index and (dates := clock_times(index)) is not None:
            return start_row(dates, start)
        if not pd.api.types.is_hashable(start) or start not in index:
            raise InputError(f"start={start!r} is not a row's label. {span}; try outcomes.index[-100].")
        return index.get_loc(start)
    moment = _moment(start)
    if isinstance(index, pd.PeriodIndex):
        row = index.searchsorted(moment.tz_localize(None).to_period(index.freq))
    elif moment.tz is None or index.tz is None:  # compare clocks, since only one side names a zone
        row = (index.tz_localize(None) < moment.tz_localize(None)).sum()
    else:
        row = (index < moment).sum()
    if row == len(index):
        raise InputError(f"start={row_name(start)} is after the last row. {span}.")
    return int(row)


def action_rows(index: pd.Index, first: int, every: int | str, name: str) -> np.ndarray:
    """Row `first`, and then every so many rows, or the first row of each calendar period."""
    if not isinstance(every, str):
        return np.arange(first, len(index), check_count(every, name))
    check_choice(every, f"{name}, if not a number of rows,", _CALENDAR)
    dates = clock_times(index)
    if dates is None:
        raise InputError(f"{name}={every!r} needs dates in the outcomes' index; give a number of rows.")
    periods = dates[first:].to_period(_CALENDAR[every][0])
    return first + np.flatnonzero(~periods.duplicated())


def rows_held(index: pd.Index, rebalance: int | str) -> int:
    """The usual number of rows between two decisions."""
    if isinstance(rebalance, str):
        return max(1, round((periods_per_year(index) or 1) / _CALENDAR[rebalance][1]))
    return int(rebalance)


def rows_covered(index: pd.Index, rows: np.ndarray, rebalance: int | str) -> np.ndarray:
    """The rows in each decision's own period. The last period may end after the data."""
    if not isinstance(rebalance, str):
        return np.full(len(rows), rebalance)
    dates, kind = clock_times(index), _CALENDAR[rebalance][0]
    assert dates is not None
    more = following_labels(dates, 2 * rows_held(index, rebalance) + 1)
    return np.diff(rows, append=len(index) + (more.to_period(kind) == dates[-1].to_period(kind)).sum())


def periods_per_year(index: pd.Index) -> float | None:
    """The rows' frequency, or None if their labels do not tell. Gaps and holidays do not change it."""
    if isinstance(index, pd.PeriodIndex) and len(index) == 1:
        index = pd.period_range(index[0], periods=2)
    dates = clock_times(index)
    if dates is None or len(dates) < 2:
        return None
    rows_by_day = dates.normalize().value_counts().sort_index()
    gaps = np.diff(rows_by_day.index) / np.timedelta64(1, "D")
    if len(gaps) == 0 or np.quantile(gaps, 0.5, method="lower") == 1:
        open_days, rows = int(open_weekdays(rows_by_day.index).sum()), rows_by_day.median()
        if rows > 1 and gaps.sum() >= 21:  # a session may straddle midnight, so count whole weeks
            week = dates.to_period("W").value_counts().median()
            return float(365 * rows if open_days == 7 else _TRADING_DAYS / 5 * week)
        return float({5: _TRADING_DAYS, 6: 313, 7: 365}.get(open_days, 52 * open_days) * rows)
    middle = np.median(gaps)
    estimate = 365.25 / (gaps[gaps < 1.4 * middle] if middle >= 7 else gaps).mean()
    misses = np.abs(estimate / _USUAL_FREQUENCIES - 1)
    return float(_USUAL_FREQUENCIES[misses.argmin()] if misses.min() < 0.1 else estimate)


def _moment(start: Any) -> pd.Timestamp:
    if isinstance(start, pd.Period):
        return start.start_time
    year_last = isinstance(start, str) and re.match(r"\s*\d{1,2}[-./]\d{1,2}[-./]", start)
    if isinstance(start, str | datetime.date | np.datetime64) and not year_last:
        moment = pd.to_datetime(start, errors="coerce")
        if moment is not pd.NaT:
            return moment
    raise InputError(
        f"start must be a date, such as '2020-01-31' (year first) or outcomes.index[-100], not {start!r}."
    )
