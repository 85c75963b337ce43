"""Finding the dated table in a sheet, below any title and above any footnote."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sroml.core.errors import InputError, listing, warn
from sroml.core.labels import row_name
from sroml.data.files.cells import Options, Sheet, key, read_sheets
from sroml.data.files.dates import looks_dated, read_dates, unformatted
from sroml.data.files.numerals import is_missing, is_number, read_numbers

_DATE_NAMES = {"date", "datum", "data", "fecha", "datetime", "observationdate", "tradedate", "yyyymm", "日期"}
_SAMPLE = 40  # rows that vote on which column has the dates


@dataclass(frozen=True)
class Table:
    """Rows of text below a header. Columns are addressed by position, since names may repeat."""

    sheet: Sheet
    options: Options
    date_column: int
    header: int  # its line
    lines: list[int]
    label_column: int | None = None  # in a long table, the one that names each row's asset

    @property
    def source(self) -> str:
        return self.sheet.source

    @cached_property
    def names(self) -> list[str]:
        names = _padded(self.sheet.rows[self.header], self.date_column + 1)
        return names[: 1 + max(self.date_column, *(place for place, name in enumerate(names) if name))]

    @cached_property
    def cells(self) -> np.ndarray:
        width = len(self.names)
        for line in self.lines:
            row = self.sheet.rows[line]
            if len(row) < width or any(row[width:]):
                raise InputError(
                    f"{self.source} has {len(row)} cells on line {line}, but {width} in the header on line "
                    f"{self.header}. Look there for a cut row, or a separator inside a number."
                )
        return np.array([self.sheet.rows[line][:width] for line in self.lines], dtype=object)

    @cached_property
    def dates(self) -> pd.DatetimeIndex:
        return read_dates(pd.Series(self.cells[:, self.date_column], self.lines), self.source, self.options)

    @cached_property
    def columns(self) -> list[int]:
        """All but the dates, the labels, empty columns with no name, and unnamed row numbers."""
        columns = [
            place for place in range(len(self.names)) if place not in (self.date_column, self.label_column)
        ]
        for place in [place for place in columns if not self.names[place]]:
            if any(cells := self.cells[:, place]) and not all(map(str.isdigit, cells)):
                raise InputError(
                    f"{self.source} has no name for column {place + 1} on line {self.header}. Add one."
                )
            columns.remove(place)
        if not columns:
            raise InputError(f"{self.source} has dates, but no column of values.")
        return columns

    def other_headings(self) -> list[list[str]]:
        """The rows just below and the two above the header, which may give a second name to each column."""
        above = [line for line in self.sheet.rows if line < self.header][:-3:-1]
        below = [line for line in self.sheet.rows if self.header < line < self.lines[0]]
        return [_padded(self.sheet.rows[line], len(self.names)) for line in below + above]

    def find(self, name: Any, argument: str) -> int:
        """The column with this name, in any letter case if none has it exactly."""
        found = [place for place in self.columns if self.names[place] == name]
        found = found or [place for place in self.columns if key(self.names[place]) == key(name)]
        if len(found) != 1:
            raise InputError(
                f"{argument}={name!r} matches {len(found)} columns of {self.source}, which has "
                f"{listing((self.names[place] for place in self.columns), 60)}."
            )
        return found[0]

    def numeric_columns(self) -> list[int]:
        """The columns that are not all text. Any others are named in a warning."""
        cells = self.cells[:, self.columns]
        text = np.asarray(~is_number(cells[:1]).any(axis=0))  # one row clears most columns
        text[text] = ~is_number(cells[:, text]).any(axis=0) & ~is_missing(cells[:, text]).all(axis=0)
        if text.all():
            return self.columns  # reading them gives the better message
        for place in np.compress(text, self.columns):
            self._check_not_second_dates(place, np.compress(~text, self.columns))
        if text.any():
            names = [self.names[place] for place in np.compress(text, self.columns)]
            warn(f"{self.source} has no numbers under {listing(names)}, so that is left out.")
        return np.compress(~text, self.columns).tolist()

    def _check_not_second_dates(self, place: int, numeric: np.ndarray) -> None:
        own, first = self.cells[:, place], self.cells[:, self.date_column]
        parts_the_numbers = self.label_column is None and numeric.min() < place < numeric.max()
        if parts_the_numbers and looks_dated(own[0]) and (own != first).any():
            raise InputError(
                f"{self.source} has other dates under {self.names[place]!r}, which the columns beside it may "
                "go by. Save each block of dates and values as a file of its own, and read them as a list."
            )

    def numbers(self, columns: Sequence[int], names: Sequence[str] | None = None) -> pd.DataFrame:
        """These columns as floats by date, in the file's order."""
        labels = pd.Index([self.names[place] for place in columns] if names is None else names)
        if garbled := [label for label in labels if "\ufffd" in label]:
            raise InputError(
                f"{self.source} has the name {garbled[0]!r}, which is not {self.options.encoding}. "
                "Pass encoding=, such as 'cp1252'."
            )
        if labels.has_duplicates:
            raise InputError(
                f"{self.source} has several columns named {listing(labels[labels.duplicated()])}. "
                "Rename them."
            )
        dates, cells = self.dates, pd.DataFrame(self.cells[:, columns], self.lines, labels, dtype=object)
        others = self.cells[:, self.columns]
        return pd.DataFrame(
            read_numbers(cells, self.source, self.options.decimal, self.sheet.separator, others),
            dates,
            labels,
        )

    def in_order(self, values: pd.DataFrame) -> pd.DataFrame:
        """One row of `values` for each line, sorted by their index, which must not repeat."""
        if values.index.has_duplicates:
            label = values.index[values.index.duplicated()][0]
            lines = [line for line, other in zip(self.lines, values.index, strict=True) if other == label]
            shown = " for ".join(map(row_name, label)) if isinstance(label, tuple) else row_name(label)
            raise InputError(
                f"{self.source} has duplicate rows for {shown}, on lines {listing(lines)}. Keep one."
            )
        return values.sort_index()


