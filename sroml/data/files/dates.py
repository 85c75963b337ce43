"""Dates as people write them. A column has one spelling, and only one reading of it may fit."""

import re

import pandas as pd

from sroml.core.errors import InputError
from sroml.data.files.cells import ReadOptions, Sheet, key
from sroml.data.files.times import is_count, since_1970, spell_out, split_offset, time_of_day, without_clock

# How month names begin in English, German, French, Spanish, Italian, Portuguese and Dutch.
_MONTH_NAMES = (
    "jan ene gen", "feb fev", "mar mrz maer mrt maa", "apr avr abr", "may mai mag mei", "jun juin giu",
    "jul juil lug", "aug aou ago", "sep set", "oct okt ott out", "nov", "dec dez dic",
)  # fmt: skip
_MONTHS = [tuple(names.split()) for names in _MONTH_NAMES]
_WEEKDAY = re.compile(r"^[^\W\d]+\.?, |^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]* ", re.IGNORECASE)
_COMPACT = re.compile(r"((?:1[6-9]|2[01])\d\d)M?(0[1-9]|1[0-2])([0-3]\d)?")
_SHAPE = re.compile(r"\d{4} M?\d\d?( \d\d?)?|(M?\d\d? ){2}(\d\d|\d{4})|M\d\d? \d\d|M?\d\d? \d{4}")
_FORMATS = (
    "%Y %m %d", "%d %m %Y", "%m %d %Y", "%d M%m %Y", "M%m %d %Y", "%Y M%m %d", "%Y %m", "%Y M%m", "M%m %Y",
    "%m %Y", "%d %m %y", "%m %d %y", "%d M%m %y", "M%m %d %y", "%y %m %d", "M%m %y",
)  # fmt: skip
_BARRED = {
    None: (),
    True: ("%m %d", "%y"),
    False: ("%d %m", "%y"),
}  # the formats that each dayfirst rules out
_FORMATTED = re.compile(r"(\d{6}|\d{8}|(?:\d{3}|\d\d\W\d{3})\W\d{3})(?:[.,]0+)?")
_SERIAL = r"[1-6]\d{4}"  # a spreadsheet's count of days, from 1927 to 2091


def unformatted(cell: str) -> str:
    """A yyyymm or yyyymmdd without the decimals or groups that a spreadsheet gives to any number."""
    found = _FORMATTED.fullmatch(cell)
    return re.sub(r"\D", "", found[1]) if found else cell


def looks_dated(cell: str) -> bool:
    decimal_number = re.fullmatch(r"[-+$]?\d+[.,]\d+|[-+$]\d.*", cell)
    return len(cell) < 80 and not decimal_number and bool(_SHAPE.fullmatch(_parts(split_offset(cell)[0])))


def fits_format(cell: str, spelling: str) -> bool:
    return pd.notna(_as_spelled(pd.Series([split_offset(cell)[0]], dtype=object), spelling).iloc[0])


def read_stamps(cells: pd.Series, sheet: Sheet, options: ReadOptions) -> pd.DataFrame:
    """For cells that are indexed by line, the `local` time and its `offset` in hours from UTC, or NaN."""
    codes, distinct = cells.factorize()
    stamps = pd.DataFrame(map(split_offset, distinct), cells.index[~cells.duplicated()], ["local", "offset"])
    text, spelling = spell_out(stamps["local"].astype(object)), options.date_format
    if spelling == "%s" or (spelling is None and text.map(is_count).mean() > 0.5):
        local, stamps["offset"] = since_1970(stamps["local"].astype(object), declared=spelling == "%s"), 0.0
    elif spelling == "mixed":
        local = _mixed_reading(text, sheet.source, options.dayfirst)
    elif spelling is not None:
        local = _as_spelled(stamps["local"], spelling)
    elif text.str.fullmatch(r"1[6-9]\d\d|2[01]\d\d").all():
        local = pd.to_datetime(text, format="%Y")
    elif text.str.fullmatch(_SERIAL).all():
        local = pd.to_datetime(text.astype(int), unit="D", origin=sheet.day_zero)
    else:
        local = _only_reading(text, sheet.source, options.dayfirst) + time_of_day(text)
    if local.hasnans:
        line = local.isna().idxmax()
        order = "" if options.dayfirst is None else f" with dayfirst={options.dayfirst}"
        raise InputError(
            f"{sheet.source} has {cells[line]!r} on line {line}, where a date like the others should "
            f"be{order}. Correct or remove that line, or give the spelling, as in date_format='%d.%m.%Y'."
        )
    return stamps.assign(local=local.dt.as_unit("us")).iloc[codes].set_axis(cells.index)


