"""Price files, and the returns that they imply."""

import dataclasses
import glob
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sroml.core.errors import InputError, listing
from sroml.core.kinds import marked_as_returns
from sroml.core.labels import as_history, row_name
from sroml.core.timeline import check_order
from sroml.data.files.cells import Options, key
from sroml.data.files.price_columns import check_not_one_asset, price_columns
from sroml.data.files.table import Table, read_table

_SUFFIX = re.compile(r"\.(csv|tsv|txt|xls[xm]?|ods|zip)(\.(gz|bz2|xz|zip))?$", re.IGNORECASE)
_ASSET_COLUMNS = ("ticker", "symbol", "asset", "permno", "isin")


def read_prices(
    files: Any,
    *,
    column: str | Sequence[str] | None = None,
    date: str | None = None,
    dayfirst: bool | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8",
) -> pd.DataFrame:
    """Prices as dates × assets, oldest first. A price that is missing is NaN; nothing is filled.

    A file may have a column for each asset, a row for each date and ticker, or one asset's open, high, low
    and close. The adjusted close is preferred. The keywords are needed only when an error asks for one.

    Args:
        files: A CSV or xlsx file, a list of them, a folder, a pattern such as "prices/*.csv", or a dict
            from asset names to files. An asset that its file does not name takes the file's name.
        column: The column that holds the price; or a list of columns, each of which is an asset.
        date: The column that holds the dates.
        dayfirst: Whether 01/02/2024 is in February.
        date_format: The dates' spelling, such as "%d.%m.%Y".
        decimal: The decimal mark, "." or ",".
        sheet: The sheet of a workbook.
        encoding: The encoding of a text file, such as "cp1252" or "utf-16".
    """
    options = Options(date, dayfirst, date_format, decimal, sheet, encoding)
    tables = []
    for name, path in _named_files(files):
        table = read_table(path, options)
        prices = _prices(table, column)
        if name is not None and prices.shape[1] > 1:
            raise InputError(
                f"{name!r} names one asset, but {table.source} has several. Give a list of files."
            )
        tables.append(prices if name is None else prices.set_axis([name], axis=1))
    return _joined(tables)


def to_returns(prices: Any) -> Any:
    """Simple returns as fractions, indexed by the period earned. The first row has none, and is left out.

    A return is NaN where either of its prices is missing. A last price of zero is a total loss.
    """
    table = as_history(prices, "prices", gaps=True)
    check_order(table.index, "prices")
    if len(table) < 2:
        raise InputError("prices has one row, and a return needs two.")
    wrong = ((table < 0) | ((table == 0) & table.bfill().shift(-1).notna())).to_numpy()
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise InputError(
            f"prices is {table.iat[row, column]:g} in column {table.columns[column]!r} at "
            f"{row_name(table.index[row])}. Prices must be above zero, or NaN where there is none."
        )
    returns = marked_as_returns((table / table.shift() - 1).iloc[1:])
    return returns.iloc[:, 0].rename(prices.name) if isinstance(prices, pd.Series) else returns


def _named_files(files: Any) -> list[tuple[Any, Any]]:
    paths = files
    if isinstance(files, str | os.PathLike):
        path = Path(files).expanduser()
        if path.is_dir():
            paths = sorted(file for file in path.glob("[!.~]*") if _SUFFIX.search(file.name))
        else:
            paths = sorted(glob.glob(str(path))) if "*" in str(path) and not path.exists() else [path]
    elif hasattr(files, "read") or isinstance(files, pd.DataFrame) or not np.iterable(files):
        paths = [files]
    named = list(files.items()) if isinstance(files, Mapping) else [(None, path) for path in paths]
    if not named:
        raise InputError(f"There are no CSV or xlsx files in {str(files)!r}.")
    return named


def _prices(table: Table, column: str | Sequence[str] | None) -> pd.DataFrame:
    if not (column is None or isinstance(column, str)):
        return table.in_order(table.numbers([table.find(name, "column") for name in column]))
    headings = {key(table.names[place]): place for place in table.columns}
    labels = next((headings[name] for name in _ASSET_COLUMNS if name in headings), None)
    table = dataclasses.replace(table, label_column=labels)
    prices = table.numbers(*price_columns(table, column, _SUFFIX.sub("", table.source)))
    if prices.isna().all(axis=None):
        raise InputError(f"{table.source} has only empty cells for its prices. Name another with column=.")
    if labels is not None:
        return _widened(table, prices, pd.Index(table.cells[:, labels], dtype=str))
    check_not_one_asset(prices, table.source)
    return table.in_order(prices)


def _widened(table: Table, prices: pd.DataFrame, tickers: pd.Index) -> pd.DataFrame:
    """From a row for each date and ticker to a column for each ticker."""
    if "" in tickers:
        raise InputError(
            f"{table.source} names no asset on line {table.lines[(tickers == '').argmax()]}. Add it."
        )
    long = prices.set_axis(pd.MultiIndex.from_arrays([prices.index, tickers]))
    return table.in_order(long).iloc[:, 0].unstack()[tickers.unique()]


def _joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    if len({table.index.tz is None for table in tables}) > 1:
        raise InputError("Some of these files have times with a zone and some do not. Read them separately.")
    prices = pd.concat(tables, axis=1, sort=True).rename_axis(index="date", columns=None)
    if prices.columns.has_duplicates:
        raise InputError(
            f"Several files have prices of {listing(prices.columns[prices.columns.duplicated()].unique())}. "
            "Give a dict from names to files."
        )
    return prices
