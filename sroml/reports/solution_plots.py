"""The panels of a solution. Each draws on given axes; `style.draw_panels` makes the figure."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sroml.reports import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_BARS = 20


def draw_decisions(axes: Axes, decisions: pd.DataFrame, *, weights: bool = True) -> None:
    """Bars side by side, for a table with a row an asset and columns such as "nominal" and "robust".

    Of many assets only the largest are drawn, and a note gives what the rest add up to.
    """
    sizes = decisions.abs().max(axis=1).to_numpy()
    order = np.argsort(-sizes, kind="stable")
    if len(order) > _MOST_BARS:
        order = order[: np.clip((sizes > 1e-6 * sizes.max()).sum(), 1, _MOST_BARS)]
    drawn, rest = decisions.iloc[order], decisions.drop(decisions.index[order])
    places, width = np.arange(len(drawn)), 0.8 / drawn.shape[1]
    entries = {
        name: axes.bar(places - 0.4 + (rank + 0.5) * width, values, width, color=colour)
        for rank, ((name, values), colour) in enumerate(zip(drawn.items(), cycle(style.PALETTE)))
    }
    names = [style.plain(label, 18) for label in drawn.index]
    crowded = len(names) * (max(map(len, names)) + 1) > 85
    axes.set_xticks(places, names, rotation=45 * crowded, ha="right" if crowded else "center")
    padding = max(0.6, (6 - len(drawn)) / 2)  # keeps one asset's bars from filling the panel
    axes.set_xlim(-padding, len(drawn) - 1 + padding)
    axes.axhline(0, color=style.GREY, linewidth=0.8)
    style.legend(axes, entries)
    _caption_amounts(axes, "Weights" if weights else "Decisions", _rest_note(rest, weights), weights)


def draw_loss_distributions(axes: Axes, losses: Mapping[str, Any], *, x: str = "loss in one draw") -> None:
    """Overlaid histograms of the loss in each draw, under keys such as "nominal" and "worst case"."""
    samples = {name: np.asarray(values, dtype=float).ravel() for name, values in losses.items()}
    pooled = np.concatenate(list(samples.values()))
    # A few wild draws would squeeze all the others into one bar, so the outer bins take them.
    low, high = np.quantile(pooled, [0.001, 0.999])
    margin = 1e-3 * (high - low) if high - low > 1e-9 * abs(high) else abs(high) / 10 or 1
    edges = np.linspace(low - margin, high + margin, np.clip(int(len(pooled) ** 0.5), 10, 60))
    entries = {}
    for (name, values), colour in zip(samples.items(), cycle(style.PALETTE)):
        shares = np.histogram(values.clip(low, high), edges)[0] / len(values)
        entries[name] = axes.stairs(shares, edges, fill=True, color=colour, alpha=0.35)
        axes.stairs(shares, edges, color=colour)
        axes.axvline(values.mean(), color=colour, linestyle="--", linewidth=1.2)
    style.percent_ticks(axes.yaxis)
    style.legend(axes, entries)
    style.caption(axes, "Distribution of losses", f"{x} (dashes mark the means)", "share of draws")


def draw_decision_path(
    axes: Axes, decisions: pd.DataFrame, *, weights: bool = True, rho: float | None = None
) -> None:
    """Stacked decisions, for a table with a row a radius and a column an asset. `rho` marks one radius."""
    decisions = decisions.sort_index()
    style.stack(axes, _radius_axis(axes, decisions.index, rho), decisions)
    _caption_amounts(axes, f"{'Weights' if weights else 'Decisions'} along ρ", "radius ρ", weights)


def draw_loss_path(axes: Axes, losses: pd.DataFrame, *, rho: float | None = None) -> None:
    """Lines, for a table with a row a radius and a column a loss. A column never finite is left out."""
    losses = losses.sort_index().where(np.isfinite).dropna(axis=1, how="all")
    places = _radius_axis(axes, losses.index, rho)
    looks = zip(cycle(style.PALETTE), cycle(("o-", "o-", "--")))  # a third line often lies on the second
    entries = {
        name: axes.plot(places, values, line, color=colour, markersize=4)[0]
        for (name, values), (colour, line) in zip(losses.items(), looks, strict=False)
    }
    style.legend(axes, entries)
    style.caption(axes, "Losses along ρ", "radius ρ", "loss")


def _radius_axis(axes: Axes, index: pd.Index, marked: float | None) -> np.ndarray:
    """The radii's positions. A geometric grid, which may start at zero, is spaced evenly."""
    radii = index.to_numpy(dtype=float)
    geometric = len(radii) == 1 or np.diff(radii).max() > 5 * np.diff(radii).min()
    places = np.arange(len(radii), dtype=float) if geometric else radii
    if geometric:
        every = 1 + len(radii) // 13
        axes.set_xticks(places[::every], [f"{radius:.3g}" for radius in radii[::every]])
    if marked is not None and radii[0] <= marked <= radii[-1]:
        axes.axvline(float(np.interp(marked, radii, places)), color=style.INK, linestyle=":", zorder=3)
    return places


def _rest_note(rest: pd.DataFrame, weights: bool) -> str:
    if rest.empty:
        return ""
    form = ".1%" if weights else ",.4g"
    sums = ", ".join(f"{total:{form}} {style.plain(name)}" for name, total in rest.abs().sum().items())
    return f"Not drawn: {len(rest):,} smaller ones, whose sizes add up to {sums}"


def _caption_amounts(axes: Axes, title: str, x: str, weights: bool) -> None:
    if weights:
        style.percent_ticks(axes.yaxis)
    style.caption(axes, title, x, "share of wealth" if weights else "amount")
