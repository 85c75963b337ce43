"""A digest of a value, with all the code and data that it can reach. It is the same in every process."""

import contextlib
import copyreg
import dis
import functools
import hashlib
import os
import pickle
import re
import site
import sys
import sysconfig
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sroml.core.errors import InputError

IMMUTABLE_TYPE = 1 << 8  # CPython's flag for a class written in C
PACKAGE = Path(__file__).parents[1]
INSTALLED = tuple(
    f"{folder}{os.sep}"
    for folder in (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages(), PACKAGE)
)


def fingerprint(value: Any) -> str:
    """Users' functions, classes and modules count by content, and installed ones by name and version."""
    return _Reader().digest(value).hex()


def reached(value: Any) -> list[Any]:
    """Every object that the fingerprint would read, as far as it can be read."""
    reader = _Reader(lenient=True)
    reader.digest(value)
    return [value for _, value in reader._seen.values()]


def is_users(module: str | None) -> bool:
    """Whether a module of this name was imported from a file that is not installed."""
    file = getattr(sys.modules.get(module or ""), "__dict__", {}).get("__file__")
    return (
        isinstance(file, str) and not file.startswith(INSTALLED) and module not in ("__main__", "__mp_main__")
    )


class _Reader:
    def __init__(self, lenient: bool = False) -> None:
        self._lenient = lenient
        self._seen: dict[int, tuple[bytes, Any]] = {}  # keeps each value alive, so that no id is used twice

    def digest(self, value: Any) -> bytes:
        if type(value) in (type(None), bool, int, float, complex, str, bytes):
            return hashlib.sha256(repr(value).encode(errors="surrogatepass")).digest()
        if id(value) not in self._seen:
            self._seen[id(value)] = (
                f"cycle {getattr(value, '__qualname__', len(self._seen))}".encode(),
                value,
            )
            digest = hashlib.sha256(type(value).__qualname__.encode())
            with contextlib.suppress(Exception) if self._lenient else contextlib.nullcontext():
                for part in _parts(value):
                    if not isinstance(part, memoryview):
                        digest.update(self.digest(part))
                    elif not self._lenient:
                        digest.update(part)
            self._seen[id(value)] = (digest.digest(), value)
        return self._seen[id(value)][0]


def _parts(value: Any) -> Iterator[Any]:
    if type(value) in (list, tuple):
        yield from value
    elif type(value) in (dict, types.MappingProxyType):
        yield from value.items()
    elif type(value) in (set, frozenset):
        yield from sorted(map(fingerprint, value))
    elif type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject:
        yield from (repr(value.dtype), value.shape, np.ascontiguousarray(value).ravel().view(np.uint8).data)
    elif isinstance(value, torch.Tensor):
        flat = value.detach().cpu().to_dense().contiguous().reshape(-1)
        yield from (str(value.dtype), tuple(value.shape), str(value.device), flat.view(torch.uint8).numpy())
    elif isinstance(value, types.CodeType):
        yield from (
            value.co_code,
            value.co_exceptiontable,
            value.co_consts,
            value.co_names,
            value.co_varnames,
        )
        yield from map(_in_environment, value.co_consts)
    elif isinstance(value, types.FunctionType):
        yield from _function_parts(value)
    elif isinstance(value, type | types.ModuleType):
        yield from _namespace_parts(value)
    elif isinstance(value, property):
        yield value.fget
    elif isinstance(value, functools.cached_property):
        yield value.func
    elif hasattr(type(value), "__get__") and hasattr(value, "__wrapped__"):  # staticmethod, lru_cache, njit
        yield value.__wrapped__
    elif isinstance(value, types.MethodType):
        yield from (value.__func__, value.__self__)
    else:
        yield from _state(value)


def _function_parts(function: types.FunctionType) -> Iterator[Any]:
    yield from (function.__qualname__, function.__defaults__, function.__kwdefaults__)
    for cell in function.__closure__ or ():
        if cell != types.CellType():  # a name not bound yet
            yield cell.cell_contents
    if function.__code__.co_filename.startswith((*INSTALLED, "<frozen")):
        yield _release(function.__globals__.get("__name__"))  # a wrapper takes its target's __module__
        return
    yield from (function.__code__, vars(function))
    for name, value in _names_read(function.__code__, function.__globals__):
        yield from (name, value, _in_environment(value))


def _in_environment(name: Any) -> str | None:
    return os.environ.get(name) if isinstance(name, str) and name.isidentifier() else None


def _names_read(code: types.CodeType, scope: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The globals that the code reads and the modules that it imports, nested functions included."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for place, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in scope:
            yield step.argval, scope[step.argval]
        elif step.opname == "IMPORT_NAME":
            level, names = steps[place - 2].argval, steps[place - 1].argval
            try:
                yield step.argval, __import__(step.argval, scope, None, names, level)
            except ImportError:
                yield step.argval, None
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_read(constant, scope)
        elif isinstance(constant, str):  # as in DataFrame.query("size > @LEAST")
            yield from ((name, scope[name]) for name in re.findall(r"@(\w+)", constant) if name in scope)


def _namespace_parts(space: type | types.ModuleType) -> Iterator[Any]:
    module = space.__module__ if isinstance(space, type) else space.__name__
    yield from (module, space.__name__)
    compiled = isinstance(space, type) and space.__flags__ & IMMUTABLE_TYPE
    if compiled or _is_installed(module):
        yield _release(module)
        return
    yield getattr(space, "__bases__", None)
    for name, member in sorted(vars(space).items()):
        bookkeeping = name.startswith(("__", "_abc_")) and not callable(member)
        if not bookkeeping and type(member).__name__ not in ("member_descriptor", "getset_descriptor"):
            yield from (name, member, _in_environment(member))


def _is_installed(module: str) -> bool:
    top = module.partition(".")[0]
    file = getattr(sys.modules.get(top), "__file__", None)
    return file.startswith(INSTALLED) if file else top in sys.stdlib_module_names


@functools.cache
def _release(module: str | None) -> str:
    top = (module or "").partition(".")[0]
    if top == PACKAGE.name:  # may be a checkout, whose code changes under one version
        return fingerprint([file.read_bytes() for file in sorted(PACKAGE.rglob("*.py"))])
    package = sys.modules.get(top)
    file = getattr(package, "__file__", None)
    return f"{top} {getattr(package, '__version__', None)} {file and os.path.getmtime(file)}"


def _state(value: Any) -> Iterator[Any]:
    """What pickle would keep of any other object."""
    reducer = copyreg.dispatch_table.get(type(value))
    yield type(value)
    if type(value).__module__ in ("_thread", "_io"):  # locks and open streams have no content of their own
        return
    try:
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    except (TypeError, RuntimeError, pickle.PickleError) as error:
        raise InputError(
            f"The sweep's cache cannot tell whether a {type(value).__name__} has changed ({error}). "
            "Make it inside the function, or leave out cache=."
        ) from None
    for part in [reduced] if isinstance(reduced, str) else reduced:
        yield list(part) if isinstance(part, Iterator) else part
