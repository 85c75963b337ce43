"""One self-contained HTML page: a question, its answer, and the evidence."""

from __future__ import annotations

import base64
import numbers
import os
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sroml.core.declaration import brief
from sroml.core.files import writable_path, write_atomically
from sroml.core.labels import row_name

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def write_report(
    path: str | os.PathLike[str],
    *,
    title: str,
    question: str,
    answer: Sequence[str],
    figures: Mapping[str, Figure],
    tables: Mapping[str, pd.DataFrame | pd.Series],
    diagnostics: Mapping[str, Any],
    settings: Mapping[str, Any],
) -> Path:
    """Write the page, whole or not at all. Every string is shown as text; keys are captions."""
    import jinja2

    from sroml.reports.figure import png

    target = writable_path(path, "report(path)")
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("sroml.reports"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters["shown"] = shown
    page = templates.get_template("report.html").render(
        title=title,
        question=question,
        answer=answer,
        figures={name: base64.b64encode(png(figure, dpi=160)).decode() for name, figure in figures.items()},
        tables={name: _cells(table) for name, table in tables.items()},
        facts={"Diagnostics": diagnostics, "Settings": settings},
        version=version("sroml"),
    )
    write_atomically(target.resolve(), page.encode())
    return target


def shown(value: Any) -> str:
    """A value as a reader wants it: four significant digits, yes or no, a dash for nothing."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if value is None or (pd.api.types.is_scalar(value) and pd.isna(value)):
        return "–"
    if isinstance(value, numbers.Integral):
        return str(value)
    if isinstance(value, float | np.floating):
        number = float(value) + 0  # the sum turns −0 into 0
        return f"{number:,.0f}" if 1e3 <= abs(number) < 1e15 else f"{number:.4g}"
    return row_name(value) if isinstance(value, str | pd.Timestamp | pd.Period) else brief(value)


def _cells(table: pd.DataFrame | pd.Series) -> dict[str, Any]:
    if isinstance(table, pd.Series):
        table = table.to_frame("" if table.name is None else table.name)
    return {
        "corner": " / ".join(str(name) for name in table.index.names if name is not None),
        "columns": [_heading(label) for label in table.columns],
        "sides": ["left" if pd.api.types.is_string_dtype(cells) else "right" for _, cells in table.items()],
        "rows": [(_heading(label), values) for label, *values in table.itertuples(name=None)],
    }


def _heading(label: Any) -> str:
    return " / ".join(map(row_name, label)) if isinstance(label, tuple) else row_name(label)
