"""Using the cores, and keeping libraries from fighting over them."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

MOST_LANES = 16
_WORTHWHILE = 6000  # numbers, for each thread
_AT_ONCE = 4096  # rows in one call, since Ctrl-C is heard only between calls


def in_lanes(
    work: Callable[[int, slice], None],
    rows: int,
    width: int,
    *,
    lanes: int = MOST_LANES,
    length: int = _AT_ONCE,
) -> None:
    """Call `work(lane, some rows)` until all rows are done, on up to as many threads as torch uses.

    The work must let go of the interpreter's lock, as compiled code can.
    """
    lanes = max(1, min(lanes, torch.get_num_threads(), rows * width // _WORTHWHILE))
    length = max(1, min(length, _AT_ONCE, -(-rows // lanes)))
    for first in range(0, rows, lanes * length):
        shares = [slice(first + lane * length, first + (lane + 1) * length) for lane in range(lanes)]
        if lanes == 1:
            work(0, shares[0])
            continue
        with ThreadPoolExecutor(lanes - 1) as pool:
            others = pool.map(work, range(1, lanes), shares[1:])
            work(0, shares[0])
            list(others)


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Sums are rounded differently on different numbers of threads, so every job gets one."""
    threads = torch.get_num_threads()
    try:
        with _thread_pools(len(sys.modules)).limit(limits=1):
            torch.set_num_threads(1)
            yield
    finally:
        torch.set_num_threads(threads)


@functools.lru_cache(1)
def _thread_pools(modules: int) -> Any:
    """Searching for the pools is slow, and only an import can add one."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


class _QuietBlas(contextlib.ContextDecorator):
    """Holds NumPy's BLAS to one thread. Its idle threads spin, and would take the cores from torch's.

    The limit is for the whole process, so the first caller sets it and the last one lifts it.
    """

    def __init__(self) -> None:
        self._lock, self._callers = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._callers:
                self._limit = (
                    _thread_pools(len(sys.modules)).select(threading_layer="pthreads").limit(limits=1)
                )
            self._callers += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._callers -= 1
            if not self._callers:
                self._limit.restore_original_limits()


quiet_blas = _QuietBlas()
