"""Downloads from FRED, the St. Louis Fed's database."""

import warnings
from typing import Any

import pandas as pd

from sroml.core.errors import check_count
from sroml.core.timeline import usual_step
from sroml.data.files.cells import ReadOptions
from sroml.data.files.table import read_table

_USUAL_LAG = 2  # a figure comes out during the next period, and so is known when the one after begins
_RECESSION_LAG = pd.DateOffset(years=2)  # the NBER has taken up to 21 months to date a turning point
_LONGEST_HOLIDAY = pd.Timedelta(days=7)


def read_fred(path: Any, series: str | None = None, *, lag: int | None = None, **options: Any) -> Any:
    """A FRED download as a Series, in FRED's own units. Each date holds what was known before it.

    FRED dates a figure by the day, week, month, quarter or year that it describes. Here it moves two such
    periods on, so that January's figure, which comes out in February, is dated 1 March. The NBER's recession
    dates move two years. A file with several series gives a DataFrame.

    Args:
        path: The file.
        series: The one series to read.
        lag: The periods to move by. 1 suits market prices, which are known at once; 0 keeps FRED's dates.
        options: Those of `read_prices`, such as `decimal` and `sheet`.
    """
    if lag is not None:
        check_count(lag, "lag", least=0, most=1000)
    table = read_table(path, ReadOptions(**options))
    columns = table.numeric_columns() if series is None else [table.find(series, "series")]
    values = table.in_order(table.numbers(columns))
    return (values if lag == 0 else _as_known(values, lag)).squeeze(axis=1)


def _as_known(values: pd.DataFrame, lag: int | None) -> pd.DataFrame:
    """Each series is moved by its own period, and a figure stands until the next is due."""
    moved, lag_days = {}, {}
    for name, column in values.items():
        figures = column.dropna() if column.count() > 1 else column
        step, first = usual_step(figures.index), figures.index[0]
        usual = _USUAL_LAG
        if name.upper().startswith("USREC"):
            usual = len(pd.date_range(first, first + _RECESSION_LAG, freq=step)) - 1
        with warnings.catch_warnings(action="ignore", category=pd.errors.PerformanceWarning):
            known = figures.index + (lag or usual) * step
            due = known + step
        due = due.where(due > known + _LONGEST_HOLIDAY, known + _LONGEST_HOLIDAY)
        rows = pd.DataFrame({"figure": figures.to_numpy(), "due": due}, known)
        moved[name], lag_days[name] = rows[~known.duplicated("last")], (known - figures.index).min().days
    dates = pd.concat(moved, axis=1, sort=True).index
    dates = dates.union(values.index[values.index > dates[0]]).rename("date")
    latest = {name: rows.reindex(dates, method="ffill") for name, rows in moved.items()}
    table = pd.DataFrame({name: rows["figure"].where(dates < rows["due"]) for name, rows in latest.items()})
    table.attrs["lag_days"] = lag_days
    return table
