"""Calling a function in other processes, which see what the caller sees."""

import functools
import importlib
import io
import os
import pkgutil
import queue
import sys
import threading
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor
from types import ModuleType
from typing import Any

import cloudpickle
import torch

from sroml.core.errors import InputError
from sroml.sweeps.pickling import CodePickler, CodeUnpickler, is_users_code, users_modules

_THIS_PROCESS = uuid.uuid4().bytes  # Dask's workers may be threads of the caller
_UNPACKING = threading.Lock()
_CALLERS_CLASSES: weakref.WeakSet[type] = weakref.WeakSet()  # copies here of those that it knows by name


class Workers:
    """Runs one function on joblib's backend. It is pickled once, and unpickled once in each worker."""

    def __init__(self, function: Callable[..., Any], n_jobs: int | None, arguments: Any = None) -> None:
        """The globals that code among the `arguments` reads go with the function, so that all share them."""
        self.function, self.n_jobs, self.arguments = function, n_jobs, arguments

    def map(self, calls: dict[int, Any]) -> Iterator[tuple[int, Any]]:
        """Each call's number and `function(argument)`, as they finish. `BrokenExecutor` if a worker dies."""
        from joblib import Parallel, delayed, effective_n_jobs, parallel

        backend, _ = parallel.get_active_backend()
        if hasattr(backend, "client"):
            return self._on_dask(backend, calls)
        workers = Parallel(
            self.n_jobs,
            # The "multiprocessing" backend neither gives results as they come nor notices a death.
            backend=None if backend.supports_return_generator else "loky",
            return_as="generator_unordered",
            initializer=id,  # joblib keeps its workers until these arguments change
            initargs=(repr([sorted(os.environ.items()), os.getcwd(), sys.path]),),
        )
        if getattr(backend, "uses_threads", False) or effective_n_jobs(self.n_jobs) == 1:
            return workers(delayed(_call)(self.function, *call) for call in calls.items())
        packed = self._packed
        return workers(delayed(_call_packed)(packed, key, self._pack_argument(x)) for key, x in calls.items())

    def _on_dask(self, backend: Any, calls: dict[int, Any]) -> Iterator[tuple[int, Any]]:
        """joblib never hears of a task whose worker died, so Dask is asked directly."""
        from distributed import KilledWorker

        submit = functools.partial(backend.client.submit, pure=False, **backend.submit_kwargs)
        function = submit(bytes, self._packed)  # unlike scattered data, a task outlives its worker
        futures = [submit(_call_packed, function, key, self._pack_argument(x)) for key, x in calls.items()]
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for future in futures:
            future.add_done_callback(finished.put)
        try:
            for _ in futures:
                while (future := _next(finished)) is None:
                    backend.effective_n_jobs(-1)  # raises if the cluster stays without workers
                yield future.result()
        except KilledWorker as error:
            raise BrokenExecutor("The Dask workers that ran this job died.") from error
        finally:
            backend.client.cancel(futures)

    @functools.cached_property
    def _modules(self) -> dict[str, ModuleType]:
        return users_modules()

    @functools.cached_property
    def _packed(self) -> bytes:
        header = _THIS_PROCESS + uuid.uuid4().bytes  # so that no worker takes it for an earlier function
        return header + self._pickler((torch.get_default_dtype(), self.function, self._sent)).file.getvalue()

    @functools.cached_property
    def _sent(self) -> list[Any]:
        return list(self._pickler(self.arguments).globals_read.values())

    def _pack_argument(self, value: Any) -> bytes:
        return self._pickler(value, self._sent).file.getvalue()

    def _pickler(self, value: Any, sent: Iterable[Any] = ()) -> CodePickler:
        pickler = CodePickler(self._modules, sent)
        try:
            pickler.dump(value)
        except Exception as error:  # objects refuse in many ways
            raise InputError(
                f"The function or its inputs cannot be sent to workers ({error}). Open files, locks and "
                "connections inside the function, or use n_jobs=1."
            ) from error
        pickler.dump([x for x in pickler.met if not isinstance(x, type) or _has_name(x)])
        return pickler


def _next(finished: queue.SimpleQueue[Any]) -> Any:
    try:
        return finished.get(timeout=1)
    except queue.Empty:
        return None


def _call(function: Callable[..., Any], key: int, argument: Any) -> tuple[int, Any]:
    return key, function(argument)


def _call_packed(packed_function: bytes, key: int, packed_argument: bytes) -> tuple[int, Any]:
    with _UNPACKING:
        arrival = _arrive(packed_function)
        argument = arrival.unpack(packed_argument)
    return key, arrival.function(argument)


class _Arrival:
    """A function in a worker, with the worker's copies of users' modules."""

    def __init__(self, packed: bytes) -> None:
        self.namespaces: dict[int, ModuleType] = {}
        self.sent: list[Any] = []
        self.elsewhere = not packed.startswith(_THIS_PROCESS)
        for name in users_modules() if self.elsewhere else ():
            del sys.modules[name]  # left by an earlier function, and perhaps edited since
        importlib.invalidate_caches()
        dtype, self.function, self.sent = self.unpack(packed[2 * len(_THIS_PROCESS) :])
        torch.set_default_dtype(dtype)

    def unpack(self, packed: bytes) -> Any:
        unpickler = CodeUnpickler(packed, self.namespaces, self.sent)
        value, met = unpickler.load(), unpickler.load()
        _CALLERS_CLASSES.update(x for x in met if isinstance(x, type))
        if self.elsewhere:  # so that an import inside the function finds the copy
            sys.modules.update({x.__name__: x for x in met if isinstance(x, ModuleType)})
        return value


_arrive = functools.lru_cache(1)(_Arrival)


def _has_name(kind: type) -> bool:
    found: Any = sys.modules.get(kind.__module__)
    for name in kind.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is kind


class _ResultPickler(cloudpickle.Pickler):
    """Names the caller's classes. Loading a copy would overwrite their methods."""

    def reducer_override(self, value: Any) -> Any:
        users_class = isinstance(value, type) and is_users_code(value)
        if users_class and (value in _CALLERS_CLASSES or _has_name(value)):
            return pkgutil.resolve_name, (f"{value.__module__}:{value.__qualname__}",)
        return super().reducer_override(value)


def pickle_result(result: Any) -> bytes:
    _ResultPickler(file := io.BytesIO()).dump(result)
    return file.getvalue()
