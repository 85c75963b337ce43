"""Downloads from FRED, the St. Louis Fed's database."""

from typing import Any

from sroml.data.files.cells import Options
from sroml.data.files.table import read_table


def read_fred(path: Any, series: str | None = None, **options: Any) -> Any:
    """A FRED download as a Series by date, in FRED's own units. A missing observation is NaN.

    A file with several series gives a DataFrame, unless `series` names one. The `options` are those of
    `read_prices`: `date`, `dayfirst`, `date_format`, `decimal`, `sheet` and `encoding`.
    """
    table = read_table(path, Options(**options))
    columns = table.numeric_columns() if series is None else [table.find(series, "series")]
    return table.in_order(table.numbers(columns)).squeeze(axis=1)
