"""The heat map of one behaviour over many months."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sroml.core.labels import row_name
from sroml.reports import style
from sroml.reports.style import BLUE, INK, RED, caption, legend, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_VARIABLES = 24


def heat_map(table: pd.DataFrame) -> Figure:
    """One map for each pipeline, from the tidy table of many anchors."""
    groups = list(table.groupby("pipeline", sort=False, dropna=False))
    months = pd.Index(table.month.unique()).sort_values()
    strength = table.from_prior.abs().groupby(table.variable, sort=False).mean()
    variables = strength.nlargest(_MOST_VARIABLES).index
    usual = table.from_prior[table.verdict != "unreachable"]  # chasing a ceiling gives extreme shifts
    limit = max((usual if len(usual) else table.from_prior).abs().quantile(0.99), 0.5)  # noise stays pale
    events = bool(table.verdict.notna().any())
    heights = [0.8 + 0.22 * len(variables), 1.2][: 1 + events]
    figure = style.blank_figure(height=sum(heights) * len(groups) + 0.4)
    grid = figure.subplots(
        len(heights) * len(groups), sharex=True, squeeze=False, height_ratios=heights * len(groups)
    )
    for (pipeline, rows), (axes, *below) in zip(groups, grid.reshape(len(groups), -1), strict=True):
        shifts = rows.pivot(index="variable", columns="month", values="from_prior").reindex(
            variables, columns=months
        )
        image = axes.imshow(
            shifts, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="none"
        )
        figure.colorbar(image, cax=axes.inset_axes((1.02, 0, 0.02, 1))).set_label(
            "standard deviations", fontsize=9
        )
        style.tidy(axes).grid(False)
        axes.set_yticks(range(len(variables)), [plain(name, 20) for name in variables])
        caption(axes, "Shift from the prior" + (f": {plain(pipeline)}" if pipeline != "" else ""))
        facts = rows.drop_duplicates("month").set_index("month").reindex(months)
        for place in np.flatnonzero(facts.verdict == "unreachable"):
            axes.axvspan(place - 0.5, place + 0.5, facecolor="none", edgecolor=INK, hatch="////", linewidth=0)
        for place in np.flatnonzero(facts.passed.eq(False)):
            axes.axvspan(place - 0.5, place + 0.5, facecolor="white", alpha=0.7, linewidth=0)
        for strip in below:
            _probabilities(style.tidy(strip), facts)
    ticks = np.arange(len(months))[:: math.ceil(len(months) / 9)]
    grid[-1, 0].set_xticks(ticks, [plain(row_name(month), 12) for month in months[ticks]])
    return figure


def _probabilities(axes: Axes, facts: pd.DataFrame) -> None:
    probability = facts.probability.where(facts.probability > 0).to_numpy(float)
    entries: dict[str, Any] = {"probability": axes.plot(probability, ".-", color=BLUE, linewidth=0.8)[0]}
    if np.isfinite(probability).any():
        axes.set_yscale("log")
        axes.set_ylim(10 ** np.floor(np.log10(np.nanmin(probability)) - 0.3), 1.5)
        axes.minorticks_off()
    marks = {
        "unreachable": (facts.verdict == "unreachable", "x", INK),
        "gates failed": (facts.passed.eq(False), "v", RED),
    }
    for name, (chosen, marker, colour) in marks.items():
        if len(places := np.flatnonzero(chosen)):
            floor = np.full(len(places), 0.08)
            entries[name] = axes.plot(
                places, floor, marker, color=colour, ms=4, transform=axes.get_xaxis_transform()
            )[0]
    legend(axes, entries)
