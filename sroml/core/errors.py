"""The errors and warnings that users see, and checks of plain arguments."""

import inspect
import math
import numbers
import warnings
from collections.abc import Collection, Iterable
from typing import Any


class InputError(ValueError):
    """Bad input. The message names the object, the value and the remedy."""


class SromlWarning(UserWarning):
    """A result that should not be taken at face value."""


class ConvergenceWarning(SromlWarning):
    """A solver or a sampler ran out of budget before it passed its checks."""


def warn(message: str, category: type[SromlWarning] = SromlWarning) -> None:
    """Warn from the user's own line, however deep in the package the cause lies."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("sroml."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def listing(items: Iterable[Any], most: int = 6) -> str:
    """The first few items, for a message."""
    shown = [repr(item) if isinstance(item, str) else str(item) for item in items]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def check_number(
    value: Any, name: str, *, least: float = -math.inf, most: float = math.inf, strict: bool = False
) -> float:
    """A finite number in [least, most], or in the open interval if `strict`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    number = float(value)
    if number < least or (strict and number == least):
        raise InputError(f"{name} must be {'above' if strict else 'at least'} {least:g}, not {number:g}.")
    if number > most or (strict and number == most):
        raise InputError(f"{name} must be {'below' if strict else 'at most'} {most:g}, not {number:g}.")
    return number


def check_count(value: Any, name: str, *, least: int = 1, most: float = math.inf) -> int:
    """A whole number in [least, most]."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise InputError(f"{name} must be a whole number, not {value!r}.")
    count = int(value)
    if count < least:
        raise InputError(f"{name} must be at least {least:,}, not {count:,}.")
    if count > most:
        raise InputError(f"{name} must be at most {most:,}, not {count:,}.")
    return count


def check_choice(value: Any, name: str, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {listing(choices, len(choices))}, not {value!r}.")


def check_kind(value: Any, name: str, kind: type, example: str) -> None:
    if isinstance(value, type) and issubclass(value, kind):
        raise InputError(f"{name} is the class {value.__name__}; call it, as in {example}.")
    if not isinstance(value, kind):
        raise InputError(f"{name} must be something like {example}, not a {type(value).__name__}.")
