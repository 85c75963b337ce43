"""The times behind a table's row labels: their order, their calendar, and which of them match."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from sroml.core.errors import InputError

_DAY, _WEEK = pd.Timedelta(days=1), pd.Timedelta(weeks=1)


def is_dated(index: pd.Index) -> bool:
    return isinstance(index, pd.DatetimeIndex | pd.PeriodIndex)


def clock_times(index: pd.Index, *, utc: bool = False) -> pd.DatetimeIndex | None:
    """The rows' local times, if their labels are dates, periods, yyyymm, yyyymmdd or year-first text.

    With `utc`, text that states its offset is converted, and so keeps its order when the clocks change.
    """
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    if isinstance(index, pd.DatetimeIndex):
        return index.tz_localize(None)
    text = index.to_flat_index().map(str)
    if not text.str.match(r"\d{4}[-/]\d\d|(19|20)\d\d(\d\d){1,2}$").all():
        return None
    if not utc:
        text = text.str.replace(r"(?<=:\d\d)[+-]\d\d:?\d\d$", "", regex=True)
    spelling = "%Y%m" if text.str.fullmatch(r"\d{6}").all() else "ISO8601"
    dates = pd.to_datetime(text, format=spelling, errors="coerce", utc=True)
    return None if dates.hasnans else dates.tz_localize(None)


def oldest_first(table: Any) -> Any:
    """Sorted, if its labels are dates that put the year first. Other rows keep their order."""
    if table.index.is_monotonic_increasing:
        return table
    if is_dated(table.index):
        return table.sort_index()
    dates = clock_times(table.index, utc=True)
    return table if dates is None else table.iloc[dates.argsort()]


def check_order(index: pd.Index, name: str) -> None:
    """Refuse labels that look like dates, but that `oldest_first` cannot sort."""
    if index.to_flat_index().hasnans:
        raise InputError(f"{name} has a row with no date. Drop that row.")
    if _may_be_disordered(index):
        raise InputError(
            f"{name} is indexed by labels such as {index[:1].tolist()[0]!r}, which may not be oldest first. "
            "Convert them with pandas.to_datetime."
        )


def _may_be_disordered(index: pd.Index) -> bool:
    if pd.api.types.is_integer_dtype(index):  # years, or seconds since 1970
        return bool(len(index) > 1 and index.is_monotonic_decreasing and index[-1] >= 1500)
    if index.inferred_type != "string":
        return False
    some = index[:: len(index) // 50 + 1].str.replace(r"(?<=\d{4})M(?=\d)", "-", regex=True)
    with warnings.catch_warnings(action="ignore"):
        dates = pd.to_datetime(some, format="mixed", errors="coerce", utc=True)
    ambiguous = index.str.match(r"\d\d?[-./]\d\d?[-./]\d\d|[A-Za-z]{3}-\d\d$").all()
    return bool(ambiguous or not (dates.hasnans or dates.is_monotonic_increasing))


def following_labels(index: pd.Index, count: int) -> pd.Index:
    """Labels for `count` more rows. They keep to the labels' weekdays and hours, and know no holidays."""
    if isinstance(index, pd.PeriodIndex):
        return pd.period_range(index[-1] + 1, periods=count, name=index.name)
    if not isinstance(index, pd.DatetimeIndex):
        first = index[-1] + 1 if pd.api.types.is_integer_dtype(index) else len(index)
        return pd.RangeIndex(first, first + count, name=index.name)
    step = index.freq or pd.DatetimeIndex(index, freq="infer").freq
    if step is not None:
        return pd.date_range(index[-1], periods=count + 1, freq=step, name=index.name)[1:]
    local = index.tz_localize(None)
    later = _on_timetable(local, count)
    if later is None:
        later = pd.date_range(local[-1], periods=count + 1, freq=usual_step(local))[1:]
    return later.tz_localize(index.tz, True, "shift_forward").unique()[:count].rename(index.name)


