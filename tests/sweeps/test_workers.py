import importlib
import os
import subprocess
import sys
import threading

import joblib
import numpy as np
import pytest
import torch

import sroml as sr
from sroml.core.warm_starts import fresh_starts


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(path := tmp_path_factory.mktemp("modules"))
        yield path


def in_workers(function, grid, n_jobs=2):
    """Workers start again when the environment changes, and pytest keeps each test's name there."""
    os.environ["PYTEST_CURRENT_TEST"] = "sweeps"
    return sr.sweep(function, grid, n_jobs)


def test_workers_keep_the_ties_of_a_modules_objects(folder):
    (folder / "seeded.py").write_text(
        "import multiprocessing\nfrom numpy.random import normal, seed\nLOCK = multiprocessing.Lock()\n"
        "def draw(x):\n    with LOCK:\n        seed(x)\n        return normal()\n"
    )
    table = in_workers(importlib.import_module("seeded").draw, {"x": [1, 2]})
    assert table.result.tolist() == [np.random.RandomState(x).normal() for x in (1, 2)]


LAB = """
import collections, enum, scipy.stats, numpy as np, torch, sroml as sr
FIRST = SECOND = 1
MIXED, COUNTS = {"size": 1, "limits": sr.Simplex()}, collections.Counter(size=1)
NETWORK, LAW = torch.nn.Linear(1, 1), scipy.stats.norm()
OPTIMISER = {'parameters': list(NETWORK.parameters())}
def first(): return FIRST
def second(): return SECOND
def mixed(): return MIXED["size"] * COUNTS["size"]
def trained(): return NETWORK.bias.item() * (OPTIMISER["parameters"][1] is NETWORK.bias)
class Side(enum.Enum):
    LONG = 7
def bias(network=NETWORK): return network.bias.item()
def aliased():
    return Side.LONG.value * (bias.__defaults__[0] is NETWORK) + bias()
def seeded():
    np.random.seed(0)
    return LAW.rvs()
"""


def test_workers_get_the_present_state_of_all_that_any_job_names(folder):
    (folder / "laboratory.py").write_text(LAB)
    lab = importlib.import_module("laboratory")
    lab.FIRST, lab.SECOND, lab.MIXED["size"], lab.COUNTS["size"] = 2, 3, 4, 5
    torch.nn.init.constant_(lab.NETWORK.bias, 6)
    rules = [lab.first, lab.second, lab.mixed, lab.trained, lab.aliased, lab.seeded]
    table = in_workers(lambda rule: rule(), {"rule": rules})
    assert table.result.tolist() == [2, 3, 20, 6, 13, np.random.RandomState(0).normal()]


OWN = """
import dataclasses, functools, threading, typing, torch, sroml as sr
if typing.TYPE_CHECKING:
    from decimal import Decimal
RATE, LOCKS = 1, {"table": threading.Lock()}
@functools.cache
def memoised(): return RATE
@torch.no_grad()
def decorated(): return RATE
@functools.singledispatch
def dispatched(x): return x
def typed(x: Decimal):
    with LOCKS["table"]:
        return dispatched(x) * RATE
@dataclasses.dataclass
class Report:
    size: int = 1
    def scaled(self): return self.size * RATE
class Doubled(Report):
    def scaled(self): return 2 * super().scaled()
"""


def test_jobs_use_a_module_in_workers_as_they_do_here(folder):
    (folder / "own_rates.py").write_text(OWN)
    own = importlib.import_module("own_rates")
    own.RATE = 3

    def job(x):
        import own_rates

        seen = [own_rates.RATE, own.memoised(), own.decorated(), own.Doubled().scaled()]
        own.RATE = x
        seen.append(own.typed(10))
        own.RATE = 3
        return {"seen": seen, "report": own.Doubled(x)}

    table = in_workers(job, {"x": [1, 2]})
    assert table.seen.tolist() == [[3, 3, 3, 6, 10], [3, 3, 3, 6, 20]]
    own.RATE = 100  # the results are of the caller's class, whose methods still read the caller's globals
    assert table.report[1] == own.Doubled(2) and table.report[1].scaled() == 400


