"""Pickling users' code by value, with the present values of its globals, for another process to run."""

import builtins
import functools
import inspect
import io
import os
import pickle
import pkgutil
import random
import site
import sys
import sysconfig
import threading
from collections.abc import Iterable
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
import torch

PACKAGE = Path(__file__).parents[1]
INSTALLED = tuple(
    f"{folder}{os.sep}"
    for folder in (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages(), PACKAGE)
)
MEMOISED = type(functools.cache(len))
# Each process has its own of these, and objects stay tied to them, since a job may seed a global stream.
_SHARED = (np.random.rand.__self__, random.random.__self__, torch.default_generator, os.environ)  # type: ignore[attr-defined]
_FUNCTION_STATE = ("__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__", "__dict__")
_REGISTRY = threading.Lock()


def is_users(module: Any) -> bool:
    """Whether this is a module imported from Python source that is not installed."""
    if not isinstance(module, ModuleType) or module.__name__ in ("__main__", "__mp_main__"):
        return False
    file = vars(module).get("__file__") or next(iter(vars(module).get("__path__", ())), "")
    return not file.startswith(INSTALLED) and (file.endswith(".py") or os.path.isdir(file))


def users_modules() -> dict[str, ModuleType]:
    return {name: module for name, module in sys.modules.copy().items() if is_users(module)}


def is_users_code(value: Any) -> bool:
    """Whether this is a function or a class from a user's module, script or notebook."""
    if not isinstance(value, FunctionType | type):
        return False
    name = value.__module__ if isinstance(value, type) else value.__globals__.get("__name__")
    return name == "__main__" or name not in sys.modules or is_users(sys.modules[name])


def names_in(code: CodeType) -> list[str]:
    """The globals, attributes and modules that the code names, nested functions included."""
    nested = (names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for names in nested for name in names)]


@functools.lru_cache(4096)
def globals_in(code: CodeType) -> list[str]:
    """Those names that are globals: the ones that cloudpickle keeps for a function with this code."""
    cells = tuple(CellType() for _ in code.co_freevars)
    blank = FunctionType(code, dict.fromkeys(names_in(code)) | {"__name__": "__main__"}, closure=cells)
    kept = pickle.loads(cloudpickle.dumps(blank)).__globals__
    return [name for name in dict.fromkeys(names_in(code)) if name in kept and name != "__builtins__"]


class CodePickler(cloudpickle.Pickler):
    """Where cloudpickle would name a user's function, class or module, this pickles a copy of it.

    The copies of a module and of its functions share one namespace, as the originals do. Objects
    that were `sent` in an earlier pickle are only referred to.
    """

    def __init__(self, modules: dict[str, ModuleType], sent: Iterable[Any] = ()) -> None:
        self.file, self.modules = io.BytesIO(), modules
        self.met: list[type | ModuleType] = []  # users' classes and whole modules
        self.places = {id(value): place for place, value in enumerate((*_SHARED, *sent))}
        self.globals_read: dict[int, Any] = {}
        self.cells: dict[int, _Cell] = {}
        super().__init__(self.file)

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, _Namespace):
            return id(value.names), value.names.get("__name__", "__main__")
        return self.places.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, FunctionType) and is_users_code(value):
            scope, code = value.__globals__, value.__code__
            read = self.values(scope, ["__package__", "__file__", *globals_in(code)])
            self.globals_read |= {id(x): x for x in read.values()}
            state = read, {name: getattr(value, name) for name in _FUNCTION_STATE}, self.imported_by(code)
            cells = tuple(self.cells.setdefault(id(cell), _Cell(cell)) for cell in value.__closure__ or ())
            parts = code, _Namespace(scope), value.__name__, cells
            return _function, parts, state, None, None, _fill_function
        if is_users(value):
            self.met.append(value)
            scope = vars(value)
            return _same, (_Namespace(scope),), self.values(scope, scope), None, None, _fill_module
        if isinstance(value, MEMOISED) and is_users_code(inspect.unwrap(value)):
            return _memoised, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, type) and is_users_code(value):
            self.met.append(value)
        if isinstance(value, type | FunctionType) and value.__module__ in self.modules:
            return self._by_value(value, self.modules[value.__module__])
        return super().reducer_override(value)

    def _by_value(self, value: Any, module: ModuleType) -> Any:
        """A user's class, or a library's wrapper around a user's function."""
        with _REGISTRY:
            if module.__name__ in cloudpickle.list_registry_pickle_by_value():
                return super().reducer_override(value)
            cloudpickle.register_pickle_by_value(module)
            try:
                return super().reducer_override(value)
            finally:
                cloudpickle.unregister_pickle_by_value(module)

    def values(self, scope: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
        """These globals. A worker gets those that cannot be pickled by importing their module."""
        found = {name: scope[name] for name in names if name in scope and name != "__builtins__"}
        if (module := scope.get("__name__")) not in self.modules:
            return found
        stuck = [name for name, value in found.items() if not _Trial(self.modules).takes(value)]
        return found | {name: _Imported(f"{module}:{name}") for name in stuck}

    def imported_by(self, code: CodeType) -> list[ModuleType]:
        """Users' modules that the code may import as it runs."""
        named = {part for name in {*names_in(code)} - {*globals_in(code)} for part in name.split(".")}
        return [module for name, module in sorted(self.modules.items()) if name.split(".")[-1] in named]


class _Trial(CodePickler):
    """Tries one global, without following it to others."""

    def values(self, scope: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
        return {}

    def takes(self, value: Any) -> bool:
        try:
            self.dump(value)
        except Exception:  # objects refuse in many ways
            return False
        return True


class CodeUnpickler(pickle.Unpickler):
    """Pickles that are loaded with the same `namespaces` share their copies of users' modules."""

    def __init__(self, content: bytes, namespaces: dict[int, ModuleType], sent: Iterable[Any]) -> None:
        super().__init__(io.BytesIO(content))
        self.namespaces, self.known = namespaces, (*_SHARED, *sent)

    def persistent_load(self, key: Any) -> Any:
        if isinstance(key, int):
            return self.known[key]
        return self.namespaces.setdefault(key[0], ModuleType(key[1]))


class _Namespace:
    def __init__(self, names: dict[str, Any]) -> None:
        self.names = names


class _Cell:
    def __init__(self, cell: CellType) -> None:
        self.cell = cell

    def __reduce__(self) -> tuple[Any, ...]:
        """Made empty and then filled, since it may hold the function that it belongs to."""
        contents = None if self.cell == CellType() else (None, {"cell_contents": self.cell.cell_contents})
        return CellType, (), contents


class _Imported(str):
    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (str(self),)


def _same(module: ModuleType) -> ModuleType:
    return module


def _fill(scope: dict[str, Any], values: dict[str, Any]) -> None:
    """What is there stays, so that a job's inputs meet the same objects as its function."""
    for name, value in values.items():
        if scope.get(name) is None:
            scope[name] = value


def _fill_module(module: ModuleType, values: dict[str, Any]) -> None:
    _fill(vars(module), values)


def _function(code: CodeType, module: ModuleType, name: str, cells: tuple[CellType, ...]) -> FunctionType:
    vars(module).setdefault("__builtins__", builtins)
    return FunctionType(code, vars(module), name, closure=cells)


def _fill_function(function: FunctionType, state: tuple[dict[str, Any], dict[str, Any], Any]) -> None:
    read, attributes, _ = state
    _fill(function.__globals__, read)
    for name, value in attributes.items():
        setattr(function, name, value)


def _memoised(function: FunctionType, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)
