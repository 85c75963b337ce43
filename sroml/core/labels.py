"""Users' tables and vectors as checked float64 data, matched by name."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch

from sroml.core.errors import InputError, listing, warn
from sroml.core.frames import from_polars
from sroml.core.timeline import oldest_first

TOTAL_LOSS = -1.05  # with room for a period's interest, in excess returns
_MOST_LEVERAGE = 20
_SPIKE = 50  # no price changes by this factor and then back in the next row


def as_array(values: Any, name: str) -> np.ndarray:
    """A float64 copy of a number, list, array, tensor or pandas object."""
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu().double().numpy()
    try:
        if isinstance(values, pd.DataFrame | pd.Series):
            values = values.to_numpy(dtype=np.float64, na_value=np.nan)
        return np.array(values, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers only: {error}.") from None


def as_table(values: Any, name: str, columns: pd.Index | None = None, *, gaps: bool = False) -> pd.DataFrame:
    """A float64 table with distinct columns and finite values (or NaN, if `gaps`).

    Given `columns`, a labelled table is put in that order and an unlabelled one takes them.
    """
    values = from_polars(values, "table")
    if isinstance(values, pd.Series):
        values = values.to_frame()
    if isinstance(values, pd.DataFrame):
        check_unique(values.columns, f"the columns of {name}")
        if columns is not None and not values.columns.equals(columns):
            check_labels(values.columns, columns, name)
            values = values[columns]
        text = [label for label, dtype in values.dtypes.items() if not pd.api.types.is_numeric_dtype(dtype)]
        if text:
            raise InputError(
                f"{name} has columns that are not numbers: {listing(text)}. "
                "Drop them, or move dates to the index."
            )
        table = pd.DataFrame(as_array(values, name), values.index, values.columns, copy=False)
    else:
        array = as_array(values, name)
        array = array[:, None] if array.ndim == 1 else array
        if array.ndim != 2 or (columns is not None and array.shape[1] != len(columns)):
            width = "columns" if columns is None else len(columns)
            raise InputError(f"{name} must have the shape (rows, {width}), not {array.shape}.")
        table = pd.DataFrame(array, columns=columns, copy=False)
    if table.empty:
        raise InputError(f"{name} is empty: it has {table.shape[0]} rows and {table.shape[1]} columns.")
    check_finite(table, name, gaps=gaps)
    return table


def as_history(
    values: Any, name: str, columns: pd.Index | None = None, *, gaps: bool = False
) -> pd.DataFrame:
    """`as_table` for rows in time: oldest first, and no date twice."""
    table = as_table(values, name, columns, gaps=gaps)
    check_unique(table.index, f"the dates of {name}")
    return oldest_first(table)


def as_vector(values: Any, name: str, labels: pd.Index, *, missing: float | None = None) -> np.ndarray:
    """One float for each label, from a number, a sequence, or a Series or dict matched by name.

    A label left out takes `missing`, or is an error if that is None. Infinity passes; NaN does not.
    """
    values = from_polars(values)
    if isinstance(values, Mapping):
        values = pd.Series(values, dtype=object)
    if isinstance(values, pd.Series):
        check_unique(values.index, f"the labels of {name}")
        if not values.index.equals(labels):
            check_labels(values.index, labels, name, partial=missing is not None)
            values = values.astype(object).reindex(labels, fill_value=missing)
    vector = as_array(values, name)
    if vector.ndim == 0:
        vector = np.full(len(labels), vector)
    if vector.shape != (len(labels),):
        raise InputError(
            f"{name} needs one value for each of {len(labels)} labels, not shape {vector.shape}."
        )
    if np.isnan(vector).any():
        raise InputError(f"{name} is NaN for {listing(labels[np.isnan(vector)])}; give a number.")
    return vector


def as_matrix(values: Any, name: str, labels: pd.Index) -> np.ndarray:
    """A symmetric positive semidefinite matrix over `labels`, such as a covariance."""
    values = from_polars(values)
    table = as_table(values, name, labels)
    if isinstance(values, pd.DataFrame):
        check_unique(table.index, f"the rows of {name}")
        check_labels(table.index, labels, f"the index of {name}")
        table = table.loc[labels]
    matrix = table.to_numpy()
    if matrix.shape[0] != len(labels):
        raise InputError(f"{name} must be square, not of shape {matrix.shape}.")
    # Judged as correlations, so that units do not matter, and loosely enough for float32 input.
    spread = np.sqrt(np.abs(np.diag(matrix)))
    spread[spread == 0] = 1
    scaled = matrix / np.outer(spread, spread)
    if np.abs(scaled - scaled.T).max() > 1e-5:
        raise InputError(f"{name} is not symmetric; check the order of its rows and columns.")
    eigenvalues = np.linalg.eigvalsh(scaled)
    if eigenvalues[0] < -1e-6 * max(eigenvalues[-1], 1):
        raise InputError(f"{name} is not positive semidefinite: it gives some mix a negative variance.")
    return (matrix + matrix.T) / 2


def keep_labels(values: Any, labels: pd.Index, everyone: pd.Index | None = None) -> Any:
    """A Series, dict or square table without the entries outside `labels`; anything else as it is.

    A plain sequence or matrix is cut as well, if it has an entry for each of `everyone`.
    """
    if everyone is not None and isinstance(values, list | tuple | np.ndarray | torch.Tensor):
        shape = np.shape(values)
        if set(shape) == {len(everyone)} and not labels.equals(everyone):
            return np.asarray(values)[np.ix_(*[everyone.get_indexer(labels)] * len(shape))]
    if isinstance(values, pd.DataFrame):
        return values.loc[values.index.isin(labels), values.columns.isin(labels)]
    if isinstance(values, pd.Series):
        return values[values.index.isin(labels)]
    if isinstance(values, Mapping):
        return {label: value for label, value in values.items() if label in labels}
    return values


def check_amounts(values: Any, name: str) -> None:
    """Refuse a number, or a collection of them, unless all are finite and not negative."""
    amounts = as_array(list(values.values()) if isinstance(values, Mapping) else values, name)
    bad = amounts[~(np.isfinite(amounts) & (amounts >= 0))]
    if bad.size:
        raise InputError(f"{name} must be finite and at least 0, not {bad[0]:g}.")


def label_order(labels: pd.Index) -> np.ndarray:
    """Positions by sorted label. Noise that is dealt out in this order does not depend on the columns'."""
    return np.argsort([str(label) for label in labels], kind="stable")


