"""What users' modules hold here, to be set again in a process that imported them afresh."""

import argparse
import contextlib
import datetime
import functools
import importlib
import inspect
import io
import pickle
import random
import sys
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
import torch

from sroml.core.errors import InputError
from sroml.core.fingerprint import fingerprint, is_users, reached

MEMOISED = type(functools.cache(len))
_PLAIN = (
    type(None),
    int,
    float,
    str,
    bytes,
    PurePath,
    datetime.date,
    np.number,
    np.ndarray,
    pd.DataFrame,
    pd.Series,
)
_CODE = (type, ModuleType, FunctionType, MEMOISED, io.IOBase)
_GLOBAL_STREAMS = (np.random.rand.__self__, random.random.__self__, torch.default_generator)  # type: ignore[attr-defined]
_STREAM_NUMBERS = {id(stream): number for number, stream in enumerate(_GLOBAL_STREAMS)}

State = dict[tuple[str, ...], Any]  # by the module's name and the attributes that lead to each value


def named_state(function: Any, inputs: Iterable[Any]) -> State:
    """Whatever the function or its inputs name in users' modules, as far as it can be pickled."""
    distinct = {id(value): value for value in inputs if not isinstance(value, _PLAIN)}
    parts = reached([function, *distinct.values()])
    names = {name for part in parts if isinstance(part, CodeType) for name in part.co_names + part.co_consts}
    modules = {part.__name__ for part in parts if isinstance(part, ModuleType)}
    modules |= {part.__module__ for part in parts if isinstance(part, FunctionType)}
    candidates = {
        (module, *path): value
        for module in filter(is_users, modules)
        for path, value in _settings(sys.modules[module], names, depth=2)
    }
    settings = {}
    for path, value in [*candidates.items(), *_defaults(parts)]:
        with contextlib.suppress(Exception):  # a connection cannot travel, and the worker has its own
            pickled(value)
            settings[path] = value
    return settings


def restore(settings: State) -> None:
    changed = {path: value for path, value in settings.items() if _differs(path, value)}
    # Objects may be tied to each other, as an optimiser is to its network, so they change together.
    for path, value in (changed if all(map(_is_plain, changed.values())) else settings).items():
        if (owner := _find(path[:-1])) is not None and getattr(owner, path[-1], ...) is not value:
            (setattr if isinstance(owner, type) else object.__setattr__)(owner, path[-1], value)


class _Packer(cloudpickle.Pickler):
    """Keeps an object's tie to a global random stream, which a job may seed."""

    def persistent_id(self, value: Any) -> int | None:
        return _STREAM_NUMBERS.get(id(value))


class _Unpacker(pickle.Unpickler):
    def persistent_load(self, number: int) -> Any:
        return _GLOBAL_STREAMS[number]


def pickled(value: Any) -> bytes:
    _Packer(file := io.BytesIO()).dump(value)
    return file.getvalue()


def unpickled(content: bytes) -> Any:
    return _Unpacker(io.BytesIO(content)).load()


def _settings(owner: Any, names: set[Any], depth: int) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The data under these names, with its paths. What a user's class or instance holds comes before it."""
    for name, value in getattr(owner, "__dict__", {}).items():
        if name not in names or name.startswith("__"):
            continue
        kind = value if isinstance(value, type) else type(value)
        if depth and (is_users(kind.__module__) or kind in (SimpleNamespace, argparse.Namespace)):
            yield from (((name, *path), inner) for path, inner in _settings(value, names, depth - 1))
        if not isinstance(value, _CODE) and not hasattr(type(value), "__get__"):
            yield (name,), value


def _defaults(parts: list[Any]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The default arguments of users' functions, which may be the very objects that their modules name."""
    for part in parts:
        if isinstance(part, FunctionType) and is_users(part.__module__):
            path = (part.__module__, *part.__qualname__.split("."))
            for name in ("__defaults__", "__kwdefaults__"):
                if getattr(part, name) and _find(path) is part:
                    yield (*path, name), getattr(part, name)


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple, set, frozenset, dict):
        return all(map(_is_plain, value.items() if isinstance(value, dict) else value))
    return isinstance(value, _PLAIN)


def _find(path: tuple[str, ...], default: Any = None) -> Any:
    found: Any = importlib.import_module(path[0])
    for name in path[1:]:
        found = getattr(found, name, default)
        found = inspect.unwrap(found) if isinstance(found, FunctionType | MEMOISED) else found
    return found


def _differs(path: tuple[str, ...], value: Any) -> bool:
    try:
        return fingerprint(_find(path, ...)) != fingerprint(value)
    except InputError:  # it has no fingerprint
        return True
