"""Numbers that depend on the state, with arithmetic, and the behaviours that can be asked of them."""

import math
import numbers
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch import Tensor

from sroml.core.declaration import Declaration
from sroml.core.errors import InputError, check_number
from sroml.probing.batch import Batch, as_tensor, on_states
from sroml.probing.behaviours import Behaviour, Between, Extreme, Near

if TYPE_CHECKING:
    from sroml.probing.policy import Policy

_OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "**": operator.pow,
    "negative": operator.neg,
    "abs": operator.abs,
}


class Quantity(Declaration):
    """One number for each state, such as `policy.entropy`. Call it on states to evaluate it."""

    __array_ufunc__ = None  # so that a NumPy number on the left defers to the methods below

    def _evaluate(self, batch: Batch) -> Tensor:
        """(batch,)"""
        raise NotImplementedError

    def _leaves(self) -> Iterator[Quantity]:
        """The quantities that this one is made of by arithmetic."""
        yield self

    def _policies(self) -> tuple[Policy, ...]:
        return ()

    def _differentiable(self) -> bool | None:
        """Of a leaf: whether its gradient can be trusted, or None if that must be tested."""
        return None

    def _value(self, batch: Batch) -> Tensor:
        return batch.check_finite(self._evaluate(batch), str(self))

    def __call__(self, states: Any) -> Any:
        return on_states(states, lambda batch: (self._value(batch), str(self)))

    def __repr__(self) -> str:
        return getattr(self, "name", type(self).__name__)

    def named(self, name: str) -> Quantity:
        """The same quantity, under the name that summaries and plots will show."""
        return self._with(name=str(name))

    def near(self, target: float, tolerance: float | None = None) -> Behaviour:
        """(q − target)². Its event is |q − target| ≤ tolerance.

        By default that is a tenth of q's prior spread, and at least a hundredth of the way to the target.
        """
        return Near(self, target, tolerance)

    def between(self, lower: float, upper: float) -> Behaviour:
        """The squared distance to the event lower ≤ q ≤ upper."""
        return Between(self, lower, upper)

    def low(self) -> Behaviour:
        """q itself: states in which it is small."""
        return Extreme(self, 1)

    def high(self) -> Behaviour:
        """−q: states in which it is large."""
        return Extreme(self, -1)

    def __le__(self, bound: Any) -> Behaviour:
        return self - bound <= 0 if isinstance(bound, Quantity) else Between(self, -math.inf, bound)

    def __ge__(self, bound: Any) -> Behaviour:
        return self - bound >= 0 if isinstance(bound, Quantity) else Between(self, bound, math.inf)

    def __lt__(self, bound: Any) -> NoReturn:
        raise InputError(f"An event includes its bound: compare {self} by <= or >=, not by < or >.")

    __gt__ = __lt__

    def __add__(self, other: Any) -> Quantity:
        return _combine("+", self, other)

    def __radd__(self, other: Any) -> Quantity:
        return _combine("+", other, self)

    def __sub__(self, other: Any) -> Quantity:
        return _combine("-", self, other)

    def __rsub__(self, other: Any) -> Quantity:
        return _combine("-", other, self)

    def __mul__(self, other: Any) -> Quantity:
        return _combine("*", self, other)

    def __rmul__(self, other: Any) -> Quantity:
        return _combine("*", other, self)

    def __truediv__(self, other: Any) -> Quantity:
        return _combine("/", self, other)

    def __rtruediv__(self, other: Any) -> Quantity:
        return _combine("/", other, self)

    def __pow__(self, other: Any) -> Quantity:
        return _combine("**", self, other)

    def __neg__(self) -> Quantity:
        return Arithmetic(f"-{_operand(self)}", "negative", (self,))

    def __abs__(self) -> Quantity:
        return Arithmetic(f"abs({self})", "abs", (self,))


class Arithmetic(Quantity):
    name: str
    operation: str
    operands: tuple[Quantity | float, ...]

    def _evaluate(self, batch: Batch) -> Tensor:
        values = (x._evaluate(batch) if isinstance(x, Quantity) else x for x in self.operands)
        return _OPERATORS[self.operation](*values)

    def _leaves(self) -> Iterator[Quantity]:
        for operand in self.operands:
            if isinstance(operand, Quantity):
                yield from operand._leaves()


class StateFunction(Quantity):
    """A user's torch function from states (batch, k), in the prior's order, to (batch,)."""

    function: Callable[[Tensor], Any]
    name: str = "G"

    def _evaluate(self, batch: Batch) -> Tensor:
        return one_each(self.function(batch.states.clone()), batch, self.name)


def one_each(result: Any, batch: Batch, name: str) -> Tensor:
    """What a user's function returned, as one float for each state."""
    values, count = as_tensor(result, f"The result of {name}"), len(batch.states)
    if values.shape not in (torch.Size([count]), torch.Size([count, 1])):
        raise InputError(
            f"{name} must give one number for each of {count} states, not the shape {tuple(values.shape)}. "
            "Reduce over the last axis only."
        )
    return values.reshape(count)


def _combine(operation: str, *operands: Any) -> Quantity:
    if not all(isinstance(x, Quantity | numbers.Real) for x in operands):
        return NotImplemented
    operands = tuple(
        x if isinstance(x, Quantity) else check_number(x, "A quantity's operand") for x in operands
    )
    return Arithmetic(f" {operation} ".join(map(_operand, operands)), operation, operands)


def _operand(value: Quantity | float) -> str:
    if not isinstance(value, Quantity):
        return f"{value:g}"
    return f"({value})" if isinstance(value, Arithmetic) and " " in value.name else str(value)