def _as_spelled(text: pd.Series, spelling: str) -> pd.Series:
    if spelling == "%s":
        return since_1970(text, declared=True)
    without_zone = re.sub(r" ?\(?%[zZ]\)?|Z$", "", spelling)
    return pd.to_datetime(text, format=without_zone, errors="coerce", utc=True).dt.tz_localize(None)


def _parts(cell: str) -> str:
    """The day, month and year, in the order written, between single spaces. A month's name becomes M1."""
    cell = unformatted(_WEEKDAY.sub("", without_clock(cell)))
    if compact := _COMPACT.fullmatch(cell):
        return " ".join(filter(None, compact.groups()))
    words = re.findall(r"\d+|[^\W\d]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b| de\b|[年月日]", " ", cell))
    return " ".join(word if word.isdigit() else _month(key(word)) for word in words)


def _month(word: str) -> str:
    return next((f"M{number}" for number, names in enumerate(_MONTHS, 1) if word.startswith(names)), "?")


def _only_reading(text: pd.Series, source: str, dayfirst: bool | None) -> pd.Series:
    """The one format that fits every cell, or failing that the one that fits most."""
    parts = text.map(_parts)
    readings = {form: _parsed(parts, form) for form in _FORMATS if not form.startswith(_BARRED[dayfirst])}
    fitting = {form: days for form, days in readings.items() if not days.hasnans}
    if not fitting:
        return max(readings.values(), key=pd.Series.count)
    if "M%m %y" in fitting:
        raise InputError(
            f"{source} has {text.iloc[0]!r} on line {text.index[0]}. If that ends in a year, "
            "pass date_format='%b %y'."
        )
    year_first = fitting.pop("%y %m %d", None) if len(fitting) > 1 else None
    first, *others = fitting.values()
    if year_first is not None and _is_rival(year_first, first, text):
        raise InputError(
            f"{source} has {text.iloc[0]!r} on line {text.index[0]}, where the year could be first or last. "
            "Pass dayfirst=True or False if it is last, or else date_format=, such as '%y-%m-%d'."
        )
    if not text.str.match(r"\d\d?\.").all():  # nobody who writes 01.02.2024 means January
        for other in others:
            _check_agree(first, other, text, source)
    return first


def _mixed_reading(text: pd.Series, source: str, dayfirst: bool | None) -> pd.Series:
    """Each cell in its own spelling, but all with the day and the month in one order."""
    either = text.str.match(r"(\D+ )?\d\d?[-./ ]\d\d?[-./ ]\d")
    plain, parts, clock = _as_spelled(text.mask(either), "mixed"), text.map(_parts), time_of_day(text)
    orders = ["%d %m", "%m %d"] if dayfirst is None else ["%d %m" if dayfirst else "%m %d"]
    readings = [
        plain.mask(either, _parsed(parts, f"{order} %Y").fillna(_parsed(parts, f"{order} %y")) + clock)
        for order in orders
    ]
    if not any(days.hasnans for days in readings):
        _check_agree(readings[0], readings[-1], text, source)
    return max(readings, key=pd.Series.count)


def _check_agree(one: pd.Series, other: pd.Series, text: pd.Series, source: str) -> None:
    if (differ := one != other).any():
        raise InputError(
            f"{source} has {text[differ].iloc[0]!r} on line {differ.idxmax()}, and no date shows whether "
            "the day or the month comes first. Pass dayfirst=True or dayfirst=False."
        )


def _parsed(parts: pd.Series, form: str) -> pd.Series:
    days = pd.to_datetime(parts, format=form, errors="coerce")
    if "%y" in form:  # records lie in the past, so 65 is 1965
        days = days.mask(days.dt.year > pd.Timestamp.now().year + 1, days - pd.DateOffset(years=100))
    return days


def _is_rival(year_first: pd.Series, year_last: pd.Series, text: pd.Series) -> bool:
    """Nearly any two-digit year could be a day, so more than a fit must speak for putting it first."""
    ordered = year_first.is_monotonic_increasing or year_first.is_monotonic_decreasing
    closer = year_first.max() - year_first.min() < year_last.max() - year_last.min()
    return ordered and (closer or "-" in text.iloc[0])
