"""The look that all plots share. Nothing here touches pyplot or matplotlib's global settings."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from sroml.core.errors import check_choice
from sroml.core.labels import row_name
from sroml.core.timeline import is_dated

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

INK, GREY, LIGHT = "#1d2733", "#7b8794", "#e1e5ea"
BLUE, ORANGE, GREEN, RED = "#1f66a8", "#e08a1e", "#1b9273", "#c2423a"
PALETTE = (BLUE, ORANGE, GREEN, RED, "#7d5bb0", "#62b5e0", "#8a5a3c", "#d57fb0", "#a5ad35", "#23395b")
WIDTH = 9.0  # inches; fills the column of a report


def plain(label: Any, most: int | None = 40) -> str:
    """A user's label as matplotlib must be given it to draw it literally, cut to `most` characters."""
    text = row_name(label)
    if most is not None and len(text) > most:
        text = f"{text[: most // 2]}…{text[-(most // 2 - 1) :]}"  # labels often differ only at the end
    return text.replace("$", r"\$")


def blank_figure(height: float) -> Figure:
    """An empty figure. Pass its axes to `tidy`."""
    from sroml.reports.figure import NotebookFigure

    return NotebookFigure(figsize=(WIDTH, height), layout="constrained", facecolor="white")


class Chart(NamedTuple):
    """`draw` fills a grid of `cells` axes, three to a row, each row `height` inches tall."""

    draw: Callable[[list[Axes]], None]
    cells: int = 1
    height: float = 2.8

    @property
    def shape(self) -> tuple[int, int]:
        return math.ceil(self.cells / 3), min(self.cells, 3)


def draw_grids(panels: Mapping[str, Chart], name: str | None = None) -> Figure:
    """All the panels one above the other, or the named one alone."""
    chosen = _chosen(panels, name)
    heights = [panel.height * panel.shape[0] for panel in chosen]
    figure = blank_figure(sum(heights))
    parts = figure.subfigures(len(chosen), squeeze=False, height_ratios=heights)[:, 0]
    for panel, part in zip(chosen, parts, strict=True):
        panel.draw([tidy(part.add_subplot(*panel.shape, place + 1)) for place in range(panel.cells)])
    return figure


def draw_panels(
    panels: Mapping[str, Callable[[Axes], None]], name: str | None = None, *, height: float = 3.4
) -> Figure:
    """The same for panels with one pair of axes each, whose edges then line up."""
    chosen = _chosen(panels, name)
    figure = blank_figure(height * len(chosen))
    for draw, axes in zip(chosen, figure.subplots(len(chosen), squeeze=False).flat, strict=True):
        draw(tidy(axes))
    return figure


def _chosen(panels: Mapping[str, Any], name: str | None) -> list[Any]:
    if name is None:
        return list(panels.values())
    check_choice(name, "The panel", panels)
    return [panels[name]]


def tidy(axes: Axes) -> Axes:
    """Give axes the shared look."""
    axes.set_prop_cycle(color=PALETTE)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    axes.tick_params(color=GREY, labelcolor=INK, labelsize=9)
    axes.grid(axis="y", color=LIGHT, linewidth=0.7)
    axes.set_axisbelow(True)
    return axes


def caption(axes: Axes, title: str, x: str = "", y: str = "") -> None:
    """Set the title and the axis labels. Users' labels inside them must have passed through `plain`."""
    axes.set_title(title, loc="left", fontsize=11, fontweight="bold", color=INK)
    axes.set_xlabel(x, fontsize=9, color=INK)
    axes.set_ylabel(y, fontsize=9, color=INK)


def legend(axes: Axes, entries: Mapping[Any, Any]) -> None:
    """A legend beside the axes, from labels to artists. Unlike matplotlib's own, it keeps `_names`."""
    labels = [plain(label, 28) for label in entries]
    axes.legend(entries.values(), labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)


def percent_ticks(axis: Any) -> None:
    """Show the fractions on `axes.xaxis` or `axes.yaxis` as percentages."""
    axis.set_major_formatter(lambda value, _: f"{round(100 * value, 10) + 0:,g}%".replace("-", "−"))


def time_axis(axes: Axes, index: pd.Index) -> np.ndarray:
    """Label the x axis for these rows, and give their positions on it."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
    from matplotlib.ticker import MaxNLocator

    if is_dated(index):
        locator = AutoDateLocator(minticks=3, maxticks=9)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        dates = index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index.tz_localize(None)
        return dates.to_numpy()
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.xaxis.set_major_formatter(lambda at, _: plain(index[int(at)], 14) if 0 <= at < len(index) else "")
    return np.arange(len(index))


def stack(axes: Axes, positions: np.ndarray, table: pd.DataFrame, step: Any = None) -> None:
    """Stack the columns, with negative values below zero. Past ten, the smallest share one band."""
    sizes = table.abs().mean().to_numpy()
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    named = len(order) if len(order) <= len(PALETTE) else len(PALETTE) - 1
    bands = [(table.columns[column], [column], PALETTE[rank]) for rank, column in enumerate(order[:named])]
    if named < len(order):
        bands.append((f"{len(order) - named} others", list(order[named:]), "#c5ccd4"))
    entries: dict[Any, Any] = {}
    values, floors = table.to_numpy(), np.zeros((2, len(table)))
    for label, columns, colour in bands:
        for floor, side in zip(floors, (np.maximum, np.minimum), strict=True):
            top = floor + side(values[:, columns], 0).sum(axis=1)
            if len(table) == 1:  # an area would have no width
                entries[label] = axes.bar(positions, top - floor, bottom=floor.copy(), color=colour)
            else:
                entries[label] = axes.fill_between(positions, floor, top, step=step, color=colour, lw=0)
            floor[:] = top
    axes.margins(0)
    legend(axes, entries)
