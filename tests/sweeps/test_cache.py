import contextlib
import functools
import importlib
import os
import sqlite3
import subprocess
import sys
import time
import uuid
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.csv
import pytest
import torch

import sroml as sr
from sroml.sweeps.fingerprint import fingerprint


def logged(log, value):
    with open(log, "a") as file:
        file.write(f"{value}\n")
    return value


def calls(log):
    return len(log.read_text().split())


def test_a_failure_is_reported_and_only_it_runs_again(tmp_path):
    log = tmp_path / "log"
    for expected in (3, 5):
        with pytest.warns(sr.SromlWarning, match="x=0: ZeroDivisionError"):
            table = sr.sweep(lambda x: 1 / logged(log, x), {"x": [1, 0, 2]}, cache=tmp_path / "jobs")
        assert calls(log) == expected
    np.testing.assert_array_equal(table.result, [1, np.nan, 0.5])
    assert table.error.notna().tolist() == [False, True, False]


SCRIPT = """
import dataclasses, functools, numpy as np, pandas as pd, torch
SCALE = 2
TABLE = pd.DataFrame({"a": [1.0, 2.0]}, index=["x", "y"])
NETWORK = torch.nn.Linear(1, 1).requires_grad_(False)
NETWORK.weight.fill_(3); NETWORK.bias.fill_(0)
@dataclasses.dataclass
class Rule:
    offset: int = 4
    @property
    def shift(self):
        return self.offset + 5
@functools.cache
def helper(x, power=6):
    return sum(SCALE * x**power for _ in range(1))
def make(closed):
    return lambda x: helper(x) + TABLE.a["x"] + Rule().shift + closed + NETWORK(torch.ones(1)).item()
job = make(7)
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("SCALE = 2", "SCALE = 3"),
        ("[1.0, 2.0]", "[1.5, 2.0]"),
        ('["x", "y"]', '["y", "x"]'),
        ("fill_(3)", "fill_(4)"),
        ("int = 4", "int = 5"),
        ("offset + 5", "offset - 5"),
        ("power=6", "power=5"),
        ("SCALE * x", "SCALE + x"),
        ("make(7)", "make(8)"),
    ],
)
def test_a_change_to_anything_that_the_function_reaches_is_noticed(tmp_path, old, new):
    def run(script):
        scope = {"__name__": __name__}
        exec(script, scope)
        assert sr.sweep(scope["job"], {"x": [2]}, cache=tmp_path).result[0] == scope["job"](2)
        return len(list(tmp_path.rglob("*.job")))

    assert [run(SCRIPT), run("\n# moved down\n" + SCRIPT), run(SCRIPT.replace(old, new))] == [1, 1, 2]


def test_changed_files_modules_and_variables_are_noticed(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("SWEEP_SHIFT", "0")
    (tmp_path / "sweep_settings.py").write_text("level = 10")
    data = tmp_path / "data.csv"

    def job(x):
        import sweep_settings

        return x + pd.read_csv(data).a.sum() + sweep_settings.level + int(os.environ["SWEEP_SHIFT"])

    def result():
        return sr.sweep(job, {"x": [0]}, cache=tmp_path / "jobs").result[0]

    data.write_text("a\n1\n")
    assert result() == 11
    data.write_text("a\n2\n")
    assert result() == 12
    importlib.import_module("sweep_settings").level = 20
    assert result() == 22
    monkeypatch.setenv("SWEEP_SHIFT", "100")
    assert result() == 122


def test_values_that_look_alike_have_different_fingerprints():
    large = np.zeros(5000)
    values = [
        1,
        1.0,
        True,
        "1",
        [1],
        (1,),
        [[1], 2],
        [[1, 2]],
        large,
        large.reshape(50, 100),
        large.astype(int),
    ]
    values += [np.eye(1, 5000, 2500)[0], torch.zeros(5000), np.float64(1), np.sin, np.cos, min, max]
    values += [
        functools.partial(logged, 1),
        functools.partial(logged, 2),
        sr.Simplex(),
        sr.Simplex(upper=0.5),
    ]
    assert len({fingerprint(value).digest for value in values}) == len(values)


KILLED = (
    SCRIPT
    + """
