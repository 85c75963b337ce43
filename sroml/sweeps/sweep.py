"""Running a function over a grid of inputs, on cores or on a cluster."""

import functools
import inspect
import itertools
import math
import numbers
import os
import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import BrokenExecutor
from typing import Any

import pandas as pd

from sroml.core.declaration import brief
from sroml.core.errors import InputError, SromlWarning, check_count, listing, warn
from sroml.core.frames import from_polars, takes_polars
from sroml.core.progress import progress_bar
from sroml.core.threads import one_thread
from sroml.sweeps.cache import Cache, disagreement
from sroml.sweeps.jobs import Finished, Inputs, failure, run_job
from sroml.sweeps.workers import Workers

MOST_JOBS = 1_000_000


@takes_polars
def sweep(
    function: Callable[..., Any],
    grid: Mapping[str, Any] | Iterable[Mapping[str, Any]] | pd.DataFrame,
    n_jobs: int | None = None,
    cache: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Call `function(**inputs)` at each point of a grid, and return a table with one row for each.

    `grid` maps each argument to its values, and every combination is run. Values given as a dict, such
    as `{"model": {"trees": a, "network": b}}`, show in the table by their keys. A list of dicts, or a
    DataFrame, gives the jobs one by one.

    The columns are the inputs, then `result` (or one for each entry, if the function returns a dict or
    a Series), then `error`. A job that fails has its message there, with a warning, and stops no other.

    `n_jobs` counts worker processes, −1 being one for each core. By default jobs run here, or on the
    backend of an enclosing `joblib.parallel_config`. `cache` names a folder for finished jobs, which
    are used again until the code, the inputs or the files that they name change. One of them is
    run again as a check.
    """
    jobs, shown = _jobs(grid)
    _check_calls(function, jobs)
    if n_jobs is not None and check_count(n_jobs, "n_jobs", least=-(os.cpu_count() or 1)) == 0:
        raise InputError("n_jobs cannot be 0; use 1 to run here, or -1 for every core.")
    workers = Workers(functools.partial(run_job, function), n_jobs, arguments=jobs)
    store = None if cache is None else Cache(cache, function, jobs)
    with one_thread():
        finished = _checked(store, workers, jobs, shown) if store else {}
        pending = {place: inputs for place, inputs in enumerate(jobs) if place not in finished}
        try:
            with progress_bar("sweep", len(pending), show=progress, unit="job") as bar:
                for place, job in _run(workers, pending):
                    finished[place] = job
                    if store and job.error is None:
                        store.put(place, job)
                    bar.update()
        finally:
            if store:
                store.note_outputs()
    ordered = [finished[place] for place in range(len(jobs))]
    results = _results(ordered)
    _pass_on_warnings(shown, ordered)
    return _table(shown, ordered, results)


def _jobs(grid: Any) -> tuple[list[Inputs], list[Inputs]]:
    """Each job's inputs, and the same as the table shows them."""
    if isinstance(grid, Mapping):
        axes = [_axis(name, values) for name, values in grid.items()]
        check_count(math.prod(map(len, axes)), "The number of jobs in the grid", most=MOST_JOBS)
        points = list(itertools.product(*axes))
        shown, jobs = (
            [{name: pair[part] for name, pair in zip(grid, point, strict=True)} for point in points]
            for part in (0, 1)
        )
        return jobs, shown
    listed = grid.to_dict("records") if isinstance(grid, pd.DataFrame) else grid
    jobs = list(itertools.islice(listed, MOST_JOBS + 1)) if isinstance(listed, Iterable) else [listed]
    if not all(isinstance(job, Mapping) for job in jobs):
        raise InputError(f"grid must name its arguments, as in {{'seed': [0, 1, 2]}}, not {brief(grid)}.")
    check_count(len(jobs), "The number of jobs in the grid", most=MOST_JOBS)
    return list(map(dict, jobs)), jobs


def _axis(name: str, values: Any) -> list[tuple[Any, Any]]:
    if isinstance(values, Mapping):
        return list(values.items())
    if isinstance(from_polars(values, "grid"), str | bytes | pd.DataFrame) or not isinstance(
        values, Iterable
    ):
        raise InputError(f"grid[{name!r}] must list the values to try; write [{brief(values)}] for just one.")
    if isinstance(values, set | frozenset):
        values = sorted(
            values, key=lambda value: (0, value) if isinstance(value, numbers.Real) else (1, repr(value))
        )
    return [(value, value) for value in itertools.islice(values, MOST_JOBS + 1)]


def _check_calls(function: Any, jobs: list[Inputs]) -> None:
    if not callable(function):
        raise InputError(f"sweep needs a function to call, not {brief(function)}.")
    for names in dict.fromkeys(map(tuple, jobs)):
        if {"result", "error"} & set(names):
            raise InputError("'result' and 'error' are columns of the sweep's table; rename that argument.")
        try:
            inspect.signature(function, follow_wrapped=False).bind(**dict.fromkeys(names))
        except TypeError as error:
            raise InputError(f"{brief(function)} cannot be called with {listing(names)}: {error}.") from None
        except ValueError:  # a built-in with no signature
            return


def _checked(store: Cache, workers: Workers, jobs: list[Inputs], shown: list[Inputs]) -> dict[int, Finished]:
    """The cached jobs, if the oldest gives the same result when it is run again."""
    if not (cached := store.finished()):
        return {}
    place, job = next(iter(cached.items()))
    reason = disagreement(job, lambda: dict(_run(workers, {place: jobs[place]}))[place])
    if reason is None:
        store.put(place, job)  # so that the next sweep checks another
        return cached
    store.discard()
    warn(f"The cache is discarded and all jobs run again: as a check, {_called(shown[place])} {reason}.")
    return {}


def _run(workers: Workers, pending: dict[int, Inputs]) -> Iterator[tuple[int, Finished]]:
    """Jobs as they finish. If a worker dies, the rest are run again in halves until its job stands alone."""
    if not pending:
        return
    left = dict(pending)
    try:
        for place, job in workers.map(pending):
            del left[place]
            yield place, job
    except BrokenExecutor as error:
        if len(pending) == 1:
            yield from ((place, failure(error)) for place in left)
            return
        rest = list(left.items())
        for half in (rest[: len(rest) // 2], rest[len(rest) // 2 :]):
            yield from _run(workers, dict(half))


def _results(finished: list[Finished]) -> dict[int, Any]:
    """The results, unpickled. A job whose result cannot be is marked as failed."""
    results = {}
    for place, job in enumerate(finished):
        try:
            if job.error is None:
                results[place] = pickle.loads(job.result)
        except Exception as error:
            finished[place] = failure(error)
    return results


def _called(inputs: Inputs) -> str:
    return ", ".join(f"{name}={brief(value)}" for name, value in inputs.items())


def _pass_on_warnings(shown: list[Inputs], finished: list[Finished]) -> None:
    for inputs, job in zip(shown, finished, strict=True):
        for message, pickled in job.warned:
            if issubclass(category := pickle.loads(pickled), SromlWarning):
                warn(f"With {_called(inputs)}: {message}", category)
            else:
                warnings.warn(message, category, stacklevel=3)
    failed = [(inputs, job) for inputs, job in zip(shown, finished, strict=True) if job.error is not None]
    if failed:
        lines = [f"  {_called(inputs)}: {job.error}" for inputs, job in failed[:5]]
        heading = f"{len(failed)} of {len(shown)} jobs failed; see the table's 'error' column."
        warn("\n".join([heading, *lines, failed[0][1].trace]).strip())


def _table(shown: list[Inputs], finished: list[Finished], results: dict[int, Any]) -> pd.DataFrame:
    table = _columns(shown)
    if results and all(isinstance(result, Mapping | pd.Series) for result in results.values()):
        spread = _columns([dict(results.get(place, {})) for place in table.index])
        taken = {*table.columns, "error"}
        table = table.join(spread.rename(columns=lambda name: f"result_{name}" if name in taken else name))
    else:
        table = table.join(_columns([{"result": results.get(place, math.nan)} for place in table.index]))
    return table.assign(error=pd.Series([job.error for job in finished], dtype=object))


def _columns(rows: list[Inputs]) -> pd.DataFrame:
    """A table whose cells may be anything, even tables or arrays."""
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: pd.Series([row.get(name, math.nan) for row in rows], dtype=object) for name in names}
    return pd.DataFrame(columns, pd.RangeIndex(len(rows))).infer_objects()
