"""The kinds of plain value in a file: how each is taken apart into simpler ones, and put together again.

The names of the kinds and the order of their parts are the file format. Add to them; never change them.
"""

import datetime
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path, PurePath
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from pandas.api.extensions import ExtensionArray
from pandas.tseries.frequencies import to_offset

from sroml.core.errors import InputError

_NOTES = ("sroml_returns", "sroml_month_ends", "lag_days")


class Kind(NamedTuple):
    type: Any
    split: Callable[[Any], Any]
    join: Callable[..., Any]


def _split_array(array: np.ndarray) -> list[Any]:
    order: Any = "F" if np.isfortran(array) else "C"  # the layout decides how sums are rounded
    flat = array.ravel(order).astype(array.dtype.newbyteorder("="))
    if flat.dtype.kind in "OUT":
        return [flat.tolist(), "O" if flat.dtype.kind == "T" else flat.dtype.str, array.shape, order]
    numbers = flat.view(np.int64) if flat.dtype.kind in "mM" else flat
    return [torch.from_numpy(numbers), flat.dtype.str, array.shape, order]


def _join_array(flat: Any, dtype: str, shape: tuple[int, ...], order: Any) -> np.ndarray:
    array = np.fromiter(flat, object, len(flat)) if isinstance(flat, list) else flat.numpy()
    return array.astype(dtype).reshape(shape, order=order)


def _column(values: pd.Series | pd.Index) -> np.ndarray | ExtensionArray:
    return values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array


def _split_table(table: pd.DataFrame) -> list[Any]:
    dtypes = set(table.dtypes)
    if len(dtypes) == 1 and isinstance(dtypes.pop(), np.dtype):
        return [table.to_numpy(), table.index, table.columns]
    return [[_column(column) for _, column in table.items()], table.index, table.columns]


def _join_table(values: Any, index: pd.Index, columns: pd.Index) -> pd.DataFrame:
    if isinstance(values, np.ndarray):
        return pd.DataFrame(values, index, columns, values.dtype, copy=False)
    by_place = {place: pd.Series(column, dtype=column.dtype) for place, column in enumerate(values)}
    return pd.DataFrame(by_place, range(len(index))).set_axis(index).set_axis(columns, axis=1)


def _with_notes(kind: Kind) -> Kind:
    """What the readers note in a table's `attrs` is a last part, if there is any."""

    def split(table: Any) -> list[Any]:
        notes = {key: note for key, note in table.attrs.items() if key in _NOTES}
        return kind.split(table) + [notes] * bool(notes)

    def join(*parts: Any) -> Any:
        table = kind.join(*parts[:3])
        table.attrs.update(*parts[3:])
        return table

    return Kind(kind.type, split, join)


def _zone(values: Any) -> str | None:
    if values.tz is None:
        return None
    if (offset := values.tz.utcoffset(None)) is not None:
        return str(datetime.timezone(offset))
    if str(values.tz).endswith((")", ">")):
        raise InputError(f"The time zone {values.tz} has no name to save; use tz_convert with one that has.")
    return str(values.tz)


def _split_times(times: Any) -> list[Any]:
    naive = times if times.tz is None else times.tz_convert(None)
    return [naive.to_numpy(), _zone(times)]


def _in_zone(times: Any, zone: str | None) -> Any:
    return times if zone is None else times.tz_localize("UTC").tz_convert(zone)


def _frequency(index: pd.DatetimeIndex) -> str | None:
    """Its name, unless that leaves something out, such as holidays."""
    named = index.freqstr and not index.freqstr.startswith("<") and to_offset(index.freqstr) == index.freq
    return index.freqstr if named else None


def _join_dtype(name: str) -> torch.dtype:
    return {str(value): value for value in vars(torch).values() if isinstance(value, torch.dtype)}[name]


def _pairs(mapping: Any) -> list[Any]:
    return [list(pair) for pair in mapping.items()]


