"""Which outcomes a generator keeps from going below zero."""

from typing import Any

import numpy as np
import pandas as pd

from sroml.core.errors import InputError, listing
from sroml.core.labels import check_labels, look_like_returns


def checked_choice(nonnegative: Any, owner: str) -> tuple[Any, ...] | bool | None:
    if pd.api.types.is_list_like(nonnegative):
        return tuple(nonnegative)
    if not isinstance(nonnegative, bool | None):
        raise InputError(
            f"{owner}'s nonnegative must be True, False or a list of outcomes, not {nonnegative!r}."
        )
    return nonnegative


def floored_outcomes(
    table: pd.DataFrame, nonnegative: tuple[Any, ...] | bool | None, owner: str
) -> np.ndarray:
    """By default those that were never negative. A bill among returns never was, but its forecast may err."""
    values = table.to_numpy()
    never_negative = values.min(0) >= 0
    if nonnegative is None:
        return never_negative & (not look_like_returns(values))
    if isinstance(nonnegative, bool):
        floored = np.full(table.shape[1], nonnegative)
    else:
        check_labels(pd.Index(nonnegative), table.columns, "nonnegative", partial=True)
        floored = table.columns.isin(nonnegative)
    if (floored & ~never_negative).any():
        raise InputError(
            f"{owner}'s nonnegative covers {listing(table.columns[floored & ~never_negative])}, "
            "which have negative values. Correct the data, or leave them out of it."
        )
    return floored
