"""Four numbers in one vector register, for compiled code.

Numba vectorises loops by itself, but keeps no running sums in registers, and on rows as short as a
portfolio's its checks and remainders cost more than the arithmetic.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

_LANES = ir.VectorType(ir.DoubleType(), 4)


class _Quad(types.Type):
    pass


@register_model(_Quad)
class _Register(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Quad) -> None:
        super().__init__(manager, kind, _LANES)


_QUAD = _Quad("quad")


def _place(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(cgutils.gep_inbounds(builder, data, arguments[1]), _LANES.as_pointer())


def _load(_: Any, vector: Any, start: Any) -> Any:
    """vector[start : start + 4], of a contiguous vector."""
    return _QUAD(vector, types.intp), lambda *call: call[1].load(_place(*call), align=8)


def _store(_: Any, vector: Any, start: Any, quad: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _place(context, builder, signature, arguments), align=8)

    return types.void(vector, types.intp, quad), emit


def _fill(_: Any, number: Any) -> Any:
    """The same number four times."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_LANES(None), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), 4)(None))

    return _QUAD(types.float64), emit


def _less(_: Any, quad: Any, left: Any, right: Any) -> Any:
    """quad − left·right, lane by lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fsub(
            arguments[0], builder.fmul(*arguments[1:], flags=["contract"]), flags=["contract"]
        )

    return _QUAD(quad, left, right), emit


def _total(_: Any, quad: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b, c, d = (builder.extract_element(arguments[0], ir.IntType(32)(lane)) for lane in range(4))
        return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))

    return types.float64(quad), emit


_INTRINSICS: list[Any] = [intrinsic(definition) for definition in (_load, _store, _fill, _less, _total)]
load, store, fill, less, total = _INTRINSICS
