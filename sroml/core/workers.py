"""Worker processes that see what the caller sees, although joblib keeps them from one call to the next."""

import contextlib
import functools
import importlib
import os
import pickle
import sys
import uuid
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from sroml.core.fingerprint import is_users, reached

_MEMOISED = type(functools.cache(len))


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

    A worker imports users' modules afresh, so the settings that they hold here travel along, and likewise
    for the modules that `inputs` reach. A `forgetful` one starts by emptying users' memoised functions.
    """

    def __init__(self, function: Callable[..., Any], inputs: Any = None, *, forgetful: bool = False) -> None:
        self.function, self.inputs, self.forgetful = function, inputs, forgetful

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        if self.forgetful:  # what a memoised function read before would go unnoticed
            self.forgetful = False
            for value in reached(self.function):
                if isinstance(value, _MEMOISED) and (
                    value.__module__ == "__main__" or is_users(value.__module__)
                ):
                    value.cache_clear()
        return self.function(*arguments, **named)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked, (self._packed,)

    @functools.cached_property
    def _packed(self) -> bytes:
        import cloudpickle

        names = {
            value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
            for value in reached([self.function, self.inputs])
            if callable(value) or isinstance(value, ModuleType)
        }
        settings = {name: _settings(name) for name in names if is_users(name)}
        return cloudpickle.dumps((uuid.uuid4(), self.function, self.forgetful, settings))


def _settings(module: str) -> dict[str, bytes]:
    import cloudpickle

    settings = {}
    for name, value in vars(sys.modules[module]).items():
        with contextlib.suppress(
            Exception
        ):  # a lock or a connection cannot travel, and the worker has its own
            if not name.startswith("__"):
                settings[name] = cloudpickle.dumps(value)
    return settings


@functools.lru_cache(1)
def _unpacked(packed: bytes) -> Portable:
    _, function, forgetful, settings = pickle.loads(packed)
    for module, theirs in settings.items():
        scope, ours = vars(importlib.import_module(module)), _settings(module)
        scope.update({name: pickle.loads(value) for name, value in theirs.items() if value != ours.get(name)})
    return Portable(function, forgetful=forgetful)
