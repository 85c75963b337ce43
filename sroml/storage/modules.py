"""Torch modules as a class and plain state, including those whose class or hooks torch makes as it goes."""

from collections import OrderedDict
from typing import Any

import torch
from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.utils import parametrizations, parametrize, prune
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

# All of torch that a file can name without the user handing it over. None of it touches files or the network.
TORCH: dict[str, Any] = {
    **{name: getattr(torch, name) for name in ("abs", "cos", "exp", "log", "relu", "sigmoid", "sin", "tanh")},
    **{
        f"nn.functional.{name}": member
        for name, member in vars(nn.functional).items()
        if callable(member) and getattr(member, "__module__", None) in ("torch.nn.functional", "torch._C._nn")
    },
    **{
        f"nn.{member.__name__}": member
        for member in (*vars(nn).values(), nn.modules.linear.NonDynamicallyQuantizableLinear)
        if isinstance(member, type) and issubclass(member, nn.Module)
    },
    **{
        f"{module.__name__.removeprefix('torch.')}.{name}": member
        for module in (parametrizations, parametrize, prune)
        for name, member in vars(module).items()
        if isinstance(member, type) and member.__module__ == module.__name__
    },
    "nn.utils.SpectralNorm": SpectralNorm,
    "nn.utils.WeightNorm": WeightNorm,
}

_CHECKPOINT_HOOKS = ("_state_dict_hooks", "_load_state_dict_pre_hooks")


def split_module(module: nn.Module) -> tuple[type, dict[str, Any]]:
    """The class that the module was made as, and the state from which `join_module` restores it."""
    kind: Any = parametrize.type_before_parametrizations(module)
    state = dict(kind.__getstate__(module))
    for table in _CHECKPOINT_HOOKS:  # torch's own serve its older checkpoints, and some are local functions
        hooks = state[table].items()
        state[table] = OrderedDict(
            (key, hook) for key, hook in hooks if not hook.__module__.startswith("torch.")
        )
    if "_initialize_hook" in state:  # a lazy layer that has not yet run
        state.pop("_load_hook")
        own = state.pop("_initialize_hook").id
        for table in ("_forward_pre_hooks", "_forward_pre_hooks_with_kwargs"):
            state[table] = OrderedDict((key, hook) for key, hook in state[table].items() if key != own)
    blank = vars(nn.Module())  # its empty tables of hooks differ between releases of torch
    return kind, {name: part for name, part in state.items() if name not in blank or part != blank[name]}


def join_module(blank: Any, state: dict[str, Any]) -> None:
    nn.Module.__init__(blank)
    for name in state.get("_modules", {}).get("parametrizations", ()):
        # This gives the class its property. The state then replaces the stand-ins.
        blank.register_buffer(name, torch.empty(0))
        parametrize.register_parametrization(blank, name, nn.Identity(), unsafe=True)
    blank.__setstate__(state)
    if isinstance(blank, LazyModuleMixin) and blank.has_uninitialized_params():  # type: ignore[misc]
        _wait_for_shapes(blank)


def _wait_for_shapes(layer: Any) -> None:
    """What the lazy mixin's `__init__` does. That cannot be called without the layer's own arguments."""
    layer._load_hook = layer._register_load_state_dict_pre_hook(layer._lazy_load_hook)
    layer._initialize_hook = layer.register_forward_pre_hook(layer._infer_parameters, with_kwargs=True)
