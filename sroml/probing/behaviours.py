"""Behaviours: the G of a probe, which is low in the states that show what was asked for."""

import math
import numbers
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from sroml.core.declaration import Declaration
from sroml.core.errors import InputError, check_number
from sroml.probing.batch import on_states

if TYPE_CHECKING:
    from sroml.probing.quantities import Quantity

NEAR_TOLERANCE = 0.1
"""The default tolerance of `near`, in standard deviations of its quantity under the prior."""
ROUNDING = 1e-11
"""A limit that binds is met only to rounding, so an event takes in this share of its bound beyond it."""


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
    from sroml.probing.policy import Policy
    from sroml.probing.quantities import Quantity, StateFunction

    if isinstance(given, Behaviour):
        return given
    if isinstance(given, Policy) or not callable(given):
        raise InputError(
            "G must be a behaviour, such as policy.entropy.high() or (policy.volatility <= 0.05), "
            f"or a torch function of the states, not a {type(given).__name__}."
        )
    return (given if isinstance(given, Quantity) else StateFunction(given)).low()
