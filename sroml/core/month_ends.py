"""Tables whose rows are known only when their month ends, and so are too late for that month's outcomes."""

from typing import Any

import numpy as np
import pandas as pd

from sroml.core.errors import InputError, listing
from sroml.core.timeline import clock_times

_MARK = "sroml_month_ends"
_TELLING_TURNS = 10  # fewer, as in a series that only rises, may look the same when shifted


def marked_as_month_ends(table: pd.DataFrame) -> pd.DataFrame:
    """The monthly table, with a note in its `attrs` of the months in which each column rose and fell.

    pandas hands `attrs` on through a shift too. The note goes on fitting a column in other units, or
    standardised, and no longer fits one that was shifted.
    """
    table = table.copy(deep=False)
    months = pd.period_range(table.index[0], table.index[-1])
    moves = {str(name): "".join(_moves(column.reindex(months))) for name, column in table.items()}
    table.attrs[_MARK] = {"first": str(months[0]), "moves": moves}
    return table


def check_shifted(covariates: Any) -> None:
    """Refuse covariates that hold, from the start of a month, what was known only at its end."""
    mark = getattr(covariates, "attrs", {}).get(_MARK)
    if mark is None or (dates := clock_times(covariates.index)) is None or not len(dates):
        return
    table = pd.DataFrame(covariates).select_dtypes("number").set_axis(dates)
    table = table.resample("MS").first().to_period("M")
    early = []
    for name, column in table.items():
        known = list(mark["moves"].get(str(name), ""))
        noted = pd.Series(known, pd.period_range(mark["first"], periods=len(known), freq="M"), dtype=object)
        given, noted = _moves(column), noted.reindex(table.index, fill_value="?").to_numpy(str)
        given, noted = (moves[(given != "?") & (noted != "?")] for moves in (given, noted))
        if (given == noted).all() and (given[1:] != given[:-1]).sum() >= _TELLING_TURNS:
            early.append(name)
    if early:
        raise InputError(
            f"The covariates {listing(early)} are known only at the end of each month, too late for its "
            "outcomes. Lag them, as with shift(1).dropna(). If your outcomes are dated a month early, or you "
            "mean to use the same month, declare that with covariates.attrs.clear()."
        )


def _moves(column: pd.Series) -> np.ndarray:
    change = column.astype(float).diff().to_numpy()
    return np.select([change > 0, change < 0, change == 0], ["+", "-", "="], "?")
