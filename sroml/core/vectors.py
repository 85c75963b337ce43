"""Several numbers in one vector register, for compiled code.

LLVM vectorises plain loops by itself, but keeps no block of running sums in registers, and on short rows
its checks and remainders cost more than the arithmetic. A vector here is 32 bytes: four float64 or eight
float32. LLVM splits it on a processor with narrower registers.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from sroml.core.views import address

_BYTES = 32
_LANE = ir.IntType(32)


class _Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"vector({dtype})")


def _lanes(dtype: Any) -> Any:
    number = ir.DoubleType() if dtype == types.float64 else ir.FloatType()
    return ir.VectorType(number, 8 * _BYTES // dtype.bitwidth)


@register_model(_Vector)
class _Register(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, _lanes(kind.dtype))


def _place(builder: Any, dtype: Any, arguments: Any) -> Any:
    return builder.bitcast(address(builder, *arguments[:2]), _lanes(dtype).as_pointer())


def _load(_: Any, row: Any, start: Any) -> Any:
    """The vector that begins at row[start], for a view with one axis."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_place(builder, row.dtype, arguments), align=1)

    return _Vector(row.dtype)(row, types.intp), emit


def _store(_: Any, row: Any, start: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _place(builder, row.dtype, arguments), align=1)

    return types.void(row, types.intp, _Vector(row.dtype)), emit


def _fill(_: Any, number: Any) -> Any:
    """The same number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = _lanes(number)
        first = builder.insert_element(lanes(None), arguments[0], _LANE(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_LANE, lanes.count)(None))

    return _Vector(number)(number), emit


def _with_product(operation: str) -> Any:
    def definition(_: Any, vector: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            product = builder.fmul(*arguments[1:], flags=["contract"])
            return getattr(builder, operation)(arguments[0], product, flags=["contract"])

        return vector(vector, left, right), emit

    return intrinsic(definition)


def _total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        parts = [builder.extract_element(arguments[0], _LANE(i)) for i in range(_lanes(vector.dtype).count)]
        while half := len(parts) // 2:
            parts = [builder.fadd(*pair) for pair in zip(parts[:half], parts[half:], strict=True)]
        return parts[0]

    return vector.dtype(vector), emit


def _width(_: Any, vector: Any) -> Any:
    """The number of lanes."""
    return types.int32(vector), lambda *call: _LANE(_lanes(vector.dtype).count)


_INTRINSICS: list[Any] = [intrinsic(definition) for definition in (_load, _store, _fill, _total, _width)]
load, store, fill, total, width = _INTRINSICS
more, less = _with_product("fadd"), _with_product("fsub")  # vector ± left·right, lane by lane
