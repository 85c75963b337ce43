"""Finding the dated table in a sheet, below any title and above any footnote."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sroml.core.errors import InputError, listing, warn
from sroml.core.labels import row_name
from sroml.data.files.cells import ReadOptions, Sheet, is_broken, key, read_sheets
from sroml.data.files.dates import fits_format, looks_dated, read_stamps, unformatted
from sroml.data.files.numerals import is_missing, is_number, read_numbers
from sroml.data.files.times import instants, is_count, named_zone

_DATE_NAMES = {"date", "datum", "data", "fecha", "datetime", "observationdate", "tradedate", "yyyymm", "日期"}
_DATE_NAMES |= {"datadate", "caldt", "dlycaldt", "mthcaldt"}  # Compustat's and CRSP's
_TIME_NAME = re.compile(r".*(time|unix|epoch).*|ts?")  # a column that may count the time since 1970
_SAMPLE = 40  # rows that vote on which column has the dates


@dataclasses.dataclass(frozen=True)
class Table:
    """Rows of text below a header. Columns are addressed by position, since names may repeat."""

    sheet: Sheet
    options: ReadOptions
    date_column: int
    header: int  # its line
    lines: list[int]
    label_columns: tuple[int, ...] = ()  # in a long table, those that together name each row's asset
    other_labels: tuple[int, ...] = ()  # those that name it in other ways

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
    def assets(self) -> np.ndarray:
        """Each row's asset in a long table, and otherwise empty text."""
        labels = self.cells[:, list(self.label_columns)]
        codes, distinct = pd.factorize(np.array(["-".join(filter(None, row)) for row in labels], object))
        return np.array(list(map(_identifier, distinct)), object)[codes]

    @cached_property
    def stamps(self) -> pd.DataFrame:
        options, undeclared = self.options, self.options.dayfirst is None and not self.options.date_format
        if undeclared and key(self.names[self.date_column]).startswith("mtu"):
            options = dataclasses.replace(options, dayfirst=True)  # as ENTSO-E's market time units always are
        return read_stamps(pd.Series(self.cells[:, self.date_column], self.lines), self.sheet, options)

    @cached_property
    def times(self) -> pd.DatetimeIndex:
        """Each row's moment. It is NaT in an empty row for an hour that the clocks skip."""
        zone = self.options.timezone or named_zone(
            self.names[self.date_column], self.cells[0, self.date_column]
        )
        times = instants(self.stamps, self.assets, zone, self.source)
        for row in np.flatnonzero(times.isna()):
            if is_number(self.cells[row, self.columns]).any():
                raise InputError(
                    f"{self.source} has {self.cells[row, self.date_column]!r} on line {self.lines[row]}, a "
                    f"time that the clocks skip in {zone}. Correct it, or pass the right timezone=."
                )
        return times

    @cached_property
    def days(self) -> pd.DatetimeIndex:
        """Each row's own day: the one written or, given a `timezone`, the one there."""
        days = pd.DatetimeIndex(self.stamps["local"], name="date")
        if self.options.timezone is not None:
            days = days.where(self.stamps["offset"].isna(), self.times.tz_localize(None))
        return pd.DatetimeIndex(days.normalize(), freq=None)

    @cached_property
    def dates(self) -> pd.DatetimeIndex:
        """The days, or the times if an asset has several rows on some day."""
        return self.times if pd.MultiIndex.from_arrays([self.days, self.assets]).has_duplicates else self.days

    @cached_property
    def columns(self) -> list[int]:
        """All but the dates, the labels, empty columns with no name, and unnamed row numbers."""
        taken = (self.date_column, *self.label_columns, *self.other_labels)
        columns = [place for place in range(len(self.names)) if place not in taken]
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
        text[text] = [not any(map(is_broken, column)) for column in cells[:, text].T]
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
        parts_the_numbers = not self.label_columns and numeric.min() < place < numeric.max()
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
        headings = labels if len(columns) > 1 else [self.names[columns[0]]]
        dates, cells = self.dates, pd.DataFrame(self.cells[:, columns], self.lines, headings, dtype=object)
        others = self.cells[:, self.columns]
        return pd.DataFrame(
            read_numbers(cells, self.source, self.options.decimal, self.sheet.separator, others),
            dates,
            labels,
        )

    def in_order(self, values: pd.DataFrame) -> pd.DataFrame:
        """One row of `values` for each line, sorted by their index, which must not repeat."""
        real = np.asarray(self.dates.notna())
        if (repeated := values.index.duplicated() & real).any():
            label = values.index[repeated][0]
            lines = [line for line, other in zip(self.lines, values.index, strict=True) if other == label]
            shown = " for ".join(map(row_name, label)) if isinstance(label, tuple) else row_name(label)
            remedy = "Keep one"
            if self.dates is not self.days and self.dates.tz is None and not self.dates.is_normalized:
                remedy += " or, if the clocks went back then, pass timezone="
            elif self.other_labels:
                remedy += ", or name the column that tells them apart with asset="
            raise InputError(
                f"{self.source} has duplicate rows for {shown}, on lines {listing(lines)}. {remedy}."
            )
        return values[real].sort_index()


def read_table(path: Any, options: ReadOptions, usual_sheet: str | None = None) -> Table:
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


def read_sheet(path: Any, options: ReadOptions, usual: str | None = None) -> Sheet:
    """The sheet asked for, or the usual one, or the only visible one with dates."""
    sheets = read_sheets(path, options.encoding)
    source, titles = sheets[0].source, listing((sheet.title for sheet in sheets), 20)
    named = [sheet for sheet in sheets if key(sheet.title) == key(options.sheet or usual) and sheet.title]
    if options.sheet is not None and not named:
        raise InputError(f"{source} has no sheet={options.sheet!r}; its sheets are {titles}.")
    sheets = [sheet for sheet in sheets if not sheet.hidden] or sheets
    dated = named or [sheet for sheet in sheets if len(sheets) > 1 and _dated_columns(sheet, options)]
    if len(dated) > 1:
        titles = listing((sheet.title for sheet in dated), 20)
        raise InputError(f"{source} has several sheets with dates ({titles}). Pick one with sheet=.")
    return (dated or sheets)[0]


