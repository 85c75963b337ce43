"""Times of day in a column of dates: clocks, offsets from UTC, intervals and counts since 1970."""

import re

import numpy as np
import pandas as pd

from sroml.core.errors import InputError

# Hours ahead of UTC. CST, IST and BST each name several zones, and so are left out.
_ZONES = {"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3}
_ZONES |= {"EST": -5, "EDT": -4, "PST": -8, "PDT": -7, "JST": 9, "HKT": 8}
_HOUR = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?|\d\d?[- ]?[AaPp][Mm]"
_CLOCK = re.compile(rf"[T ,]+({_HOUR})$")
_OFFSET = re.compile(rf"({_HOUR}) ?\(?((?:UTC|GMT)?[+-]\d\d(?::?\d\d)?|{'|'.join(_ZONES)})(?![\w:/-])\)?")
_INTERVAL = re.compile(r"(\d:\d\d(?::\d\d)?(?: \(\w+\))?) ?[-–] .*\d:\d\d.*")
_COMPACT = re.compile(r"^((?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d)[T ]?([01]\d|2[0-3])([0-5]\d)?([0-5]\d)?$")
_EPOCH = re.compile(r"(\d{9,10})((?:\d{3}){0,3})(?:\.(\d+))?")  # in s, ms, µs or ns, from 1973 on


def split_offset(cell: str) -> tuple[str, float]:
    """The local date and time, and their hours ahead of UTC or NaN. An interval stands for its start."""
    cell = _INTERVAL.sub(r"\1", cell)
    if not (found := _OFFSET.search(cell)):
        return cell, np.nan
    local = cell[: found.end(1)] + cell[found.end() :]
    if found[2] in _ZONES:
        return local, _ZONES[found[2]]
    digits = re.sub(r"\D", "", found[2])
    return local, (int(digits[:2]) + int(digits[2:] or 0) / 60) * (-1 if "-" in found[2] else 1)


def without_clock(cell: str) -> str:
    return _CLOCK.sub("", cell)


def time_of_day(text: pd.Series) -> pd.Series:
    """The time since midnight at the end of each cell: zero if there is none, and NaT if it is no time."""
    clock = text.str.extract(_CLOCK)[0].fillna("0:00").str.upper()
    codes, distinct = clock.factorize()
    spelled = distinct.str.replace(r"^(\d\d?)[- ]?(?=[AP]M)", r"\1:00 ", regex=True)
    times = pd.to_datetime("2000-01-01 " + spelled, format="mixed", errors="coerce")
    since = (times - pd.Timestamp("2000-01-01")).where(
        ~distinct.str.fullmatch("24:00(:00)?"), pd.Timedelta(days=1)
    )
    return pd.Series(since[codes], text.index)


def spell_out(text: pd.Series) -> pd.Series:
    """A column of yyyymmddhh, perhaps with minutes and seconds, as dates and clocks. Others as they are."""
    if not text.str.match(_COMPACT).all():
        return text
    return text.str.replace(
        _COMPACT, lambda at: f"{at[1]} {at[2]}:{at[3] or '00'}:{at[4] or '00'}", regex=True
    )


def is_count(cell: str) -> bool:
    """Whether a cell could be a time in one run of digits."""
    return bool(_EPOCH.fullmatch(cell) or _COMPACT.match(cell))


def since_1970(text: pd.Series, *, declared: bool) -> pd.Series:
    """The UTC times that counts stand for. Their length gives the unit; `declared` seconds may be short."""
    parts = text.str.extract(f"^{_EPOCH.pattern}$")
    micro = pd.to_numeric(parts[0] + (parts[1] + parts[2].fillna("") + "000000").str[:6])
    if declared:
        micro = micro.fillna(1e6 * pd.to_numeric(text.where(text.str.fullmatch(r"-?\d{1,10}"))))
    return pd.to_datetime(micro, unit="us")


def named_zone(heading: str, cell: str) -> str | None:
    """The zone in a heading such as "MTU (CET/CEST)", or after an interval."""
    found = re.search(r"\b(UTC|[WCE]ET)\b", heading.upper()) or re.search(r"\(([WCE]ET)/", cell)
    return found[1] if found else None


def instants(stamps: pd.DataFrame, assets: np.ndarray, zone: str | None, source: str) -> pd.DatetimeIndex:
    """From the `local` times and their `offset`, by line. A time that the zone's clocks skip is NaT.

    An hour that an asset has twice is summer time and then winter time, in the order of the file.
    """
    local, offset = pd.DatetimeIndex(stamps["local"], name="date"), stamps["offset"].to_numpy()
    stated = ~np.isnan(offset)
    utc = (local - pd.to_timedelta(np.nan_to_num(offset), unit="h")).tz_localize("UTC").as_unit("us")
    if zone is None:
        if stated.any() and not stated.all():
            raise InputError(
                f"{source} has a time with no zone on line {stamps.index[stated.argmin()]}, and one with a "
                f"zone on line {stamps.index[stated.argmax()]}. Pass timezone=, such as 'Europe/Paris'."
            )
        return utc if stated.any() else local
    repeat = pd.MultiIndex.from_arrays([local, assets]).duplicated(
        "first" if local[0] <= local[-1] else "last"
    )
    return local.tz_localize(zone, ambiguous=~repeat, nonexistent="NaT").where(~stated, utc.tz_convert(zone))
