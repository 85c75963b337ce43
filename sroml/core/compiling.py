"""How sroml compiles with numba. Import this late: numba is slow to load."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.extending import intrinsic

_PACKAGE = Path(__file__).parents[1]
_TOOLS = ("core/compiling", "core/vectors", "core/views")


def compiled(*uses: str, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """A decorator like `numba.njit`, for entry points that are kept on disk.

    `uses` are the files outside core whose code or types are compiled in, such as "generators/product".
    """
    # Numba notices changes to the function's own file only, so the others go into the cached name.
    checksum = zlib.crc32(b"".join((_PACKAGE / f"{name}.py").read_bytes() for name in (*_TOOLS, *uses)))

    def decorate(function: Callable[..., Any]) -> Any:
        function.__qualname__ += f"_{checksum:x}"
        try:
            return numba.njit(function, cache=True, **options)
        except RuntimeError:  # no folder for the cache can be written
            return numba.njit(function, **options)

    return decorate


def _keep_small(_: Any) -> Any:
    """Call this first in a function that LLVM should neither unroll nor copy into its callers.

    On short or branching loops that gains nothing, and it takes most of the compiler's time.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for attribute in ("noinline", "optsize"):
            builder.function.attributes.add(attribute)

    return numba.void(), emit


keep_small: Any = intrinsic(_keep_small)
