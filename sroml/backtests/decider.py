"""What the driver asks of a rule, and what it lets a rule see."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sroml.core.declaration import Declaration


@dataclass(frozen=True, eq=False)
class Situation:
    """All that is known when one date is decided.

    Attributes:
        date: The label of the first row that the decision earns.
        history: Every earlier row of outcomes, with all the columns. It is NaN outside an asset's life.
        covariates: The covariates of those rows and of `date` itself, or None. Where some are known ahead,
            it goes on to the end of the horizon, with NaN for the others.
        assets: The columns that can be held.
        horizon: The number of rows that the decision is meant to be held for.
        holdings: The weights before trading, over all the columns. None unless the rule needs them.
    """

    date: Any
    history: pd.DataFrame
    covariates: pd.DataFrame | None
    assets: pd.Index
    horizon: int
    holdings: pd.Series | None = None


@dataclass(frozen=True, eq=False)
class Choice:
    """One date's decision, and optionally the solution behind it.

    A Series or dict is matched by name, and a label left out is zero. An array is in the order of the
    situation's `assets` (or of the rule's `labels`, if it has its own).
    """

    decision: Any
    solution: Any = None


class Decider(Declaration):
    """All of a `Rule` that the driver calls."""

    @property
    def portfolio(self) -> bool:
        """Whether decisions are weights that earn the outcomes as returns. If not, `score` is required."""
        return True

    @property
    def needs_holdings(self) -> bool:
        """Whether a decision depends on the current holdings, so that dates must come one at a time."""
        return False

    @property
    def least_history(self) -> int:
        """The number of outcomes that an asset must have shown before it can be held."""
        return 1

    @property
    def horizon(self) -> int | None:
        """The rows that each decision is for, if those are not the rows until the next one."""
        return None

    def total(self, outcomes: np.ndarray, rows: int) -> np.ndarray:
        """For a rule that is no portfolio: the outcome of this many rows, at the pace of those given."""
        return outcomes.mean(0) * rows

    def labels(self, columns: pd.Index) -> pd.Index:
        """The labels of a decision. Only a rule that is no portfolio may differ from the outcomes."""
        return columns

    def cost_rates(self, labels: pd.Index) -> Any:
        """The costs that a portfolio pays when the backtest is given none."""
        return 0

    def refitted(self, situation: Situation) -> Decider:
        """The rule that decides from this date until the next refit."""
        return self

    def decide(self, situations: Sequence[Situation]) -> Iterable[Choice]:
        """One choice for each situation, in order. Each choice must rest on its own situation alone."""
        raise NotImplementedError(f"{type(self).__name__} must define decide(situations).")

    def score(self, decisions: pd.DataFrame, outcomes: pd.DataFrame, holdings: pd.DataFrame) -> Any:
        """Each row's realised loss before costs, which the driver adds. None takes minus the net return.

        The tables share their rows. `holdings` is what was held before trading, and `outcomes` is zero
        outside an asset's life. A rule that is no portfolio gets a row for each decision, with the total
        outcomes of its horizon.
        """
        return None
