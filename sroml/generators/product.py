"""Products of small matrices, for compiled code.

BLAS spends more time packing a 40 x 12 matrix than multiplying it, and numba keeps no running sums in
vector registers. So the innermost tile is written in LLVM's portable vector instructions.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import ndarray

OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract"},
    "no_cfunc_wrapper": True,
}
# For functions that only compiled code calls and that allocate nothing, so need no reference counts.
_INNER_OPTIONS: dict[str, Any] = OPTIONS | {"no_cpython_wrapper": True, "_nrt": False}
inner = numba.njit(**_INNER_OPTIONS)
inlined = numba.njit(inline="always")  # for helpers that return an array
_VECTOR_BYTES = 32


def _tile(height: int, vector: bool) -> Any:
    """out = a @ b, or += if `keep`, on `height` rows from `row` and one vector or one number of columns."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kinds, (row, column, keep) = signature.args[:3], arguments[3:]
        out, a, b = (
            context.make_array(k)(context, builder, v) for k, v in zip(kinds, arguments, strict=False)
        )
        for hint in ("noinline", "optsize"):  # copies and unrolled loops only slow the compiler
            builder.function.attributes.add(hint)
        size = kinds[0].dtype.bitwidth // 8
        lanes = ir.VectorType(context.get_data_type(kinds[0].dtype), _VECTOR_BYTES // size if vector else 1)
        first_everywhere = ir.VectorType(ir.IntType(32), lanes.count)(None)

        def place(which: int, *index: Any) -> Any:
            return cgutils.get_item_pointer(context, builder, kinds[which], (out, a, b)[which], index)

        rows = [builder.add(row, row.type(offset)) for offset in range(height)]
        targets = [builder.bitcast(place(0, each, column), lanes.as_pointer()) for each in rows]
        starts = [builder.select(keep, builder.load(target, align=size), lanes(None)) for target in targets]
        sums = [cgutils.alloca_once_value(builder, start) for start in starts]
        with cgutils.for_range(builder, builder.extract_value(a.shape, 1)) as loop:
            right = builder.load(
                builder.bitcast(place(2, loop.index, column), lanes.as_pointer()), align=size
            )
            for each, total in zip(rows, sums, strict=True):
                number = builder.load(place(1, each, loop.index))
                left = builder.insert_element(lanes(None), number, ir.IntType(32)(0))
                term = builder.fmul(
                    builder.shuffle_vector(left, left, first_everywhere), right, flags=["contract"]
                )
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        for target, total in zip(targets, sums, strict=True):
            builder.store(builder.load(total), target, align=size)

    @intrinsic
    def tile(_: Any, out: Any, a: Any, b: Any, row: Any, column: Any, keep: Any) -> Any:
        return numba.void(out, a, b, numba.intp, numba.intp, numba.boolean), emit

    return tile


_eight_vectors, _four_vectors, _one_vector = (_tile(height, vector=True) for height in (8, 4, 1))
_four_numbers, _one_number = (_tile(height, vector=False) for height in (4, 1))


def _typed_multiply(_: Any, out: Any, a: Any, b: Any, keep: Any) -> Any:
    signature = numba.void(*[out.dtype[:, :]] * 3, numba.boolean)  # one compilation for all memory layouts
    return signature, lambda context, builder, *call: context.compile_internal(builder, _multiply, *call)


# multiply(out, a, b, keep) sets out = a @ b, or adds that if `keep`. Rows of out and b must be contiguous.
multiply: Any = intrinsic(_typed_multiply)


def _multiply(out: ndarray, a: ndarray, b: ndarray, keep: bool) -> None:
    (rows, columns), width = out.shape, _VECTOR_BYTES // out.itemsize
    eights, fours, whole = rows - rows % 8, rows - rows % 4, columns - columns % width
    for column in range(0, whole, width):
        for row in range(0, eights, 8):
            _eight_vectors(out, a, b, row, column, keep)
        if fours > eights:
            _four_vectors(out, a, b, eights, column, keep)
        for row in range(fours, rows):
            _one_vector(out, a, b, row, column, keep)
    for column in range(whole, columns):
        for row in range(0, fours, 4):
            _four_numbers(out, a, b, row, column, keep)
        for row in range(fours, rows):
            _one_number(out, a, b, row, column, keep)
