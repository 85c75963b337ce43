"""Which files some work reads, and what they hold."""

import contextlib
import contextvars
import functools
import hashlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

from sroml.core.fingerprint import INSTALLED

SYSTEM = (*INSTALLED, "/proc/", "/sys/", "/dev/")
CODE = (".py", ".pyc", ".nbi", ".nbc")
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC

Opened = dict[str, str | None]
_watching: dict[object, Opened] = {}  # for all threads, since work may read in threads of its own
_digesting = contextvars.ContextVar("digesting", default=False)


@contextlib.contextmanager
def noting_files(opened: Opened) -> Iterator[None]:
    """Put in `opened` each file's digest when it is first opened, or None if it is written."""
    _listen()
    _watching[token := object()] = opened
    try:
        yield
    finally:
        del _watching[token]


def file_digest(path: str) -> str:
    """Of a file, or of all the files in a folder. An empty file counts as none."""
    if os.path.isdir(path):
        parts = [(file.name, file_digest(str(file))) for file in sorted(Path(path).iterdir())]
        return hashlib.sha256(repr(parts).encode()).hexdigest()
    if not (os.path.isfile(path) and os.access(path, os.R_OK) and os.path.getsize(path)):
        return "absent"
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@functools.cache
def _listen() -> None:
    sys.addaudithook(_hear)
    with contextlib.suppress(ImportError):
        from pyarrow import parquet

        read_table = parquet.read_table

        @functools.wraps(read_table)
        def announcing(source: Any, *arguments: Any, **options: Any) -> Any:
            """pandas reads Parquet through this, whose compiled code opens files unheard."""
            for path in source if isinstance(source, list) else [source]:
                _hear("parquet", (path,))
            return read_table(source, *arguments, **options)

        parquet.read_table = announcing


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if not _watching or event not in ("open", "sqlite3.connect", "parquet"):
        return
    if not isinstance(arguments[0], str | bytes | os.PathLike):
        return
    path = os.fsdecode(arguments[0])
    if event == "sqlite3.connect":
        path = unquote(urlparse(path).path) if path.startswith("file:") else path
        _note(f"{path}-wal", written=False)
    if event == "parquet" or not os.path.isdir(path):
        _note(path, written=event == "open" and bool(arguments[2] & _WRITING))


def _note(path: str, written: bool) -> None:
    if os.path.abspath(path).startswith(SYSTEM) or path.endswith(CODE):
        return
    new = [opened for opened in list(_watching.values()) if written or path not in opened]
    if not new or _digesting.get():  # reading a file for its digest comes through here too
        return
    token = _digesting.set(True)
    try:
        digest = None if written else file_digest(path)
    finally:
        _digesting.reset(token)
    for opened in new:
        opened[path] = digest
