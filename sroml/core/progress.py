"""A progress bar for work that lasts over a second."""

import sys
from typing import Any


def progress_bar(description: str, total: float | None = None, *, show: bool = True, unit: str = "it") -> Any:
    """A tqdm bar, to use in a `with` block. It shows only on a terminal or in a notebook."""
    from tqdm.auto import tqdm

    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return tqdm(
        desc=description, total=total, unit=unit, delay=1, leave=False, disable=not (show and watched)
    )
