"""Views of arrays for compiled code, which own nothing and take no negative index.

Numba counts references to its arrays and checks the sign of each index. On matrices of a few dozen rows
that costs more than the arithmetic. A view has `shape`, `strides` and a length, is indexed by whole numbers,
and has a contiguous last axis. Its array must be an argument of the entry point, so as to outlive the view.
"""

import operator
from itertools import accumulate
from typing import Any

from llvmlite import ir
from numba import types
from numba.experimental import structref
from numba.extending import (
    intrinsic,
    lower_builtin,
    make_attribute_wrapper,
    models,
    overload,
    register_jitable,
    register_model,
    type_callable,
)

type View = Any
DATA, SHAPE, STRIDES = range(3)  # the strides count numbers, not bytes


class ViewType(types.Type):
    def __init__(self, dtype: Any, ndim: int) -> None:
        self.dtype, self.ndim = dtype, ndim
        super().__init__(f"view({dtype}, {ndim})")


@register_model(ViewType)
class _Layout(models.StructModel):
    def __init__(self, manager: Any, kind: ViewType) -> None:
        sizes = types.UniTuple(types.intp, kind.ndim)
        super().__init__(
            manager, kind, [("data", types.CPointer(kind.dtype)), ("shape", sizes), ("strides", sizes)]
        )


make_attribute_wrapper(ViewType, "shape", "shape")
make_attribute_wrapper(ViewType, "strides", "strides")


def _assembled(builder: Any, data: Any, shape: list[Any], strides: list[Any]) -> Any:
    sizes = ir.ArrayType(shape[0].type, len(shape))
    result = builder.insert_value(ir.LiteralStructType([data.type, sizes, sizes])(None), data, DATA)
    for field, values in ((SHAPE, shape), (STRIDES, strides)):
        for axis, value in enumerate(values):
            result = builder.insert_value(result, value, [field, axis])
    return result


def _sizes(builder: Any, source: Any, *field: int) -> list[Any]:
    """The entries of a tuple, or of a view's shape or strides."""
    sizes = builder.extract_value(source, *field) if field else source
    return [builder.extract_value(sizes, axis) for axis in range(sizes.type.count)]


def address(builder: Any, source: Any, index: Any) -> Any:
    """For intrinsics: where view[index] begins."""
    indices = _sizes(builder, index) if isinstance(index.type, ir.ArrayType) else [index]
    place, strides = builder.extract_value(source, DATA), _sizes(builder, source, STRIDES)
    for axis, each in enumerate(indices):
        offset = each if axis == len(strides) - 1 else builder.mul(each, strides[axis])
        place = builder.gep(place, [offset], inbounds=True)
    return place


def _index_type(index: Any) -> tuple[Any, int]:
    if isinstance(index, types.Integer):
        return types.intp, 1
    return types.UniTuple(types.intp, len(index)), len(index)


@type_callable(operator.getitem)
def _type_getitem(_: Any) -> Any:
    def typer(source: Any, index: Any) -> Any:
        if isinstance(source, ViewType):
            index, axes = _index_type(index)
            result = ViewType(source.dtype, source.ndim - axes) if axes < source.ndim else source.dtype
            return result(source, index)

    return typer


@type_callable(operator.setitem)
def _type_setitem(_: Any) -> Any:
    def typer(target: Any, index: Any, value: Any) -> Any:
        if isinstance(target, ViewType) and _index_type(index)[1] == target.ndim:
            return types.void(target, _index_type(index)[0], target.dtype)

    return typer


@type_callable(len)
def _type_len(_: Any) -> Any:
    return lambda source: types.intp if isinstance(source, ViewType) else None


@lower_builtin(operator.getitem, ViewType, types.Integer)
@lower_builtin(operator.getitem, ViewType, types.UniTuple)
def _getitem(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    place, result = address(builder, *arguments), signature.return_type
    if not isinstance(result, ViewType):
        return builder.load(place)
    shape, strides = (_sizes(builder, arguments[0], field)[-result.ndim :] for field in (SHAPE, STRIDES))
    return _assembled(builder, place, shape, strides)


@lower_builtin(operator.setitem, ViewType, types.Integer, types.Number)
@lower_builtin(operator.setitem, ViewType, types.UniTuple, types.Number)
def _setitem(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    builder.store(arguments[2], address(builder, *arguments[:2]))


@lower_builtin(len, ViewType)
def _len(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.extract_value(arguments[0], [SHAPE, 0])


def _reshape(_: Any, source: Any, shape: Any) -> Any:
    """The first numbers of a contiguous view, or of `array.ctypes`, in this shape."""
    is_view = isinstance(source, ViewType)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sizes = _sizes(builder, arguments[1])
        strides = accumulate(sizes[:0:-1], builder.mul, initial=sizes[0].type(1))
        data = builder.extract_value(arguments[0], DATA) if is_view else arguments[0]
        return _assembled(builder, data, sizes, list(strides)[::-1])

    given = source if is_view else types.CPointer(source.dtype)
    return ViewType(source.dtype, len(shape))(given, _index_type(shape)[0]), emit


def _narrowing(axis: int) -> Any:
    def narrow(_: Any, source: Any, start: Any, length: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            whole, first, count = arguments
            offset = builder.mul(first, builder.extract_value(whole, [STRIDES, axis]))
            data = builder.gep(builder.extract_value(whole, DATA), [offset], inbounds=True)
            return builder.insert_value(builder.insert_value(whole, data, DATA), count, [SHAPE, axis])

        return source(source, types.intp, types.intp), emit

    return intrinsic(narrow)


reshape: Any = intrinsic(_reshape)
take_rows, take_columns = _narrowing(0), _narrowing(1)  # each takes (view, start, length)


@register_jitable(forceinline=True)
def flat(matrix: View) -> View:
    """A matrix's numbers in one row, with the gaps between its rows if it has any."""
    return reshape(matrix, (len(matrix) * matrix.strides[0],))


def cast(source: View, number: float) -> Any:
    """A number in the view's precision."""


@overload(cast, strict=False, jit_options={"forceinline": True})
def _cast(source: Any, number: Any) -> Any:
    real = source.dtype
    return lambda source, number: real(number)


def view(array: Any) -> View:
    """A view of a C-contiguous array. A number is left as it is."""
    return array


@overload(view, strict=False)
def _view(array: Any) -> Any:
    if not isinstance(array, types.Array):
        return lambda array: array
    return (lambda array: reshape(array.ctypes, array.shape)) if array.layout == "C" else None


@structref.register
class _Struct(types.StructRef):
    pass


def viewer(fields: tuple[str, ...]) -> Any:
    """A compiled function from a named tuple to views of its fields, which are passed on as one pointer."""

    def struct(*values: Any) -> None:
        """Compiled code calls this as the constructor."""

    structref.define_constructor(struct, _Struct, fields)
    # Numba cannot map a function over a tuple of several types, so the calls are written out.
    calls = ", ".join(f"view(parts.{name})" for name in fields)
    return register_jitable(eval(f"lambda parts: struct({calls})", globals() | {"struct": struct}))
