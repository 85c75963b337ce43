"""A digest of a value's pickle, without the parts that differ from one process to the next."""

import functools
import hashlib
import importlib.util
import inspect
import io
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import pandas as pd
import torch

from sroml.core.errors import InputError
from sroml.sweeps.pickling import (
    INSTALLED,
    MEMOISED,
    PACKAGE,
    globals_in,
    is_users,
    is_users_code,
    names_in,
)

_NO_CONTENT = re.compile(
    r"(_thread|threading|multiprocessing\.synchronize|_?weakref)\.|builtins\.\w+_descriptor"
)


class Fingerprint(NamedTuple):
    digest: str
    texts: frozenset[str]  # the strings and paths in the value, any of which may name a file
    memoised: tuple[Any, ...]  # users' functions under `functools.cache`


def fingerprint(value: Any) -> Fingerprint:
    """Users' functions, classes and modules count by content, and installed ones by name and version."""
    digest = hashlib.sha256()
    pickler = _Canonical(SimpleNamespace(write=digest.update))
    try:
        pickler.dump(value)
        pickler.dump([(name, os.environ[name]) for name in sorted(pickler.texts.intersection(os.environ))])
    except Exception as error:  # objects refuse in many ways
        raise InputError(
            f"The sweep's cache cannot tell whether all that the job uses has changed ({error}). "
            "Make that object inside the function, or leave out cache=."
        ) from error
    return Fingerprint(digest.hexdigest(), frozenset(pickler.texts), tuple(pickler.memoised))


class _Canonical(cloudpickle.Pickler):
    """Its pickles are hashed and never loaded."""

    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self.texts: set[str] = set()
        self.memoised: list[Any] = []

    def persistent_id(self, value: Any) -> Any:
        """Stands in for values that count by content, whether or not two of them are one object."""
        if isinstance(value, str):
            self.texts.add(value)
            return repr(str(value)).encode() if type(value) is str else None
        if isinstance(value, np.ndarray | pd.api.extensions.ExtensionArray) and issubclass(
            value.dtype.type, str
        ):
            self.texts.update(map(str, np.asarray(value).flat))  # which are pickled as one buffer
        if type(value) is tuple:
            return [0, *value]
        if type(value) in (set, frozenset):
            return [1, *sorted(value, key=repr)]
        if isinstance(value, np.dtype):
            return [2, repr(value).encode()]
        if type(value) in (np.ndarray, np.memmap) and value.dtype.kind in "biufcmM":
            return [3, value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()]
        return None

    def reducer_override(self, value: Any) -> Any:
        parts = self._parts(value)
        # As a state, since the parts may lead back to the value.
        return super().reducer_override(value) if parts is None else (object, (), parts)

    def _parts(self, value: Any) -> list[Any] | None:
        kind = type(value)
        if isinstance(value, torch.Tensor):  # its own pickle holds an address
            flat = value.detach().cpu().to_dense().contiguous().reshape(-1).view(torch.uint8)
            return [value.dtype, value.device, value.requires_grad, list(value.shape), flat.numpy()]
        if isinstance(value, CodeType):
            constants = value.co_consts[1 if value.co_flags & inspect.CO_HAS_DOCSTRING else 0 :]
            names = value.co_names, value.co_varnames, value.co_freevars, value.co_argcount, value.co_flags
            return [value.co_code, value.co_exceptiontable, repr(names).encode(), *constants]
        if isinstance(value, FunctionType):
            return self._function_parts(value)
        if isinstance(value, type | ModuleType):
            return self._namespace_parts(value)
        if isinstance(value, MEMOISED) and is_users_code(value.__wrapped__):
            self.memoised.append(value)
        if hasattr(kind, "__get__") and "__wrapped__" in getattr(value, "__dict__", ()):  # cache, njit
            return [value.__wrapped__]
        if isinstance(value, os.PathLike):
            self.texts.add(os.fsdecode(value))
            return [os.fsencode(value)]
        if kind.__module__ == "polars.lazyframe.frame":
            self.texts.update(_paths_in(value.serialize()))
        if isinstance(value, io.IOBase) and not isinstance(value, io.BytesIO | io.StringIO):
            return [getattr(value, "name", None)]
        if value is os.environ or _NO_CONTENT.match(f"{kind.__module__}.{kind.__name__}"):
            return []
        return None

    def _function_parts(self, function: FunctionType) -> list[Any]:
        code, scope = function.__code__, function.__globals__
        cells = [cell.cell_contents for cell in function.__closure__ or () if cell != CellType()]
        if not is_users_code(function):
            return [_release(scope["__name__"]), function.__qualname__.encode(), cells]
        names = names_in(code)
        # DataFrame.query("size > @LEAST") reads a global too.
        read = [*globals_in(code), *re.findall(r"@(\w+)", " ".join(map(str, code.co_consts)))]
        values = [(name.encode(), scope[name]) for name in read if name in scope]
        imports = [self._imported(name, scope) for name in names if name not in read]
        self.texts.update(["~"] if "home" in names else [])
        return [code, function.__defaults__, function.__kwdefaults__, vars(function), cells, values, imports]

    def _imported(self, name: str, scope: dict[str, Any]) -> Any:
        """The module that the function would get if it imported this name as it ran."""
        for full in (name, f"{scope.get('__package__')}.{name}"):
            if is_users(sys.modules.get(full)):
                return sys.modules[full]
        top = name.partition(".")[0]
        if (file := _origin(top)).startswith(INSTALLED):
            return _release(top)
        self.texts.add(os.path.dirname(file) if file.endswith("__init__.py") else file)
        return None

    def _namespace_parts(self, space: type | ModuleType) -> list[Any] | None:
        if space is object:
            return None
        module = space.__module__ if isinstance(space, type) else space.__name__
        name = f"{module}.{getattr(space, '__qualname__', '')}".encode()
        if not (is_users(space) or is_users_code(space)):
            return [name, _release(module)]
        members = sorted((vars(space) | {"__annotate_func__": None}).items())  # which holds line numbers
        kept = [(key.encode(), x) for key, x in members if callable(x) or not key.startswith(("__", "_abc_"))]
        return [name, getattr(space, "__bases__", None), kept]


def _paths_in(plan: bytes) -> Iterator[str]:
    """The strings with a dot or a slash in a Polars plan. It is MessagePack, so each follows its length."""
    for found in re.finditer(rb"(?=([\xa1-\xbf])|\xd9(.)|\xda([\0-\x0f].))", plan, re.DOTALL):
        length, start = int.from_bytes(found[found.lastindex or 0]), found.end(found.lastindex or 0)
        text = plan[start : start + (length - 0xA0 if found[1] else length)].decode(errors="replace")
        if text.isprintable() and "\ufffd" not in text and re.search(r"[./\\]", text):
            yield text


def _origin(top: str) -> str:
    """The file of the top-level module with this name, found without importing it."""
    if top in sys.modules:
        return getattr(sys.modules[top], "__file__", None) or ""
    spec = importlib.util.find_spec(top) if top else None
    return spec.origin or "" if spec and spec.has_location else ""


@functools.cache
def _release(module: str) -> str:
    """Changes when an installed package does."""
    if (top := module.partition(".")[0]) == PACKAGE.name:  # a checkout's code changes under one version
        return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(PACKAGE.rglob("*.py"))))).hexdigest()
    return f"{top}{os.path.getmtime(file) if os.path.isfile(file := _origin(top)) else ''}"
