"""Passing a named tuple by reference in compiled code.

Numba passes a tuple of arrays as seven words an array. For the solver's tuples that is hundreds of
arguments at every call, which costs several times more to compile than all of its arithmetic.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, intrinsic, lower_getattr_generic, models, register_model


class Reference(types.Type):
    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"Reference({target})")

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        return self.target.instance_class.__name__, ()


@register_model(Reference)
class _Pointer(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Reference) -> None:
        super().__init__(manager, kind, manager.lookup(kind.target).get_value_type().as_pointer())


@infer_getattr
class _Fields(AttributeTemplate):
    key = Reference

    def generic_resolve(self, kind: Reference, name: str) -> Any:  # type: ignore[override]
        return kind.target[kind.target.fields.index(name)]


@lower_getattr_generic(Reference)
def _load_field(context: Any, builder: Any, kind: Reference, pointer: Any, name: str) -> Any:
    return builder.load(cgutils.gep_inbounds(builder, pointer, 0, kind.target.fields.index(name)))


def _by_reference(typing_context: Any, target: Any) -> Any:
    """The tuple's fields behind one pointer. It counts no references, so it suits `inner` functions only."""

    def store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once_value(builder, arguments[0])

    return Reference(target)(target), store


by_reference: Any = intrinsic(_by_reference)
