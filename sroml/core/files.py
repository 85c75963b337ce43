"""Users' paths, and writing a file so that it is never seen half written."""

import os
import uuid
from pathlib import Path
from typing import Any

from sroml.core.errors import InputError


def write_atomically(path: Path, content: bytes) -> None:
    """Whatever happens, `path` holds either all of `content` or what it held before."""
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def writable_path(path: Any, call: str) -> Path:
    """The path of a file to write."""
    target = as_path(path, call)
    if target.is_dir():
        raise InputError(f"The path in {call}, {str(target)!r}, is a folder; name a file in it.")
    if not target.parent.is_dir():
        raise InputError(f"The folder {str(target.parent)!r} in {call} does not exist; create it first.")
    return target


def as_path(path: Any, call: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"The path in {call} must be text or a Path, not a {type(path).__name__}.")
    return Path(path).expanduser()
