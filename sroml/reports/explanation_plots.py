"""The panels of an explanation, drawn from plain tables."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sroml.reports import style
from sroml.reports.style import BLUE, GREEN, GREY, INK, LIGHT, ORANGE, RED, Chart, caption, legend, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_VARIABLES = 12
_COLOURS = {"anchor": INK, "prior": ORANGE, "explanation": BLUE, "from prior": BLUE, "from anchor": GREY}


def shift(table: pd.DataFrame) -> Chart:
    shown = table.head(_MOST_VARIABLES).iloc[:, ::-1].rename(columns=lambda name: name.replace("_", " "))

    def fill(grid: list[Axes]) -> None:
        _bars(grid[0], shown)
        grid[0].axhline(0, color=GREY, linewidth=0.8)
        caption(grid[0], "Mean shift of each variable", y="standard deviations")

    return Chart(fill)


def regimes(table: pd.DataFrame) -> Chart:
    def fill(grid: list[Axes]) -> None:
        _bars(grid[0], table)
        style.percent_ticks(grid[0].yaxis)
        caption(grid[0], "Regime probabilities")

    return Chart(fill)


def _bars(axes: Axes, table: pd.DataFrame) -> None:
    places, width = np.arange(len(table)), 0.8 / table.shape[1]
    bars = {
        name: axes.bar(places - 0.4 + (i + 0.5) * width, table[name], width, color=_COLOURS[name])
        for i, name in enumerate(table)
    }
    labels = [plain(name, 20) for name in table.index]
    crowded = len(labels) * max(map(len, labels)) > 80
    axes.set_xticks(places, labels, rotation=30 * crowded, ha="right" if crowded else "center")
    legend(axes, bars)


def behaviour(
    values: pd.DataFrame,
    prior: pd.DataFrame,
    anchor: pd.Series | None,
    events: Sequence[tuple[str, tuple[float, float] | None]],
) -> Chart:
    def fill(grid: list[Axes]) -> None:
        entries: dict[str, Any] = {}
        for axes, name in zip(grid, values, strict=True):
            mark = math.nan if anchor is None else anchor[name]
            entries |= _histograms(axes, {"prior": prior[name], "explanation": values[name]}, mark)
            left, right = axes.get_xlim()
            for low, high in (event for owner, event in events if owner == name and event):
                if low < right and high > left:
                    entries["event"] = axes.axvspan(
                        max(low, left), min(high, right), color=GREEN, alpha=0.15, lw=0
                    )
            axes.set_xlim(left, right)
            caption(axes, plain(name, 60 // min(len(grid), 3)))
        legend(grid[min(2, len(grid) - 1)], entries)

    return Chart(fill, values.shape[1], 2.4)


def states(
    generated: pd.DataFrame, prior: pd.DataFrame, history: pd.DataFrame | None, anchor: pd.Series
) -> Chart:
    names = generated.columns[:_MOST_VARIABLES]

    def fill(grid: list[Axes]) -> None:
        entries: dict[str, Any] = {}
        for axes, name in zip(grid, names, strict=True):
            samples = {"history": history[name]} if history is not None and name in history else {}
            entries |= _histograms(
                axes, samples | {"prior": prior[name], "explanation": generated[name]}, anchor[name]
            )
            axes.locator_params(axis="x", nbins=4)
            caption(axes, plain(name, 24))
        legend(grid[min(2, len(grid) - 1)], entries)

    return Chart(fill, len(names), 1.7 if len(names) > 3 else 2.2)


def _histograms(axes: Axes, samples: Mapping[str, pd.Series], anchor: float) -> dict[str, Any]:
    """Each is scaled to its own peak, so that a narrow one does not flatten the others."""
    ends = [end for sample in samples.values() for end in sample.quantile([0.002, 0.998])]
    edges = np.histogram_bin_edges(ends, 40) if np.ptp(ends) > 1e-4 * np.abs(ends).max() else None
    edges = np.linspace(-1, 1, 42) * (abs(ends[0]) / 100 or 1) + ends[0] if edges is None else edges
    looks: dict[str, dict[str, Any]] = {
        "history": {"fill": True, "color": LIGHT},
        "prior": {"color": ORANGE, "linewidth": 1.3, "zorder": 3},
        "explanation": {"fill": True, "color": BLUE, "alpha": 0.6},
    }
    entries: dict[str, Any] = {}
    for name, sample in samples.items():
        counts = np.histogram(sample, edges)[0]
        entries[name] = axes.stairs(counts / counts.max(initial=1), edges, **looks[name])
    if not math.isnan(anchor):
        entries["anchor"] = axes.axvline(anchor, color=INK, linestyle="--", linewidth=1.1)
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    return entries


def analogues(found: pd.DataFrame, backdrop: pd.Series) -> Chart:
    def fill(grid: list[Axes]) -> None:
        axes = grid[0]
        times = style.time_axis(axes, backdrop.index)
        entries: dict[Any, Any] = {
            backdrop.name: axes.plot(times, backdrop.to_numpy(), color=GREY, linewidth=1)[0]
        }
        for date, near in found.near.items():
            at = times[backdrop.index.get_loc(date)]
            look: dict[str, Any] = (
                {"color": BLUE, "linestyle": "-"} if near else {"color": RED, "linestyle": ":"}
            )
            entries["near" if near else "not near"] = axes.axvline(at, linewidth=1.3, **look)
            place: dict[str, Any] = {
                "xycoords": ("data", "axes fraction"),
                "xytext": (2, 0),
                "textcoords": "offset points",
            }
            axes.annotate(
                plain(date), (at, 1), rotation=90, va="top", fontsize=8, color=look["color"], **place
            )
        caption(axes, "Nearest episodes in history")
        legend(axes, entries)

    return Chart(fill, height=2.4)


def traces(chains: np.ndarray, names: pd.Index) -> Chart:
    def fill(grid: list[Axes]) -> None:
        draws = np.arange(chains.shape[1])[:: max(1, chains.shape[1] // 400)]
        for place, (axes, name) in enumerate(zip(grid, names, strict=True)):
            axes.plot(draws, chains[:, draws, place].T, linewidth=0.5, alpha=0.7)
            caption(axes, f"Chains of {plain(name, 16)}", x="draw")

    return Chart(fill, len(names), 2.2)