def date_column(sheet: Sheet, options: ReadOptions) -> int:
    columns = _dated_columns(sheet, options)
    if len(columns) > 1:
        raise InputError(
            f"{sheet.source} has dates in the columns numbered {listing(place + 1 for place in columns)}. "
            "Name the one to use with date=."
        )
    if not columns:
        raise InputError(f"{sheet.source} {_why_no_dates(sheet, options)}.")
    return columns[0]


def _why_no_dates(sheet: Sheet, options: ReadOptions) -> str:
    rows = {line: row for line, row in sheet.rows.items() if len(row) > 1}
    if not sheet.rows:
        return "is empty"
    if "\ufffd" in "".join(next(iter(sheet.rows.values()))):
        return f"is not {options.encoding} text. Pass encoding=, such as 'utf-16'"
    if len(rows) < 2:
        line, row = next(reversed(sheet.rows.items()))
        return f"has no rows with a date and a value: it ends with {listing(row)} on line {line}"
    headed = _headed(sheet, _date_names(options))
    if options.date is not None and not headed:
        names = max(rows.values(), key=len)
        return f"has no column date={options.date!r}. It has {listing(names, 20)}"
    column, width = min(headed, default=0), len(list(rows.values())[len(rows) // 2])
    below_header = [line for line, row in rows.items() if len(row) >= width][1:] or list(rows)
    line = next(
        (line for line in below_header if not _is_date(_cell(rows[line], column), options)), below_header[0]
    )
    spelling = "" if options.date_format is None else f" spelled {options.date_format!r}"
    return (
        f"has {_cell(rows[line], column)!r} on line {line}, column {column + 1}, which is not a "
        f"date{spelling}. Give the dates' column and spelling with date= and date_format="
    )


def _date_names(options: ReadOptions) -> Callable[[str], bool]:
    return (_DATE_NAMES if options.date is None else {key(options.date)}).__contains__


def _headed(sheet: Sheet, is_name: Callable[[str], Any]) -> list[int]:
    """The columns that have such a name in the first rows."""
    rows = list(sheet.rows.values())[:_SAMPLE]
    return sorted({place for row in rows for place, cell in enumerate(row) if is_name(key(cell))})


def _is_note(row: list[str], column: int) -> bool:
    """Whether a row is words about the table, with no date and no number to lose."""
    return not _cell(row, column)[:1].isdigit() and not (
        looks_dated(_cell(row, column))
        or is_number(np.array(row, dtype=object)).any()
        or any(map(is_broken, row))
    )


def _dated_columns(sheet: Sheet, options: ReadOptions) -> list[int]:
    """The columns headed as dates or, failing that, those that are mostly dates."""
    sample = [row for row in list(sheet.rows.values())[-_SAMPLE:] if re.search(r"\d", "".join(row))]
    headed = _headed(sheet, _date_names(options))
    found = [place for place in headed if _mostly_dates(sample, place, options, 0.1, numbers=True)]
    if found or options.date is not None:
        return found
    counts = [0, *_headed(sheet, _TIME_NAME.fullmatch)]
    places = range(max(map(len, sample), default=0))
    found = [place for place in places if _mostly_dates(sample, place, options, 0.5, numbers=place in counts)]
    # A price such as 201103 passes for a month, so written-out dates win, and then the first column.
    written = [place for place in found if not _cell(sample[len(sample) // 2], place).isdigit()]
    return written or [place for place in found if place in counts[1:]][:1] or found[:1]


def _mostly_dates(
    rows: list[list[str]], column: int, options: ReadOptions, share: float, *, numbers: bool
) -> bool:
    hits = sum(len(row) > 1 and _is_date(_cell(row, column), options, numbers=numbers) for row in rows)
    return hits > 0 and hits >= share * len(rows)


def _is_date(cell: str, options: ReadOptions, *, numbers: bool = True) -> bool:
    """With `numbers`, a year, a count of days or seconds and a formatted yyyymm pass too."""
    if options.date_format is not None:
        return (numbers or options.date_format != "%s") and fits_format(cell, options.date_format)
    if not numbers:
        return looks_dated(cell)
    return looks_dated(unformatted(cell)) or is_count(cell) or bool(re.fullmatch(r"\d{4,5}", cell))


def _starts_data(row: list[str], column: int, options: ReadOptions) -> bool:
    return len(row) > 1 and _is_date(_cell(row, column), options)


def _header(sheet: Sheet, lines: list[int], column: int, options: ReadOptions) -> int:
    """Of the rows that name other columns, the last that names the dates too, or else just the last."""
    naming = [line for line in lines if any(sheet.rows[line][:column] + sheet.rows[line][column + 1 :])]
    complete = [line for line in naming[-2:] if _date_names(options)(key(_cell(sheet.rows[line], column)))]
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


def _identifier(cell: str) -> str:
    """A numeric one without the groups or the decimal zero that a spreadsheet gives to any number."""
    found = re.fullmatch(r"(\d{1,3}(?:[^\w-]\d{3})+|\d+)(?:[.,]0)?", cell)
    return re.sub(r"\D", "", found[1]) if found else cell


def _cell(row: list[str], column: int) -> str:
    return row[column] if column < len(row) else ""


def _padded(row: list[str], width: int) -> list[str]:
    return row + [""] * (width - len(row))
