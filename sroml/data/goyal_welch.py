"""Goyal and Welch's monthly predictors of the equity premium."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sroml.core.errors import InputError, listing
from sroml.data.files.cells import Options
from sroml.data.files.table import Table, read_table

PREDICTORS = ("dp", "ep", "bm", "ntis", "tbl", "tms", "dfy", "svar", "infl")

_NEWER_NAMES = {"index": "price", "crsp_spvw": "ret", "crsp_spvwx": "retx"}
_DERIVED: dict[str, Callable[[Callable[[str], pd.Series]], pd.Series]] = {
    "dp": lambda column: _log_ratio(column("d12"), column("index")),
    "ep": lambda column: _log_ratio(column("e12"), column("index")),
    "de": lambda column: _log_ratio(column("d12"), column("e12")),
    "bm": lambda column: column("b/m"),
    "tms": lambda column: column("lty") - column("tbl"),
    "dfy": lambda column: column("baa") - column("aaa"),
    "dfr": lambda column: column("corpr") - column("ltr"),
    "risk_free": lambda column: column("rfree"),
    "market": lambda column: column("crsp_spvw"),
    "market_excess": lambda column: column("crsp_spvw") - column("rfree"),
}


def read_goyal_welch(
    path: Any, series: str | Sequence[str] | None = None, *, lag_inflation: bool = False, **options: Any
) -> Any:
    """The nine predictors by month, from the classic or the newer layout, as CSV or xlsx.

    They are dp, ep, bm, ntis, tbl, tms, dfy, svar and infl. The table starts in the first month that has
    all that was asked for; any later gap is NaN.

    Args:
        path: The file.
        series: One name, for a Series, or a list. Besides the nine there are "risk_free", "market",
            "market_excess", "de", "dfr" and the file's own columns.
        lag_inflation: Whether to move infl to the month in which it is published, the next one.
        options: Those of `read_prices`, such as `decimal` and `sheet`.
    """
    table = read_table(path, Options(**options), usual_sheet="Monthly")
    if table.names[table.date_column].lower() in ("yyyyq", "quarter", "yyyy", "year"):
        raise InputError(f"{table.source} is not monthly. Use the Monthly sheet, which starts with yyyymm.")
    names = [series] if isinstance(series, str) else list(PREDICTORS if series is None else series)
    values = pd.DataFrame({name: _series(table, name) for name in names})
    values = table.in_order(values.set_axis(table.dates.to_period("M").rename("month")))
    if lag_inflation and "infl" in values:
        values["infl"] = values["infl"].shift(1, freq="M")
    complete = values.notna().all(axis=1)
    if not complete.any():
        empty = listing(values.columns[values.isna().all()]) or "them all"
        raise InputError(f"{table.source} has no month with {empty}. Ask for other series=.")
    values = values.loc[complete.idxmax() :]
    return values[series] if isinstance(series, str) else values


def _series(table: Table, name: str) -> pd.Series:
    names = [name.lower() for name in table.names]

    def column(wanted: str) -> pd.Series:
        places = [place for place in table.columns if names[place] in (wanted, _NEWER_NAMES.get(wanted))]
        if len(places) != 1:
            raise InputError(
                f"{table.source} needs one column {wanted!r} for the series {name!r}, and has {len(places)}. "
                f"Its columns are {listing((table.names[place] for place in table.columns), 60)}; "
                f"from the usual ones come {listing(_DERIVED, len(_DERIVED))}."
            )
        return table.numbers(places).iloc[:, 0].set_axis(table.lines)

    lower = str(name).lower()
    return _DERIVED[lower](column) if lower in _DERIVED and lower not in names else column(lower)


def _log_ratio(top: pd.Series, bottom: pd.Series) -> pd.Series:
    for values in (top, bottom):
        if (wrong := values[values <= 0]).size:
            raise InputError(
                f"{values.name} is {wrong.iloc[0]:g} on line {wrong.index[0]}, and has no logarithm. "
                "Correct or empty that cell."
            )
    return np.log(top / bottom)
