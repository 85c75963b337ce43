"""The base of everything that users declare or get back: an immutable value with a readable repr."""

import copy
import dataclasses
import inspect
from typing import Any, Self, dataclass_transform

import numpy as np
import pandas as pd
import torch

from sroml.core.frames import from_polars, takes_polars

_TABLES = (pd.DataFrame, pd.Series, pd.Index)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
class Declaration:
    """Makes each subclass a frozen dataclass, compared by value.

    The fields are the whole state: they alone are copied, pickled and saved, so anything derived from
    them can be a `functools.cached_property`. A subclass validates its fields in `_check`, and sets
    them with `_set` and `_with`. Other code uses `copy.replace`, which declares afresh: it checks the fields,
    and leaves out whatever was fitted.

    A Polars table, as a field or as an argument of a public method, arrives as a pandas one.
    """

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        for name, member in vars(cls).items() if cls.__module__.startswith("sroml.") else ():
            if inspect.isfunction(member) and (name == "__call__" or not name.startswith("_")):
                setattr(cls, name, takes_polars(member))

    def __post_init__(self) -> None:
        for name, value in self.__getstate__().items():
            if isinstance(value, list | dict | np.ndarray | pd.Series | pd.DataFrame):
                self._set(**{name: copy.copy(value)})  # the caller may go on to change theirs
            elif (table := from_polars(value, name)) is not value:
                self._set(**{name: table})
        self._check()

    def _check(self) -> None:
        """Raise `InputError` if the fields make no sense."""

    def _set(self, **values: Any) -> None:
        """Set fields during construction."""
        self.__dict__.update(values)

    def _with(self, **changes: Any) -> Self:
        """A copy with some fields changed. They are not checked again."""
        changed = object.__new__(type(self))
        changed._set(**self.__getstate__() | changes)
        return changed

    def _fields(self) -> tuple[dataclasses.Field[Any], ...]:
        return dataclasses.fields(self)  # type: ignore[arg-type]

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in self._fields()}

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and _same(self.__getstate__(), other.__getstate__())

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        shown = (
            f"{field.name}={brief(getattr(self, field.name))}"
            for field in self._fields()
            if field.repr and not _same(getattr(self, field.name), field.default)
        )
        return f"{type(self).__name__}({', '.join(shown)})"


def brief(value: Any) -> str:
    """A repr that stays short for tables, arrays, modules and functions."""
    if isinstance(value, (*_TABLES, np.ndarray, torch.Tensor)):
        return f"<{type(value).__name__} {'x'.join(map(str, value.shape))}>"
    if isinstance(value, dict | list | tuple) and len(value) > 8:
        return f"<{type(value).__name__} of {len(value)}>"
    if isinstance(value, torch.nn.Module):
        return f"<{type(value).__name__}>"
    if callable(value) and hasattr(value, "__name__"):
        return value.__name__
    return repr(value)


def _same(left: Any, right: Any) -> bool:
    if left is right:
        return True
    if isinstance(left, _TABLES):
        return left.equals(right)
    if isinstance(left, np.ndarray):
        return isinstance(right, np.ndarray) and np.array_equal(left, right)
    if isinstance(left, torch.Tensor):
        return isinstance(right, torch.Tensor) and torch.equal(left.cpu(), right.cpu())
    if isinstance(right, (*_TABLES, np.ndarray, torch.Tensor)):
        return False
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(_same(left[key], right[key]) for key in left)
    if isinstance(left, list | tuple) and isinstance(right, list | tuple):
        return len(left) == len(right) and all(map(_same, left, right, strict=True))
    return bool(left == right)
