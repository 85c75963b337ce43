"""An object as a list of JSON records, with its numbers and estimators set aside."""

import itertools
import math
import re
import sys
from typing import Any

import torch

from sroml.core.declaration import Declaration
from sroml.core.errors import InputError
from sroml.storage.classes import NAMES
from sroml.storage.layouts import to_stored
from sroml.storage.names import TORCH, is_trusted, name_of
from sroml.storage.values import KINDS

_TORCH_NAMES = {id(member): name for name, member in TORCH.items()}


class Writer:
    def __init__(self) -> None:
        self.records: list[Any] = []
        self.tensors: dict[str, torch.Tensor] = {}
        self.estimators: dict[str, bytes] = {}
        self.code: dict[str, dict[str, str]] = {}
        self._places: dict[int, tuple[int, Any]] = {}  # keeps each value alive, so that no id is used twice

    def write(self, value: Any, where: str) -> Any:
        """A JSON scalar or list as it is, and anything else as a reference to its one record."""
        if type(value) in (type(None), bool, int, str) or (type(value) is float and math.isfinite(value)):
            return value
        if type(value) is list:
            return [self.write(item, where) for item in value]
        if id(value) not in self._places:
            place = len(self.records)
            self._places[id(value)] = (place, value)
            self.records.append(None)
            self.records[place] = self._record(value, where, str(place))
        return {"record": self._places[id(value)][0]}

    def _record(self, value: Any, where: str, place: str) -> dict[str, Any]:
        kind = type(value)
        if kind in NAMES:
            return {"kind": "sroml", "name": NAMES[kind], "fields": self._fields(value)}
        if kind.__module__.startswith("sroml.") and not isinstance(value, str):
            raise InputError(
                f"{where} holds a {kind.__name__}, one of sroml's working parts, which files do not hold. "
                "Save the declaration or the result that it came from."
            )
        if isinstance(value, Declaration | torch.nn.Module):
            return self._instance(value, where)
        if id(value) in _TORCH_NAMES:
            return {"kind": "torch", "name": _TORCH_NAMES[id(value)]}
        if "sklearn.base" in sys.modules and isinstance(value, sys.modules["sklearn.base"].BaseEstimator):
            return self._estimator(value, where, place)
        if callable(value):
            role = "class" if isinstance(value, type) else "function"
            return {"kind": "code", "key": self._need(name_of(value), role, where)}
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return {
                "kind": "named tuple",
                "class": self.write(kind, where),
                "parts": self.write([*value], where),
            }
        for name, plain in KINDS.items():
            if isinstance(value, plain.type):
                return {"kind": name, "parts": self.write(plain.split(value), where)}
        if isinstance(value, torch.Tensor):
            self.tensors[place] = value.detach().cpu().clone(memory_format=torch.contiguous_format)
            return {"kind": "tensor"}
        if isinstance(value, str):
            return {"kind": "text", "text": str.__str__(value)}
        return self._instance(value, where)

    def _fields(self, value: Any) -> dict[str, Any]:
        state = to_stored(value) if isinstance(value, Declaration) else value.__getstate__() or {}
        if isinstance(value, torch.nn.Module):  # its empty tables of hooks differ between releases of torch
            blank = vars(torch.nn.Module())
            state = {name: part for name, part in state.items() if name not in blank or part != blank[name]}
        elif type(value) in NAMES and "device" in state:
            state["device"] = "cpu"  # where its tensors will be
        return {name: self.write(part, f"{type(value).__name__}.{name}") for name, part in state.items()}

    def _instance(self, value: Any, where: str) -> dict[str, Any]:
        try:
            maker, _, state, *items = value.__reduce_ex__(4)
            plain = maker.__name__ == "__newobj__" and isinstance(state, dict | None) and not any(items)
        except TypeError, ValueError, RuntimeError:
            plain = False
        if not plain:
            raise InputError(
                f"{where} holds a {type(value).__name__}, which cannot be saved as data. "
                "Keep it out of the object, or make it when it is needed."
            )
        return {"kind": "instance", "class": self.write(type(value), where), "fields": self._fields(value)}

    def _estimator(self, estimator: Any, where: str, place: str) -> dict[str, Any]:
        import skops.io

        self.estimators[place] = content = skops.io.dumps(estimator)
        for name in skops.io.get_untrusted_types(data=content):
            module, _, own_name = name.rpartition(".")
            if not hasattr(sys.modules.get(module), own_name):
                raise InputError(
                    f"The {type(estimator).__name__} in {where} uses {name}, which cannot be found again "
                    "by name. Define it with def or class at the top of a module."
                )
            if not is_trusted(name):
                self.write(getattr(sys.modules[module], own_name), where)  # so that `load` asks for it
        return {"kind": "estimator"}

    def _need(self, name: str, role: str, where: str) -> str:
        """Note some code that `load` must be handed, under a keyword of its own."""
        stem = name if name.isidentifier() else re.sub(r"\W+", "_", where.replace("._", ".")).lower()
        keys = (stem if count == 1 else f"{stem}_{count}" for count in itertools.count(1))
        key = next(key for key in keys if key not in self.code)
        self.code[key] = {"name": name, "is": role, "in": where}
        return key
