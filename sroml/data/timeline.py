"""The times behind a table's row labels."""

import pandas as pd

from sroml.core.errors import InputError
from sroml.core.labels import is_dated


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


def check_order(index: pd.Index, name: str) -> None:
    """Real dates are sorted on the way in. Labels that only look like dates must be in order already."""
    if index.to_flat_index().hasnans:
        raise InputError(f"{name} has a row with no date. Drop that row.")
    if is_dated(index):
        return
    dates = clock_times(index)
    year_last = index.inferred_type == "string" and index.str.match(r"\d\d?[-./]\d\d?[-./]\d\d").all()
    if year_last or (dates is not None and not dates.is_monotonic_increasing):
        raise InputError(
            f"{name} is indexed by labels such as {index[0]!r}, which may not be oldest first. "
            "Convert them with pandas.to_datetime."
        )
