"""Small dense linear algebra for the compiled solver. Nothing here allocates.

Arrays are workspaces of the largest size, so each function is told how much of them to use. Unsigned
counters spare numba its check for negative indices, which would stop the loops being vectorised.
"""

import math
from typing import Any

import numpy as np
from numba import njit, uint64
from numba.extending import register_jitable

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
def in_fours(start: int, stop: int) -> int:
    """An earlier start that spares a vectorised loop its scalar remainder."""
    return max(start - ((start - stop) & 3), 0)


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
def combine(out: Array, matrix: Array, rows: Array, scales: Array, count: int, start: int, stop: int) -> None:
    """out[start:stop] += Σ scales[p]·matrix[rows[p], start:stop], four rows at a time."""
    for p in range(0, count - 3, 4):
        p0, p1, p2, p3 = uint64(p), uint64(p + 1), uint64(p + 2), uint64(p + 3)
        a, b = matrix[uint64(rows[p0])], matrix[uint64(rows[p1])]
        c, d = matrix[uint64(rows[p2])], matrix[uint64(rows[p3])]
        sa, sb, sc, sd = scales[p0], scales[p1], scales[p2], scales[p3]
        for i in range(uint64(start), uint64(stop)):
            out[i] += sa * a[i] + sb * b[i] + sc * c[i] + sd * d[i]
    for p in range(count - count % 4, count):
        add_scaled(out, scales[p], matrix[rows[p]], start, stop)


@inner
def cholesky(matrix: Array, size: int, floor: float, in_order: Array, scales: Array) -> None:
    """Overwrite the upper triangle with U, where UᵀU is the matrix, and with 1/U on the diagonal.

    Pivots that are lost in rounding, or below `floor`, are raised: the factor is always definite.
    """
    for i in range(size):
        row = matrix[i]
        least = 1e-13 * row[i] + floor
        for p in range(i):
            scales[p] = -matrix[p, i]
        combine(row, matrix, in_order, scales, i, in_fours(i, size), size)
        inverse = 1 / math.sqrt(max(row[i], least))
        rescale(row, inverse if row[i] > least else 0.0, i, size)  # beside a lost pivot there is only noise
        row[i] = inverse


@inner
def cholesky_solve(factor: Array, size: int, vector: Array) -> None:
    for i in range(size):
        vector[i] *= factor[i, i]
        add_scaled(vector, -vector[i], factor[i], i + 1, size)
    for i in range(size - 1, -1, -1):
        vector[i] = (vector[i] - dot(factor[i], vector, i + 1, size)) * factor[i, i]
