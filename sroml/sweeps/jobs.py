"""One job of a sweep, run the same way in any worker."""

import traceback
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from sroml.core.errors import SromlWarning
from sroml.core.threads import one_thread
from sroml.core.warm_starts import fresh_starts
from sroml.sweeps.workers import pickle_result

type Inputs = dict[str, Any]


class Finished(NamedTuple):
    """Parts are pickled, so that a result which cannot travel fails its own job only."""

    result: bytes = b""
    warned: tuple[tuple[str, bytes], ...] = ()  # each message and its category
    error: str | None = None
    trace: str = ""


def run_job(function: Callable[..., Any], inputs: Inputs) -> Finished:
    try:
        with one_thread(), fresh_starts(), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", SromlWarning)
            result = function(**inputs)
        warned = dict.fromkeys((str(warning.message), warning.category) for warning in caught)
        return Finished(pickle_result(result), tuple((text, pickle_result(kind)) for text, kind in warned))
    except (Exception, SystemExit) as error:
        return failure(error)


def failure(error: BaseException) -> Finished:
    return Finished(
        error=f"{type(error).__name__}: {error}", trace="".join(traceback.format_exception(error))
    )
