"""A CSV file or a workbook as rows of text."""

import csv
import os
import re
import unicodedata
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pandas as pd

from sroml.core.errors import InputError, check_choice

MOST_BYTES = 2**29
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")


@dataclass(frozen=True)
class Options:
    """The arguments that settle what a file leaves open."""

    date: str | None = None
    dayfirst: bool | None = None
    date_format: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        if self.decimal is not None:
            check_choice(self.decimal, "decimal", (".", ","))
        if self.dayfirst not in (None, True, False):
            raise InputError(f"dayfirst must be True or False, not {self.dayfirst!r}.")


@dataclass(frozen=True)
class Sheet:
    """The rows that are not empty, by line number. `title` is None for a text file."""

    source: str
    title: str | None
    rows: dict[int, list[str]]
    separator: str | None = None


def read_sheets(path: Any, encoding: str) -> list[Sheet]:
    """Every sheet of a workbook, or the one of a text file, which may be compressed or already open."""
    if isinstance(path, str | os.PathLike):
        path = _existing(Path(path).expanduser())
    elif not hasattr(path, "read"):
        raise InputError(f"A file must be given by its path, or open, not as a {type(path).__name__}.")
    source = Path(str(getattr(path, "name", "the file"))).name
    try:
        if source.lower().endswith(_WORKBOOKS):
            return _read_workbook(path, source)
        return [_read_text(path, source, encoding)]
    except (ValueError, OSError, EOFError, LookupError, ImportError, BadZipFile, csv.Error) as error:
        raise InputError(
            f"{source} cannot be read: {str(error).rstrip('. ')}. Save it as CSV or xlsx."
        ) from error


def key(label: Any) -> str:
    """A name without its letter case, accents, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", str(label).casefold()))


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise InputError(f"There is no file {str(path)!r}. The working folder is {str(Path.cwd())!r}.")
    if (size := path.stat().st_size) > MOST_BYTES:
        raise InputError(f"{path.name} has {size:,} bytes, and the limit is {MOST_BYTES:,}. Split it.")
    return path


def _read_text(path: Any, source: str, encoding: str) -> Sheet:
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
    return Sheet(source, None, {line: row for line, row in rows.items() if any(row)}, separator)


def _separator(lines: list[str]) -> str:
    """The first mark that half of the last lines with digits have. A comma is late: numbers have it too."""
    sample = [line.strip(" ") for line in lines[-200:] if re.search(r"\d", line)]
    return next((mark for mark in "\t;|, " if 2 * sum(mark in line for line in sample) >= len(sample)), ",")


def _read_workbook(path: Any, source: str) -> list[Sheet]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about page headers and styles
        tables = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False)
    sheets = []
    for title, table in tables.items():
        rows = {line: list(map(_text, row)) for line, row in enumerate(table.to_numpy(), 1)}
        sheets.append(Sheet(source, title, {line: row for line, row in rows.items() if any(row)}))
    return sheets


def _text(cell: Any) -> str:
    """The exponent keeps a stored 1.234 from ever being taken for a thousand and more."""
    return f"{cell:.16e}" if isinstance(cell, float) else str(cell).strip()
