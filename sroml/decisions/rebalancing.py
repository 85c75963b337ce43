"""When a limit on turnover gives way in a backtest, which cannot stop to ask."""

from typing import Any

import numpy as np
import pandas as pd

from sroml.core.errors import warn
from sroml.core.labels import row_name
from sroml.decisions.feasible_sets import FeasibleSet
from sroml.decisions.projection import closest, project
from sroml.decisions.region import Distance, Region
from sroml.decisions.standard_sets import Turnover


def within_reach(
    limits: FeasibleSet, holdings: pd.Series, date: Any, barred: tuple[Any, ...] = ()
) -> FeasibleSet:
    """The limits, with `Turnover` waived for a first purchase, and widened if the others demand it."""
    turnovers = [member for member in limits.members if isinstance(member, Turnover)]
    if not turnovers:
        return limits
    others, tightest = limits.for_new_portfolio(), min(turnovers, key=lambda turnover: turnover.limit)
    if not holdings.any():
        return others
    needed = _least_turnover(others.region(holdings.index).without(barred), holdings.to_numpy())
    if needed <= tightest.limit + 1e-12:
        return limits
    warn(f"On {row_name(date)} the other limits needed a turnover of {needed:.4g}, so {tightest!r} gave way.")
    return others & Turnover(needed * (1 + 1e-6))


def _least_turnover(region: Region, holdings: np.ndarray) -> float:
    """The least Σ|Δw| that leads from the holdings into the region, leaving aside its cardinality."""
    if (inside := project(region, holdings)) is None:
        return 0.0
    turnover = Distance(np.ones(len(holdings)), holdings)
    return turnover(closest(region, turnover, inside))
