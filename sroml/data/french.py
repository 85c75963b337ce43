"""Files from Kenneth French's data library, which stack several titled tables."""

import dataclasses
import re
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from sroml.core.errors import InputError
from sroml.core.kinds import marked_as_returns
from sroml.data.files.cells import ReadOptions, Sheet, key
from sroml.data.files.dates import looks_dated
from sroml.data.files.table import Table, date_column, read_sheet

_MISSING = (-99.99, -999)
_CELL = re.compile(r"-?[\d.]+(?=-\d)|\S+")  # a wide negative number touches the one before it
# Every table is in percent, but for those of firm counts, sizes and accounting ratios.
_CHARACTERISTIC = re.compile(r"(?!.*return).*(firms|size|\bcap|average|sum|ratio|BE/ME)", re.IGNORECASE)


def read_french(path: Any, table: str | int = 0, **options: Any) -> pd.DataFrame:
    """One table of a CSV or text file (or its zip) from the library. Returns and factors come as fractions.

    Monthly and annual tables are indexed by periods, and others by dates. The codes -99.99 and -999 become
    NaN. The table's full title is in `attrs["title"]`.

    Args:
        path: The file.
        table: A title, enough of its words (such as "equal weighted monthly"), or a position. The first
            table is the value-weighted returns, or the factors.
        options: Those of `read_prices`, such as `decimal` and `sheet`.
    """
    settings = ReadOptions(**options)
    titles, tables = _split(read_sheet(path, settings), settings)
    position = _choose(titles, table, tables[0].source)
    chosen = tables[position]
    values = chosen.numbers(chosen.numeric_columns())
    values = values.mask(values.isin(_MISSING))
    if not _CHARACTERISTIC.match(titles[position]):
        values = marked_as_returns(values / 100)
    if period := _period(chosen):
        values.index = values.index.to_period(period).rename({"M": "month", "Y": "year"}[period])
    values = chosen.in_order(values)
    values.attrs["title"] = titles[position]
    return values


def _fixed_width(sheet: Sheet) -> Sheet:
    """The library's text form, with the cells that its CSV form has."""
    rows: dict[int, list[str]] = {}
    words: list[int] = []
    for line in sheet.rows:
        text = sheet.lines[line - 1]
        cells = list(_CELL.finditer(text))
        decimals = sum(bool(re.fullmatch(r"-?\d*\.\d+", cell[0])) for cell in cells)
        if not re.match(r"\s*\d{4,8}[\s-]+[\d.]", text) and 2 * decimals < len(cells):
            rows[line] = [text.strip()]
            words.append(line)
            continue
        if words:
            header = words.pop()
            names = _names(sheet.lines[header - 1], [cell.end() for cell in cells[1:]])
            groups = sheet.lines[words[-1] - 1].split() if words else []
            if len(set(names)) * len(groups) == len(names) > len(set(names)):  # "Small" above "Low 2 High"
                del rows[header]
                header = words.pop()
                names = [f"{group} {name}" for group in groups for name in dict.fromkeys(names)]
            rows[header], words = ["", *names], []
        rows[line] = [cell[0] for cell in cells]
    return dataclasses.replace(sheet, rows=rows)


def _names(header: str, ends: list[int]) -> list[str]:
    """A name for each column of numbers, given where those end. A name may have spaces, as "Lo 30" does."""
    spaced, words = re.split(r"\s{2,}", header.strip()), list(re.finditer(r"\S+", header))
    if len(spaced) == len(ends):
        return spaced
    if len(words) % len(ends) == 0:
        places = np.arange(len(words)) // (len(words) // len(ends))
    else:
        places = np.searchsorted(ends[:-1], [word.start() for word in words], side="right")
    return [" ".join(word[0] for word in compress(words, places == place)) for place in range(len(ends))]


def _split(sheet: Sheet, options: ReadOptions) -> tuple[list[str], list[Table]]:
    """Each run of dated rows is a table. The row above it is its header, and those above that its title."""
    sheet, column = (
        (_fixed_width(sheet), 0) if sheet.separator == " " else (sheet, date_column(sheet, options))
    )
    titles: list[str] = []
    tables: list[Table] = []
    words: list[int] = []
    for line, row in sheet.rows.items():
        if not _is_data(row, column):
            words.append(line)
            continue
        if words:
            *above, header = words
            if not any(cell for place, cell in enumerate(sheet.rows[header]) if place != column):
                raise InputError(f"{sheet.source} needs column names on line {header}, above the next date.")
            tables.append(Table(sheet, options, column, header, []))
            titles.append(_title(sheet, above if titles else [line for line in above if line == header - 1]))
            words = []
        if not tables:
            raise InputError(f"{sheet.source} has no column names above line {line}. Add them.")
        tables[-1].lines.append(line)
    if not tables:
        raise InputError(f"{sheet.source} has no table with a row of column names above its dates.")
    if not titles[0] or titles[0].endswith("."):  # a file of factors has only its introduction there
        titles[0] = "Monthly Factors" if _period(tables[0]) == "M" else "Factors"
    return titles, tables


def _is_data(row: list[str], column: int) -> bool:
    """A row with decimals is data even if its date is wrong, so that the fault is reported."""
    cell = "".join(row[column : column + 1])
    dated = len(row) > 1 and (cell.isdigit() or looks_dated(cell))
    return dated or any(re.fullmatch(r"-?\d+[.,]\d+(e.*)?", other) for other in row)


def _title(sheet: Sheet, lines: list[int]) -> str:
    return " ".join(", ".join(filter(None, sheet.rows[line])) for line in lines)


def _period(table: Table) -> str:
    """The code of the table's periods, or "" if its rows are days or weeks."""
    if len(table.cells[0, table.date_column]) == 4:
        return "Y"
    months = table.dates.to_period("M")
    return (
        "M" if len(table.cells[0, table.date_column]) == 6 or (len(months) > 2 and months.is_unique) else ""
    )


def _choose(titles: list[str], wanted: str | int, source: str) -> int:
    if isinstance(wanted, int) and -len(titles) <= wanted < len(titles):
        return wanted
    found = []
    if isinstance(wanted, str):
        words = set(re.findall(r"\w+", wanted.lower()))
        found = (
            [place for place, title in enumerate(titles) if key(wanted) == key(title)]
            or [place for place, title in enumerate(titles) if key(wanted) in key(title)]
            or [
                place for place, title in enumerate(titles) if words <= set(re.findall(r"\w+", title.lower()))
            ]
        )
    if len(found) != 1:
        choices = "".join(f"\n  {place}: {titles[place]}" for place in found or range(len(titles)))
        raise InputError(f"table={wanted!r} matches {len(found)} tables of {source}. Choose from:{choices}")
    return found[0]
