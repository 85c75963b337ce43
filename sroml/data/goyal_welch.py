"""The Goyal-Welch predictors of the equity premium."""

from typing import Any

import numpy as np
import pandas as pd


def read_goyal_welch(path: Any, series: str | None = None) -> Any:
    """The nine predictors by month, or one series by name, such as "risk_free"."""
    raw = pd.read_csv(path, index_col=0, thousands=",").rename(columns=str.lower)
    raw.index = pd.to_datetime(raw.index.astype(str), format="%Y%m").to_period("M").rename("month")
    raw = raw.assign(
        dp=np.log(raw["d12"] / raw["index"]),
        ep=np.log(raw["e12"] / raw["index"]),
        bm=raw["b/m"],
        tms=raw["lty"] - raw["tbl"],
        dfy=raw["baa"] - raw["aaa"],
        risk_free=raw["rfree"],
        market=raw["crsp_spvw"],
    )
    return raw[series or ["dp", "ep", "bm", "ntis", "tbl", "tms", "dfy", "svar", "infl"]].dropna()