def _on_timetable(dates: pd.DatetimeIndex, count: int) -> pd.DatetimeIndex | None:
    """The next times, if the rows keep to the same times in each week, as opening hours do."""
    recent = dates[dates > dates[-1] - 26 * _WEEK]
    if recent.normalize().is_unique:  # a daily row's hour may move with another zone's clocks
        recent = recent.normalize() + (dates[-1] - dates[-1].normalize())
    weeks, monday = (recent[-1] - recent[0]) / _WEEK, dates[-1].to_period("W").start_time
    counts = ((recent - monday) % _WEEK).value_counts().sort_index()
    usual = counts[counts > counts.max() / 4]
    if weeks < 2 or usual.median() < 0.75 * weeks:
        return None
    starts = pd.date_range(monday, periods=count // len(usual) + 3, freq=_WEEK, unit=dates.unit)
    times = pd.DatetimeIndex(np.add.outer(starts.to_numpy(), usual.index.to_numpy()).ravel())
    # The last row may stand in for a nearby time, as Thursday does before a Friday holiday.
    return times[times > dates[-1] + times.diff().min() / 2]


def usual_step(dates: pd.DatetimeIndex) -> Any:
    """The offset from one row to the next, whatever rows are missing."""
    gap = dates.diff().median() if len(dates) > 1 else _DAY
    if gap == _DAY:
        return pd.offsets.CustomBusinessDay(weekmask=open_weekdays(dates).tolist())
    if 13 <= gap.days <= 17:
        for halves in (pd.offsets.SemiMonthBegin(), pd.offsets.SemiMonthEnd()):
            if all(map(halves.is_on_offset, dates[-12:])):
                return halves
    if gap.days < 28 or (gap.days == 28 and dates.day_of_week.nunique() == 1 < dates.day.nunique()):
        return gap
    months = round(gap.days / 30.4)
    if dates.is_month_end.all():
        return pd.offsets.MonthEnd(months)
    last_trading_days = (dates.days_in_month - dates.day < 4).all()
    return pd.offsets.BMonthEnd(months) if last_trading_days else pd.DateOffset(months=months)


def open_weekdays(days: pd.DatetimeIndex) -> np.ndarray:
    """For Monday to Sunday, whether it usually has a row. A rare Saturday session does not count."""
    counts = np.bincount(days.day_of_week, minlength=7)
    if (days[-1] - days[0]).days < 14:  # too few to tell
        return np.arange(7) < (7 if counts[5:].any() else 5)
    return counts > counts.max() / 4


def described_dates(table: Any) -> pd.Index:
    """The dates that a series describes. `read_fred` moves them to when each value was known, and says so."""
    lags = table.attrs.get("lag_days", {})
    name = table.name if isinstance(table, pd.Series) else table.columns[0]
    days = next(iter(lags.values())) if len(lags) == 1 else lags.get(name, 0)
    dates = clock_times(table.index) if days else None
    return table.index if dates is None else dates - days * _DAY


def check_positional(covariates: Any, outcomes: Any) -> None:
    """An array's rows go by position, which is ambiguous beside a table that has to be sorted."""
    unlabelled = not isinstance(covariates, pd.DataFrame | pd.Series | Mapping) and np.ndim(covariates) > 0
    if (
        unlabelled
        and isinstance(outcomes, pd.DataFrame | pd.Series)
        and not oldest_first(outcomes).index.equals(outcomes.index)
    ):
        raise InputError(
            "The outcomes are not oldest first, and the covariates have no dates to sort them by. "
            "Give them as a DataFrame with the outcomes' index."
        )


def comparable(index: pd.Index, outcomes: pd.Index) -> pd.Index:
    """The covariates' labels, as the kind of date that the outcomes have."""
    if is_dated(outcomes) and not is_dated(index) and (dates := clock_times(index)) is not None:
        index = dates
    if isinstance(index, pd.DatetimeIndex) and isinstance(outcomes, pd.PeriodIndex):
        days, index = index.tz_localize(None).normalize(), index.tz_localize(None).to_period(outcomes.freq)
        if (late := days > index.to_timestamp()).any():
            raise InputError(
                f"The covariates have a row dated {days[late][0]:%Y-%m-%d}, after the start of "
                f"{index[late][0]}, so it may come too late. Index each row by the period that can use it, "
                "as with to_period()."
            )
        if not index.is_unique:
            raise InputError(f"The covariates have duplicates for {index[index.duplicated()][0]}.")
    kinds = [
        (type(labels), getattr(labels, "tz", None) is None) if is_dated(labels) else None
        for labels in (index, outcomes)
    ]
    if kinds[0] != kinds[1] or (isinstance(index, pd.PeriodIndex) and index.dtype != outcomes.dtype):
        raise InputError(
            f"The covariates are indexed by {index.dtype} and the outcomes by {outcomes.dtype}, so their "
            "rows cannot be matched. Give both the same kind of index."
        )
    return index
