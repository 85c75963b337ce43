"""Sharing the rows of a batch among threads, for compiled code that lets go of the interpreter's lock."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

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
    """Call `work(lane, some rows)` until all rows are done, on up to as many threads as torch uses."""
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