import os, pathlib, signal, sys, sroml as sr
KINDS, LIMITS = {"a", "b", "c", "d"}, sr.Simplex() & sr.Leverage(2)
OUT = pathlib.Path("out")
OUT.mkdir(exist_ok=True)
def study(x):
    with open("out/progress.txt", "a") as file:
        print(x, file=file)
    pathlib.Path(f"out/{x}.txt").write_text("done")
    if x == 3 and sys.argv[1] == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    return {"y": job(x), "n": len(KINDS), "set": LIMITS, "rule": Rule(), "in": (OUT, __file__)}
print(sr.sweep(study, {"x": range(5)}, cache="jobs").y.tolist() == [job(x) for x in range(5)])
"""
)


def test_a_killed_sweep_resumes_in_a_new_process(tmp_path):
    for seed, (script, fate) in enumerate([(KILLED, "die"), ("# a comment\n" + KILLED, "live")]):
        (tmp_path / "study.py").write_text(script)
        environment = os.environ | {"PYTHONHASHSEED": str(seed)}
        command = [sys.executable, "study.py", fate]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout.strip() == "True", done.stderr
    assert (tmp_path / "out/progress.txt").read_text().split() == [*"0123", "0", *"34"]


def test_a_larger_grid_runs_its_new_and_damaged_jobs_and_checks_one_other(tmp_path):
    log, cache = tmp_path / "log", tmp_path / "jobs"
    for size in (3, 4):
        sr.sweep(lambda x: logged(log, x), {"x": range(size)}, cache=cache)
    assert log.read_text().split() == [*"012", "0", "3"]
    newest = max(cache.rglob("*.job"), key=os.path.getmtime)
    newest.write_bytes(newest.read_bytes()[:-3])
    assert sr.sweep(lambda x: logged(log, x), {"x": range(4)}, cache=cache).result.tolist() == [0, 1, 2, 3]
    assert calls(log) == 7


@functools.cache
def memoised(path):
    return pd.read_csv(path)


def to_sqlite(table, path):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        table.to_sql("t", connection, if_exists="replace")


def from_sqlite(path):
    with contextlib.closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as connection:
        return pd.read_sql("select * from t", connection)


def to_hdf5(table, path):
    with h5py.File(path, "w") as file:
        file["v"] = table.v


def from_hdf5(path):
    with h5py.File(path) as file:
        return {"v": file["v"][:]}


@pytest.mark.parametrize(
    ("write", "read"),
    [
        (pd.DataFrame.to_parquet, pd.read_parquet),
        (pd.DataFrame.to_parquet, pl.read_parquet),
        (pd.DataFrame.to_csv, lambda path: pyarrow.csv.read_csv(path).to_pydict()),
        (pd.DataFrame.to_csv, memoised),
        (to_hdf5, from_hdf5),
        (to_sqlite, from_sqlite),
    ],
)
def test_one_jobs_changed_file_is_noticed_however_it_is_read(tmp_path, write, read):
    first, second = paths = [tmp_path / "first", str(tmp_path / "second")]
    write(pd.DataFrame({"v": [7]}), first)
    for value in (1, 2):
        write(pd.DataFrame({"v": [value]}), second)
        table = sr.sweep(lambda path: read(path)["v"][0], {"path": paths}, cache=tmp_path / "cache")
        assert table.result.tolist() == [7, value]


@pytest.mark.parametrize(
    ("file", "expression"),
    [
        ("data/{}.csv", 'f"data/{name}.csv"'),
        ("data/{}.csv", '"data/{}.csv".format(name)'),
        ("data/{}.csv", 'os.path.join("data", name + ".csv")'),
        ("data/{}.csv", 'ROOT / "data" / f"{name}.csv"'),
        ("data/{}.csv", 'f"{ROOT}/data/{name}.csv"'),
        ("data/{}.csv", 'os.environ["SWEEP_DATA"] + f"/{name}.csv"'),
        ("data/{}.csv", """f"'data/{name}.csv'".strip("'")"""),
        ("{}.csv", 'f"{name}.csv"'),
        ("{}metal.csv", 'f"{FILES[name]}.csv"'),
        ("prices_{}_2020.csv", 'f"prices_{name.upper().lower()}_{2021 - len(name) // 3}.csv"'),
        ("{}.csv", 'sorted(ROOT.glob("*.csv"))[name != "oil"]'),
        ("../code/{}.csv", 'Path(__file__).parent / f"{name}.csv"'),
        ("../data/x{}.csv", 'f"../data/x{name}.csv"'),
    ],
)
def test_a_path_built_inside_the_job_is_followed(tmp_path, monkeypatch, file, expression):
    for folder in ("work/data", "code", "data"):
        (tmp_path / folder).mkdir(parents=True)
    (script := tmp_path / "code/study.py").touch()
    monkeypatch.chdir(root := tmp_path / "work")
    monkeypatch.setenv("SWEEP_DATA", str(root / "data"))
    scope = {"__name__": "__main__", "__file__": str(script), "ROOT": root, "Path": Path, "os": os, "pl": pl}
    scope["FILES"] = pd.Series({"oil": "oilmetal", "tin": "tinmetal"})
    job = eval(f"lambda name: pl.read_csv({expression})['v'][0]", scope)
    Path(file.format("oil")).write_text("v\n7\n")
    for value in (1, 2):
        Path(file.format("tin")).write_text(f"v\n{value}\n")
        assert sr.sweep(job, {"name": ["oil", "tin"]}, cache="jobs").result.tolist() == [7, value]


def test_a_file_added_to_a_folder_or_extended_during_the_sweep_is_noticed(tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "a").write_text("1")

    def job(x):
        total = sum(len(file.read_text()) for file in data.iterdir())
        if x == 2 and total == 1:  # as if from another program
            (data / "a").write_text("11")
        return x * total

    def results():
        return sr.sweep(job, {"x": [0, 1, 2]}, cache=tmp_path / "jobs").result.tolist()

    assert [results(), results()] == [[0, 1, 2], [0, 2, 4]]
    (data / "b").write_text("1")
    assert results() == [0, 3, 6]


def test_the_check_finds_what_no_string_names(tmp_path, monkeypatch):
    def job(x):
        return {"y": x * sys.sweep_level, "seconds": time.perf_counter(), "missing": np.nan}

    monkeypatch.setattr(sys, "sweep_level", 1, raising=False)
    first = sr.sweep(job, {"x": [1, 2, 3]}, cache=tmp_path)
    pd.testing.assert_frame_equal(sr.sweep(job, {"x": [1, 2, 3]}, cache=tmp_path), first, check_exact=True)
    sys.sweep_level = 10
    with pytest.warns(sr.SromlWarning, match=r"cache is discarded.*x=\d gave another result"):
        assert sr.sweep(job, {"x": [1, 2]}, cache=tmp_path).y.tolist() == [10, 20]
    assert sr.sweep(job, {"x": [3]}, cache=tmp_path).y.tolist() == [30]


def test_a_job_that_never_repeats_is_not_taken_from_the_cache(tmp_path):
    first = sr.sweep(lambda x: uuid.uuid4().hex, {"x": [1, 2]}, cache=tmp_path)
    with pytest.warns(sr.SromlWarning, match="a new result each time"):
        assert (
            sr.sweep(lambda x: uuid.uuid4().hex, {"x": [1, 2]}, cache=tmp_path).result != first.result
        ).all()


def test_a_solution_passes_the_check(tmp_path):
    model = sr.Gaussian().fit(sr.datasets.simulate_market(firms=3).returns)
    log = tmp_path / "log"

    def job(level):
        return sr.DecisionProblem(sr.CVaR(logged(log, level)), sr.Simplex()).under(model).solve(draws=64)

    for _ in range(2):
        sr.sweep(job, {"level": [0.5, 0.6, 0.7]}, cache=tmp_path / "jobs")
    assert calls(log) == 4


@pytest.mark.parametrize("stem", ["b", "prix de clôture " * 4])
def test_a_lazy_scan_counts_by_its_file(tmp_path, stem):
    path = tmp_path / f"{stem}.csv"
    path.write_text("x\n1\n")
    grid = {"frame": {"fixed": pl.LazyFrame({"x": [0]}), "scanned": pl.scan_csv(path)}}

    def first(frame):
        return frame.collect()["x"][0]

    assert sr.sweep(first, grid, cache=tmp_path / "cache").result.tolist() == [0, 1]
    path.write_text("x\n2\n")
    assert sr.sweep(first, grid, cache=tmp_path / "cache").result.tolist() == [0, 2]
