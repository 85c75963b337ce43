"""An object as a list of JSON records, with its numbers and estimators set aside."""

import enum
import itertools
import math
import re
from typing import Any

import torch

from sroml.core.declaration import Declaration
from sroml.core.errors import InputError
from sroml.storage.classes import NAMES
from sroml.storage.estimators import dump_estimator, is_estimator
from sroml.storage.layouts import to_stored
from sroml.storage.modules import TORCH, split_module
from sroml.storage.names import name_of
from sroml.storage.values import KINDS

_TORCH_NAMES = {id(member): name for name, member in TORCH.items()}


class Writer:
    def __init__(self) -> None:
        self.records: list[Any] = []
        self.tensors: dict[str, torch.Tensor] = {}
        self.estimators: dict[str, bytes] = {}
        self.code: dict[str, dict[str, str]] = {}
        self.callables: dict[str, Any] = {}  # under the same keys as `code`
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
            state = to_stored(value)
            state |= {"device": "cpu"} if "device" in state else {}  # where its tensors will be
            return {"kind": "sroml", "name": NAMES[kind], "fields": self._fields(kind, state)}
        if kind.__module__.startswith("sroml.") and not isinstance(value, str):
            raise InputError(
                f"{where} holds a {kind.__name__}, one of sroml's working parts, which files do not hold. "
                "Save the declaration or the result that it came from."
            )
        if isinstance(value, Declaration):
            return self._instance(kind, to_stored(value), where)
        if isinstance(value, torch.nn.Module):
            return self._instance(*split_module(value), where)
        if id(value) in _TORCH_NAMES:
            return {"kind": "torch", "name": _TORCH_NAMES[id(value)]}
        if is_estimator(value):
            self.estimators[place], code = dump_estimator(value, where)
            self.write(code, where)  # so that `load` asks for it
            return {"kind": "estimator"}
        if callable(value) and id(kind) not in _TORCH_NAMES:
            return {"kind": "code", "key": self._need(value, where)}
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
        if isinstance(value, enum.Enum):
            return {"kind": "member", "class": self.write(kind, where), "name": value.name}
        return self._instance(kind, _plain_state(value, where), where)

    def _fields(self, kind: type, state: dict[str, Any]) -> dict[str, Any]:
        return {name: self.write(part, f"{kind.__name__}.{name}") for name, part in state.items()}

    def _instance(self, kind: type, state: dict[str, Any], where: str) -> dict[str, Any]:
        return {"kind": "instance", "class": self.write(kind, where), "fields": self._fields(kind, state)}

    def _need(self, code: Any, where: str) -> str:
        """Note some code that `load` must be handed, under a keyword of its own."""
        name, role = name_of(code), "class" if isinstance(code, type) else "function"
        stem = name if name.isidentifier() else re.sub(r"\W+", "_", where.replace("._", ".")).lower()
        keys = (stem if count == 1 else f"{stem}_{count}" for count in itertools.count(1))
        key = next(key for key in keys if key not in self.code)
        self.code[key] = {"name": name, "is": role, "in": where}
        self.callables[key] = code
        return key


def _plain_state(value: Any, where: str) -> dict[str, Any]:
    """The attributes of an object that is nothing but its class and its attributes."""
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
    return state or {}
