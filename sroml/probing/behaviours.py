"""The language of a probe's G: quantities that depend on the state, and the behaviours asked of them.

Comparing a quantity gives a behaviour, which is low in the states that show what was asked for.
"""

import math
import numbers
import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from sroml.core.declaration import Declaration
from sroml.core.errors import InputError, check_number
from sroml.probing.batch import Batch, PolicyLike, as_tensor, on_states

NEAR_TOLERANCE = 0.1
"""The default tolerance of `near`, in standard deviations of its quantity under the prior."""
ROUNDING = 1e-11
"""A limit that binds is met only to rounding, so an event takes in this share of its bound beyond it."""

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

    def _policies(self) -> tuple[PolicyLike, ...]:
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


class Behaviour(Declaration):
    """What a probe asks for, such as `q >= 0.05`. `g & h` asks for both. Call it on states to get G."""

    @property
    def terms(self) -> tuple[Term, ...]:
        raise NotImplementedError

    def __call__(self, states: Any) -> Any:
        def total(batch: Any) -> tuple[Tensor, str]:
            penalties = [term._penalty(term.quantity._value(batch)) for term in self.terms]
            return torch.stack(penalties).sum(0), "G"

        return on_states(states, total)

    def __and__(self, other: Any) -> Behaviour:
        return AllOf(self.terms + as_behaviour(other).terms)

    def __rand__(self, other: Any) -> Behaviour:
        return as_behaviour(other) & self

    def __bool__(self) -> NoReturn:
        raise InputError(
            f"The behaviour ({self}) is neither true nor false. Write q.between(a, b) for a <= q <= b, "
            "and (g) & (h) for `g and h`."
        )


class Term(Behaviour):
    """A behaviour of one quantity. Its methods take that quantity's values, as tensors or as arrays."""

    quantity: Quantity

    @property
    def terms(self) -> tuple[Term, ...]:
        return (self,)

    @property
    def interval(self) -> tuple[float, float] | None:
        """The values that make up its event, or None if it is no event."""
        return None

    def _penalty(self, values: Any) -> Any:
        raise NotImplementedError

    def _calibrated(self, values: np.ndarray) -> Term:
        """With whatever it leaves open set from its values under the prior."""
        return self


class Between(Term):
    lower: float
    upper: float
    usual_size: float = 0.0  # of the quantity, which tells the rounding at a bound of zero

    def _check(self) -> None:
        for side, open_end in (("lower", -math.inf), ("upper", math.inf)):
            bound = getattr(self, side)
            if not (isinstance(bound, numbers.Real) and bound == open_end):
                bound = check_number(bound, f"The {side} bound on {self.quantity}")
            self._set(**{side: float(bound)})
        if self.lower > self.upper:
            raise InputError(
                f"{self.quantity} cannot lie between {self.lower:g} and {self.upper:g}; swap the bounds."
            )

    @property
    def interval(self) -> tuple[float, float]:
        below, above = (ROUNDING * (abs(bound) or self.usual_size) for bound in (self.lower, self.upper))
        return self.lower - below, self.upper + above

    def _calibrated(self, values: np.ndarray) -> Term:
        return self._with(usual_size=float(np.quantile(np.abs(values), 0.9)))

    def _penalty(self, values: Any) -> Any:
        return (values - values.clip(*self.interval)) ** 2

    def __repr__(self) -> str:
        if self.lower == -math.inf:
            return f"{self.quantity} <= {self.upper:g}"
        if self.upper == math.inf:
            return f"{self.quantity} >= {self.lower:g}"
        return f"{self.quantity} between {self.lower:g} and {self.upper:g}"


class Near(Term):
    target: float
    tolerance: float | None = None

    def _check(self) -> None:
        self._set(target=check_number(self.target, f"The target of {self.quantity}"))
        if self.tolerance is not None:
            self._set(tolerance=check_number(self.tolerance, "near's tolerance", least=0, strict=True))

    @property
    def interval(self) -> tuple[float, float]:
        tolerance = self.tolerance or 0.0
        return self.target - tolerance, self.target + tolerance

    def _penalty(self, values: Any) -> Any:
        return (values - self.target) ** 2

    def _calibrated(self, values: np.ndarray) -> Term:
        if self.tolerance is not None:
            return self
        # The spread of a quantity that seldom moves, such as the weight of a shunned firm, is mostly chance.
        way = abs(self.target - np.median(values))
        spread = max(values.std(), way / 10, 1e3 * ROUNDING * abs(self.target)) or ROUNDING
        return self._with(tolerance=NEAR_TOLERANCE * float(spread))

    def __repr__(self) -> str:
        within = "near" if self.tolerance is None else f"within {self.tolerance:.3g} of"
        return f"{self.quantity} {within} {self.target:g}"


class Extreme(Term):
    sign: int
    least: float = -math.inf  # set along with an automatic temperature

    def _penalty(self, values: Any) -> Any:
        return (self.sign * values).clip(self.least, math.inf)

    def __repr__(self) -> str:
        return f"{'low' if self.sign > 0 else 'high'} {self.quantity}"


class AllOf(Behaviour):
    parts: tuple[Term, ...]

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.parts

    def __repr__(self) -> str:
        return " & ".join(f"({part})" for part in self.parts)


def as_behaviour(given: Any) -> Behaviour:
    """A behaviour as it is. A quantity or a function of the states is G itself, to be made low."""
    if isinstance(given, Behaviour):
        return given
    if isinstance(given, PolicyLike) or not callable(given):
        raise InputError(
            "G must be a behaviour, such as policy.entropy.high() or (policy.volatility <= 0.05), "
            f"or a torch function of the states, not a {type(given).__name__}."
        )
    return (given if isinstance(given, Quantity) else StateFunction(given)).low()
