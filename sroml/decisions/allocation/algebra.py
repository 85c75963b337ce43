"""Small dense linear algebra for the compiled solver. Nothing here allocates.

Arrays are workspaces of the largest size, so each function is told how much of them to use. Unsigned
counters spare numba its check for negative indices, which would stop the loops being vectorised.
"""

from typing import Any

import numpy as np
from numba import njit, uint64
from numba.extending import register_jitable

from sroml.decisions.allocation.quads import fill, less, load, store

Array = np.ndarray
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}

# Compiled into its caller, without the reference counting that would cost more than the arithmetic.
inner = register_jitable(_nrt=False, **OPTIONS)
# For a function with one caller, which would otherwise be optimised twice over.
inlined = njit(inline="always")


@inner
def dot(left: Array, right: Array, start: int, stop: int) -> float:
    total = 0.0
    for i in range(uint64(start), uint64(stop)):
        total += left[i] * right[i]
    return total


@inner
def add_scaled(out: Array, scale: float, vector: Array, start: int, stop: int) -> None:
    for i in range(uint64(start), uint64(stop)):
        out[i] += scale * vector[i]


@inner
def rescale(vector: Array, scale: float, start: int, stop: int) -> None:
    for i in range(uint64(start), uint64(stop)):
        vector[i] *= scale


@inner
def clear(out: Array, size: int) -> None:
    for i in range(size):
        out[i] = 0.0


@inner
def copy(out: Array, vector: Array, size: int) -> None:
    for i in range(size):
        out[i] = vector[i]


@inner
def largest(vector: Array, size: int) -> float:
    most = 0.0
    for i in range(size):
        if abs(vector[i]) > most:
            most = abs(vector[i])
    return most


@inner
def combine(out: Array, matrix: Array, rows: Array, scales: Array, count: int, size: int) -> None:
    """out[:size] = Σ scales[p]·matrix[rows[p], :size]."""
    zeros = fill(0.0)
    for tile in range(0, size if size >= 24 else 0, 24):
        at = min(tile, size - 24)  # the last tile overlaps the one before it
        a = b = c = d = e = f = zeros
        for p in range(uint64(count)):
            row, s = matrix[uint64(rows[p])], fill(-scales[p])
            a, b, c = less(a, s, load(row, at)), less(b, s, load(row, at + 4)), less(c, s, load(row, at + 8))
            d, e = less(d, s, load(row, at + 12)), less(e, s, load(row, at + 16))
            f = less(f, s, load(row, at + 20))
        for place, sums in enumerate((a, b, c, d, e, f)):
            store(out, at + 4 * place, sums)
    if size < 24:
        clear(out, size)
        for p in range(count):
            add_scaled(out, scales[p], matrix[rows[p]], 0, size)
