"""Price files, and the returns that they imply."""

import glob
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sroml.core.errors import InputError, listing, warn
from sroml.core.frames import from_polars
from sroml.core.kinds import marked_as_returns
from sroml.core.labels import as_history, row_name
from sroml.core.timeline import check_order
from sroml.data.files.cells import ReadOptions
from sroml.data.files.price_columns import check_not_one_asset, price_columns, with_assets
from sroml.data.files.table import Table, read_table

_SUFFIX = re.compile(r"\.(csv|tsv|txt|xls[xm]?|ods|zip)(\.(gz|bz2|xz|zip))?$", re.IGNORECASE)
_SUBUNITS = (100, 1000)  # pence to the pound, and fils to the dinar


def read_prices(
    files: Any,
    *,
    column: str | Sequence[str] | None = None,
    asset: str | None = None,
    date: str | None = None,
    dayfirst: bool | None = None,
    date_format: str | None = None,
    timezone: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8",
) -> pd.DataFrame:
    """Prices as dates × assets, oldest first. A price that is missing is NaN; nothing is filled.

    A file may have a column for each asset, a row for each date and asset, or one asset's open, high, low
    and close. The adjusted close is preferred. The keywords are needed only when an error asks for one.

    Args:
        files: A CSV or xlsx file, a list of them, a folder, a pattern such as "prices/*.csv", or a dict
            from asset names to files. An asset that its file does not name takes the file's name.
        column: The column that holds the price; or a list of columns, each of which is an asset.
        asset: The column that names each row's asset. By default a permanent identifier, or else the ticker.
        date: The column that holds the dates.
        dayfirst: Whether 01/02/2024 is in February.
        date_format: The dates' spelling, such as "%d.%m.%Y".
        timezone: The zone in which the clocks and days are read, such as "Europe/Paris".
        decimal: The decimal mark, "." or ",".
        sheet: The sheet of a workbook.
        encoding: The encoding of a text file, such as "cp1252" or "utf-16".
    """
    options = ReadOptions(date, dayfirst, date_format, timezone, decimal, sheet, encoding)
    tables = []
    for name, path in _named_files(files):
        table = read_table(path, options)
        prices = _prices(table, column, asset)
        if name is not None and prices.shape[1] > 1:
            raise InputError(
                f"{name!r} names one asset, but {table.source} has several. Give a list of files."
            )
        tables.append(prices if name is None else prices.set_axis([name], axis=1))
    return _joined(tables)


def to_returns(prices: Any) -> Any:
    """Simple returns as fractions, indexed by the period earned. The first row has none, and is left out.

    A return is NaN where either of its prices is missing. A last price of zero is a total loss. A price that
    changes its unit, as from pounds to pence, is refused.
    """
    prices = from_polars(prices, "history")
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
    _check_aligned(table, returns)
    _check_units(table, returns)
    return returns.iloc[:, 0].rename(prices.name) if isinstance(prices, pd.Series) else returns


def _check_aligned(prices: pd.DataFrame, returns: pd.DataFrame) -> None:
    """Daily series from several zones, once joined in UTC, take turns from row to row."""
    alone = (prices.count() > 2) & (returns.count() == 0)
    if getattr(prices.index, "tz", None) is not None and alone.any():
        first = prices.iloc[:, alone.argmax()].dropna()
        raise InputError(
            f"prices has {first.name!r} at {first.index[0]} and {first.index[1]}, but never in two rows "
            "running. If the series come from several time zones, give each its own days with "
            "tz_localize(None) and normalize() before joining them."
        )


def _check_units(prices: pd.DataFrame, returns: pd.DataFrame) -> None:
    """Name a change of unit, give or take an ordinary move. A crash seldom lands just there."""
    moves = np.log1p(returns.where(returns > -1)).abs()
    slack = (10 * moves.median()).clip(0.15, 0.4).to_numpy()
    for factor in _SUBUNITS:
        for row, column in np.argwhere(np.abs(moves.to_numpy() - np.log(factor)) < slack):
            before, after, *later = prices.iloc[row:, column].dropna()
            move = (
                f"prices goes from {before:g} to {after:g} in column {prices.columns[column]!r} at "
                f"{row_name(returns.index[row])}, about {factor:,}-fold, as between pounds and pence"
            )
            if later or after > before:
                raise InputError(
                    f"{move}. Put the column in one unit or, if the move is real, use pct_change()."
                )
            warn(f"{move}. That is its last price, so it is taken as a crash.")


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


def _prices(table: Table, column: str | Sequence[str] | None, asset: str | None) -> pd.DataFrame:
    if not (column is None or isinstance(column, str)):
        return _by_own_day(table, table.numbers([table.find(name, "column") for name in column]))
    table = with_assets(table, asset)
    prices = table.numbers(*price_columns(table, column, _SUFFIX.sub("", table.source)))
    if prices.isna().all(axis=None):
        raise InputError(
            f"{table.source} has no price from line {table.lines[0]} on. Name another column with column=."
        )
    if table.label_columns:
        return _widened(table, prices)
    check_not_one_asset(prices, table.source)
    return _by_own_day(table, prices)


def _by_own_day(table: Table, prices: pd.DataFrame) -> pd.DataFrame:
    """In order. Markets that close at different times, each on its own row, are put on one row a day."""
    ordered = table.in_order(prices)
    if prices.groupby(table.days).count().max(axis=None) > 1:
        return ordered
    for _, column in prices.items():
        _check_own_days(table, column.notna().to_numpy())
    return prices.groupby(table.days).first()


def _widened(table: Table, prices: pd.DataFrame) -> pd.DataFrame:
    """From a row for each date and asset to a column for each asset."""
    assets = pd.Index(table.assets, dtype=str)
    if (blank := table.cells[:, table.label_columns[0]] == "").any():
        raise InputError(
            f"{table.source} names no asset on line {table.lines[blank.argmax()]}, column "
            f"{table.names[table.label_columns[0]]!r}. Add it, or name another column with asset=."
        )
    long = table.in_order(prices.set_axis(pd.MultiIndex.from_arrays([prices.index, assets])))
    if table.dates is table.days:
        for rows in prices.groupby(assets).indices.values():
            _check_own_days(table, rows)
    return long.iloc[:, 0].unstack()[assets.unique()]


def _check_own_days(table: Table, rows: np.ndarray) -> None:
    """East of Greenwich, a day stamped at local midnight is in UTC the day before, so Fridays vanish."""
    stamps = table.stamps.iloc[rows]
    if table.options.timezone is not None or (stamps["offset"] != 0).any():
        return
    weekday = stamps["local"].dt.day_of_week
    early = (weekday > 4) & (stamps["local"].dt.hour >= 10)
    if early.any() and not (weekday == 4).any():
        line = early.idxmax()
        raise InputError(
            f"{table.source} has {table.sheet.rows[line][table.date_column]!r} on line {line}, which in "
            "UTC is at a weekend, though that asset has no Fridays. Pass the timezone= of the easternmost "
            "market, such as 'Asia/Tokyo', or 'UTC' if the days are right."
        )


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
