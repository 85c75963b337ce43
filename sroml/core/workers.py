"""Worker processes that see what the caller sees, although joblib keeps them from one call to the next."""

import functools
import os
import sys
import threading
import uuid
from collections.abc import Callable, Iterable
from typing import Any

import torch

from sroml.core.fingerprint import is_users, reached
from sroml.core.module_state import MEMOISED, named_state, pickled, restore, unpickled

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

    A worker imports users' modules afresh. So what the function or its `inputs` name in them goes along.
    """

    def __init__(self, function: Callable[..., Any], inputs: Iterable[Any] = ()) -> None:
        self.function, self.inputs = function, inputs
        self.opened: dict[str, str | None] | None = None  # files that any call may have from memory
        self.watched = False

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        return self.function(*arguments, **named)

    def watch(self) -> None:
        """Empty users' memoised functions, so that the files behind them are opened where it is heard."""
        self.watched = True
        for value in reached(self.function):
            if isinstance(value, MEMOISED) and (value.__module__ == "__main__" or is_users(value.__module__)):
                value.cache_clear()
                self.opened = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (self._packed,)

    @functools.cached_property
    def _packed(self) -> bytes:
        return pickled((uuid.uuid4(), self.function, self.watched, named_state(self.function, self.inputs)))


def _arrive(packed: bytes) -> Portable:
    with _UNPACKING:
        return _unpacked(packed)


@functools.lru_cache(1)
def _unpacked(packed: bytes) -> Portable:
    _, function, watched, state = unpickled(packed)
    restore(state)
    portable = Portable(function)
    if watched:
        portable.watch()
    return portable
