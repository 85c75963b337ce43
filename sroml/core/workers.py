"""Worker processes that see what the caller sees, although joblib keeps them from one call to the next."""

import argparse
import datetime
import functools
import importlib
import math
import os
import pickle
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import torch

from sroml.core.fingerprint import fingerprint, is_users, reached

_MEMOISED = type(functools.cache(len))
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
_UNPACKING = threading.Lock()


def parallel(n_jobs: int | None, **options: Any) -> Any:
    """`joblib.Parallel`, with new workers if the environment, the folder or a user's module has changed."""
    from joblib import Parallel

    files = [vars(module)["__file__"] for name, module in list(sys.modules.items()) if is_users(name)]
    stamps = [os.path.getmtime(file) for file in files if os.path.exists(file)]
    surroundings = hash((*sorted(os.environ.items()), os.getcwd(), *sys.path, *stamps))
    return Parallel(n_jobs, initializer=_start, initargs=(torch.get_default_dtype(), surroundings), **options)


def _start(dtype: torch.dtype, surroundings: int) -> None:
    """joblib compares these arguments with those of its running workers."""
    torch.set_default_dtype(dtype)


class Portable:
    """A function that is pickled once, and unpickled once in each worker.

    A worker imports users' modules afresh. So the plain data in them that the function or its `inputs` name
    travels along, up to `most_bytes` for each.
    """

    def __init__(
        self, function: Callable[..., Any], inputs: Any = None, most_bytes: float = math.inf
    ) -> None:
        self.function, self.inputs, self.most_bytes = function, inputs, most_bytes
        self.opened: dict[str, str | None] | None = None  # files that any call may have from memory
        self.watched = False

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        return self.function(*arguments, **named)

    def watch(self) -> None:
        """Empty users' memoised functions, so that the files behind them are opened where it is heard."""
        self.watched = True
        for value in reached(self.function):
            if isinstance(value, _MEMOISED) and (
                value.__module__ == "__main__" or is_users(value.__module__)
            ):
                value.cache_clear()
                self.opened = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (self._packed,)

    @functools.cached_property
    def _packed(self) -> bytes:
        import cloudpickle

        parts = reached([self.function, self.inputs])
        names = {
            name for part in parts if isinstance(part, CodeType) for name in part.co_names + part.co_consts
        }
        modules = {part.__name__ for part in parts if isinstance(part, ModuleType)}
        modules |= {part.__module__ for part in parts if isinstance(part, FunctionType)}
        settings = {
            (module, *path): value
            for module in filter(is_users, modules)
            for path, value in _settings(sys.modules[module], names, depth=2)
            if sys.getsizeof(value) <= self.most_bytes
        }
        return cloudpickle.dumps((uuid.uuid4(), self.function, self.watched, settings))


def _settings(owner: Any, names: set[Any], depth: int) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The plain data under these names, also inside a user's classes and their instances, with its paths."""
    for name, value in getattr(owner, "__dict__", {}).items():
        if name not in names or name.startswith("__"):
            continue
        kind = value if isinstance(value, type) else type(value)
        if _is_plain(value):
            yield (name,), value
        elif depth and (is_users(kind.__module__) or kind in (SimpleNamespace, argparse.Namespace)):
            yield from (((name, *path), inner) for path, inner in _settings(value, names, depth - 1))


def _is_plain(value: Any) -> bool:
    """A copy of any other object could lose its ties, as to a random generator or a network."""
    if type(value) in (list, tuple, set, frozenset, dict):
        return all(map(_is_plain, value.items() if isinstance(value, dict) else value))
    return isinstance(value, _PLAIN)


def _arrive(packed: bytes) -> Portable:
    with _UNPACKING:
        return _unpacked(packed)


@functools.lru_cache(1)
def _unpacked(packed: bytes) -> Portable:
    _, function, watched, settings = pickle.loads(packed)
    for (module, *path, name), value in settings.items():
        owner: Any = importlib.import_module(module)
        for part in path:
            owner = getattr(owner, part, None)
        if owner is not None and (
            not hasattr(owner, name) or fingerprint(getattr(owner, name)) != fingerprint(value)
        ):
            (setattr if isinstance(owner, type) else object.__setattr__)(owner, name, value)
    portable = Portable(function)
    if watched:
        portable.watch()
    return portable
