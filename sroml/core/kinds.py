"""What outcomes are: returns, amounts or values. That is declared; the data can only rule a kind out."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from sroml.core.errors import InputError, check_choice, listing, warn
from sroml.core.labels import TOTAL_LOSS, check_labels
from sroml.core.timeline import clock_times, is_dated

KINDS = ("returns", "amounts", "values")
_WILDEST_YEAR = 1.5  # a yearly volatility that few single coins sustain, let alone most of a table
_MARK = "sroml_returns"

type Kind = str | dict[Any, str] | None


def checked_kind(kind: Any, name: str) -> Kind:
    """One kind for all outcomes, a dict with one for some or all of them, or None."""
    if isinstance(kind, Mapping | pd.Series):
        for label, each in kind.items():
            check_choice(each, f"{name} for {label!r}", KINDS)
        return dict(kind.items())
    if kind is not None:
        check_choice(kind, f"{name}, unless it is a dict by outcome,", KINDS)
    return kind


def kinds_by_label(kind: Kind, labels: pd.Index) -> dict[Any, str]:
    """The kind of each label that `kind` declares."""
    if not isinstance(kind, dict):
        return {} if kind is None else dict.fromkeys(labels, kind)
    check_labels(pd.Index(list(kind)), labels, "kind", partial=True)
    return kind


def could_be_returns(values: np.ndarray) -> np.ndarray:
    """For each column, whether simple returns are possible. NaN is passed over.

    They are not if a row loses more than everything, if most moves are over 100%, or if all are whole.
    """
    values = np.nan_to_num(values)
    mostly_large = 2 * (np.abs(values) > 1).sum(0) > (values != 0).sum(0)
    return (values >= TOTAL_LOSS).all(0) & ~mostly_large & (values % 1 != 0).any(0)


def kind_needed(labels: pd.Index, reason: str) -> InputError:
    return InputError(
        f"Declare what the outcomes {listing(labels)} are: {reason}. Give the generator kind='returns' "
        "(fractions, which compound), kind='amounts' (which add, and are never negative) or kind='values' "
        "(which add, and have any sign), or a dict with a kind for each outcome."
    )


def warn_of_percentages(returns: pd.DataFrame, name: str) -> None:
    """Name dated returns that are possible as fractions, but far likelier to be quiet ones in percent."""
    values = returns.dropna(axis=1, how="all").to_numpy()
    if len(values) < 20 or not values.size or (dates := clock_times(returns.index)) is None:
        return
    rows_a_year = (len(dates) - 1) / ((dates.max() - dates.min()) / pd.Timedelta(days=365))
    # 1.48 median deviations make a normal's standard deviation, and a few wild rows do not move them.
    deviations = 1.48 * np.nanmedian(np.abs(values - np.nanmedian(values, 0)), 0)
    if (volatility := np.median(deviations) * rows_a_year**0.5) > _WILDEST_YEAR:
        warn(
            f"{name} may be in percent: as fractions, its typical volatility is {volatility:.0%} a year. "
            "Divide it by 100 or, if it is right, make it from prices with to_returns."
        )


def marked_as_returns[Table: (pd.DataFrame, pd.Series)](table: Table) -> Table:
    """The table, with a note in its `attrs` that these very numbers are simple returns.

    pandas hands `attrs` on through any arithmetic, so the note is a Bloom filter of the numbers. It goes on
    fitting any of their rows and columns, and nothing computed from them. It is text, which Parquet can hold.
    """
    values = table.to_numpy(np.float64).reshape(len(table), -1)
    values = np.append(values, _dated(values, table.index))
    bits = np.zeros(8 * len(values) + 1024, bool)
    bits[_places(values, len(bits))] = True
    table = table.copy(deep=False)
    table.attrs[_MARK] = base64.b64encode(np.packbits(bits)).decode()
    return table


def marked_returns(table: Any, *, unshifted: bool = False) -> dict[Any, str]:
    """The kind "returns" for each column that still holds only numbers which `marked_as_returns` saw.

    With `unshifted`, each must also be at the date that it was earned.
    """
    if not isinstance(table, pd.DataFrame | pd.Series) or _MARK not in table.attrs:
        return {}
    bits = np.unpackbits(np.frombuffer(base64.b64decode(table.attrs[_MARK]), np.uint8))
    floats = pd.DataFrame(table).select_dtypes(np.float64)
    numbers = _dated(floats.to_numpy(), table.index) if unshifted else floats.to_numpy()
    return {
        label: "returns"
        for label, values in zip(floats.columns, numbers.T, strict=True)
        if len(places := _places(values, len(bits))) and bits[places].all()
    }


def _dated(values: np.ndarray, index: pd.Index) -> np.ndarray:
    """Numbers that depend on both the value and its date. Rows with no dates have none."""
    dates = clock_times(index) if is_dated(index) else None
    return values[:0] if dates is None else values * dates.to_julian_date().to_numpy()[:, None]


def _places(values: np.ndarray, size: int) -> np.ndarray:
    """Two places for each number. Gaps have none, and nor have the zeros that may fill them."""
    return pd.util.hash_array(values[np.abs(values) > 0]).view(np.uint32) % np.int64(size)
