"""A CSV file or a workbook as rows of text."""

import csv
import datetime
import io
import os
import re
import unicodedata
import warnings
import zipfile
import zoneinfo
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from sroml.core.errors import InputError, check_choice

MOST_BYTES = 2**29


@dataclass(frozen=True)
class ReadOptions:
    """The arguments that settle what a file leaves open."""

    date: str | None = None
    dayfirst: bool | None = None
    date_format: str | None = None
    timezone: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        if self.decimal is not None:
            check_choice(self.decimal, "decimal", (".", ","))
        if self.dayfirst not in (None, True, False):
            raise InputError(f"dayfirst must be True or False, not {self.dayfirst!r}.")
        if self.timezone is not None and str(self.timezone) not in zoneinfo.available_timezones():
            raise InputError(f"timezone must be a name such as 'Europe/Paris', not {self.timezone!r}.")
        if self.date_format is not None:
            self._check_format(self.date_format)

    def _check_format(self, spelling: str) -> None:
        try:
            pd.to_datetime(["?"], format=spelling.replace("%s", "%S"), errors="coerce")
        except (ValueError, AttributeError, re.PatternError) as error:
            raise InputError(f"date_format={spelling!r} is no spelling like '%d.%m.%Y': {error}.") from None
        if self.dayfirst is not None and re.match("%m.*%d" if self.dayfirst else "%d.*%m", spelling):
            raise InputError(f"dayfirst={self.dayfirst} contradicts date_format={spelling!r}. Drop one.")


@dataclass(frozen=True)
class Sheet:
    """The rows that are not empty, by line number."""

    source: str
    rows: dict[int, list[str]]
    # Of a text file:
    separator: str | None = None
    lines: tuple[str, ...] = ()
    # Of a workbook:
    title: str | None = None
    hidden: bool = False
    day_zero: datetime.datetime = datetime.datetime(1899, 12, 30)  # from which it counts days


def read_sheets(path: Any, encoding: str) -> list[Sheet]:
    """Every sheet of a workbook, or the one of a text file. Either may be open, and text compressed."""
    if isinstance(path, str | os.PathLike):
        path = _existing(Path(path).expanduser())
    elif not hasattr(path, "read"):
        raise InputError(f"A file must be given by its path, or open, not as a {type(path).__name__}.")
    source = Path(str(getattr(path, "name", "the file"))).name
    try:
        if source.lower().endswith((".xls", ".ods")):
            raise ValueError("its format is not supported")
        members = zipfile.ZipFile(path).namelist() if _is_open_archive(path) else []
        if source.lower().endswith((".xlsx", ".xlsm")) or "xl/workbook.xml" in members:
            return _read_workbook(path, source)
        return [_read_text(path, source, encoding, "zip" if members else "infer")]
    except (ValueError, OSError, EOFError, LookupError, SyntaxError, zipfile.BadZipFile, csv.Error) as error:
        raise InputError(
            f"{source} cannot be read: {str(error).rstrip('. ')}. Save it as CSV or xlsx."
        ) from error


def key(label: Any) -> str:
    """A name without its letter case, accents, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", str(label).casefold()))


def is_broken(cell: str) -> bool:
    """Whether a cell holds a spreadsheet's error, or a formula in place of its value."""
    return bool(re.fullmatch(r"=[^=].*|#[A-Z/0]+[!?]", cell))


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise InputError(f"There is no file {str(path)!r}. The working folder is {str(Path.cwd())!r}.")
    if (size := path.stat().st_size) > MOST_BYTES:
        raise InputError(f"{path.name} has {size:,} bytes, and the limit is {MOST_BYTES:,}. Split it.")
    return path


def _is_open_archive(path: Any) -> bool:
    return isinstance(path, io.BufferedIOBase) and path.seekable() and zipfile.is_zipfile(path)


def _read_text(path: Any, source: str, encoding: str, compression: str) -> Sheet:
    # Whole lines first, since title rows have fewer cells than the table below them. A byte that does not
    # decode matters only in a cell that is used, and is reported there.
    lines = pd.read_csv(
        path,
        sep="\x1f",
        names=["line"],
        dtype=object,
        quoting=csv.QUOTE_NONE,
        na_filter=False,
        skip_blank_lines=False,
        compression=compression,
        encoding=getattr(path, "encoding", None) or encoding,
        encoding_errors="replace",
    )["line"].tolist()
    separator = _separator(lines)
    rows = {  # line by line, so that a stray quote cannot swallow the rows after it
        number: [
            cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        ]
        for number, line in enumerate(lines, 1)
    }
    return Sheet(source, {line: row for line, row in rows.items() if any(row)}, separator, tuple(lines))


def _separator(lines: list[str]) -> str:
    """The first mark beside a digit in half of the last lines with any. A comma is late: numbers have it."""
    sample = [line.strip(" ") for line in lines[-200:] if re.search(r"\d", line)]
    for mark in "\t;|, ":
        if 2 * sum(bool(re.search(rf'\d[" ]*[{mark}]|[{mark}][" $-]*\d', line)) for line in sample) >= len(
            sample
        ):
            return mark
    return ","


def _read_workbook(path: Any, source: str) -> list[Sheet]:
    from openpyxl import load_workbook

    # A workbook gives either its formulas or their stored values, so it is opened once for each.
    with (
        warnings.catch_warnings(action="ignore", category=UserWarning),  # about page headers and styles
        closing(load_workbook(path, read_only=True)) as written,
        closing(load_workbook(path, read_only=True, data_only=True)) as stored,
    ):
        return [
            Sheet(
                source,
                _rows(sheet, stored[sheet.title]),
                title=sheet.title,
                hidden=sheet.sheet_state != "visible",
                day_zero=written.epoch,
            )
            for sheet in written.worksheets
        ]


def _rows(written: Any, stored: Any) -> dict[int, list[str]]:
    """A sheet's cells. A formula gives its stored value or, if it has none, itself."""
    for sheet in (written, stored):
        sheet.reset_dimensions()  # some programs state them wrongly
    cells = list(written.rows)
    if any(cell.data_type == "f" for row in cells for cell in row):
        cells = [
            [
                formula if cell.value is None and cell.data_type == "n" else cell
                for formula, cell in zip(*rows, strict=True)
            ]
            for rows in zip(cells, stored.rows, strict=True)
        ]
    width = max(map(len, cells), default=0)
    rows = {line: [_text(cell.value) for cell in row] for line, row in enumerate(cells, 1)}
    return {line: row + [""] * (width - len(row)) for line, row in rows.items() if any(row)}


def _text(value: Any) -> str:
    """The exponent keeps a stored 1.234 from ever being taken for a thousand and more."""
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() else f"{value:.16e}"
    return "" if value is None else str(getattr(value, "text", value)).strip()  # an array formula has text
