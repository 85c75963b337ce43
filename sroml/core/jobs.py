"""One job of a sweep: running it the same way in any worker, and keeping its result on disk."""

import contextlib
import functools
import hashlib
import pickle
import traceback
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from sroml.core.errors import SromlWarning
from sroml.core.files import write_atomically
from sroml.core.opened_files import file_digest, noting_files
from sroml.core.threads import one_thread
from sroml.core.warm_starts import fresh_starts
from sroml.core.workers import Portable


class Finished(NamedTuple):
    result: bytes = b""  # pickled, so that a result which cannot travel fails its own job only
    error: str | None = None
    trace: str = ""
    warned: tuple[tuple[str, type[Warning]], ...] = ()
    files: tuple[tuple[str, str], ...] = ()  # the path and digest of each file read


def run_job(function: Portable, inputs: dict[str, Any]) -> Finished:
    opened = {} if function.opened is None else function.opened
    try:
        with one_thread(), fresh_starts(), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", SromlWarning)
            with noting_files(opened) if function.watched else contextlib.nullcontext():
                result = function(**inputs)
        pickled = cloudpickle.dumps(result)
        pickle.loads(pickled)
    except (Exception, SystemExit) as error:
        return Finished(error=f"{type(error).__name__}: {error}", trace=traceback.format_exc())
    warned = dict.fromkeys((str(warning.message), warning.category) for warning in caught)
    files = tuple((path, digest) for path, digest in list(opened.items()) if digest is not None)
    return Finished(pickled, warned=tuple(warned), files=files)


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
        content = cloudpickle.dumps(job)
        write_atomically(self.folder / f"{key}.job", hashlib.sha256(content).digest() + content)
