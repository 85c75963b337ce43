"""Records back into objects. Only code that sroml lists, or that the user handed over, is reached."""

from collections.abc import Callable
from typing import Any

import torch

from sroml.core.declaration import Declaration
from sroml.core.errors import InputError
from sroml.storage import format1
from sroml.storage.classes import CLASSES
from sroml.storage.estimators import load_estimator
from sroml.storage.layouts import fill
from sroml.storage.modules import TORCH, join_module
from sroml.storage.values import KINDS


class Reader:
    def __init__(
        self,
        records: list[Any],
        tensors: dict[str, torch.Tensor],
        estimator: Callable[[int], bytes],
        code: dict[str, Any],
        file_format: int,
    ) -> None:
        self.records, self.tensors, self.estimator, self.code = records, tensors, estimator, code
        self._migrates = file_format == 1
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
                return self._ours(place, record["name"], record["fields"])
            case "instance":
                return self._instance(place, self.read(record["class"]), record["fields"])
            case "named tuple":
                return self.read(record["class"])._make(self.read(record["parts"]))
            case "member":
                return self.read(record["class"])[record["name"]]
            case "torch":
                return TORCH[record["name"]]
            case "code":
                return self.code[record["key"]]
            case "tensor":
                return self.tensors[str(place)].clone()
            case "text":
                return record["text"]
            case "estimator":
                return load_estimator(self.estimator(place), self.code.values())
            case kind if kind in KINDS:
                return KINDS[kind].join(*self.read(record["parts"]))
        raise InputError(f"The file holds a {record['kind']}, which this release cannot read; upgrade sroml.")

    def _ours(self, place: int, name: str, fields: dict[str, Any]) -> Any:
        if self._migrates:
            if name in format1.WORKING:
                return self._fields(fields)
            name = format1.RENAMED.get(name, name)
        if name not in CLASSES:
            raise InputError(f"The file holds a {name}, which this release of sroml lacks; upgrade sroml.")
        return self._instance(place, CLASSES[name], fields)

    def _fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: self.read(value) for name, value in fields.items()}

    def _instance(self, place: int, kind: Any, fields: dict[str, Any]) -> Any:
        instance = self._made[place] = object.__new__(kind)  # known at once: a field may lead back to it
        state = self._fields(fields)
        if isinstance(instance, Declaration):
            return fill(instance, format1.migrated(kind, state) if self._migrates else state)
        if isinstance(instance, torch.nn.Module):
            join_module(instance, state)
        else:
            getattr(instance, "__setstate__", vars(instance).update)(state)
        return instance