def test_the_multiprocessing_backend_works():
    with joblib.parallel_config("multiprocessing", n_jobs=2):
        table = in_workers(lambda x: {"y": 2 * x, "pid": os.getpid()}, {"x": [1, 2]}, n_jobs=None)
    assert table.y.tolist() == [2, 4] and os.getpid() not in set(table.pid)


def test_what_cannot_be_sent_is_refused():
    lock = threading.Lock()
    with pytest.raises(sr.InputError, match="cannot be sent to workers"):
        in_workers(lambda x: lock.locked(), {"x": [1, 2]})


def test_a_policy_pickles_its_function_once_in_a_run():
    class Rule:
        scale, pickled = 1, 0

        def __call__(self, states):
            return self.scale * states

        def __getstate__(self):
            Rule.pickled += 1

    os.environ["PYTEST_CURRENT_TEST"] = "sweeps"
    policy, states = sr.Policy(Rule(), "numpy", n_jobs=2), np.eye(2)
    with fresh_starts():
        for _ in range(3):
            np.testing.assert_array_equal(policy(states), states)
    assert Rule.pickled == 1
    Rule.scale = 5
    np.testing.assert_array_equal(policy(states), 5 * states)


ON_DASK = """
import os, time, dask, distributed, joblib, torch, sroml as sr
def job(rule, x):
    if x == 0:
        os._exit(1)
    return {"y": rule(x), "pid": os.getpid(), "bits": torch.finfo(torch.get_default_dtype()).bits}
if __name__ == "__main__":
    torch.set_default_dtype(torch.float64)
    dask.config.set({"distributed.scheduler.allowed-failures": 0})
    cluster = distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, local_directory=".",
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    with cluster, distributed.Client(cluster) as client:
        with joblib.parallel_config("dask", wait_for_workers_timeout=60):
            table = sr.sweep(job, {"rule": [lambda x: 6 / (x - 1)], "x": [3, 1, 0]}, cache="jobs")
        assert table.y[0] == 3 and table.bits[0] == 64 and table.pid[0] != os.getpid(), table
        assert [error.split(":")[0] for error in table.error[1:]] == ["ZeroDivisionError", "BrokenExecutor"]
        client.wait_for_workers(1)  # one that is still restarting would take the next job
        cluster.scale(0)
        while client.nthreads():
            time.sleep(0.1)
        with joblib.parallel_config("dask", wait_for_workers_timeout=0.1):
            try:
                sr.sweep(job, {"rule": [abs], "x": [1]})
            except TimeoutError:
                print("no workers")
"""


def test_a_dask_cluster_outlives_a_dying_worker_and_an_empty_one_is_an_error(tmp_path):
    pytest.importorskip("distributed")
    done = subprocess.run(
        [sys.executable, "-c", ON_DASK], cwd=tmp_path, capture_output=True, text=True, timeout=150
    )
    assert done.stdout.strip() == "no workers", done.stderr


def test_workers_follow_changes_made_since_they_started(folder, monkeypatch):
    source = "import os\nCOST = 1\ndef score(x): return x * COST + int(os.environ.get('FEE', 0))\n"
    (folder / "own_model.py").write_text(source)
    module = importlib.import_module("own_model")

    def scores():
        return in_workers(module.score, {"x": [1, 2]}).result.tolist()

    assert scores() == [1, 2]
    module.COST = 10
    assert scores() == [10, 20]
    (folder / "own_model.py").write_text(source.replace("x * COST", "-x * COST"))
    importlib.reload(module)
    monkeypatch.setenv("FEE", "100")
    assert scores() == [99, 98]


def test_processes_agree_and_a_dying_worker_loses_only_its_job():
    def job(seed):
        if seed == 1:
            os._exit(1)
        return np.random.default_rng(seed).normal()

    with pytest.warns(sr.SromlWarning, match="1 of 2 jobs failed.*\n  seed=1"):
        table = in_workers(job, {"seed": range(2)})
    assert table.result[0] == job(0)
