"""How fast pipelines are explained and trained, against the fastest outside parts.

    python -m benchmarks.probes network|tree [--large]   # effective draws a second, at 190 firms or 500 × 140
    python -m benchmarks.probes epoch                    # a predict-and-optimise epoch against cvxpylayers
    python -m benchmarks.probes months                   # one question over 100 months of the real panel
    python -m benchmarks.probes memory                   # the paper's size: 500 firms × 539 months × 140

The baseline's evaluations per effective draw come from a long run on sroml's evaluator. That takes minutes
the first time, and is kept in output/ while the behaviour and its temperature stay the same.
"""

import argparse
import json
import resource

import numpy as np
import pandas as pd
import torch
from arviz_stats.base import array_stats

import sroml as sr
from benchmarks import published_samplers as published
from benchmarks.firm_data import OUTPUT, allocation, real_panel
from benchmarks.harness import seconds, show, timed
from benchmarks.moreau_direct import MoreauLayer, fastest_form
from sroml.pipelines.examples import interact
from sroml.pipelines.predictors import Predictor
from sroml.pipelines.training import Task

FIRMS, RISK_AVERSION, KAPPA = 190, 10, 0.25
ANCHORS = {"return target": "2017-11", "diversification": "2020-04", "distance": "2016-01"}
LARGE_ANCHORS = dict(zip(ANCHORS, ("1993-11", "1994-04", "1992-01"), strict=True))
MALA_CHAINS, LONG_MALA_CHAINS = 4, 16
LAYER_FORMS = [
    (solver, shared, warm)
    for solver, warm in (("MOREAU", True), ("MOREAU", False), ("DIFFCP", False))
    for shared in (True, False)
]


def fit_pair(kind, large):
    """The panel, the pipeline to explain, and the one that it is compared with."""
    if large:  # a short training, since only the cost of evaluating is at issue
        panel = sr.datasets.simulate_market(500, 180, 140).panel
        train, held = panel["1985":"1988"], panel["1989"]
    else:
        panel = real_panel(FIRMS)
        train, held = panel[:"2005"], panel["2006":"2015"]
    network = sr.Pipeline(sr.MLP(), allocation())
    if kind == "network":
        pair = network, sr.Pipeline(sr.MLP(), allocation(), training=sr.PredictAndOptimize())
    else:
        pair = (
            sr.Pipeline(sr.BoostedTrees(3, most_trees=100) if large else sr.BoostedTrees(), allocation()),
            network,
        )
    return panel, [pipeline.fit(train, held) for pipeline in pair]


def behaviour_of(name, policies, level, tolerance=None):
    if name == "return target":
        return policies[0].realized_return.near(level, tolerance)
    return (policies[0].entropy if name == "diversification" else policies[0].distance(policies[1])).high()


def outside_policy(policy, form):
    """The same rule from the predictor's own `predict` on all features, and Moreau."""
    forecast = Predictor.forecaster(policy.model, torch.tensor(policy.ranks.to_numpy()))
    centre, spread = (torch.tensor(part.to_numpy()) for part in (policy.inputs.centre, policy.inputs.spread))
    layer = MoreauLayer(policy.layer.covariance, RISK_AVERSION, KAPPA, form=form)
    return sr.Policy(lambda states: layer(forecast((states - centre) / spread)), outcome=policy.outcome)


def long_run(kind, key, behaviour, prior, tau, quick):
    """The published sampler's evaluations per effective draw, with its step size and last states."""
    density, file = published.Density(behaviour, prior, tau), OUTPUT / "probes" / f"{key}.json"
    values = behaviour(prior.sample(8)).tolist()
    if file.exists() and not quick:
        kept = json.loads(file.read_text())
        if np.allclose(kept["values"], values, rtol=0.01, atol=0) and abs(np.log(kept["tau"] / tau)) < 0.25:
            return kept
    steps, discarded = (40, 10) if quick else (published.STEPS, published.DISCARDED)
    if kind == "network":
        chains, step = published.mala(
            density, prior.sample(LONG_MALA_CHAINS).to_numpy(), steps, 0.5, discarded
        )
    else:
        chains, step = published.stretch(density, prior.sample(published.WALKERS).to_numpy(), steps), None
    draws, axes = chains[:, discarded:], {"chain_axis": 0, "draw_axis": 1}
    ess, rhat = array_stats.ess(draws, method="bulk", **axes).min(), array_stats.rhat(draws, **axes).max()
    result = {"cost": density.needed / ess, "rhat": rhat, "step": step, "tau": tau}
    result |= {"values": values, "last": draws[:, -1].tolist()}
    if not quick:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(result))
    return result


