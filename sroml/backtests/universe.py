"""Which assets can be held on which dates."""

from typing import Any

import numpy as np
import pandas as pd

from sroml.core.errors import InputError
from sroml.core.labels import as_table, check_labels, row_name


def listed(outcomes: pd.DataFrame, least_history: int) -> np.ndarray:
    """True where an asset has enough earlier outcomes, one of them in the row just before.

    A row's own outcome is not consulted, so a rule can buy what is about to delist.
    """
    seen = outcomes.notna().to_numpy()
    count = seen.cumsum(axis=0)
    holes = ~seen & (count > 0) & (count < count[-1])
    if holes.any():
        row, column = np.argwhere(holes)[0]
        raise InputError(
            f"outcomes has NaN in column {outcomes.columns[column]!r} at {row_name(outcomes.index[row])}, "
            f"between its first and last values ({holes.sum()} in all). Drop or fill those dates; if "
            "these are returns, do so in the prices."
        )
    # Nothing precedes the first row, but a return in it shows that there was a price to buy at.
    return np.vstack([seen[0] & (least_history == 0), seen[:-1] & (count[:-1] >= least_history)])


def stated(tradable: Any, outcomes: pd.DataFrame) -> np.ndarray:
    """The caller's own table of what can be held, in the outcomes' order."""
    table = as_table(tradable, "tradable", outcomes.columns)
    if isinstance(tradable, pd.DataFrame):
        check_labels(table.index, outcomes.index, "The index of tradable")
        table = table.loc[outcomes.index]
    if len(table) != len(outcomes):
        raise InputError(f"tradable has {len(table)} rows; give one for each of {len(outcomes)} outcomes.")
    return table.to_numpy() != 0
