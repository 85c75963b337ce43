"""The times behind a table's row labels."""

import pandas as pd

from sroml.core.errors import InputError


def clock_times(index: pd.Index) -> pd.DatetimeIndex | None:
    """The rows' local times, if their labels are dates, periods, yyyymm, yyyymmdd or year-first text."""
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    if isinstance(index, pd.DatetimeIndex):
        return index.tz_localize(None)
    text = index.to_flat_index().map(str)
    if not text.str.match(r"\d{4}[-/]\d\d|(19|20)\d\d(\d\d){1,2}$").all():
        return None
    spelling = "%Y%m" if text.str.fullmatch(r"\d{6}").all() else "ISO8601"
    dates = pd.to_datetime(text, format=spelling, errors="coerce", utc=True)
    return None if dates.hasnans else dates.tz_localize(None)


def oldest_first(table: pd.DataFrame) -> pd.DataFrame:
    """Sorted, if its labels are dates that put the year first. Other rows keep their order."""
    if table.index.is_monotonic_increasing:
        return table
    if isinstance(table.index, pd.DatetimeIndex | pd.PeriodIndex):
        return table.sort_index()
    dates = clock_times(table.index)
    return table if dates is None else table.iloc[dates.argsort()]


def check_order(index: pd.Index, name: str) -> None:
    """Refuse labels that look like dates, but that `oldest_first` cannot sort."""
    if index.to_flat_index().hasnans:
        raise InputError(f"{name} has a row with no date. Drop that row.")
    if index.inferred_type == "string" and index.str.match(r"\d\d?[-./]\d\d?[-./]\d\d").all():
        raise InputError(
            f"{name} is indexed by labels such as {index[0]!r}, which may not be oldest first. "
            "Convert them with pandas.to_datetime."
        )
