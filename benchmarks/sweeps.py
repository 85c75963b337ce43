"""What a second worker gains on a CPU-bound sweep, and what the sweep and its cache cost a job.

python -m benchmarks.sweeps [--quick]
"""

import argparse
import tempfile

import pandas as pd
from joblib import Parallel, delayed

import sroml as sr
from benchmarks.harness import seconds, show


def work(seed, steps):
    state = seed
    for _ in range(steps):
        state = (state * 1103515245 + 12345) % 2**31
    return state


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    quick = parser.parse_args().quick
    steps, count = (10_000, 20) if quick else (8_000_000, 1000)
    grid = {"seed": range(16), "steps": [steps]}
    sr.sweep(work, {"seed": [0], "steps": [0]})  # imports

    def plain_joblib():
        return Parallel(2, max_nbytes=None)(delayed(work)(seed, steps) for seed in grid["seed"])

    ways = {
        "one worker": lambda: sr.sweep(work, grid, n_jobs=1),
        "two workers, with their start": lambda: sr.sweep(work, grid, n_jobs=2),
        "two workers, started": lambda: sr.sweep(work, grid, n_jobs=2),
        "joblib alone, with their start": plain_joblib,
        "joblib alone, started": plain_joblib,
    }
    times = pd.Series({name: seconds(way, repeats=1) for name, way in ways.items()})
    show("16 CPU-bound jobs", pd.DataFrame({"seconds": times, "gain": times.iloc[0] / times}))

    empty = {"seed": range(count), "steps": [0]}
    with tempfile.TemporaryDirectory() as folder:
        caches = {"no cache": None, "writing the cache": folder, "reading it, with one check": folder}
        costs = {
            name: seconds(lambda at=at: sr.sweep(work, empty, cache=at), 1) for name, at in caches.items()
        }
    show("Milliseconds for each empty job", 1e3 * pd.Series(costs) / count)


if __name__ == "__main__":
    main()
