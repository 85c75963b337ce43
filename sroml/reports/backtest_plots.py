"""The panels of a backtest."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sroml.reports import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def draw_wealth(axes: Axes, wealth: pd.Series) -> None:
    axes.plot(style.time_axis(axes, wealth.index), wealth, color=style.BLUE, marker=_marker(wealth))
    axes.axhline(1, color=style.GREY, linewidth=0.8)
    if wealth.max() > 20 * wealth.min() > 0:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:,g}")
    axes.margins(x=0)
    style.caption(axes, "Wealth", y="value of one unit")


def draw_drawdown(axes: Axes, drawdowns: pd.Series) -> None:
    times = style.time_axis(axes, drawdowns.index)
    axes.fill_between(times, -drawdowns, color=style.RED, alpha=0.2, linewidth=0)
    axes.plot(times, -drawdowns, color=style.RED, linewidth=1, marker=_marker(drawdowns))
    axes.margins(x=0)
    style.percent_ticks(axes.yaxis)
    style.caption(axes, "Drawdown", y="below the peak")


def draw_weights(axes: Axes, weights: pd.DataFrame) -> None:
    style.stack(axes, style.time_axis(axes, weights.index), weights, step="mid")
    style.percent_ticks(axes.yaxis)
    style.caption(axes, "Weights", y="share of wealth")


def draw_losses(axes: Axes, losses: pd.Series) -> None:
    times = style.time_axis(axes, losses.index)
    (each,) = axes.plot(times, losses, color=style.GREY, linewidth=0.8, marker=_marker(losses))
    (mean,) = axes.plot(times, losses.cumsum() / np.arange(1, len(losses) + 1), color=style.BLUE)
    axes.margins(x=0)
    style.legend(axes, {"each period": each, "mean so far": mean})
    style.caption(axes, "Realised losses", y="loss")


def draw_decisions(axes: Axes, decisions: pd.DataFrame) -> None:
    style.stack(axes, style.time_axis(axes, decisions.index), decisions, step="mid")
    style.caption(axes, "Decisions", y="amount, stacked")


def _marker(values: pd.Series) -> str:
    """A line through one point would not show."""
    return "o" if len(values) == 1 else ""
