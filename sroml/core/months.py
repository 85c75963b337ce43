"""Calendar months, from the many ways that tables write them."""

import datetime
import numbers
import re
from typing import Any

import numpy as np
import pandas as pd

from sroml.core.errors import InputError

_EPOCH = 1970  # the year of a monthly period's ordinal 0
_YEAR_FIRST = re.compile(r"(\d{4})(?:(\d{2})|[-/.:mM](\d{1,2}))")
_YEAR_LAST = re.compile(r"(\d{1,2})[-/.](\d{1,2})[-/.]\d{4}")
_NO_MONTH = re.compile(r"[\d.]{0,7}|.*[qQ].*")  # a year, a row number or a quarter


def as_months(values: Any, name: str) -> pd.PeriodIndex:
    """The month of each entry of an index or a column, in the order given.

    Entries may be periods, timestamps (read in their own time zone), text, yyyymm or yyyymmdd.
    """
    index = pd.Index(values)
    if isinstance(index, pd.MultiIndex):
        raise InputError(f"{name} has {index.nlevels} levels; keep only the one that holds the dates.")
    if index.hasnans:
        raise InputError(f"{name} has a missing date at row {index.isna().argmax()}. Drop or fill that row.")
    if isinstance(index, pd.DatetimeIndex):
        return index.tz_localize(None).to_period("M")
    codes, distinct = index.factorize()
    _check_day_order(distinct, name)
    ordinals = np.array([as_month(value, name).ordinal for value in distinct], dtype=np.int64)
    return pd.PeriodIndex.from_ordinals(ordinals[codes], freq="M", name=index.name)


def as_month(value: Any, name: str) -> pd.Period:
    """The month that one period, timestamp, text or yyyymm number lies in."""
    try:
        year, month = _year_and_month(value)
        if 1 <= month <= 12 and year >= 1000:
            return pd.Period(ordinal=12 * (year - _EPOCH) + month - 1, freq="M")
    except ValueError, TypeError, OverflowError:
        pass
    shown = repr(value) if isinstance(value, str) else str(value)
    raise InputError(f"{name} must give a month, such as '2020-04', 202004 or a date in it, not {shown}.")


def _check_day_order(distinct: pd.Index, name: str) -> None:
    """Text such as 01/02/2020 is read month first. Refuse a column that is more likely day first."""
    found = [match for value in distinct if (match := _YEAR_LAST.match(str(value)))]
    first, second = ({int(match[part]) for match in found} for part in (1, 2))
    if found and (max(first) > 12 or (max(second) <= 12 and len(first) < len(second))):
        raise InputError(
            f"{name} seems to put the day first, as in {found[-1][0]!r}. Write the year first, "
            "or parse the column with pandas.to_datetime(..., dayfirst=True)."
        )


def _year_and_month(value: Any) -> tuple[int, int]:
    if isinstance(value, pd.Period):
        first, last = value.asfreq("M", "start"), value.asfreq("M", "end")
        if first != last:
            raise ValueError("the period spans several months")
        return last.year, last.month
    if isinstance(value, numbers.Real) and float(value).is_integer():
        value = f"{float(value):.0f}"
    if isinstance(value, str):
        value = value.strip()
        if match := _YEAR_FIRST.fullmatch(value):
            return int(match[1]), int(match[2] or match[3])
        if _NO_MONTH.fullmatch(value) or not re.search(r"\d{4}", value):
            raise ValueError("the text names no month of a year")
    elif not isinstance(value, datetime.date | np.datetime64):
        raise TypeError("not a date")
    stamp = pd.Timestamp(value)
    return stamp.year, stamp.month
