"""The names by which a file refers to code that is not sroml's: torch's layers, and the user's own."""

from collections.abc import Mapping
from typing import Any

import torch

from sroml.core.errors import InputError

# All that a file can name without the user handing it over. None of it touches files or the network.
TORCH: dict[str, Any] = {
    **{name: getattr(torch, name) for name in ("abs", "cos", "exp", "log", "relu", "sigmoid", "sin", "tanh")},
    **{
        f"nn.functional.{name}": member
        for name, member in vars(torch.nn.functional).items()
        if callable(member) and getattr(member, "__module__", None) in ("torch.nn.functional", "torch._C._nn")
    },
    **{
        f"nn.{member.__name__}": member
        for member in (*vars(torch.nn).values(), torch.nn.modules.linear.NonDynamicallyQuantizableLinear)
        if isinstance(member, type) and issubclass(member, torch.nn.Module)
    },
}


ESTIMATOR_PARTS = tuple(
    f"sklearn.{part}."
    for part in (
        "_loss",
        "ensemble",
        "gaussian_process",
        "metrics",
        "model_selection",
        "neighbors",
        "neural_network",
        "tree",
    )
)


def name_of(code: Any) -> str:
    return getattr(code, "__name__", type(code).__name__)


def match(needed: Mapping[str, Any], given: tuple[Any, ...], named: Mapping[str, Any]) -> dict[str, Any]:
    """The user's code for each key that the file needs: by keyword, or else by its own name, in order."""
    found: dict[Any, Any] = {}
    loose: list[Any] = []
    for key, code in [*((None, code) for code in given), *named.items()]:
        if isinstance(code, Mapping):
            found |= code
        elif key in needed:
            found[key] = code
        else:
            loose += code if isinstance(code, list | tuple | set) else [code]
    for key, entry in needed.items():
        alike = [code for code in loose if name_of(code) == entry["name"]]
        if key not in found and alike:
            found[key] = alike[0]
            loose.remove(alike[0])
        if key in found and entry["is"] == "class" and not isinstance(found[key], type):
            found[key] = type(found[key])
    missing = {key: entry for key, entry in needed.items() if not callable(found.get(key))}
    if missing:
        described = [f"the {entry['is']} {entry['name']} (in {entry['in']})" for entry in missing.values()]
        raise InputError(
            f"The file holds no code, and needs your own: {', '.join(described)}. "
            f"Hand it back, as in sr.load(path, {', '.join(f'{key}=...' for key in missing)})."
        )
    return found


def is_trusted(name: str) -> bool:
    """Whether a type in a saved estimator is one of scikit-learn's own working parts."""
    return name.startswith(ESTIMATOR_PARTS) or name == "numpy.dtype"
