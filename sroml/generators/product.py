"""Products of small matrices, for compiled code. BLAS spends more time packing them than multiplying."""

from typing import Any

from numba.extending import register_jitable

from sroml.core.compiling import keep_small
from sroml.core.vectors import fill, load, more, store, width
from sroml.core.views import View, cast, flat

OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}}
inner = register_jitable(**OPTIONS)


@inner
def multiply(out: View, left: View, right: View, transposed: bool, keep: bool) -> None:
    """out = left @ right, or leftᵀ @ right if `transposed`. With `keep`, it adds to `out`."""
    keep_small()
    (rows, columns), zero, numbers = out.shape, cast(out, 0.0), flat(left)
    down, across = (1, left.strides[0]) if transposed else (left.strides[0], 1)
    zeros = fill(zero)
    whole, eights, fours = columns - columns % width(zeros), rows - rows % 8, rows - rows % 4
    for j in range(0, whole, width(zeros)):
        for i in range(0, eights, 8):  # eight running sums keep the processor busy
            a = b = c = d = e = f = g = h = zeros
            for k in range(len(right)):
                x, at = load(right[k], j), i * down + k * across
                a, b = more(a, fill(numbers[at]), x), more(b, fill(numbers[at + down]), x)
                c, d = more(c, fill(numbers[at + 2 * down]), x), more(d, fill(numbers[at + 3 * down]), x)
                e, f = more(e, fill(numbers[at + 4 * down]), x), more(f, fill(numbers[at + 5 * down]), x)
                g, h = more(g, fill(numbers[at + 6 * down]), x), more(h, fill(numbers[at + 7 * down]), x)
            _put(out[i], j, a, keep), _put(out[i + 1], j, b, keep), _put(out[i + 2], j, c, keep)
            _put(out[i + 3], j, d, keep), _put(out[i + 4], j, e, keep), _put(out[i + 5], j, f, keep)
            _put(out[i + 6], j, g, keep), _put(out[i + 7], j, h, keep)
        for i in range(eights, rows):
            a = zeros
            for k in range(len(right)):
                a = more(a, fill(numbers[i * down + k * across]), load(right[k], j))
            _put(out[i], j, a, keep)
    for j in range(whole, columns):  # the columns that fill no vector
        for i in range(0 if keep else rows):
            out[i, j] = zero
        for i in range(0, fours, 4):
            p, q, r, s = out[i, j], out[i + 1, j], out[i + 2, j], out[i + 3, j]
            for k in range(len(right)):
                y, at = right[k, j], i * down + k * across
                p, q = p + numbers[at] * y, q + numbers[at + down] * y
                r, s = r + numbers[at + 2 * down] * y, s + numbers[at + 3 * down] * y
            out[i, j], out[i + 1, j], out[i + 2, j], out[i + 3, j] = p, q, r, s
        for i in range(fours, rows):
            p = out[i, j]
            for k in range(len(right)):
                p += numbers[i * down + k * across] * right[k, j]
            out[i, j] = p


@register_jitable(forceinline=True)
def _put(row: View, start: int, vector: Any, keep: bool) -> None:
    store(row, start, more(vector, fill(cast(row, 1.0)), load(row, start)) if keep else vector)
