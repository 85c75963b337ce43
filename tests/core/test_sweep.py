import contextlib
import functools
import importlib
import os
import sqlite3
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
import torch

import sroml as sr
from sroml.core.fingerprint import fingerprint

GRID = {"seed": range(3), "scale": [0.5, 2.0]}


def study(seed, scale):
    draws = scale * np.random.default_rng(seed).normal(size=(200, 200))
    return {"trace": np.trace(draws @ draws), "threads": torch.get_num_threads()}


def logged(log, value):
    with open(log, "a") as file:
        file.write(f"{value}\n")
    return value


def calls(log):
    return len(log.read_text().split())


def test_every_combination_is_one_row_in_order():
    table = sr.sweep(lambda a, b: a * b, {"a": [1, 2], "b": np.array([10, 20])})
    assert table.columns.tolist() == ["a", "b", "result", "error"]
    assert table[["a", "b", "result"]].to_numpy().tolist() == [
        [1, 10, 10],
        [1, 20, 20],
        [2, 10, 20],
        [2, 20, 40],
    ]
    assert table.error.isna().all()


def test_jobs_can_be_listed_and_values_labelled():
    listed = [{"a": 1, "b": 2}, {"a": 3, "b": 4}]
    for grid in (listed, pd.DataFrame(listed)):
        assert sr.sweep(lambda a, b: a + b, grid).result.tolist() == [3, 7]
    table = sr.sweep(lambda rule: pd.Series({"rule": rule([1, 5])}), {"rule": {"low": min, "high": max}})
    assert table.set_index("rule").result_rule.to_dict() == {"low": 1, "high": 5}


@pytest.mark.parametrize(
    "result", [pd.DataFrame({"x": [1, 2]}), np.eye(2), torch.ones(2), (1, 2), sr.Simplex()]
)
def test_any_result_fills_one_cell(result):
    table = sr.sweep(lambda a: result, {"a": [0, 1]})
    assert [type(cell) for cell in table.result] == [type(result)] * 2


def test_results_do_not_depend_on_the_workers():
    torch.set_num_threads(2)
    try:
        here = sr.sweep(study, GRID)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)
    assert (here.threads == 1).all()
    pd.testing.assert_frame_equal(sr.sweep(lambda **inputs: study(**inputs), GRID), here, check_exact=True)
    with joblib.parallel_config("threading"):
        pd.testing.assert_frame_equal(sr.sweep(study, GRID, n_jobs=3), here, check_exact=True)


def test_processes_agree_and_a_dying_worker_loses_only_its_job():
    def job(seed):
        if seed == 3:
            os._exit(1)
        return np.random.default_rng(seed).normal()

    with pytest.warns(sr.SromlWarning, match="1 of 4 jobs failed.*\n  seed=3"):
        table = sr.sweep(job, {"seed": range(4)}, n_jobs=2)
    assert table.result[:3].tolist() == sr.sweep(job, {"seed": range(3)}).result.tolist()


def test_lambdas_run_on_a_dask_cluster(tmp_path):
    distributed = pytest.importorskip("distributed")
    grid = {"probe": {"square": lambda x: x**2, "broken": lambda x: 1 / (x - 2)}, "x": [1, 2, 3]}
    cluster = distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path,
    )
    with cluster, distributed.Client(cluster), joblib.parallel_config("dask"):  # noqa: SIM117
        with pytest.warns(sr.SromlWarning, match="probe='broken', x=2: ZeroDivisionError"):
            table = sr.sweep(
                lambda probe, x: {"y": probe(x), "pid": os.getpid()}, grid, cache=tmp_path / "jobs"
            )
    np.testing.assert_array_equal(table.y, [1, 4, 9, -1, np.nan, 1])
    assert os.getpid() not in set(table.pid)