def read_table(path: Any, options: Options, usual_sheet: str | None = None) -> Table:
    """The one dated table of a file."""
    sheet = read_sheet(path, options, usual_sheet)
    column = date_column(sheet, options)
    lines = list(sheet.rows)
    first = next(place for place, line in enumerate(lines) if _starts_data(sheet.rows[line], column, options))
    header = _header(sheet, lines[:first], column, options)
    body = [line for line in lines if line > header]
    while _is_note(sheet.rows[body[0]], column) and body[0] < lines[first]:
        del body[0]
    while _is_note(sheet.rows[body[-1]], column) and body[-1] > lines[first]:
        del body[-1]
    return Table(sheet, options, column, header, body)


def read_sheet(path: Any, options: Options, usual: str | None = None) -> Sheet:
    """The sheet asked for, or the usual one, or the only one with dates."""
    sheets = read_sheets(path, options.encoding)
    source, titles = sheets[0].source, listing((sheet.title for sheet in sheets), 20)
    named = [sheet for sheet in sheets if key(sheet.title) == key(options.sheet or usual) and sheet.title]
    if options.sheet is not None and not named:
        raise InputError(f"{source} has no sheet={options.sheet!r}; its sheets are {titles}.")
    dated = named or [sheet for sheet in sheets if len(sheets) > 1 and _dated_columns(sheet, options)]
    if len(dated) > 1:
        raise InputError(f"{source} has several sheets with dates ({titles}). Pick one with sheet=.")
    return (dated or sheets)[0]


def date_column(sheet: Sheet, options: Options) -> int:
    columns = _dated_columns(sheet, options)
    if len(columns) > 1:
        raise InputError(
            f"{sheet.source} has dates in the columns numbered {listing(place + 1 for place in columns)}. "
            "Name the one to use with date=."
        )
    if not columns:
        garbled = any("\ufffd" in cell for row in list(sheet.rows.values())[:1] for cell in row)
        remedy = "Give their column and spelling with date= and date_format=."
        if garbled or not sheet.rows:
            remedy = "Pass encoding=, such as 'utf-16'." if garbled else "It is empty."
        where = "" if options.date is None else f" under date={options.date!r}"
        raise InputError(f"{sheet.source} has no rows of dates{where} and values. {remedy}")
    return columns[0]


def _is_note(row: list[str], column: int) -> bool:
    """Whether a row is words about the table, with no date and no number to lose."""
    return not _cell(row, column)[:1].isdigit() and not (
        looks_dated(_cell(row, column)) or is_number(np.array(row, dtype=object)).any()
    )


def _dated_columns(sheet: Sheet, options: Options) -> list[int]:
    """The columns headed as dates or, failing that, those that are mostly dates."""
    rows = list(sheet.rows.values())
    names = _DATE_NAMES if options.date is None else {key(options.date)}
    headed = {place for row in rows[:_SAMPLE] for place, cell in enumerate(row) if key(cell) in names}
    sample = [row for row in rows[-_SAMPLE:] if re.search(r"\d", "".join(row))]
    found = [place for place in sorted(headed) if _mostly_dates(sample, place, options, named=True)]
    if found or options.date is not None:
        return found
    width = max(map(len, sample), default=0)
    found = [place for place in range(width) if _mostly_dates(sample, place, options, named=False)]
    # A price such as 201103 passes for a month, so written-out dates win, and then the first column.
    written = [place for place in found if not _cell(sample[len(sample) // 2], place).isdigit()]
    return written or found[:1]


def _mostly_dates(rows: list[list[str]], column: int, options: Options, *, named: bool) -> bool:
    numbers = named or column == 0
    hits = sum(len(row) > 1 and _is_date(_cell(row, column), options, numbers=numbers) for row in rows)
    return hits > 0 and hits >= len(rows) / (10 if named else 2)


def _is_date(cell: str, options: Options, *, numbers: bool = True) -> bool:
    """With `numbers`, a year, a count of days and a formatted yyyymm pass too."""
    if options.date_format is not None:
        return pd.notna(pd.to_datetime(cell, format=options.date_format, errors="coerce"))
    if not numbers:
        return looks_dated(cell)
    return looks_dated(unformatted(cell)) or bool(re.fullmatch(r"\d{4,5}", cell))


def _starts_data(row: list[str], column: int, options: Options) -> bool:
    return len(row) > 1 and _is_date(_cell(row, column), options)


def _header(sheet: Sheet, lines: list[int], column: int, options: Options) -> int:
    """Of the rows that name other columns, the last that names the dates too, or else just the last."""
    names = _DATE_NAMES if options.date is None else {key(options.date)}
    naming = [line for line in lines if any(sheet.rows[line][:column] + sheet.rows[line][column + 1 :])]
    complete = [line for line in naming[-2:] if key(_cell(sheet.rows[line], column)) in names]
    header = (complete or naming or [0])[-1]
    row = sheet.rows.get(header, [])
    if (
        not row
        or _cell(row, column)[:1].isdigit()
        or any(re.fullmatch(r"-?\d+[.,]\d+(e.*)?", cell) for cell in row)
    ):
        raise InputError(
            f"{sheet.source} needs a row of column names just above its first date"
            + (f", but line {header} starts {listing(row, 3)}. Correct that line." if row else ". Add one.")
        )
    return header


def _cell(row: list[str], column: int) -> str:
    return row[column] if column < len(row) else ""


def _padded(row: list[str], width: int) -> list[str]:
    return row + [""] * (width - len(row))
