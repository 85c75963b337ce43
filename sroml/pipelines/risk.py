"""Risk models, and the firms that can be held in a month."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sroml.core.declaration import Declaration
from sroml.core.errors import InputError, check_count, check_number
from sroml.core.halts import without_halts
from sroml.core.labels import as_history
from sroml.data.panel import Panel
from sroml.decisions.allocation import FactorCovariance


class RiskModel(Declaration):
    """A covariance from the last `window` months. A new model subclasses this and writes `estimate`.

    A firm can be held once it has a return in each of those months, or in all but `gaps` of them. Months in
    which its price stood still are filled with what it might have earned, so a halt does not look safe.
    """

    window: int = 60
    gaps: int = 0

    def _check(self) -> None:
        check_count(self.window, f"{type(self).__name__}'s window", least=2)
        check_count(self.gaps, f"{type(self).__name__}'s gaps", least=0, most=self.window - 2)

    def estimate(self, history: pd.DataFrame) -> FactorCovariance | pd.DataFrame:
        """From `window` rows of returns, oldest first, with NaN in the gaps."""
        raise NotImplementedError

    def __call__(self, returns: Any) -> pd.DataFrame:
        """The covariance after the last row of a table of returns."""
        table = as_history(returns, "returns", gaps=self.gaps > 0)
        history = pd.DataFrame(without_halts(table.to_numpy()), table.index, table.columns).iloc[
            -self.window :
        ]
        if history.count().min() < self.window - self.gaps:
            raise InputError(
                f"{self!r} needs {self.window - self.gaps} rows of returns, and {history.count().idxmin()!r} "
                f"has {history.count().min()}. Give more history, or shorten the window."
            )
        return as_frame(self.estimate(history))


class EWMACovariance(RiskModel):
    """The exponentially weighted covariance, shrunk to its diagonal.

    Args:
        window: The months used, which is also the history that a firm needs to be held.
        gaps: How many of those a firm may lack. Its variance then comes from the months that it has.
        decay: Each month's weight against the next one's.
        shrinkage: The share taken off every covariance between two firms.
        ridge: Added to every variance.
    """

    decay: float = 0.94
    shrinkage: float = 0.1
    ridge: float = 1e-6

    def _check(self) -> None:
        super()._check()
        check_number(self.decay, "EWMACovariance's decay", least=0, strict=True)
        check_number(self.decay, "EWMACovariance's decay", most=1)
        check_number(self.shrinkage, "EWMACovariance's shrinkage", least=0, most=1)
        check_number(self.ridge, "EWMACovariance's ridge", least=0)

    def estimate(self, history: pd.DataFrame) -> FactorCovariance:
        returns = history.to_numpy()
        weights = self.decay ** np.arange(len(returns))[::-1, None] * ~np.isnan(returns)
        weights, returns = weights / weights.sum(0), np.nan_to_num(returns)
        deviations = np.sqrt(weights) * (returns - (weights * returns).sum(0))
        diagonal = self.shrinkage * np.square(deviations).sum(0) + self.ridge
        return FactorCovariance(diagonal, np.sqrt(1 - self.shrinkage) * deviations, history.columns)


def as_frame(covariance: FactorCovariance | pd.DataFrame) -> pd.DataFrame:
    return covariance.to_frame() if isinstance(covariance, FactorCovariance) else covariance


@dataclass(frozen=True)
class Universe:
    """The firms that can be held in one month. Nothing after that month bears on who is in it."""

    panel: Panel
    risk: RiskModel
    month: int  # a place in `panel.rows.months`
    rows: np.ndarray  # the firms' rows

    @classmethod
    def of(cls, panel: Panel, risk: RiskModel, month: int) -> Universe:
        span = panel.rows.span(month)
        past = panel.rows.scored[panel.rows.scored < month][-risk.window :]
        known = (~np.isnan(panel.rows.returns[np.ix_(past, panel.rows.asset[span])])).sum(0)
        return cls(panel, risk, month, span.start + np.flatnonzero(known >= risk.window - risk.gaps))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def columns(self) -> np.ndarray:
        """The firms' places in `panel.rows.assets`."""
        return self.panel.rows.asset[self.rows]

    @property
    def assets(self) -> pd.Index:
        return self.panel.rows.assets[self.columns]

    @property
    def outcome(self) -> np.ndarray | None:
        """The returns that followed, or None if there are none yet. A firm that left counts as cash."""
        if self.month not in self.panel.rows.scored:
            return None
        return np.nan_to_num(self.panel.rows.returns[self.month, self.columns])

    def covariance(self) -> FactorCovariance | pd.DataFrame:
        rows, risk_free = self.panel.rows, self.panel.risk_free
        known = rows.scored[rows.scored < self.month]  # a halt may be longer than the window
        excess, earned = rows.returns[np.ix_(known, self.columns)], rows.months[known] + 1
        # A halt shows as equal returns only before the risk-free rate is taken off.
        total = excess if risk_free is None else excess + risk_free.reindex(earned).to_numpy()[:, None]
        earlier, recent = np.split(total, [-self.risk.window])
        filled = excess[len(earlier) :] + (without_halts(recent, earlier) - recent)
        return self.risk.estimate(pd.DataFrame(filled, earned[len(earlier) :], self.assets))


def too_little_history(risk: RiskModel, when: str) -> InputError:
    return InputError(
        f"No firm can be held in {when}: {risk!r} needs returns in {risk.window - risk.gaps} of the "
        f"{risk.window} months before. Use later months, or a shorter window or more gaps in the risk model."
    )
