"""Calm and stressed months, to train a pair of pipelines on."""

from typing import Any

import numpy as np
import pandas as pd

from sroml.core.errors import InputError, check_kind, check_number, listing
from sroml.core.frames import takes_polars
from sroml.core.labels import as_history
from sroml.core.months import as_months
from sroml.data.panel import Panel

_SIGNS = pd.Series({"dfy": 1, "svar": 1, "tms": -1})


@takes_polars
def calm_and_stress(macro: Panel | pd.DataFrame, quantile: float = 0.67) -> tuple[pd.Series, pd.Series]:
    """Two masks for `fit(months=...)`: the calmest months, and equally many stressed ones.

    A month is stressed if z(dfy) + z(svar) − z(tms) lies above its `quantile`. Pass the training panel, or
    the macro table of its months, so that later data play no part.
    """
    check_number(quantile, "quantile", least=0.5, most=1)
    table: Any = macro.states if isinstance(macro, Panel) else macro
    check_kind(table, "calm_and_stress' macro", pd.DataFrame, "a Panel or its macro table")
    if len(absent := _SIGNS.index.difference(table.columns)):
        raise InputError(
            f"calm_and_stress needs the macro variables {listing(absent)}. Or make your own mask."
        )
    table = as_history(table[_SIGNS.index].set_axis(as_months(table.index, "The index of macro")), "macro")
    scores = ((table - table.mean()) / table.std()).replace([np.inf, -np.inf], 0).fillna(0) @ _SIGNS
    stress = scores > scores.quantile(quantile)
    return (scores.rank(method="first") <= stress.sum()).rename("calm"), stress.rename("stress")
