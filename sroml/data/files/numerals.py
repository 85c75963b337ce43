"""Numbers as spreadsheets write them: with currency signs, grouped digits and either decimal mark."""

import numpy as np
import pandas as pd

from sroml.core.errors import InputError

_MISSING = [
    "",
    ".",
    "-",
    "--",
    "–",
    "—",
    "nan",
    "na",
    "n/a",
    "#n/a",
    "#n/a n/a",
    "#nv",
    "null",
    "none",
    "nd",
    "n/e",
]
_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺]|USD|EUR|GBP|CHF|JPY|CAD|AUD)"
_SPACES = " '’\u00a0\u202f"


def _pattern(decimal: str) -> str:
    group = f"[{',' if decimal == '.' else '.'}{_SPACES}]"
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{2,3}})*{group}[0-9]{{3}})"
    return rf"[+-]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][+-]?[0-9]{{1,3}})?"


_NUMBER = {decimal: _pattern(decimal) for decimal in ".,"}


def is_number(cells: np.ndarray) -> np.ndarray:
    """Where a cell is a number under either decimal mark."""
    return _bare(cells).str.fullmatch("|".join(_NUMBER.values())).to_numpy().reshape(cells.shape)


def is_missing(cells: np.ndarray) -> np.ndarray:
    return pd.Series(cells.ravel(), dtype=str).str.lower().isin(_MISSING).to_numpy().reshape(cells.shape)


def decimal_mark(cells: np.ndarray) -> str | None:
    """The mark under which more cells are numbers, or None if they do not tell."""
    text = _bare(cells).str.rstrip("%KMB")
    points, commas = (text.str.fullmatch(_NUMBER[decimal]).sum() for decimal in ".,")
    return None if points == commas else "." if points > commas else ","


def read_numbers(
    cells: pd.DataFrame, source: str, decimal: str | None, separator: str | None, others: np.ndarray
) -> np.ndarray:
    """The cells, indexed by line, as floats. The `others` of the file may settle the decimal mark."""
    values = cells.to_numpy()
    text, missing = _bare(values), is_missing(values).ravel()

    def quote(wrong: np.ndarray) -> str:
        row, column = np.unravel_index(wrong.argmax(), values.shape)
        place = f"line {cells.index[row]}, column {cells.columns[column]!r}"
        return f"{source} has {values[row, column]!r} on {place}"

    decimal = decimal or decimal_mark(values[:500]) or decimal_mark(others)
    if decimal is None:
        # Between commas, a bare 1.234 is what every program writes for one and a bit.
        unclear = (
            text.str.contains("," if separator == "," else "[.,]").to_numpy() & is_number(values).ravel()
        )
        if unclear.any():
            raise InputError(f"{quote(unclear)}, which reads two ways. Pass decimal='.' or decimal=','.")
        decimal = "."
    wrong = ~(text.str.fullmatch(_NUMBER[decimal]).to_numpy() | missing)
    if not wrong.any():
        plain = text.str.replace(f"[^0-9eE+{decimal}-]", "", regex=True).str.replace(",", ".")
        numbers = plain.mask(missing, "nan").astype(float).to_numpy()
        wrong = np.isinf(numbers)
    if wrong.any():
        cell, remedy = values.ravel()[wrong.argmax()], "Correct or empty that cell"
        if "\ufffd" in cell:
            remedy = "Pass encoding=, such as 'cp1252'"
        elif cell.startswith("="):
            remedy = "To store the values of its formulas, open the file in a spreadsheet and save it"
        raise InputError(f"{quote(wrong)}, which is not a number with decimal={decimal!r}. {remedy}.")
    return numbers.reshape(values.shape)


def _bare(cells: np.ndarray) -> pd.Series:
    text = pd.Series(cells.ravel(), dtype=str).str.replace("−", "-")
    text = text.str.replace(r"^\((.*[0-9].*)\)$", r"-\1", regex=True)  # as accountants write negatives
    return text.str.replace(f"^(-?){_CURRENCY}[{_SPACES}]?|[{_SPACES}]?{_CURRENCY}$", r"\1", regex=True)
