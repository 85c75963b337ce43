"""The files that a job's strings name or spell, and what those files hold."""

import glob
import hashlib
import os
import re
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from sroml.sweeps.pickling import INSTALLED

HASHED_BYTES = 2**24  # a longer file counts by its first bytes, its size and its time
_NOT_DATA = (*INSTALLED, "/proc/", "/sys/", "/dev/")
_PASSED_OVER = re.compile(r"^\.|^__pycache__$|\.(ipynb|sweep)$")  # hidden files, code, and sweeps' caches
_LONGEST_PATH = 4096


class FileState(NamedTuple):
    size: int
    digest: bytes
    time: int


def file_state(path: Path, size: int | None = None) -> FileState | None:
    """Of the file, or of its first `size` bytes. An empty file counts as none."""
    try:
        status = path.stat()
        size = status.st_size if size is None else size
        if not size:
            return None
        with path.open("rb") as file:
            digest = hashlib.sha256(file.read(min(size, HASHED_BYTES))).digest()
    except OSError:
        return None
    return FileState(size, digest, status.st_mtime_ns if size > HASHED_BYTES else 0)


def has_grown(path: Path, old: FileState, new: FileState) -> bool:
    """Whether the file has only been added to."""
    start = file_state(path, old.size) if new.size > old.size else None
    return start is not None and start.digest == old.digest


class Mentions(NamedTuple):
    """What some strings say about files."""

    paths: frozenset[str]  # strings that may be paths or patterns
    words: frozenset[str]

    @classmethod
    def of(cls, texts: Collection[str]) -> Mentions:
        paths = {text for text in texts if len(text) < _LONGEST_PATH and "\0" not in text}
        # A path may be quoted in SQL, or be part of an address such as "sqlite:///data.db".
        paths |= {part for text in paths for part in re.findall(r"""['"]([^'"]+)['"]""", text)}
        paths = {re.sub(r"^\w\w+:(///?(?=/)|///)?|\?\w+=.*", "", text) for text in paths}
        shaped = (text for text in paths if re.search(r"[/\\*~]|^\.\.$", text))
        return cls(frozenset(shaped), _words(" ".join(paths)))

    def joined(self, other: Mentions) -> Mentions:
        return Mentions(self.paths | other.paths, self.words | other.words)


def _words(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"[^\W\d_]+", text.lower()))


def named_paths(mentions: Mentions) -> set[Path]:
    """The files and folders that are mentioned. A folder stands for all that it holds."""
    here = Path.cwd()
    # A path may start from the working folder, or from near a script's `__file__`.
    scripts = [Path(text) for text in mentions.paths if text.endswith(".py") and os.path.isfile(text)]
    starts = {here, *(folder for script in scripts for folder in script.absolute().parents[:2])}
    general = {
        x for folder in (*starts, Path.home(), Path(tempfile.gettempdir()) / "x") for x in folder.parents
    }
    general |= {*starts, Path.home()}
    found: set[Path] = set()
    searched = set(starts)
    for text in mentions.paths - {os.sep}:
        for path in _matches(os.path.expanduser(text), starts):
            (searched if path in general else found).add(path)
    words = mentions.words | {"wal"}  # SQLite keeps its latest rows in a file of this name
    for folder in searched - {Path(here.anchor)}:
        spelled = (path for path in _children(folder) if (own := _words(path.name)) and own <= words)
        found.update(path for path in spelled if path not in general)
    return {
        path
        for path in found
        if not f"{path}{os.sep}".startswith(_NOT_DATA) and path.parent.suffix != ".sweep"
    }


def _matches(text: str, starts: set[Path]) -> Iterator[Path]:
    """The path itself, what it matches as a pattern, and the files whose paths begin with it."""
    pattern = re.sub(r"\{.*?\}|%\w", "*", text)
    for start in [Path()] if os.path.isabs(text) else starts:
        if os.path.exists(start / text):
            yield Path(os.path.abspath(start / text))
        if _words(pattern) and not os.path.isdir(start / text):
            matched = glob.glob(pattern, root_dir=start, recursive=True)
            begun = [x for x in glob.glob(f"{pattern}*", root_dir=start) if os.path.isfile(start / x)]
            yield from (Path(os.path.abspath(start / x)) for x in matched + begun)


def _children(folder: Path) -> list[Path]:
    try:
        return [path for path in folder.iterdir() if not _PASSED_OVER.search(path.name)]
    except OSError:
        return []


def files_in(path: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    if os.path.isfile(path):
        yield path
    elif (real := path.resolve()) not in above:  # links may form a loop
        for child in _children(path):
            yield from files_in(child, (*above, real))
