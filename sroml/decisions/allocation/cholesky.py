"""Cholesky's factorisation and its solves, four rows at a time.

Matrices and vectors are padded in place to a multiple of four, so each needs eight spare entries.
"""

import math

from sroml.core.compiling import keep_small
from sroml.core.vectors import fill, less, load, store, total
from sroml.core.views import View
from sroml.decisions.allocation.algebra import inner


@inner
def cholesky(matrix: View, size: int, floor: float, least: View) -> None:
    """Overwrite the upper triangle with U, where UᵀU is the matrix, and with 1/U on the diagonal.

    Pivots that are lost in rounding, or below `floor`, are raised: the factor is always definite.
    """
    keep_small()
    padded, zeros = (size + 3) & ~3, fill(0.0)
    for i in range(padded):
        row = matrix[i]
        store(row, size, zeros)
        store(row, size + 4, zeros)
        if i >= size:
            store(row, padded - 4, zeros)
            row[i] = 1.0
        least[i] = 1e-13 * row[i] + floor
    for first in range(0, padded, 4):
        subtract_products(matrix, first, padded, matrix, first)
        for i in range(first, first + 4):
            row = matrix[i]
            # Beside a lost pivot there is only noise.
            pivot = 1 / math.sqrt(max(row[i], least[i]))
            scale = fill(-pivot if row[i] > least[i] else 0.0)
            for j in range(first, padded, 4):
                store(row, j, less(zeros, scale, load(row, j)))
            for below in range(i + 1, first + 4):
                lower, share = matrix[below], fill(row[below])
                for j in range(first, padded, 4):
                    store(lower, j, less(load(lower, j), share, load(row, j)))
            row[i] = pivot


@inner
def subtract_products(matrix: View, first: int, stop: int, source: View, count: int) -> None:
    """Take SᵀS from four rows of the upper triangle, where S is the first `count` rows of `source`."""
    keep_small()
    a, b, c, d = matrix[first], matrix[first + 1], matrix[first + 2], matrix[first + 3]
    for j in range(first, stop, 8):
        a0, b0, c0, d0 = load(a, j), load(b, j), load(c, j), load(d, j)
        a1, b1, c1, d1 = load(a, j + 4), load(b, j + 4), load(c, j + 4), load(d, j + 4)
        for p in range(count):
            above = source[p]
            left, right = load(above, j), load(above, j + 4)
            sa, sb = fill(above[first]), fill(above[first + 1])
            sc, sd = fill(above[first + 2]), fill(above[first + 3])
            a0, b0, c0, d0 = less(a0, sa, left), less(b0, sb, left), less(c0, sc, left), less(d0, sd, left)
            a1 = less(a1, sa, right)
            b1 = less(b1, sb, right)
            c1 = less(c1, sc, right)
            d1 = less(d1, sd, right)
        for row, one, two in ((a, a0, a1), (b, b0, b1), (c, c0, c1), (d, d0, d1)):
            store(row, j, one)
            store(row, j + 4, two)


@inner
def cholesky_solve(factor: View, size: int, x: View) -> None:
    """Overwrite x with the solution of UᵀU·solution = x."""
    keep_small()
    padded, zeros = (size + 3) & ~3, fill(0.0)
    store(x, size, zeros)
    for first in range(0, padded, 4):
        i, j, k, m = first, first + 1, first + 2, first + 3
        a, b, c, d = factor[i], factor[j], factor[k], factor[m]
        x[i] = xi = x[i] * a[i]
        x[j] = xj = (x[j] - a[j] * xi) * b[j]
        x[k] = xk = (x[k] - a[k] * xi - b[k] * xj) * c[k]
        x[m] = xm = (x[m] - a[m] * xi - b[m] * xj - c[m] * xk) * d[m]
        for at in range(first + 4, padded, 4):
            rest = less(less(load(x, at), fill(xi), load(a, at)), fill(xj), load(b, at))
            store(x, at, less(less(rest, fill(xk), load(c, at)), fill(xm), load(d, at)))
    for first in range(padded - 4, -1, -4):
        i, j, k, m = first, first + 1, first + 2, first + 3
        a, b, c, d = factor[i], factor[j], factor[k], factor[m]
        sa = sb = sc = sd = zeros
        for at in range(padded - 4, first, -4):
            known = load(x, at)
            sa, sb = less(sa, known, load(a, at)), less(sb, known, load(b, at))
            sc, sd = less(sc, known, load(c, at)), less(sd, known, load(d, at))
        x[m] = xm = (x[m] + total(sd)) * d[m]
        x[k] = xk = (x[k] + total(sc) - c[m] * xm) * c[k]
        x[j] = xj = (x[j] + total(sb) - b[m] * xm - b[k] * xk) * b[j]
        x[i] = (x[i] + total(sa) - a[m] * xm - a[k] * xk - a[j] * xj) * a[i]
