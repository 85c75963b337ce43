"""Characteristics and the macro state in, a portfolio out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from sroml.backtests import Backtest, Choice, EqualWeight, Rule, Situation
from sroml.core.declaration import Declaration
from sroml.core.errors import InputError, check_count, check_kind, listing
from sroml.core.labels import as_vector, check_unique
from sroml.core.months import as_months
from sroml.data.panel import Panel
from sroml.decisions.standard_losses import risk_aversion
from sroml.pipelines import walking
from sroml.pipelines.allocating import check_firms, check_problem, layer_for
from sroml.pipelines.examples import CHUNK, Inputs, interact
from sroml.pipelines.networks import TorchPredictor
from sroml.pipelines.policies import PipelinePolicy
from sroml.pipelines.predictors import Predictor, Regressor
from sroml.pipelines.risk import EWMACovariance, RiskModel, Universe, as_frame, too_little_history
from sroml.pipelines.training import PredictThenOptimize, Task, Training
from sroml.problems.problem import DecisionProblem

_LEAST_MONTHS = 12
_HELD_OUT = 0.2  # the share of training months that validate, when no others are given


class Pipeline(Declaration):
    """A predictor of returns, a risk model and an allocation problem.

    Args:
        predictor: `MLP()`, `BoostedTrees()`, any torch module or any scikit-learn regressor. It sees the
            features (c, c ⊗ m), for a firm's ranks c and the standardised macro state m.
        problem: A `DecisionProblem` whose loss is `MeanVariance`, with or without `TransactionCost`.
        risk: The covariance model, which also says how much history a firm needs to be held.
        training: `PredictThenOptimize()` or `PredictAndOptimize(objective)`.

    Once fitted, `model` is the trained predictor, and `trained_on` and `validated_on` are its months.
    """

    predictor: Any
    problem: DecisionProblem
    risk: RiskModel = EWMACovariance()
    training: Training = PredictThenOptimize()
    model: Any = field(default=None, init=False, repr=False)
    inputs: Any = field(default=None, init=False, repr=False)
    trained_on: Any = field(default=None, init=False, repr=False)
    validated_on: Any = field(default=None, init=False, repr=False)
    masked: bool = field(default=False, init=False, repr=False)
    seed: int = field(default=0, init=False, repr=False)

    def _check(self) -> None:
        self._set(predictor=_as_predictor(self.predictor))
        check_problem(self.problem)
        check_kind(self.risk, "Pipeline's risk", RiskModel, "sr.EWMACovariance()")
        check_kind(self.training, "Pipeline's training", Training, "sr.PredictAndOptimize()")
        self.training.check(self.predictor)

    def fit(
        self,
        panel: Panel,
        validation: Panel | None = None,
        *,
        months: Any = None,
        seed: int = 0,
        progress: bool = True,
    ) -> Self:
        """A pipeline trained on the panel's decision months.

        Args:
            validation: Other months, which stop the training. By default the last fifth of `panel`'s.
            months: Train only on these of `panel`'s months: a boolean Series by month, one boolean for each
                of `panel.months`, or a list of months. The risk model still sees them all.
        """
        check_count(seed, "seed", least=0)
        train = _scored_months(panel, "The training panel", months)
        if len(train) < _LEAST_MONTHS:
            raise InputError(
                f"Training needs {_LEAST_MONTHS} months with targets, not {len(train)}. Give more."
            )
        held = None if validation is None else (validation, _scored_months(validation, "validation", None))
        if held is None and self.predictor.stops_early:
            train, last = np.split(train, [round((1 - _HELD_OUT) * len(train))])
            held = (panel, last)
        trained_on = panel.rows.months[train]
        validated_on = held[0].rows.months[held[1]] if held else trained_on[:0]
        if len(shared := trained_on.intersection(validated_on)):
            raise InputError(
                f"validation shares {listing(shared)} with the training panel. Give it other months, "
                "as in fit(panel[:'2005'], validation=panel['2006':'2015'])."
            )
        inputs = Inputs.learn(panel, train)
        inputs.check(validation or panel)
        check_firms(self.problem, panel.rows.assets)
        if len(universe := Universe.of(panel, self.risk, train[-1])):
            layer_for(self.problem, universe)  # limits that cannot be met are refused before the work
        task = Task(self.problem, self.risk, inputs, (panel, train), held, seed, progress)
        return self._with(
            model=self.training.fit(self.predictor, task),
            inputs=inputs,
            trained_on=trained_on,
            validated_on=validated_on,
            masked=months is not None,
            seed=seed,
        )

    def with_problem(self, problem: DecisionProblem) -> Self:
        """The same trained predictor in front of another allocation problem."""
        check_problem(problem)
        return self._with(problem=problem)

    def at(self, panel: Panel, month: Any, *, holdings: Any = None) -> PipelinePolicy:
        """The portfolio as a function of the macro state, with all else frozen at one decision month.

        `holdings` are the weights that costs and turnover count from. Without them the portfolio is new.
        """
        self._check_ready(panel)
        universe = Universe.of(panel, self.risk, panel.locate(month))
        month = panel.rows.months[universe.month]
        if not len(universe):
            raise too_little_history(self.risk, str(month))
        if holdings is not None:
            labels = panel.rows.assets if isinstance(holdings, pd.Series | Mapping) else universe.assets
            holdings = pd.Series(as_vector(holdings, "holdings", labels, missing=0), labels)
        layer, assets = layer_for(self.problem, universe, holdings), universe.assets
        ranks = self.inputs.ranks(panel, universe.rows).double().numpy()
        return PipelinePolicy(
            outcome=None if universe.outcome is None else pd.Series(universe.outcome, assets),
            covariance=as_frame(layer.covariance),
            variables=self.inputs.variables,
            labels=assets,
            risk_aversion=risk_aversion(self.problem.loss),
            differentiable=self.model.differentiable,
            model=self.model,
            inputs=self.inputs,
            layer=layer,
            ranks=pd.DataFrame(ranks, assets, list(self.inputs.characteristics)),
            state=panel.macro.loc[month, self.inputs.variables],
            absent=panel.rows.assets.difference(assets),
        )

    def forecast(self, panel: Panel) -> pd.DataFrame:
        """Next month's forecast excess return, as decision month × asset; NaN where a firm has no row."""
        self._check_ready(panel)
        rows, states = panel.rows, self.inputs.states(panel)
        forecasts = np.full(rows.returns.shape, np.nan)
        size = max(1, CHUNK // (len(self.inputs.characteristics) * (1 + states.shape[1])))
        for start in range(panel.span.start, panel.span.stop, size):
            part = np.arange(start, min(start + size, panel.span.stop))
            features = interact(self.inputs.ranks(panel, part).double(), states[rows.month[part]])
            with torch.no_grad():
                forecasts[rows.month[part], rows.asset[part]] = self.model.predict(features).numpy()
        return pd.DataFrame(forecasts, rows.months, rows.assets).loc[panel.months, panel.assets]

    def backtest(
        self,
        panel: Panel,
        *,
        rebalance: int | str = 1,
        refit: int | str | None = None,
        holdings: Any = None,
        costs: Any = None,
        progress: bool = True,
    ) -> Backtest:
        """Decide each of the panel's months, from the first in which a firm can be held.

        The result is indexed by the month earned. Its summary adds the forecasts' R² against zero
        (`r2_zero`) and against the training mean (`r2_mean`), and the mean `effective_holdings`.

        Args:
            rebalance: The months between decisions, or "quarter" or "year".
            refit: The same, for training afresh on all earlier months. By default the fit stays as it is.
            holdings: The weights held at the start.
            costs: The cost of trading one unit of wealth. By default, the problem's `TransactionCost`.
        """
        self._check_ready(panel)
        options = {"rebalance": rebalance, "holdings": holdings, "costs": costs, "progress": progress}
        if refit is not None and self.masked:
            raise InputError(
                "This pipeline was trained on chosen months, which a refit would ignore. Drop refit=."
            )
        panel, tradable = walking.tradable_firms(panel, self.risk)
        notes = walking.overlap_notes(panel, self.trained_on, self.validated_on) if refit is None else ()
        rule = _PipelineRule(self, panel, [])
        result = walking.walk(rule, panel, tradable, refit=refit, **options)
        statistics = walking.accuracy(rule.forecasts, panel) | walking.breadth(result)
        return result.annotated(statistics=statistics, notes=notes)

    def equal_weight(self, panel: Panel, *, costs: Any = None) -> Backtest:
        """The benchmark for `backtest`: equal weights on the same firms and months, at the same costs."""
        check_kind(panel, "panel", Panel, "sr.Panel(firms, macro, ...)")
        panel, tradable = walking.tradable_firms(panel, self.risk)
        costs = _PipelineRule(self, panel, []).cost_rates(panel.assets) if costs is None else costs
        result = walking.walk(EqualWeight(), panel, tradable, costs=costs)
        return result.annotated(statistics=walking.breadth(result))

    def __repr__(self) -> str:
        if self.model is None:
            return super().__repr__()
        first, last = self.trained_on[[0, -1]]
        return f"{super().__repr__()}, trained on {len(self.trained_on)} months from {first} to {last}"

    def _check_ready(self, panel: Panel) -> None:
        if self.model is None:
            raise InputError("This pipeline is not fitted. Use the new one that pipeline.fit(panel) returns.")
        check_kind(panel, "panel", Panel, "sr.Panel(firms, macro, ...)")
        self.inputs.check(panel)
        check_firms(self.problem, panel.rows.assets)


class _PipelineRule(Rule):
    """A pipeline as a rule that the backtest's driver can walk forward."""

    pipeline: Pipeline
    panel: Panel
    forecasts: Any  # a list shared with the refitted rules. Each adds its forecasts and its training mean.

    @property
    def needs_holdings(self) -> bool:
        return self.pipeline.problem.needs_holdings

    def cost_rates(self, labels: pd.Index) -> np.ndarray:
        return self.pipeline.problem.loss.among(labels, self.panel.rows.assets).paid_rates(labels)

    def refitted(self, situation: Situation) -> Rule:
        past = self.panel.before(situation.date - 1)
        pipeline = self.pipeline.fit(past, seed=self.pipeline.seed, progress=False)
        return self._with(pipeline=pipeline, panel=self.panel[situation.date - 1 :])

    def decide(self, situations: Sequence[Situation]) -> Iterator[Choice]:
        for situation in situations:
            month = situation.date - 1
            universe = Universe.of(self.panel, self.pipeline.risk, self.panel.locate(month))
            layer = layer_for(self.pipeline.problem, universe, situation.holdings, walking=True)
            yield Choice(layer(self._forecasts.loc[month].reindex(universe.assets).to_numpy()))

    @cached_property
    def _forecasts(self) -> pd.DataFrame:
        self.forecasts.append((self.pipeline.forecast(self.panel), self.pipeline.inputs.mean_return))
        return self.forecasts[-1][0]

    def __repr__(self) -> str:
        return repr(self.pipeline)


def _as_predictor(predictor: Any) -> Predictor:
    if isinstance(predictor, type):
        raise InputError(f"Pipeline's predictor is the class {predictor.__name__}; call it, as in sr.MLP().")
    if isinstance(predictor, Predictor):
        return predictor
    if isinstance(predictor, torch.nn.Module):
        return TorchPredictor(predictor)
    return Regressor(predictor)


def _scored_months(panel: Panel, name: str, chosen: Any) -> np.ndarray:
    """The places in `panel.rows.months` of the chosen decision months that have targets."""
    check_kind(panel, name, Panel, "panel[:'2005']")
    places = np.arange(*panel.window)
    places = np.intersect1d(places if chosen is None else places[_mask(chosen, panel)], panel.rows.scored)
    if not len(places):
        among = "" if chosen is None else " among those that months= selects"
        raise InputError(f"{name} has no month with a target{among}. It is {panel!r}.")
    return places


def _mask(chosen: Any, panel: Panel) -> np.ndarray:
    if not pd.api.types.is_list_like(chosen):
        raise InputError(f"months must be a boolean mask or a list of months, not {chosen!r}.")
    values = pd.Series(chosen) if np.ndim(chosen) == 1 else None
    if values is None or not pd.api.types.is_bool_dtype(values):
        return panel.months.isin(as_months(list(chosen), "months, unless it is a boolean mask,"))
    if isinstance(chosen, pd.Series):
        months = as_months(chosen.index, "The index of months")
        check_unique(months, "the dates of months")
        return panel.months.isin(months[chosen.to_numpy(dtype=bool, na_value=False)])
    if len(values) != len(panel):
        raise InputError(
            f"months has {len(values)} entries; give one for each of {len(panel)} training months."
        )
    return values.to_numpy(dtype=bool)