def outside_seconds(kind, name, policies, level, prior, run, forms):
    """What one evaluation costs the published sampler, in a short run from where the long one ended."""
    start = np.array(run["last"])[: MALA_CHAINS if kind == "network" else None]
    states = torch.tensor(start[: published.WALKERS // 2])
    if not forms:
        forms.append(
            fastest_form(lambda form: outside_policy(policies[0], form), lambda rule: rule(states[:4]))
        )
    outside = [outside_policy(policy, forms[0]) for policy in policies]
    assert (outside[0](states) - policies[0](states)).abs().max() < 2e-3
    density = published.Density(behaviour_of(name, outside, level), prior, run["tau"])
    if kind == "network":
        _, elapsed = timed(lambda: published.mala(density, start, 10, run["step"]))
    else:
        _, elapsed = timed(lambda: published.stretch(density, start, 2))
    return elapsed / density.evaluated


def effective_draws(kind, large, quick):
    panel, pipelines = fit_pair(kind, large)
    rows, forms = {}, []
    for name, month in list((LARGE_ANCHORS if large else ANCHORS).items())[: 1 if quick else None]:
        prior = sr.VARPrior().fit(panel.macro).anchored(month)
        policies = [pipeline.at(panel, month) for pipeline in pipelines[: 1 + (name == "distance")]]
        level = policies[0].realized_return(prior.sample(4000)).quantile(0.97)
        if not rows:  # so that imports and compilation are not timed
            sr.Probe(policies[0].entropy.high(), prior).explain(ess=100)

        def explain(name=name, month=month, level=level, count=len(policies)):  # noqa: B008
            fresh = [pipeline.at(panel, month) for pipeline in pipelines[:count]]
            probe = sr.Probe(behaviour_of(name, fresh, level), sr.VARPrior().fit(panel.macro).anchored(month))
            return probe.explain(seed=1)

        ours, elapsed = timed(explain)
        assert ours.diagnostics.passed
        key = f"{kind} {'large' if large else 'real'} {name}".replace(" ", "-")
        run = long_run(kind, key, behaviour_of(name, policies, level), prior, ours.tau, quick)
        rate = ours.diagnostics.ess / elapsed
        baseline = 1 / (run["cost"] * outside_seconds(kind, name, policies, level, prior, run, forms))
        rows[name] = {
            "seconds": elapsed,
            "effective draws": ours.diagnostics.ess,
            "evaluations a draw": ours.diagnostics.evaluations / ours.diagnostics.ess,
            "published": run["cost"],
            "its R-hat": run["rhat"],
            "draws a second": rate,
            "baseline": baseline,
            "ratio": rate / baseline,
        }
    table = pd.DataFrame(rows).T
    show(f"The {kind} pipeline: {len(policies[0].labels)} firms, {len(panel.columns)} characteristics", table)
    print(f"Geometric mean of the ratios: {np.exp(np.log(table.ratio).mean()):,.0f}x")


def months(quick):
    panel = real_panel()
    pipeline = sr.Pipeline(sr.MLP(), allocation()).fit(panel[:"2005"], panel["2006":"2015"])
    prior = sr.VARPrior().fit(panel.macro)

    def concentrated(month):
        return sr.Probe(pipeline.at(panel, month).effective_holdings <= 15, prior.anchored(month))

    period = pd.period_range("2016-01", periods=4 if quick else 100, freq="M")
    timeline, elapsed = timed(lambda: sr.explain_months(concentrated, period, n_jobs=2))
    print(f"{len(period)} months of {len(panel.assets)} firms on two workers: {elapsed:.0f} s")
    print(timeline.months.value_counts(["verdict", "passed"]))
    OUTPUT.mkdir(exist_ok=True)
    timeline.plot().savefig(OUTPUT / "months.png")


def cvxpy_allocation(months, solver, shared, warm):
    """cvxpylayers in factor form: one parametrised layer for a batch of months, or one layer a month."""
    import cvxpy as cp
    from cvxpylayers.torch import CvxpyLayer

    def parts(month):
        # Times 100, as in percentage points: the solvers' tolerances suit numbers near one.
        gain = (50 * RISK_AVERSION) ** 0.5
        return gain * month.factors, gain * month.diagonal.sqrt(), 100 * KAPPA * month.variances.sqrt()

    def layer(factors, own, spread):
        weights, forecast = cp.Variable(own.shape), cp.Parameter(own.shape)
        risk = cp.sum_squares(factors @ weights) + cp.sum_squares(cp.multiply(own, weights))
        objective = cp.Maximize(forecast @ weights - cp.norm(cp.multiply(spread, weights)) - risk)
        problem = cp.Problem(objective, [cp.sum(weights) == 1, weights >= 0])
        return CvxpyLayer(
            problem, [forecast, *([factors, own, spread] if shared else [])], [weights], solver=solver
        )

    if shared:
        one, data = (
            layer(*(cp.Parameter(tuple(part.shape)) for part in parts(months[0]))),
            list(map(parts, months)),
        )
        return lambda block, forecasts: one(
            100 * forecasts, *map(torch.stack, zip(*data[block], strict=True)), warm_start=bool(warm)
        )[0]
    layers = [layer(*(part.numpy() for part in parts(month))) for month in months]
    return lambda block, forecasts: torch.stack(
        [one(100 * x, warm_start=bool(warm))[0] for one, x in zip(layers[block], forecasts, strict=True)]
    )


def outside_epoch(network, months, allocate):
    module = network.trainable()
    optimizer = torch.optim.AdamW(module.parameters(), 3e-4, fused=True)
    for block in (slice(first, first + 12) for first in range(0, len(months), 12)):
        features = torch.cat([interact(month.ranks.double(), month.state) for month in months[block]])
        weights = allocate(block, network.through(module, features).reshape(len(months[block]), -1))
        scores = [month.score(row, "utility") for month, row in zip(months[block], weights, strict=True)]
        optimizer.zero_grad()
        (-torch.stack(scores).mean() / network.scale).backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        optimizer.step()


def epoch(quick):
    panel = real_panel(FIRMS)
    pipeline = sr.Pipeline(sr.MLP(), allocation()).fit(panel[:"2005"], panel["2006":"2015"])
    network, training = pipeline.model, sr.PredictAndOptimize(epochs=3, patience=3)
    part = (panel, np.arange(*panel["2005" if quick else "2002" : "2005"].window))
    task = Task(pipeline.problem, pipeline.risk, pipeline.inputs, part, part, 0, False)
    months = training.months(task, *part)
    training.refine(network, months, months[:2], 0, False)
    # Fresh layers each time, so that the first of the three epochs starts cold.
    fresh = [training.months(task, *part) for _ in range(3)]
    ours = seconds(lambda: training.refine(network, fresh.pop(), months[:2], 0, False)) / training.epochs

    rows, trial = {}, months[:12]
    forecasts = torch.stack([network.predict(interact(month.ranks.double(), month.state)) for month in trial])
    exact = torch.stack([month.layer(row) for month, row in zip(trial, forecasts, strict=True)])
    for form in LAYER_FORMS[:1] if quick else LAYER_FORMS:
        allocate = cvxpy_allocation(months[:24], *form)
        outside_epoch(network, months[:24], allocate)  # two blocks, so that a batch starts from other months
        block = seconds(lambda allocate=allocate: outside_epoch(network, months[:24], allocate), 1)
        error = float((allocate(slice(12), forecasts) - exact).abs().max())
        rows[form] = {"error in weights": error, "seconds for 24 months": block}
    forms = pd.DataFrame(rows).T.rename_axis(["solver", "one batched layer", "warm start"])
    show("cvxpylayers' forms", forms)
    allocate = cvxpy_allocation(months, *forms[forms["error in weights"] < 2e-3].iloc[:, 1].idxmin())
    theirs = seconds(lambda: outside_epoch(network, months, allocate), repeats=2)
    result = pd.Series({"sroml, seconds": ours, "cvxpylayers, seconds": theirs, "ratio": theirs / ours})
    show(f"An epoch of {len(months)} months and {len(months[0].ranks)} firms", result)


def memory(quick):
    market = sr.datasets.simulate_market(*((50, 539, 14) if quick else (500, 539, 140)))
    rows = {}

    def step(name, work):
        result, elapsed = timed(work)
        rows[name] = {
            "seconds": elapsed,
            "peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
        }
        return result

    panel = step("Panel", lambda: market.panel)
    train, held = panel[:"2005"], panel["2006":"2015"]
    pipeline = step("fit", lambda: sr.Pipeline(sr.MLP(), allocation()).fit(train, held))
    step("backtest", lambda: pipeline.backtest(panel["2016":]))
    brief = sr.Pipeline(sr.MLP(epochs=1), allocation(), training=sr.PredictAndOptimize(epochs=1))
    step("one epoch of each training", lambda: brief.fit(train, held))
    show(repr(panel), pd.DataFrame(rows).T)
    forecasts, truth = np.ravel(pipeline.forecast(panel["2016":])), np.ravel(market.expected["2016":])
    print(f"Correlation of the test forecasts with the truth: {np.corrcoef(forecasts, truth)[0, 1]:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["network", "tree", "epoch", "memory", "months"])
    parser.add_argument("--large", action="store_true", help="500 simulated firms with 140 characteristics")
    parser.add_argument("--quick", action="store_true", help="a smoke run, whose figures mean nothing")
    arguments = parser.parse_args()
    if arguments.what in ("network", "tree"):
        effective_draws(arguments.what, arguments.large, arguments.quick)
    else:
        {"epoch": epoch, "memory": memory, "months": months}[arguments.what](arguments.quick)
