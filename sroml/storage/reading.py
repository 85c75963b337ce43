"""Records back into objects. Only code that sroml lists, or that the user handed over, is reached."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch

from sroml.core.declaration import Declaration
from sroml.core.errors import InputError, listing
from sroml.storage.names import TORCH, is_trusted, our_class
from sroml.storage.values import KINDS


class Reader:
    def __init__(
        self,
        records: list[Any],
        tensors: dict[str, torch.Tensor],
        estimator: Callable[[int], bytes],
        code: dict[str, Any],
    ) -> None:
        self.records, self.tensors, self.estimator, self.code = records, tensors, estimator, code
        self._made: dict[int, Any] = {}

    def read(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.read(item) for item in value]
        if not isinstance(value, dict):
            return value
        place = value["record"]
        if place not in self._made:
            self._made[place] = self._make(place, self.records[place])
        return self._made[place]

    def _make(self, place: int, record: dict[str, Any]) -> Any:
        match record["kind"]:
            case "sroml":
                return self._instance(place, our_class(record["name"]), record["fields"])
            case "instance":
                return self._instance(place, self.read(record["class"]), record["fields"])
            case "named tuple":
                return self.read(record["class"])._make(self.read(record["parts"]))
            case "torch":
                return TORCH[record["name"]]
            case "code":
                return self.code[record["key"]]
            case "tensor":
                return self.tensors[str(place)].clone()
            case "text":
                return record["text"]
            case "estimator":
                return self._estimator(place)
            case kind if kind in KINDS:
                return KINDS[kind].join(*self.read(record["parts"]))
        raise InputError(f"The file holds a {record['kind']}, which this release cannot read; upgrade sroml.")

    def _instance(self, place: int, kind: Any, fields: dict[str, Any]) -> Any:
        instance = self._made[place] = object.__new__(kind)  # known at once: a field may lead back to it
        state = {name: self.read(value) for name, value in fields.items()}
        if isinstance(instance, Declaration):
            state = _with_defaults(kind, state)
        if isinstance(instance, torch.nn.Module):
            torch.nn.Module.__init__(instance)
        getattr(instance, "__setstate__", vars(instance).update)(state)
        return instance

    def _estimator(self, place: int) -> Any:
        import skops.io

        content = self.estimator(place)
        handed = {
            f"{code.__module__}.{code.__name__}" for code in self.code.values() if hasattr(code, "__name__")
        }
        names = skops.io.get_untrusted_types(data=content)
        if foreign := [name for name in names if not is_trusted(name) and name not in handed]:
            raise InputError(
                f"An estimator in the file needs {listing(foreign)}; hand exactly that to sr.load."
            )
        return skops.io.loads(content, trusted=names)


def _with_defaults(kind: Any, state: dict[str, Any]) -> dict[str, Any]:
    """A field added since the file was written takes its default."""
    fields = {field.name: field for field in dataclasses.fields(kind)}
    if unknown := state.keys() - fields.keys():
        raise InputError(
            f"The file's {kind.__name__} has {listing(sorted(unknown))}, which this one lacks. "
            "It was saved by a newer release; upgrade."
        )
    for name in fields.keys() - state.keys():
        field = fields[name]
        if field.default is field.default_factory is dataclasses.MISSING:
            raise InputError(f"The file's {kind.__name__} lacks its {name}; save it again.")
        state[name] = (
            field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        )
    return state
