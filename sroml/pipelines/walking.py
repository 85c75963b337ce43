"""A pipeline as a rule that the backtest's driver can walk forward."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sroml.backtests import Backtest, Choice, EqualWeight, Rule, Situation, walk_forward
from sroml.core.errors import InputError, warn
from sroml.core.labels import check_labels, keep_labels
from sroml.data.panel import Panel
from sroml.pipelines.allocating import layer_for
from sroml.pipelines.risk import RiskModel, Universe, too_little_history

if TYPE_CHECKING:
    from sroml.pipelines.pipeline import Pipeline


class _PipelineRule(Rule):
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


def walk_pipeline(pipeline: Pipeline, panel: Panel, refit: Any, options: dict[str, Any]) -> Backtest:
    if refit is not None and pipeline.masked:
        raise InputError(
            "This pipeline was trained on chosen months, which a refit would ignore. Drop refit=."
        )
    panel, tradable = _tradable(panel, pipeline.risk)
    notes = _notes(pipeline, panel) if refit is None else ()
    rule = _PipelineRule(pipeline, panel, [])
    result = _walk(rule, panel, tradable, refit=refit, **options)
    statistics = _accuracy(rule.forecasts, panel) | _breadth(result)
    return result.annotated(statistics=statistics, notes=notes)


def walk_equal_weight(pipeline: Pipeline, panel: Panel, costs: Any) -> Backtest:
    panel, tradable = _tradable(panel, pipeline.risk)
    costs = _PipelineRule(pipeline, panel, []).cost_rates(panel.assets) if costs is None else costs
    result = _walk(EqualWeight(), panel, tradable, costs=costs)
    return result.annotated(statistics=_breadth(result))


def _walk(rule: Rule, panel: Panel, tradable: pd.DataFrame, **options: Any) -> Backtest:
    for name in options.keys() & {"costs", "holdings"}:
        if isinstance(options[name], pd.Series | dict):
            check_labels(pd.Index(options[name].keys()), panel.rows.assets, name, partial=True)
        options[name] = keep_labels(options[name], panel.assets, panel.rows.assets)
    result = walk_forward(rule, panel.returns, start=tradable.index[0], tradable=tradable, **options)
    held = result.decisions.loc[result.losses.index] != 0
    lost = int((held & panel.returns.isna()).sum().sum())
    notes = [f"{lost} times a firm was held with no return for the month; it counted as cash."] * bool(lost)
    if skipped := (panel.months[-1] - panel.months[0]).n + 1 - len(panel):
        notes.append(f"The panel has no rows for {skipped} months in this period; they were skipped.")
    return result.annotated(notes=tuple(notes))


def _tradable(panel: Panel, risk: RiskModel) -> tuple[Panel, pd.DataFrame]:
    """The panel from the first month in which a firm can be held, and who can be, by the month earned."""
    mask = np.zeros(panel.rows.returns.shape, dtype=bool)
    for month in range(*panel.window):
        mask[month, Universe.of(panel, risk, month).columns] = True
    if not mask.any():
        raise too_little_history(risk, f"any month from {panel.months[0]} to {panel.months[-1]}")
    panel = panel[panel.rows.months[mask.any(1).argmax()] :]
    table = pd.DataFrame(mask, panel.rows.months + 1, panel.rows.assets).loc[panel.months + 1, panel.assets]
    if not table.any(axis=1).all():
        raise too_little_history(risk, str(table.any(axis=1).idxmin() - 1))
    return panel, table


def _notes(pipeline: Pipeline, panel: Panel) -> tuple[str, ...]:
    notes = []
    if trained := panel.months.isin(pipeline.trained_on).sum():
        notes.append(f"{trained} of these months trained the predictor, so the result flatters it.")
        warn(f"{notes[0]} Backtest the months after {pipeline.trained_on[-1]}.")
    elif earlier := (panel.months < pipeline.trained_on[-1]).sum():
        notes.append(
            f"{earlier} of these months precede training months, so the predictor knew their future."
        )
    if validated := panel.months.isin(pipeline.validated_on).sum():
        notes.append(f"{validated} of these months validated the predictor, so they are no clean test.")
    return tuple(notes)


def _accuracy(fits: list[tuple[pd.DataFrame, float]], panel: Panel) -> dict[str, float]:
    """R² over every firm and month with a target and a forecast. Each fit stands until the next begins."""
    returns = panel.returns.set_axis(panel.months)
    forecasts, means = pd.DataFrame(np.nan, returns.index, returns.columns), pd.Series(np.nan, returns.index)
    for table, mean in fits:
        forecasts.loc[table.index, table.columns], means.loc[table.index] = table, mean
    returns = returns.where(forecasts.notna())
    error, about_zero, about_mean = (
        np.nansum(np.square(gaps.to_numpy()))
        for gaps in (returns - forecasts, returns, returns.sub(means, axis=0))
    )
    return {"r2_zero": 1 - error / about_zero, "r2_mean": 1 - error / about_mean}


def _breadth(result: Backtest) -> dict[str, float]:
    return {"effective_holdings": float((1 / result.decisions.pow(2).sum(axis=1)).replace(np.inf, 0).mean())}
