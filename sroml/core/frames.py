"""Polars tables as pandas ones, so that they are matched by name and by date like any other."""

import functools
import inspect
import itertools
import sys
from annotationlib import Format
from collections.abc import Callable
from typing import Any

import pandas as pd

from sroml.core.timeline import clock_times, is_dated

_DATE_NAMES = ("date", "datetime", "timestamp", "yyyymm")
# The arguments that have a row for each time or state. Any other has a value, or a row, for each label.
_RECORDS = {"outcomes", "history", "context", "covariates", "states", "table", "macro", "firms"}
_RECORDS |= {"returns", "decisions", "draws", "tradable"}


def takes_polars[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """The function, with `from_polars` applied to each of its arguments."""

    @functools.wraps(function)
    def converting(*arguments: Any, **named: Any) -> R:
        if "polars" in sys.modules and any(map(_is_polars, (*arguments, *named.values()))):
            signature = inspect.signature(function, annotation_format=Format.STRING)
            names = [*signature.parameters, *[""] * len(arguments)]
            arguments = tuple(map(from_polars, arguments, names, strict=False))
            named = {name: from_polars(value, name) for name, value in named.items()}
        return function(*arguments, **named)

    return converting


def from_polars(value: Any, argument: str = "") -> Any:
    """A Polars table as pandas would hold it for this argument. Anything else is returned as it is.

    Polars has no index, so the column of dates becomes one or, failing that, the column of labels.
    """
    if not _is_polars(value):
        return value
    import narwhals as nw

    native = nw.from_native(value, allow_series=True)
    if isinstance(native, nw.Series):
        return _column(native) if argument in _RECORDS else native.to_numpy()
    frame = native.collect() if isinstance(native, nw.LazyFrame) else native
    table = pd.DataFrame({column.name: _column(column) for column in frame.iter_columns()})
    if argument == "grid":
        return table
    if (date := _date_column(table)) is not None:
        table = table.set_index(date)
        dates = None if is_dated(table.index) else clock_times(table.index)
        if dates is not None and dates.nunique() == table.index.nunique():  # offsets may tell hours apart
            table = table.set_axis(dates.rename(date))
    return table if argument in _RECORDS or (date and argument != "holdings") else _by_label(table)


def _is_polars(value: Any) -> bool:
    polars = sys.modules.get("polars")  # nobody holds one of its tables without having imported it
    return polars is not None and isinstance(value, (polars.DataFrame, polars.LazyFrame, polars.Series))


def _column(column: Any) -> pd.Series:
    """By way of NumPy, since Polars' own conversion needs pyarrow."""
    import narwhals as nw

    dtype = column.dtype
    values = (column.cast(nw.Float64) if dtype == nw.Decimal else column).to_numpy()
    if dtype in (nw.Date, nw.Datetime):
        values = pd.DatetimeIndex(values).as_unit("us")
        if zone := getattr(dtype, "time_zone", None):
            values = values.tz_localize("UTC").tz_convert(zone)
    elif dtype == nw.Enum:
        values = pd.Categorical(values, dtype.categories)
    return pd.Series(values, name=column.name)


def _date_column(table: pd.DataFrame) -> str | None:
    """The column that is named as the dates, or else the first that holds dates or year-first text."""
    named = (name for name in table if name.lower() in _DATE_NAMES)
    others = table.select_dtypes(exclude=["number", "bool"])
    holding = (name for name in others if clock_times(pd.Index(others[name].iloc[:50])) is not None)
    return next(itertools.chain(named, holding), None)


def _by_label(table: pd.DataFrame) -> pd.DataFrame | pd.Series:
    """A vector from one row or from a column of labels and one of values, and otherwise a matrix."""
    text = table.select_dtypes(exclude=["number", "bool"]).columns
    if len(text) == 1 and (len(table) > 1 or table.shape[1] == 2):
        return table.set_index(text[0]).rename_axis(None).squeeze(axis=1)
    if len(table) == 1:
        return table.iloc[0].rename(None)
    return table.set_axis(table.columns) if len(table) == table.shape[1] else table