def test_a_failure_is_reported_and_only_it_runs_again(tmp_path):
    log = tmp_path / "log"
    for expected in (3, 4):
        with pytest.warns(sr.SromlWarning, match="x=0: ZeroDivisionError"):
            table = sr.sweep(lambda x: 1 / logged(log, x), {"x": [1, 0, 2]}, cache=tmp_path / "jobs")
        assert calls(log) == expected
    np.testing.assert_array_equal(table.result, [1, np.nan, 0.5])
    assert table.error.notna().tolist() == [False, True, False]


def test_a_result_that_cannot_travel_fails_its_own_job():
    with pytest.warns(sr.SromlWarning, match="x=1: TypeError"):
        assert sr.sweep(lambda x: threading.Lock() if x else 5, {"x": [0, 1]}).result[0] == 5


def test_warnings_name_their_job_even_from_the_cache(tmp_path):
    def job(x):
        if x:
            warnings.warn("not converged", sr.ConvergenceWarning, stacklevel=1)

    for _ in range(2):
        with pytest.warns(sr.ConvergenceWarning, match="With x=1: not converged"):
            sr.sweep(job, {"x": [0, 1]}, cache=tmp_path)


def test_an_interrupted_sweep_resumes_and_a_damaged_entry_runs_again(tmp_path):
    log, stop, cache = tmp_path / "log", tmp_path / "stop", tmp_path / "jobs"

    def job(x):
        if x == 3 and stop.exists():
            raise KeyboardInterrupt
        return logged(log, x)

    stop.touch()
    with pytest.raises(KeyboardInterrupt):
        sr.sweep(job, {"x": range(5)}, cache=cache)
    stop.unlink()
    assert sr.sweep(job, {"x": range(5)}, cache=cache).result.tolist() == [0, 1, 2, 3, 4]
    assert calls(log) == 5
    entry = next(cache.iterdir())
    entry.write_bytes(entry.read_bytes()[:-3])
    assert sr.sweep(job, {"x": range(6)}, cache=cache).result.tolist() == [0, 1, 2, 3, 4, 5]
    assert calls(log) == 7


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
        return len(list(tmp_path.iterdir()))

    assert [run(SCRIPT), run("\n# moved down\n" + SCRIPT), run(SCRIPT.replace(old, new))] == [1, 1, 2]


def test_fingerprints_repeat_in_another_process():
    script = SCRIPT + "import sroml as sr\nfrom sroml.core.fingerprint import fingerprint\n"
    script += "digest = fingerprint([job, {'a', 'b', 'c'}, sr.Simplex() & sr.Leverage(2)])\n"
    scope = {"__name__": "__main__"}
    exec(script, scope)
    other = subprocess.run([sys.executable, "-c", script + "print(digest)"], capture_output=True, text=True)
    assert other.stdout.strip() == scope["digest"], other.stderr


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
    values += [functools.partial(study, 1), functools.partial(study, 2), sr.Simplex(), sr.Simplex(upper=0.5)]
    assert len(set(map(fingerprint, values))) == len(values)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"function": 3}, "needs a function"),
        ({"grid": {"y": [1]}}, "cannot be called with 'y'"),
        ({"grid": {"x": "abc"}}, r"write \['abc'\]"),
        ({"grid": {"x": []}}, "at least 1"),
        ({"grid": [1, 2]}, "must name its arguments"),
        ({"grid": dict.fromkeys("xyz", range(1000))}, "at most 1,000,000"),
        ({"n_jobs": 0}, "cannot be 0"),
        ({"cache": True}, "must name a folder"),
    ],
)
def test_bad_input_is_refused(changes, message):
    with pytest.raises(sr.InputError, match=message):
        sr.sweep(**{"function": lambda x: x, "grid": {"x": [1]}} | changes)


