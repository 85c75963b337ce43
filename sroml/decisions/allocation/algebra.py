"""Small dense linear algebra for the compiled solver. Nothing here allocates.

Vectors are workspaces of the largest size, so each function is told how much of them to use.
"""

from typing import Any

from numba import njit
from numba.extending import register_jitable

from sroml.core.compiling import keep_small
from sroml.core.vectors import fill, less, load, store
from sroml.core.views import View

OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}

inner = register_jitable(**OPTIONS)  # for functions that only compiled code calls
# For a function with one caller, which would otherwise be optimised twice over.
inlined = njit(inline="always")


@inner
def dot(left: View, right: View, start: int, stop: int) -> float:
    total = 0.0
    for i in range(start, stop):
        total += left[i] * right[i]
    return total


@inner
def add_scaled(out: View, scale: float, vector: View, start: int, stop: int) -> None:
    for i in range(start, stop):
        out[i] += scale * vector[i]


@inner
def rescale(vector: View, scale: float, start: int, stop: int) -> None:
    for i in range(start, stop):
        vector[i] *= scale


@inner
def clear(out: View, size: int) -> None:
    for i in range(size):
        out[i] = 0.0


@inner
def copy(out: View, vector: View, size: int) -> None:
    for i in range(size):
        out[i] = vector[i]


@inner
def largest(vector: View, size: int) -> float:
    most = 0.0
    for i in range(size):
        if abs(vector[i]) > most:
            most = abs(vector[i])
    return most


@inner
def combine(out: View, matrix: View, rows: View, scales: View, count: int, size: int) -> None:
    """out[:size] = Σ scales[p]·matrix[rows[p], :size]."""
    keep_small()
    zeros = fill(0.0)
    for tile in range(0, size if size >= 24 else 0, 24):
        at = min(tile, size - 24)  # the last tile overlaps the one before it
        a = b = c = d = e = f = zeros
        for p in range(count):
            row, s = matrix[rows[p]], fill(-scales[p])
            a, b, c = less(a, s, load(row, at)), less(b, s, load(row, at + 4)), less(c, s, load(row, at + 8))
            d, e = less(d, s, load(row, at + 12)), less(e, s, load(row, at + 16))
            f = less(f, s, load(row, at + 20))
        for place, sums in enumerate((a, b, c, d, e, f)):
            store(out, at + 4 * place, sums)
    if size < 24:
        clear(out, size)
        for p in range(count):
            add_scaled(out, scales[p], matrix[rows[p]], 0, size)
