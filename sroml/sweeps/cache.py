"""Finished jobs on disk, kept for as long as their code, inputs and files stay the same."""

import dataclasses
import functools
import hashlib
import os
import pickle
import sys
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from sroml.core.errors import InputError
from sroml.core.files import write_atomically
from sroml.sweeps.fingerprint import fingerprint
from sroml.sweeps.jobs import Finished, Inputs
from sroml.sweeps.named_files import FileState, Mentions, file_state, files_in, has_grown, named_paths
from sroml.sweeps.pickling import users_modules

type Survey = dict[Mentions, dict[Path, FileState]]  # the files that each job's own strings lead to


class Cache:
    """One function's entries: a file for each job, and a survey of the named files for each sweep.

    A path that is seen to grow twice while jobs run is their output: a log, or a folder that they add to.
    """

    def __init__(self, folder: Any, function: Callable[..., Any], jobs: list[Inputs]) -> None:
        code = fingerprint([function, Cache, torch.get_default_dtype()])
        distinct = {id(value): value for inputs in jobs for value in inputs.values()}
        prints = {key: fingerprint(value) for key, value in distinct.items()}
        for loader in (loader for each in (code, *prints.values()) for loader in each.memoised):
            loader.cache_clear()  # it may remember a file as it was
        try:
            self._folder = Path(folder).expanduser().absolute() / f"{code.digest}.sweep"
            self._folder.mkdir(parents=True, exist_ok=True)
        except (TypeError, OSError) as error:
            raise InputError(
                f"cache must name a folder that can be written, not {folder!r} ({error})."
            ) from None
        self._shared, self._entries, self._mentions = Mentions.of(code.texts), [], []
        mentions = functools.cache(Mentions.of)
        for inputs in jobs:
            own = {name: prints[id(value)] for name, value in inputs.items()}
            key = hashlib.sha256(repr([(name, each.digest) for name, each in own.items()]).encode())
            self._entries.append(self._folder / f"{key.hexdigest()}.job")
            self._mentions.append(mentions(frozenset().union(*(each.texts for each in own.values()))))
        self._growth: Counter[Path] = _read(self._folder / "growth") or Counter()
        self._name, self._stored = f"{uuid.uuid4().hex}.files", 0
        self._at_start = self._latest = self._survey()

    def finished(self) -> dict[int, Finished]:
        """The jobs whose files are unchanged, oldest first."""
        surveys = functools.cache(lambda name: _read(self._folder / name) or {})

        @functools.cache
        def unchanged(name: str, mentions: Mentions) -> bool:
            then, now = surveys(name).get(mentions), self._at_start[mentions]
            return then is not None and all(
                then.get(path) == now.get(path) or self._is_output(path, new=path not in then)
                for path in then.keys() | now.keys()
            )

        found = {}
        for place, path in enumerate(self._entries):
            if (entry := _read(path)) and unchanged(entry[0], self._mentions[place]):
                found[path.stat().st_mtime_ns, place] = Finished(*entry[1:])
        return {place: job for (_, place), job in sorted(found.items())}

    def _is_output(self, path: Path, new: bool) -> bool:
        return self._growth[path] > 1 or (new and self._growth[path.parent] > 1)

    def put(self, place: int, job: Finished) -> None:
        self._stored += 1
        if self._stored.bit_count() == 1:  # after 1, 2, 4, ... jobs, since a survey may be slow
            self.note_outputs()
        _write(self._entries[place], (self._name, *job))

    def discard(self) -> None:
        for path in self._folder.glob("*.job"):
            path.unlink(missing_ok=True)

    def note_outputs(self) -> None:
        """Record the files as they were at the start, along with those that have appeared since."""
        if not self._stored:
            return
        before, self._latest = self._latest, self._survey()
        old, new = (
            {path: state for files in x.values() for path, state in files.items()}
            for x in (before, self._latest)
        )
        added = new.keys() - old.keys()
        grown = {path for path in new.keys() - added if has_grown(path, old[path], new[path])}
        self._growth.update(grown | added | {path.parent for path in added})
        _write(self._folder / "growth", self._growth)
        _write(self._folder / self._name, {x: files | self._at_start[x] for x, files in self._latest.items()})

    def _survey(self) -> Survey:
        # Imported code is in the fingerprint already, where comments do not count.
        imported = {
            vars(module).get("__file__") for module in (*users_modules().values(), sys.modules["__main__"])
        }
        sources = {Path(file).absolute() for file in imported if file}
        state = functools.cache(lambda file: None if file in sources else file_state(file))

        @functools.cache
        def states(paths: frozenset[Path]) -> dict[Path, FileState]:
            return {file: found for x in paths for file in files_in(x) if (found := state(file))}

        return {x: states(frozenset(named_paths(self._shared.joined(x)))) for x in {*self._mentions}}


def _write(path: Path, value: Any) -> None:
    content = pickle.dumps(value)
    write_atomically(path, hashlib.sha256(content).digest() + content)


def _read(path: Path) -> Any:
    """None if the file is absent or damaged."""
    stored = path.read_bytes() if os.path.exists(path) else b""
    return pickle.loads(stored[32:]) if hashlib.sha256(stored[32:]).digest() == stored[:32] else None


def disagreement(cached: Finished, rerun: Callable[[], Finished]) -> str | None:
    """How a cached job differs from running it now, apart from what never repeats, such as timings."""
    first = rerun()
    if first.error is not None:
        return f"failed ({first.error})"
    if first.result == cached.result or (old := _digests(cached)) == (new := _digests(first)):
        return None
    again = _digests(rerun())
    steady = {part for part in new if new[part] == again.get(part)}
    if not steady:
        return "gave a new result each time, so the cache cannot be checked. Take all randomness from a seed"
    if old.keys() == new.keys() and all(old[part] == new[part] for part in steady):
        return None
    return "gave another result. It reads something that the cache cannot see, and that has changed"


def _digests(job: Finished) -> dict[str, str]:
    parts = _parts(pickle.loads(job.result), "") if job.error is None else ()
    return {name: fingerprint(part).digest for name, part in parts}


def _parts(result: Any, name: str) -> Iterator[tuple[str, Any]]:
    if dataclasses.is_dataclass(result) and not isinstance(result, type):
        result = {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    elif isinstance(result, list | tuple):
        result = dict(enumerate(result))
    if isinstance(result, Mapping | pd.Series | pd.DataFrame):
        for place, (key, part) in enumerate(result.items()):
            yield from _parts(part, f"{name}/{place}:{key}")
    else:
        yield name, result
