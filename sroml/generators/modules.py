"""Runs a user's torch module for many rows of parameters, in float64."""

import copy
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from sroml.core.errors import InputError
from sroml.generators.recurrent import DECOMPOSED

_FAULTS = (RuntimeError, TypeError, AttributeError, IndexError, ValueError, AssertionError)
_NARROW_TYPES = (torch.float32, torch.float16, torch.bfloat16)
_REPLACED = DECOMPOSED | dict.fromkeys([Tensor.float, Tensor.half, Tensor.bfloat16], Tensor.double)


def copied(module: nn.Module) -> nn.Module:
    """A deep copy, even of layers that keep a tensor computed from their parameters, like `weight_norm`."""
    computed = {
        id(value): value.detach().clone()
        for layer in module.modules()
        for value in vars(layer).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    return copy.deepcopy(module, computed)


def initialised(module: nn.Module, latent_dim: int) -> nn.Module:
    """The module, run once if it has lazy layers that have yet to learn their shapes."""
    if any(map(nn.parameter.is_lazy, module.parameters())):
        try:
            with torch.no_grad():
                module(torch.zeros(2, latent_dim, dtype=torch.float64), None)
        except _FAULTS as error:
            raise InputError(
                f"The module {type(module).__name__} has lazy layers with no weights yet. "
                "Call it once, as module(z, x), before you wrap it."
            ) from error
    return module


def _widened(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.double() if value.dtype in _NARROW_TYPES else value
    if type(value) in (list, tuple):
        return type(value)(map(_widened, value))
    return torch.float64 if isinstance(value, torch.dtype) and value in _NARROW_TYPES else value


class _BatchableFloat64(TorchFunctionMode):
    """Widens the narrow floats that a module makes or keeps for itself, and spells out recurrent layers."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        func = _REPLACED.get(func, func)
        keywords = {name: _widened(value) for name, value in (kwargs or {}).items()}
        return _widened(func(*map(_widened, args), **keywords))


class ModuleRunner:
    """Calls `module(z, x)` with other parameters than its own."""

    def __init__(self, module: nn.Module) -> None:
        self._module = copied(module)  # functional_call swaps the parameters of what it is given
        self._name = type(module).__name__
        self._lock = threading.Lock()
        self._vectorises, self._checked = True, False

    def __call__(self, parameters: dict[str, Tensor], z: Tensor, x: Tensor | None, rows: int) -> Tensor:
        """(rows, N, n), from parameters and contexts that lead with `rows`, and draws (N, k)."""
        values = self._batch(parameters, z, x, rows)
        wants_gradient = torch.is_grad_enabled() and any(part.requires_grad for part in parameters.values())
        if wants_gradient and not values.requires_grad:
            raise InputError(
                f"The module {self._name} gives no gradient in its parameters, so no worst case can be "
                "found. Take torch.no_grad and detach out of its forward."
            )
        if not values.detach().sum().isfinite():
            raise InputError(
                f"The module {self._name} returned NaN or infinity. It must be finite for every normal z, "
                "and for all parameters within rho of its own: lower rho, or name those that may move."
            )
        return values

    def _batch(self, parameters: dict[str, Tensor], z: Tensor, x: Tensor | None, rows: int) -> Tensor:
        with self._lock:
            if not self._checked:
                self._check_repeats(z, x if x is None else x[0])
            if self._vectorises and (parameters or x is not None):
                try:
                    with warnings.catch_warnings():
                        warnings.filterwarnings("ignore", "There is a performance drop")
                        return torch.vmap(self._one, (0, None, None if x is None else 0))(parameters, z, x)
                except RuntimeError, InputError:  # such as a branch on a value, which only a loop can take
                    values = self._loop(parameters, z, x, rows)
                    self._vectorises = False
                    return values
            return self._loop(parameters, z, x, rows)

    def _check_repeats(self, z: Tensor, x: Tensor | None) -> None:
        random_state = torch.get_rng_state()
        with torch.no_grad():
            first, second = self._one({}, z, x), self._one({}, z, x)
        if not torch.allclose(first, second, rtol=1e-9, atol=0, equal_nan=True):
            torch.set_rng_state(random_state)
            raise InputError(
                f"The module {self._name} gives two results for one input: it draws random numbers of its "
                "own, even in eval mode. Take all noise from z, and raise latent_dim if it needs more."
            )
        self._checked = True

    def _loop(self, parameters: dict[str, Tensor], z: Tensor, x: Tensor | None, rows: int) -> Tensor:
        by_row = {name: values.unbind() for name, values in parameters.items()}
        results = [
            self._one({name: values[row] for name, values in by_row.items()}, z, x if x is None else x[row])
            for row in range(rows)
        ]
        return torch.stack(results)

    def _one(self, parameters: dict[str, Tensor], z: Tensor, x: Tensor | None) -> Tensor:
        arguments = z.clone(), x if x is None else x.clone()  # the module may work in place
        try:
            with _BatchableFloat64():
                values = torch.func.functional_call(self._module, parameters, arguments)
        except _FAULTS as error:
            given = "x=None" if x is None else f"x of shape {tuple(x.shape)}"
            raise InputError(
                f"The module {self._name} failed on z of shape {tuple(z.shape)} and {given}: {error}. "
                "Check latent_dim and the context; it is called as module(z, x)."
            ) from error
        if not isinstance(values, Tensor) or values.ndim != 2 or len(values) != len(z):
            found = f"shape {tuple(values.shape)}" if isinstance(values, Tensor) else type(values).__name__
            raise InputError(
                f"The module {self._name} returned {found}; it must return a tensor of shape "
                f"(draws, outcomes), here ({len(z)}, outcomes)."
            )
        return values.double()