def test_workers_follow_changes_made_since_they_started(tmp_path, monkeypatch):
    source = "import os\nCOST = 1\ndef score(x): return x * COST + int(os.environ.get('FEE', 0))\n"
    (tmp_path / "own_model.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("own_model")

    def scores():
        return sr.sweep(module.score, {"x": [1, 2]}, n_jobs=2).result.tolist()

    assert scores() == [1, 2]
    module.COST = 10
    assert scores() == [10, 20]
    (tmp_path / "own_model.py").write_text(source.replace("x * COST", "-x * COST"))
    importlib.reload(module)
    monkeypatch.setenv("FEE", "100")
    assert scores() == [99, 98]


def test_workers_keep_the_ties_of_a_modules_objects(tmp_path, monkeypatch):
    (tmp_path / "seeded.py").write_text(
        "import multiprocessing\nfrom numpy.random import normal, seed\nLOCK = multiprocessing.Lock()\n"
        "def draw(x):\n    with LOCK:\n        seed(x)\n        return normal()\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    table = sr.sweep(importlib.import_module("seeded").draw, {"x": [1, 2]}, n_jobs=2)
    assert table.result.tolist() == [np.random.RandomState(x).normal() for x in (1, 2)]


@functools.cache
def memoised(path):
    return pd.read_csv(path)


def in_a_thread(path):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(pd.read_csv, path).result()


def to_sqlite(table, path):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        table.to_sql("t", connection, if_exists="replace")


def from_sqlite(path):
    with contextlib.closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as connection:
        return pd.read_sql("select * from t", connection)


@pytest.mark.parametrize(
    ("write", "read"),
    [
        (pd.DataFrame.to_parquet, pd.read_parquet),
        (pd.DataFrame.to_csv, memoised),
        (pd.DataFrame.to_csv, lambda path: (path.with_name("own").read_text(), memoised(path))[1]),
        (pd.DataFrame.to_csv, in_a_thread),
        (to_sqlite, from_sqlite),
    ],
)
def test_changed_data_is_noticed_however_it_is_read(tmp_path, write, read):
    (tmp_path / "own").write_text("a file that every job opens")
    for value in (1, 100):
        write(pd.DataFrame({"v": [value]}), path := tmp_path / "data")
        read(path)
        table = sr.sweep(lambda x, path=path: x * read(path).v[0], {"x": [1, 2]}, cache=tmp_path / "cache")
        assert table.result.tolist() == [value, 2 * value]


LAB = """
import collections, enum, scipy.stats, numpy as np, torch, sroml as sr
FIRST = SECOND = 1
MIXED, COUNTS = {"size": 1, "limits": sr.Simplex()}, collections.Counter(size=1)
NETWORK, LAW = torch.nn.Linear(1, 1), scipy.stats.norm()
OPTIMISER = torch.optim.SGD(NETWORK.parameters(), 0.1)
def first(): return FIRST
def second(): return SECOND
def mixed(): return MIXED["size"] * COUNTS["size"]
def trained(): return NETWORK.bias.item() * (OPTIMISER.param_groups[0]["params"][1] is NETWORK.bias)
class Side(enum.Enum):
    LONG = 7
def bias(network=NETWORK): return network.bias.item()
def aliased():
    return Side.LONG.value * (bias.__defaults__[0] is NETWORK) + bias()
def seeded():
    np.random.seed(0)
    return LAW.rvs()
"""


def test_workers_get_the_present_state_of_all_that_any_job_names(tmp_path, monkeypatch):
    (tmp_path / "laboratory.py").write_text(LAB)
    monkeypatch.syspath_prepend(tmp_path)
    lab = importlib.import_module("laboratory")
    lab.FIRST, lab.SECOND, lab.MIXED["size"], lab.COUNTS["size"] = 2, 3, 4, 5
    torch.nn.init.constant_(lab.NETWORK.bias, 6)
    rules = [lab.first, lab.second, lab.mixed, lab.trained, lab.aliased, lab.seeded]
    table = sr.sweep(lambda rule: rule(), {"rule": rules}, n_jobs=2)
    assert table.result.tolist() == [2, 3, 20, 6, 13, np.random.RandomState(0).normal()]
