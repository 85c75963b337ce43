"""Compiled entry points that are kept on disk. Import this late: numba is slow to load."""

import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numba


def compiled(uses: Sequence[str] = (), **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """A decorator like `numba.njit`. `uses` names the neighbouring modules whose code is compiled in."""

    def decorate(function: Callable[..., Any]) -> Any:
        # Numba notices changes to the function's own file only, so the others go into the cached name.
        home = Path(function.__code__.co_filename)
        sources = b"".join(home.with_name(f"{name}.py").read_bytes() for name in uses)
        function.__qualname__ += f"_{zlib.crc32(sources):x}"
        try:
            return numba.njit(function, cache=True, **options)
        except RuntimeError:  # no folder for the cache can be written
            return numba.njit(function, **options)

    return decorate
