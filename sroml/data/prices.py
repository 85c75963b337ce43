"""Price files, and the returns that they imply."""

from typing import Any

import pandas as pd

from sroml.core.labels import as_history


def read_prices(path: Any) -> pd.DataFrame:
    """Prices, as dates × assets."""
    return pd.read_csv(path, index_col=0, parse_dates=True).sort_index().rename_axis("date")


def to_returns(prices: Any) -> pd.DataFrame:
    """Simple returns as fractions, indexed by the period earned. The first row has none, and is dropped.

    A return is NaN where either of its prices is missing: nothing is filled.
    """
    table = as_history(prices, "prices", gaps=True)
    return (table / table.shift() - 1).iloc[1:]
