"""Rules that take one line: equal weight, minimum variance and any function of the past."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sroml.backtests.decider import Choice, Situation
from sroml.backtests.rule import Rule
from sroml.backtests.scoring import less_costs
from sroml.core.declaration import brief
from sroml.core.errors import InputError, check_count, check_kind
from sroml.core.halts import without_halts
from sroml.decisions import AllocationLayer, FeasibleSet, MeanVariance, Simplex
from sroml.decisions.losses import as_loss
from sroml.decisions.rebalancing import within_reach

_DRAWS = 1000  # as many as a solve shows a user's loss by default


class Baseline(Rule):
    """A rule that decides each date by itself. Its `loss`, if any, scores it and sets its default costs."""

    loss: Any = dataclasses.field(default=None, kw_only=True)

    def _check(self) -> None:
        if self.loss is not None:
            self._set(loss=as_loss(self.loss))

    def choose(self, situation: Situation) -> Any:
        """One date's decision."""
        raise NotImplementedError

    def decide(self, situations: Sequence[Situation]) -> Iterator[Choice]:
        return (Choice(self.choose(situation)) for situation in situations)

    def cost_rates(self, labels: pd.Index) -> Any:
        return 0 if self.loss is None else self.loss.paid_rates(labels)

    def score(self, decisions: pd.DataFrame, outcomes: pd.DataFrame, holdings: pd.DataFrame) -> Any:
        if self.loss is None:
            return None
        loss = less_costs(self.loss) if self.portfolio else self.loss
        return loss.realised(decisions, outcomes, holdings, _DRAWS)


class EqualWeight(Baseline):
    """The same weight in every asset that can be held."""

    @property
    def least_history(self) -> int:
        return 0

    def choose(self, situation: Situation) -> np.ndarray:
        return np.full(len(situation.assets), 1 / len(situation.assets))


class MinimumVariance(Baseline):
    """The feasible weights with the least sample variance over the last `window` rows (None for all).

    A new asset joins once it has half as many of those rows as the oldest has. The covariance is then
    taken over the rows that all share. A halted asset counts with the risk that it had while it traded.
    """

    feasible_set: FeasibleSet = Simplex()
    window: int | None = 252

    def _check(self) -> None:
        super()._check()
        check_kind(self.feasible_set, "MinimumVariance's feasible_set", FeasibleSet, "sr.Simplex(upper=0.2)")
        if self.window is not None:
            check_count(self.window, "MinimumVariance's window", least=2)

    @property
    def needs_holdings(self) -> bool:
        return any(member.needs_holdings for member in self.feasible_set.members)

    @property
    def least_history(self) -> int:
        return 2

    def choose(self, situation: Situation) -> pd.Series:
        history = situation.history[situation.assets]
        recent = pd.DataFrame(
            without_halts(history.to_numpy())[-(self.window or 0) :], columns=history.columns
        )
        counts = recent.count()
        recent = recent.loc[:, counts >= counts.max() / 2].dropna()
        assets, covariance = recent.columns, np.atleast_2d(np.cov(recent, rowvar=False))
        limits = self.feasible_set
        if len(assets) < situation.history.shape[1]:
            limits = limits.among(assets, situation.history.columns)
        holdings = None if situation.holdings is None else situation.holdings[assets]
        layer = AllocationLayer(
            MeanVariance(risk_aversion=1),
            limits if holdings is None else within_reach(limits, holdings, situation.date),
            pd.DataFrame(covariance / (covariance.diagonal().mean() or 1), assets, assets),
            holdings,
        )
        return pd.Series(np.asarray(layer(np.zeros(len(assets)))), assets)


class Strategy(Baseline):
    """Any function of the past as a rule: `function(history)` gives weights, as a Series, dict or array.

    `history` has the earlier rows of the assets that can be held. A function that has arguments named
    `holdings`, `covariates` or `date` is given those, and `horizon` too unless it has a default.
    With a loss that is not about returns, such as `Newsvendor`, the decisions are amounts in place of
    weights; `portfolio` overrides that.
    """

    function: Callable[..., Any]
    portfolio: bool = None  # type: ignore[assignment]

    def _check(self) -> None:
        super()._check()
        if not callable(self.function):
            raise InputError(f"Strategy needs a function of the history, not {brief(self.function)}.")
        if self.portfolio is None:
            self._set(portfolio=self.loss is None or any(term.portfolio for _, term in self.loss.terms))
        if not self.portfolio and self.loss is None:
            raise InputError("Strategy(portfolio=False) has no returns to be judged by; give it a loss=.")

    @property
    def needs_holdings(self) -> bool:
        return "holdings" in self._wants

    @cached_property
    def _wants(self) -> set[str]:
        arguments = inspect.signature(self.function).parameters
        own_horizon = "horizon" in arguments and arguments["horizon"].default is not inspect.Parameter.empty
        return arguments.keys() & {"holdings", "covariates", "date", *([] if own_horizon else ["horizon"])}

    def choose(self, situation: Situation) -> Any:
        known = {name: getattr(situation, name) for name in self._wants}
        if "holdings" in known:
            known["holdings"] = known["holdings"][situation.assets]
        return self.function(situation.history[situation.assets], **known)