def row_name(label: Any) -> str:
    """A row's label as a message or a summary shows it: a date has no midnight."""
    if isinstance(label, pd.Timestamp) and label == label.normalize():
        return str(label.date())
    return str(label)


def check_unique(labels: pd.Index, name: str) -> None:
    if not labels.is_unique:
        repeated = map(row_name, labels[labels.duplicated()].unique())
        raise InputError(f"There are duplicates among {name}: {listing(repeated)}. Keep one of each.")


def check_labels(given: pd.Index, known: pd.Index, name: str, *, partial: bool = False) -> None:
    """Refuse unknown labels, and absent ones unless `partial`."""
    if given.equals(known):
        return
    unknown, absent = given.difference(known, sort=False), known.difference(given, sort=False)
    faults = [f"has unknown labels {listing(unknown)}"] if len(unknown) else []
    if len(absent) and not partial:
        faults.append(f"lacks {listing(absent)}")
    if faults:
        raise InputError(f"{name} {' and '.join(faults)}. The labels are {listing(known)}.")


def check_finite(table: pd.DataFrame, name: str, *, gaps: bool = False) -> None:
    values = table.to_numpy()
    bad = np.isinf(values) if gaps else ~np.isfinite(values)
    if bad.any():
        row, column = np.argwhere(bad)[0]
        value = "NaN" if np.isnan(values[row, column]) else "infinity"
        raise InputError(
            f"{name} has {value} in column {table.columns[column]!r} at {row_name(table.index[row])} "
            f"({bad.sum()} in all). Drop or fill those rows."
        )


def check_returns(table: pd.DataFrame, name: str) -> None:
    """Refuse prices and percentages where simple returns are wanted. NaN is passed over."""
    values = table.to_numpy()
    check_return_size(values, name)
    if (values < TOTAL_LOSS).any():
        row, column = np.argwhere(values < TOTAL_LOSS)[0]
        raise InputError(
            f"{name} is {values[row, column]:g} in column {table.columns[column]!r} at "
            f"{row_name(table.index[row])}, which is more than a total loss. Give simple returns as "
            "fractions, not percentages, so that 0.01 is 1%."
        )
    for row, column in np.argwhere(values > _SPIKE - 1):
        if (1 + values[max(row - 1, 0) : row + 2, column] < 1 / _SPIKE).any():
            raise InputError(
                f"{name} is {values[row, column]:.0%} in column {table.columns[column]!r} at "
                f"{row_name(table.index[row])}, and a row beside it undoes that, as when one price is in "
                "pence among pounds. Correct that price."
            )


def check_return_size(values: np.ndarray, name: str) -> None:
    if _typical_size(values) > 0.5:
        raise InputError(
            f"{name} looks like prices or percentages: "
            f"its typical size is up to {_typical_size(values):.3g}. "
            "Give simple returns as fractions, so that 0.01 is 1%; to_returns makes them from prices."
        )


def check_weights(weights: np.ndarray, name: str) -> None:
    """Refuse weights that are plainly percentages, and name those that may be."""
    if np.abs(weights).sum() > _MOST_LEVERAGE:
        advice = "Give fractions of wealth, not percentages, so that 0.6 is 60%."
        if weights.sum() > _MOST_LEVERAGE:  # only hedged positions are ever so large
            raise InputError(f"{name} has weights that add up to {weights.sum():.4g}. {advice}")
        warn(f"Some weights add up to over {_MOST_LEVERAGE} times wealth in size. {advice}")


def as_holdings(given: Any, labels: pd.Index, portfolio: bool) -> np.ndarray:
    """What is held of each label; nothing, if it is left out or none are given."""
    holdings = as_vector(0 if given is None else given, "holdings", labels, missing=0)
    size = np.abs(holdings).sum()
    if size == np.inf or (portfolio and size > _MOST_LEVERAGE):
        raise InputError(
            f"holdings add up to {size:g} in size. Give weights: each position's value over the portfolio's, "
            "as a fraction."
        )
    return holdings


def _typical_size(values: np.ndarray) -> float:
    """The median size in the table, or in a column that is so large that it cannot hold returns."""
    sizes = np.abs(values)
    known = sizes[~np.isnan(sizes)]
    least = np.fmin.reduce(sizes, axis=0, initial=np.inf)
    prices = least[(least > 0.5) & ((~np.isnan(sizes)).sum(0) >= 10)]
    return float(max(np.median(known) if known.size else 0, prices.max(initial=0)))
