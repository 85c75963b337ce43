"""Every public operation at a small, a usual and a tenfold size, with its peak memory (Linux only)."""

import argparse
import math
import re
import subprocess
import sys
import tempfile
import warnings
from functools import cache, partial
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import torch

import sroml as sr
from benchmarks.harness import seconds, show
from tests.problems.oracles import PaperLSTM

SCRATCH = tempfile.TemporaryDirectory()
FOLDER = Path(SCRATCH.name)
ALLOCATION = sr.DecisionProblem(sr.MeanVariance(10, kappa=0.25), sr.Simplex())
ASSETS, DATES, FIRMS = ("assets", 3, 20, 200), ("dates", 1, 100, 1000), ("firms", 20, 100, 1000)


@cache
def returns(assets, rows=1000):
    stream = np.random.default_rng(2027)
    shocks = stream.standard_t(6, (rows, 1)) * stream.uniform(0.3, 1, assets) + stream.standard_t(
        6, (rows, assets)
    )
    values = 0.0004 + shocks * stream.uniform(0.005, 0.015, assets)
    return pd.DataFrame(values, pd.bdate_range("2010-01-01", periods=rows), [f"a{i}" for i in range(assets)])


@cache
def fitted(assets, kind=sr.FilteredBootstrap):
    return kind().fit(returns(assets))


def problem(assets, loss=None, limits=None, ball=None, rho=0.1, model=None):
    declared = sr.DecisionProblem(loss or sr.QuadraticUtility(10), sr.Simplex() if limits is None else limits)
    return declared.under(model or fitted(assets)).robust_to(sr.Ambiguity(ball or sr.L2Ball(), rho))


def solving(horizon=1, **parts):
    return lambda n: partial(problem(n, **parts).solve, holdings=np.full(n, 1 / n), horizon=horizon)


def own_module(assets):
    torch.manual_seed(0)
    model = sr.GenerativeModel(
        PaperLSTM(assets), 8, returns(assets).columns, lambda history: history.tail(10)
    )
    return partial(problem(assets, model=model).solve, returns(assets))


def walking(kind=sr.FilteredBootstrap, **parts):
    def prepare(dates):
        table = returns(10, 1000 + dates)
        declared = problem(10, model=kind().fit(table[:1000]), **parts)
        return partial(declared.backtest, table, start=table.index[1000])

    return prepare


def reading(assets):
    (1 + returns(assets)).cumprod().to_csv(FOLDER / "prices.csv", index_label="Date")
    return partial(sr.read_prices, FOLDER / "prices.csv")


@cache
def market(firms):
    return sr.datasets.simulate_market(firms, months=240, characteristics=10, seed=2027)


def training(firms, predictor=sr.MLP, **options):
    panel = market(firms).panel
    return partial(
        sr.Pipeline(predictor(), ALLOCATION, **options).fit, panel[:"1993"], validation=panel["1994":"1996"]
    )


@cache
def pipeline(firms, predictor=sr.MLP):
    return training(firms, predictor)()


def probe(firms, predictor=sr.MLP):
    policy = pipeline(firms, predictor).at(market(firms).panel, "1999-06")
    return sr.Probe(policy.entropy.high(), sr.VARPrior().fit(market(firms).macro).anchored("1999-06"))


