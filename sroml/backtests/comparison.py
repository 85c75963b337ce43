"""Setting results side by side."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from sroml.core.errors import InputError, check_kind, listing


def compare(results: Mapping[Any, Any]) -> pd.DataFrame:
    """One table for several named results of one kind, such as backtests or explanations."""
    check_kind(results, "compare's argument", Mapping, '{"robust": backtest, "equal": other}')
    kinds = {type(result) for result in results.values()}
    methods = {getattr(kind, "side_by_side", None) for kind in kinds}
    if len(methods) != 1 or (side_by_side := methods.pop()) is None:
        found = listing(sorted(kind.__name__ for kind in kinds)) or "nothing"
        raise InputError(f"compare needs results of one kind, such as all backtests, but was given {found}.")
    return side_by_side(results)
