"""What every benchmark and study shares: the data folder, a timer and a table."""

import os
import time
from pathlib import Path

DATA = Path(os.environ.get("SROML_DATA", Path(__file__).parents[2] / "shared" / "data"))


def data_file(name):
    if not (DATA / name).exists():
        raise SystemExit(f"This needs {name}; point SROML_DATA at the folder that holds it.")
    return DATA / name


def timed(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def seconds(work, repeats=3):
    """The least wall time of several calls."""
    return min(timed(work)[1] for _ in range(repeats))


def show(title, table):
    text = table.to_string(
        float_format=lambda value: f"{value:,.0f}" if abs(value) >= 1e3 else f"{value:.4g}"
    )
    print(f"\n{title}\n{text}", flush=True)