def allocating(batch, kappa=0.25):
    table = returns(190)
    layer = sr.DecisionProblem(sr.MeanVariance(10, kappa), sr.Simplex()).layer(21 * table.cov())
    noise = torch.randn(batch, 190, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    return partial(layer, torch.tensor(21 * table.mean().to_numpy()) + 0.001 * noise)


def round_trip(thing):
    sr.save(thing, FOLDER / "saved.sroml")
    return sr.load(FOLDER / "saved.sroml")


def newsvendor(items):
    model = sr.Gaussian().fit((20 + 400 * returns(items)).clip(lower=0), kind="amounts")
    return problem(
        items,
        sr.Newsvendor(3, 1),
        sr.Box(0, None) & sr.Budget(upper=21 * items),
        sr.OutcomeBall(),
        model=model,
    ).solve


OPERATIONS = {
    "read_prices": (ASSETS, reading),
    "Gaussian.fit": (ASSETS, lambda n: partial(sr.Gaussian().fit, returns(n))),
    "FilteredBootstrap.fit": (ASSETS, lambda n: partial(sr.FilteredBootstrap().fit, returns(n))),
    "EnergyLSTM.fit": (ASSETS, lambda n: partial(sr.EnergyLSTM().fit, returns(n))),
    "LSTMGAN.fit, 100 epochs": (ASSETS, lambda n: partial(sr.LSTMGAN(epochs=100).fit, returns(n))),
    "sample, 10,000 draws": (ASSETS, lambda n: partial(fitted(n).sample, draws=10_000)),
    "simulate, 250 rows": (ASSETS, lambda n: partial(fitted(n).simulate, steps=250)),
    "screen": (ASSETS, lambda n: fitted(n).screen),
    "solve, nominal": (ASSETS, solving(rho=0)),
    "solve, L2Ball": (ASSETS, solving(rho=1)),
    "solve, LpBall(1)": (ASSETS, solving(ball=sr.LpBall(1), rho=1)),
    "solve, LpBall(inf)": (ASSETS, solving(ball=sr.LpBall(math.inf), rho=0.01)),
    "solve, RelativeBall": (ASSETS, solving(ball=sr.RelativeBall())),
    "solve, OutcomeBall": (ASSETS, solving(ball=sr.OutcomeBall())),
    "solve, CVaR": (ASSETS, solving(loss=sr.CVaR())),
    "solve, own loss": (ASSETS, solving(loss=lambda w, y: (y @ w).abs() - y @ w)),
    "solve, own module": (ASSETS, own_module),
    "solve, newsvendor": (ASSETS, newsvendor),
    "solve, costs and turnover": (
        ASSETS,
        solving(loss=sr.MeanVariance(5) + sr.TransactionCost(1e-4), limits=sr.Simplex() & sr.Turnover(0.3)),
    ),
    "solve, long-short CVaR": (ASSETS, solving(loss=sr.CVaR(), limits=sr.Budget(1) & sr.Leverage(1.6))),
    "solve, own constraints": (
        ASSETS,
        solving(limits=sr.Simplex() & sr.Constraints(lambda w: [cp.norm(w) <= 0.6])),
    ),
    "solve, MaxHoldings": (ASSETS, solving(limits=sr.Simplex() & sr.MaxHoldings(5, 0.05))),
    "solve, horizon of 5": (ASSETS, solving(horizon=5)),
    "evaluate": (ASSETS, lambda n: partial(problem(n).evaluate, np.full(n, 1 / n))),
    "certificate": (ASSETS, lambda n: problem(n).solve().certificate),
    "solution report": (ASSETS, lambda n: lambda: problem(n).solve().report(FOLDER / "page.html")),
    "save and load a solution": (ASSETS, lambda n: partial(round_trip, problem(n).solve())),
    "backtest, robust": (DATES, walking(rho=1)),
    "backtest, EnergyLSTM": (DATES, walking(sr.EnergyLSTM, rho=0.3)),
    "backtest, OutcomeBall": (DATES, walking(ball=sr.OutcomeBall())),
    "backtest, costs": (DATES, walking(loss=sr.MeanVariance(5) + sr.TransactionCost(1e-4))),
    "layer, 190 assets": (("rows", 1, 100, 1000), allocating),
    "layer, kappa = 10": (("rows", 1, 100, 1000), partial(allocating, kappa=10)),
    "Panel": (
        FIRMS,
        lambda n: partial(
            sr.Panel, market(n).firms, market(n).macro, date="date", asset="asset", target="ret_next"
        ),
    ),
    "Pipeline.fit, MLP": (FIRMS, training),
    "Pipeline.fit, trees": (FIRMS, partial(training, predictor=sr.BoostedTrees)),
    "Pipeline.fit, end to end": (FIRMS, partial(training, training=sr.PredictAndOptimize())),
    "Pipeline.backtest, 35 months": (
        FIRMS,
        lambda n: partial(pipeline(n).backtest, market(n).panel["1997":]),
    ),
    "explain, network": (FIRMS, lambda n: probe(n).explain),
    "explain, trees": (FIRMS, lambda n: probe(n, sr.BoostedTrees).explain),
    "explanation report": (FIRMS, lambda n: partial(probe(n).explain().report, FOLDER / "page.html")),
}


def measure(work):
    """Seconds, and how far the work raised the process's memory, in MB."""

    def memory(field):
        return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024

    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, spent = memory("VmRSS"), seconds(work, 1)
    return min(spent, seconds(work, 2)) if spent < 0.3 else spent, memory("VmHWM") - before


def starting():
    """Importing, and the first allocation and tree policy with nothing compiled yet."""

    def run(code, **environment):
        command = [
            "env",
            *(f"{name}={value}" for name, value in environment.items()),
            sys.executable,
            "-c",
            code,
        ]
        return partial(subprocess.run, command, check=True)

    first = "import sroml as sr; sr.DecisionProblem(sr.MeanVariance(1), sr.Simplex()).layer([[1.0]])([1.0])"
    rows = {
        "import torch, pandas": seconds(run("import torch, pandas"), 5),
        "import sroml": seconds(run("import sroml"), 5),
    }
    for name in ("first allocation, compiling", "first allocation, from the cache"):
        rows[name] = seconds(run(first, NUMBA_CACHE_DIR=FOLDER / "compiled"), 1)
    show("Seconds in a new process", pd.Series(rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a pattern that the operation's name must match")
    parser.add_argument("--quick", action="store_true", help="the small size only")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", ".*validity screen")  # the briefly trained GAN
    print(f"{'':30}{'sizes':>22}{'seconds':>27}{'MB at the largest':>20}")
    for name, ((unit, *sizes), prepare) in OPERATIONS.items():
        if re.search(arguments.only, name):
            prepare(sizes[0])()
            results = [measure(prepare(size)) for size in sizes[: 1 if arguments.quick else 3]]
            times = "".join(f"{spent:9.3g}" for spent, _ in results)
            print(f"{name:30}{f'{sizes} {unit}':>22}{times:>27}{results[-1][1]:20.0f}", flush=True)
    if re.search(arguments.only, "starting"):
        starting()
