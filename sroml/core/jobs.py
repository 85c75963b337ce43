"""One job of a sweep: running it the same way in any worker, and keeping its result on disk."""

import contextvars
import functools
import hashlib
import os
import pickle
import sys
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from sroml.core.errors import SromlWarning
from sroml.core.files import write_atomically
from sroml.core.fingerprint import INSTALLED
from sroml.core.threads import one_thread
from sroml.core.warm_starts import fresh_starts

SYSTEM = (*INSTALLED, "/proc/", "/sys/", "/dev/")
CODE = (".py", ".pyc", ".nbi", ".nbc")

_opened: contextvars.ContextVar[dict[str, str | None] | None] = contextvars.ContextVar("opened", default=None)


class Finished(NamedTuple):
    result: bytes = b""  # pickled, so that a result which cannot travel fails its own job only
    error: str | None = None
    trace: str = ""
    warned: tuple[tuple[str, type[Warning]], ...] = ()
    files: tuple[tuple[str, str], ...] = ()  # the path and digest of each file read


def run_job(function: Callable[..., Any], inputs: dict[str, Any], watch_files: bool) -> Finished:
    import cloudpickle

    opened: dict[str, str | None] = {}
    if watch_files:
        _listen()
    try:
        with one_thread(), fresh_starts(), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", SromlWarning)
            token = _opened.set(opened if watch_files else None)
            try:
                result = function(**inputs)
            finally:
                _opened.reset(token)
        pickled = cloudpickle.dumps(result)
    except (Exception, SystemExit) as error:
        return Finished(error=f"{type(error).__name__}: {error}", trace=traceback.format_exc())
    warned = dict.fromkeys((str(warning.message), warning.category) for warning in caught)
    files = tuple((path, digest) for path, digest in opened.items() if digest is not None)
    return Finished(pickled, warned=tuple(warned), files=files)


@functools.cache
def _listen() -> None:
    sys.addaudithook(_note_opening)


def _note_opening(event: str, arguments: tuple[Any, ...]) -> None:
    """Record what a file held when the running job first opened it, or None if the job writes to it."""
    if event not in ("open", "sqlite3.connect") or (opened := _opened.get()) is None:
        return
    if not isinstance(arguments[0], str | bytes | os.PathLike):
        return
    path = os.fsdecode(arguments[0])
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        opened[path] = None
    elif path not in opened and not os.path.abspath(path).startswith(SYSTEM) and not path.endswith(CODE):
        opened[path] = None  # reading it for the digest comes through here too
        opened[path] = file_digest(path)


def file_digest(path: str) -> str:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return "absent"
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class JobCache:
    """Finished jobs in a folder, one file each."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._digest = folder, functools.cache(file_digest)

    def get(self, key: str) -> Finished | None:
        """The job, unless it is absent or damaged, or a file that it read has changed."""
        try:
            content = (self.folder / f"{key}.job").read_bytes()
        except FileNotFoundError:
            return None
        if hashlib.sha256(content[32:]).digest() != content[:32]:
            return None
        job = pickle.loads(content[32:])
        return job if all(self._digest(path) == digest for path, digest in job.files) else None

    def put(self, key: str, job: Finished) -> None:
        import cloudpickle

        content = cloudpickle.dumps(job)
        write_atomically(self.folder / f"{key}.job", hashlib.sha256(content).digest() + content)
