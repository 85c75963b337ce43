"""Downloads from FRED."""

from typing import Any

import pandas as pd


def read_fred(path: Any) -> pd.Series:
    """One FRED series, by date. Missing observations are NaN."""
    table = pd.read_csv(path, index_col=0, parse_dates=True, na_values=".")
    return table.iloc[:, 0].astype(float).sort_index().rename_axis("date")