# A value is of the first kind that it is an instance of.
KINDS = {
    "numpy scalar": Kind(np.generic, lambda number: [np.array(number)], lambda array: array[()]),
    "float": Kind(float, lambda number: [repr(number)], float),
    "complex": Kind(complex, lambda number: [number.real, number.imag], complex),
    "bytes": Kind(bytes, lambda content: [content.hex()], bytes.fromhex),
    "size": Kind(torch.Size, list, lambda *sizes: torch.Size(sizes)),
    "tuple": Kind(tuple, list, lambda *items: items),
    "set": Kind(set, list, lambda *items: set(items)),
    "frozenset": Kind(frozenset, list, lambda *items: frozenset(items)),
    "ordered dict": Kind(OrderedDict, _pairs, lambda *pairs: OrderedDict(pairs)),
    "dict": Kind(dict | MappingProxyType, _pairs, lambda *pairs: dict(pairs)),
    "range": Kind(range, lambda span: [span.start, span.stop, span.step], range),
    "slice": Kind(slice, lambda span: [span.start, span.stop, span.step], slice),
    "path": Kind(PurePath, lambda path: [str(path)], Path),
    "array": Kind(np.ndarray, _split_array, _join_array),
    "lazy parameter": Kind(
        torch.nn.UninitializedParameter,
        lambda values: [values.requires_grad, values.data.dtype],
        lambda trained, dtype: torch.nn.UninitializedParameter(trained, dtype=dtype),  # type: ignore[call-arg]
    ),
    "lazy buffer": Kind(
        torch.nn.UninitializedBuffer,
        lambda values: [values.data.dtype],
        lambda dtype: torch.nn.UninitializedBuffer(dtype=dtype),  # type: ignore[call-arg]
    ),
    "parameter": Kind(
        torch.nn.Parameter, lambda values: [values.data, values.requires_grad], torch.nn.Parameter
    ),
    "torch dtype": Kind(torch.dtype, lambda dtype: [str(dtype)], _join_dtype),
    "torch device": Kind(torch.device, lambda _: [], lambda: torch.device("cpu")),
    "no value": Kind(type(pd.NA), lambda _: [], lambda: pd.NA),
    "no time": Kind(type(pd.NaT), lambda _: [], lambda: pd.NaT),
    "timestamp": Kind(pd.Timestamp, _split_times, lambda time, zone: _in_zone(pd.Timestamp(time), zone)),
    "datetime": Kind(datetime.datetime, lambda time: [pd.Timestamp(time)], lambda time: time.to_pydatetime()),
    "date": Kind(datetime.date, lambda date: [date.isoformat()], datetime.date.fromisoformat),
    "timedelta": Kind(datetime.timedelta, lambda span: [pd.Timedelta(span).to_numpy()], pd.Timedelta),
    "period": Kind(
        pd.Period,
        lambda period: [period.ordinal, period.freqstr],
        lambda ordinal, frequency: pd.Period(ordinal=ordinal, freq=frequency),
    ),
    "interval": Kind(pd.Interval, lambda span: [span.left, span.right, span.closed], pd.Interval),
    "table": _with_notes(Kind(pd.DataFrame, _split_table, _join_table)),
    "series": _with_notes(
        Kind(
            pd.Series,
            lambda series: [_column(series), series.index, series.name],
            lambda values, index, name: pd.Series(values, index, values.dtype, name),
        )
    ),
    "range index": Kind(
        pd.RangeIndex,
        lambda index: [index.start, index.stop, index.step, index.name],
        lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    ),
    "multi index": Kind(
        pd.MultiIndex,
        lambda index: [list(index.levels), list(index.codes), list(index.names)],
        lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    ),
    "time index": Kind(
        pd.DatetimeIndex,
        lambda index: [_column(index), _frequency(index), index.name],
        lambda times, frequency, name: pd.DatetimeIndex(times, freq=frequency, name=name),
    ),
    "index": Kind(
        pd.Index,
        lambda index: [_column(index), index.name],
        lambda values, name: pd.Index(values, values.dtype, name=name, tupleize_cols=False),
    ),
    "times": Kind(pd.arrays.DatetimeArray, _split_times, lambda times, zone: _in_zone(pd.array(times), zone)),
    "periods": Kind(
        pd.arrays.PeriodArray,
        lambda periods: [periods.asi8, periods.freqstr],
        lambda ordinals, frequency: pd.PeriodIndex.from_ordinals(ordinals, freq=frequency).array,
    ),
    "categories": Kind(
        pd.Categorical,
        lambda values: [values.codes, values.categories, values.ordered],
        pd.Categorical.from_codes,
    ),
    "column": Kind(ExtensionArray, lambda values: [values.tolist(), str(values.dtype)], pd.array),
}
