"""Backtests over a panel of firms: who can be held, and what the summary says of the forecasts."""

from typing import Any

import numpy as np
import pandas as pd

from sroml.backtests import Backtest, Rule, walk_forward
from sroml.core.errors import warn
from sroml.core.labels import check_labels, keep_labels
from sroml.data.panel import Panel
from sroml.pipelines.risk import RiskModel, Universe, too_little_history


def walk(rule: Rule, panel: Panel, tradable: pd.DataFrame, **options: Any) -> Backtest:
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


def tradable_firms(panel: Panel, risk: RiskModel) -> tuple[Panel, pd.DataFrame]:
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


def overlap_notes(panel: Panel, trained_on: pd.Index, validated_on: pd.Index) -> tuple[str, ...]:
    """What the predictor knew of these months. It warns where training saw them or their future."""
    notes = []
    if trained := panel.months.isin(trained_on).sum():
        notes.append(f"{trained} of these months trained the predictor, so the result flatters it.")
    elif earlier := (panel.months < trained_on[-1]).sum():
        notes.append(
            f"{earlier} of these months precede training months, so the predictor knew their future."
        )
    if notes:
        warn(f"{notes[0]} Backtest the months after {trained_on[-1]}.")
    if validated := panel.months.isin(validated_on).sum():
        notes.append(f"{validated} of these months validated the predictor, so they are no clean test.")
    return tuple(notes)


def accuracy(fits: list[tuple[pd.DataFrame, float]], panel: Panel) -> dict[str, float]:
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


def breadth(result: Backtest) -> dict[str, float]:
    return {"effective_holdings": float((1 / result.decisions.pow(2).sum(axis=1)).replace(np.inf, 0).mean())}
