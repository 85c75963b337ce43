"""Keeping warm starts from reaching across runs.

A warm start moves a result only by rounding, but a seeded run should repeat to the last bit.
"""

import contextlib
import contextvars
import weakref
from collections.abc import Iterator
from typing import Any

Starts = weakref.WeakKeyDictionary[Any, Any]

_starts: contextvars.ContextVar[Starts | None] = contextvars.ContextVar("starts", default=None)
_outside: Starts = weakref.WeakKeyDictionary()


def warm_starts() -> Starts:
    """Where each solver keeps, under its own key, what it wants to start from next time."""
    starts = _starts.get()
    return _outside if starts is None else starts


def kept_for_run() -> Starts:
    """The same, for what must not outlast a run. Outside one, nothing is kept."""
    starts = _starts.get()
    return weakref.WeakKeyDictionary() if starts is None else starts


@contextlib.contextmanager
def fresh_starts() -> Iterator[None]:
    """Within this block, or decorated function, solvers know nothing of what they solved outside it."""
    token = _starts.set(weakref.WeakKeyDictionary())
    try:
        yield
    finally:
        _starts.reset(token)
