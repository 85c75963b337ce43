"""What is known of the covariates when each row is decided."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sroml.core.errors import InputError, listing
from sroml.core.kinds import marked_returns
from sroml.core.labels import as_array, check_labels, check_unique, row_name
from sroml.core.month_ends import check_shifted
from sroml.core.timeline import comparable, following_labels


class Outlook(NamedTuple):
    """The covariates' values are the rule's to judge: they may be categories."""

    table: pd.DataFrame | None  # a row for each outcome, and then any that were given for later dates
    known: list[Any]  # the columns that are known ahead

    @classmethod
    def of(cls, covariates: Any, known_ahead: Any, index: pd.Index, horizon: int) -> Outlook:
        if covariates is None:
            if known_ahead is not None and known_ahead is not False:
                raise InputError("known_ahead names covariates; pass them as covariates= too.")
            return cls(None, [])
        table = _aligned(covariates, index, 0 if known_ahead is None else horizon - 1)
        return cls(table, known_among(known_ahead, table.columns))

    def reach(self, row: int, horizon: int) -> int:
        """The horizon, ending early if what is known ahead runs out."""
        return min(horizon, len(self.table) - row) if self.known and self.table is not None else horizon

    def at(self, row: int, horizon: int) -> pd.DataFrame | None:
        if self.table is None:
            return None
        if horizon == 1 or not self.known:
            return self.table.iloc[: row + 1]
        return pd.concat([self.table.iloc[: row + 1], self.table.iloc[row + 1 : row + horizon][self.known]])


def known_among(known_ahead: Any, names: pd.Index) -> list[Any]:
    """The covariates that `known_ahead` names."""
    if isinstance(known_ahead, bool | np.bool_ | None):
        return names.tolist() if known_ahead else []
    given = pd.Index(list(known_ahead) if pd.api.types.is_list_like(known_ahead) else [known_ahead])
    check_labels(given, names, "known_ahead", partial=True)
    return given.unique().tolist()


def _aligned(covariates: Any, index: pd.Index, more: int) -> pd.DataFrame:
    """The covariates of exactly these rows, and of up to `more` that follow them."""
    labels = index.append(following_labels(index, more)) if more else index
    if not isinstance(covariates, pd.DataFrame | pd.Series):
        array = as_array(covariates, "covariates")
        if array.ndim not in (1, 2) or len(array) < len(index):
            raise InputError(f"covariates needs a row for each of {len(index)} outcomes, not {array.shape}.")
        return pd.DataFrame(array[: len(labels)], labels[: len(array)])
    check_unique(covariates.index, "the dates of covariates")
    check_shifted(covariates)
    if early := marked_returns(covariates, unshifted=True):
        raise InputError(
            f"The covariates {listing(early)} are returns of the row that they would decide. Lag them, as "
            "with shift(1).dropna(). If they are known by then, declare that with covariates.attrs.clear()."
        )
    positions = comparable(covariates.index, index).get_indexer(labels)
    if (absent := positions[: len(index)] < 0).any():
        raise InputError(
            f"covariates lacks the rows {listing(map(row_name, index[absent]))}. Index it like the "
            "outcomes (with the same time zone), or drop those outcomes."
        )
    given = np.logical_and.accumulate(positions >= 0)
    table = pd.DataFrame(covariates).iloc[positions[given]].set_axis(labels[given])
    table.attrs = {}  # they need no check on each date
    return table
