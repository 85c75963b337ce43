"""Dates as people write them. A column has one spelling, and only one reading of it may fit."""

import re

import pandas as pd

from sroml.core.errors import InputError
from sroml.data.files.cells import Options, key

# How month names begin in English, German, French, Spanish, Italian, Portuguese and Dutch.
_MONTH_NAMES = (
    "jan ene gen", "feb fev", "mar mrz maer mrt maa", "apr avr abr", "may mai mag mei", "jun juin giu",
    "jul juil lug", "aug aou ago", "sep set", "oct okt ott out", "nov", "dec dez dic",
)  # fmt: skip
_MONTHS = [tuple(names.split()) for names in _MONTH_NAMES]
_CLOCK = re.compile(
    r"[T ,]+(\d{1,2}:\d{2}(?::\d{2}(?:\.\d+)?)?(?: ?[AaPp][Mm])?) ?(Z|UTC|[+-]\d\d:?(?:\d\d)?)?$"
)
_WEEKDAY = re.compile(r"^[^\W\d]+\.?, |^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]* ", re.IGNORECASE)
_COMPACT = re.compile(r"((?:1[6-9]|2[01])\d\d)M?(0[1-9]|1[0-2])([0-3]\d)?")
_SHAPE = re.compile(r"\d{4} M?\d\d?( \d\d?)?|(M?\d\d? ){2}(\d\d|\d{4})|M\d\d? \d\d|M?\d\d? \d{4}")
_FORMATS = (
    "%Y %m %d", "%d %m %Y", "%m %d %Y", "%d M%m %Y", "M%m %d %Y", "%Y M%m %d", "%Y %m", "%Y M%m", "M%m %Y",
    "%m %Y", "%d %m %y", "%m %d %y", "%d M%m %y", "M%m %d %y", "%y %m %d", "M%m %y",
)  # fmt: skip
_FORMATTED = re.compile(r"(\d{6}|\d{8}|(?:\d{3}|\d\d\W\d{3})\W\d{3})(?:[.,]0+)?")
_SERIAL = r"[1-6]\d{4}"  # a spreadsheet's count of days, from 1927 to 2091


def unformatted(cell: str) -> str:
    """A yyyymm or yyyymmdd without the decimals or groups that a spreadsheet gives to any number."""
    found = _FORMATTED.fullmatch(cell)
    return re.sub(r"\D", "", found[1]) if found else cell


def looks_dated(cell: str) -> bool:
    decimal_number = re.fullmatch(r"[-+$]?\d+[.,]\d+|[-+$]\d.*", cell)
    return len(cell) < 50 and not decimal_number and bool(_SHAPE.fullmatch(_parts(cell)))


def read_dates(cells: pd.Series, source: str, options: Options) -> pd.DatetimeIndex:
    """The dates in cells that are indexed by line. Times are kept only if some day has several."""
    codes, distinct = cells.factorize()
    text = pd.Series(distinct, cells.index[~cells.duplicated()], dtype=object)
    if options.date_format is not None:
        days = pd.to_datetime(
            text, format=options.date_format, errors="coerce", utc="%z" in options.date_format
        )
    elif text.str.fullmatch(r"1[6-9]\d\d|2[01]\d\d").all():
        days = pd.to_datetime(text, format="%Y")
    elif text.str.fullmatch(_SERIAL).all():
        days = pd.to_datetime(text.astype(int), unit="D", origin="1899-12-30")
    else:
        days = _only_reading(text, source, options.dayfirst)
    if days.hasnans:
        line = days.isna().idxmax()
        raise InputError(
            f"{source} has {text[line]!r} on line {line}, where a date like the others should be. Correct "
            "or remove that line, or give the spelling, as in date_format='%d.%m.%Y'."
        )
    if options.date_format is None and days.duplicated().any():
        days = _with_times(days, text, source)
    return pd.DatetimeIndex(days, name="date").as_unit("us")[codes]


def _parts(cell: str) -> str:
    """The day, month and year, in the order written, between single spaces. A month's name becomes M1."""
    cell = unformatted(_WEEKDAY.sub("", _CLOCK.sub("", cell)))
    if compact := _COMPACT.fullmatch(cell):
        return " ".join(filter(None, compact.groups()))
    words = re.findall(r"\d+|[^\W\d]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b| de\b|[年月日]", " ", cell))
    return " ".join(word if word.isdigit() else _month(key(word)) for word in words)


def _month(word: str) -> str:
    return next((f"M{number}" for number, names in enumerate(_MONTHS, 1) if word.startswith(names)), "?")


def _only_reading(text: pd.Series, source: str, dayfirst: bool | None) -> pd.Series:
    """The one format that fits every cell, or failing that the one that fits most."""
    parts = text.map(_parts)
    barred = {None: (), True: ("%m %d", "%y"), False: ("%d %m", "%y")}[dayfirst]
    readings = {form: _parsed(parts, form) for form in _FORMATS if not form.startswith(barred)}
    fitting = {form: days for form, days in readings.items() if not days.hasnans}
    if not fitting:
        if dayfirst is not None and not (free := _only_reading(text, source, None)).hasnans:
            raise InputError(
                f"{source}'s dates do not fit dayfirst={dayfirst}; it ends at {free.max():%d %B %Y}."
            )
        return max(readings.values(), key=pd.Series.count)
    if "M%m %y" in fitting:
        raise InputError(
            f"{source} has dates like {text.iloc[0]!r}. If that is a year, pass date_format='%b %y'."
        )
    year_first = fitting.pop("%y %m %d", None) if len(fitting) > 1 else None
    first, *others = fitting.values()
    if year_first is not None and _is_rival(year_first, first, text):
        raise InputError(
            f"{source} has dates like {text.iloc[0]!r}, where the year could be first or last. "
            "Pass dayfirst=True or False if it is last, or else date_format=, such as '%y-%m-%d'."
        )
    dotted = text.str.match(r"\d\d?\.").all()  # nobody who writes 01.02.2024 means January
    for other in others:
        if not dotted and (differ := first != other).any():
            raise InputError(
                f"{source} has {text[differ].iloc[0]!r} on line {differ.idxmax()}, and no date shows whether "
                "the day or the month comes first. Pass dayfirst=True or dayfirst=False."
            )
    return first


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


def _with_times(days: pd.Series, text: pd.Series, source: str) -> pd.Series:
    """Add the time of day. Offsets change with the seasons, so times that have them become UTC."""
    clock = text.str.extract(_CLOCK)
    stamps = days.dt.strftime("%Y-%m-%d ") + clock[0].fillna("0:00") + clock[1].fillna("")
    times = pd.to_datetime(stamps, format="mixed", errors="coerce", utc=clock[1].notna().any())
    if times.hasnans:
        line = times.isna().idxmax()
        raise InputError(f"{source} has {text[line]!r} on line {line}, which is no time of day. Correct it.")
    return times
