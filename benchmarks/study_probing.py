"""The probing paper's and the slides' experiments, on the real panel.

    python -m benchmarks.study_probing [table] [probes] [cells] [--jobs 2] [--quick]

Training is on 1985 to 2005, validation on 2006 to 2015 and the test on 2016 to November 2024. Finished jobs
are kept in output/, so a stopped run resumes.
"""

import argparse
import itertools

import numpy as np
import pandas as pd

import sroml as sr
from benchmarks.firm_data import OUTPUT, allocation, goyal_welch, real_panel
from benchmarks.harness import data_file, show
from sroml.core.threads import one_thread
from sroml.pipelines.training import OBJECTIVES

SETTINGS = ["risk_aversion", "kappa", "omega"]
# R-hat, effective draws and acceptance, as the slides report them for their own pipelines.
SLIDES = {
    "benchmark, network": (1.010, 292.1, 0.55),
    "benchmark, tree": (1.024, 106.7, 0.30),
    "concentration, tree": (1.025, 212.3, 0.28),
    "divergence, network": (1.015, 150.6, 0.69),
}


def split(panel):
    return panel[:"2005"], panel["2006":"2015"], panel["2016":"2024-11"]


def end_to_end(panel, problem, objective="utility", months=None):
    pipeline = sr.Pipeline(sr.MLP(), problem, training=sr.PredictAndOptimize(objective))
    return pipeline.fit(*split(panel)[:2], months=months, progress=False)


def performance(backtest, panel):
    """`backtest` takes a slice of the panel."""
    held, test = (backtest(part) for part in split(panel)[1:])
    names = ["sharpe", "mean", "volatility", "effective_holdings", "r2_zero", "r2_mean"]
    return {"validation": held.summary()["sharpe"], **test.summary().reindex(names), "returns": test.returns}


def setting_job(panel, pipeline, risk_aversion, kappa, omega):
    """`pipeline` is a fitted one, or the objective of one to train through this very allocation."""
    problem = allocation(risk_aversion, kappa, omega)
    fitted = (
        end_to_end(panel, problem, pipeline) if isinstance(pipeline, str) else pipeline.with_problem(problem)
    )
    return performance(lambda part: fitted.backtest(part, progress=False), panel)


def sharpe_gap_error(returns, benchmark):
    """The standard error of a difference in Sharpe ratios, by resampling the same months for both."""
    rows = np.random.default_rng(0).integers(len(returns), size=(2000, len(returns)))
    ours, theirs = (x.to_numpy()[rows] for x in (returns, benchmark))
    return 12**0.5 * (ours.mean(1) / ours.std(1) - theirs.mean(1) / theirs.std(1)).std()


def table(panel, pipelines, run, quick):
    grid = itertools.product([5, 10, 20], [0, 0.1, 0.5, 1, 10], ["diag", "identity"])
    settings = [dict(zip(SETTINGS, point, strict=True)) for point in grid if point[1] or point[2] == "diag"]
    kinds = {"network": pipelines["network"], "tree": pipelines["tree"], "end to end": "utility"}

    def sweep(kinds, settings):
        points = list(itertools.product(kinds, settings))
        results = run(
            setting_job, [{"panel": panel, "pipeline": kinds[name], **point} for name, point in points]
        )
        return results.drop(columns=["panel", "error"]).assign(pipeline=[name for name, _ in points])

    results = sweep(kinds, settings[:1] if quick else settings)
    equal = performance(pipelines["network"].equal_weight, panel)
    sharpes = results.pivot(index=["omega", "kappa"], columns=["pipeline", "risk_aversion"], values="sharpe")
    show(f"Test Sharpe ratios; equal weight has {equal['sharpe']:.2f}", sharpes[list(kinds)].round(2))
    show(
        "Settings that beat equal weight", (results.sharpe > equal["sharpe"]).groupby(results.pipeline).sum()
    )

    chosen = results.loc[results.groupby("pipeline", sort=False).validation.idxmax()]
    best = chosen.set_index("pipeline").loc["end to end", SETTINGS].to_dict()
    others = sweep({f"end to end, {name}": name for name in OBJECTIVES[1 : 2 if quick else None]}, [best])
    chosen = pd.concat([chosen, others, pd.DataFrame([equal | {"pipeline": "equal weight"}])])
    chosen["error of the gap"] = [
        sharpe_gap_error(returns, equal["returns"]) for returns in chosen.pop("returns")
    ]
    show("Each pipeline at its best validation Sharpe ratio, in the test", chosen.set_index("pipeline"))


def probe_job(behaviour, quantity, prior, classifier):
    from arviz_stats.base import array_stats

    explanation = sr.Probe(behaviour, prior).explain(progress=False)
    shift, regimes = explanation.shift, explanation.regimes(classifier).drop("recession", errors="ignore")
    classic = {"chain_axis": 0, "draw_axis": 1, "method": "identity"}
    return {
        "anchor": quantity(prior.anchor),
        "typical": quantity(prior.sample(1000)).median(),
        "found": quantity(explanation.states.sample(1000, replace=True, random_state=0)).median(),
        "verdict": explanation.verdict,
        "probability": explanation.probability,
        "best": explanation.best.item() if explanation.verdict == "unreachable" else np.nan,
        "largest shifts from the prior": ", ".join(
            f"{name} {x:+.2f}" for name, x in shift.from_prior[:3].items()
        ),
        "from the anchor": ", ".join(
            f"{name} {x:+.2f}" for name, x in shift.from_anchor.sort_values(key=abs)[:-3:-1].items()
        ),
        "regime": f"{regimes.explanation.idxmax()} {regimes.explanation.max():.0%}",
        "sampler": explanation.sampler,
        **explanation.diagnostics,
        "classic rhat": array_stats.rhat(explanation.chains, **classic).max(),
        "classic ess": array_stats.ess(explanation.chains, **classic).min(),
        "shift": shift.from_prior,
    }


def explain_all(title, questions, panel, run):
    """`questions` maps a name to (month, behaviour, the quantity to report)."""
    series = (sr.read_fred(data_file(f"macro/{name}.csv"), lag=0) for name in ("USREC", "NFCI"))
    classifier, prior = sr.RegimeClassifier().fit(panel.macro, *series), sr.VARPrior().fit(panel.macro)
    jobs = [
        {
            "behaviour": behaviour,
            "quantity": quantity,
            "prior": prior.anchored(month),
            "classifier": classifier,
        }
        for month, behaviour, quantity in questions.values()
    ]
    results = run(probe_job, jobs).set_axis(list(questions))
    show(title, results[["anchor", "typical", "found", "verdict", "probability", "best", "passed"]])
    show("What moved", results[["largest shifts from the prior", "from the anchor", "regime"]])
    return results


def flip(name, pair, panel, month):
    """The states in which the pipeline that lost at the anchor wins."""
    policies = {label: pipeline.at(panel, month) for label, pipeline in pair.items()}
    loser, winner = sorted(policies, key=lambda label: policies[label].realized_return(policies[label].state))
    gap = policies[loser].realized_return - policies[winner].realized_return
    return {f"{name}: {loser} overtakes {winner}, {month}": (month, gap >= 0, gap)}


def return_target(name, policy, level):
    month = policy.state.name
    return {
        f"{name} ({level:.2%}), {month}": (month, policy.realized_return.near(level), policy.realized_return)
    }


def probes(panel, pipelines, run, quick):
    network, trained = pipelines["network"], end_to_end(panel, allocation())
    questions = flip("flip", {"two-step": network, "end to end": trained}, panel, "2024-06")
    if not quick:
        policy = trained.at(panel, "2020-04")
        questions["diversify, 2020-04"] = ("2020-04", policy.entropy.high(), policy.effective_holdings)
        masks = sr.calm_and_stress(split(panel)[0]["1990":])  # from the first month with firms to hold
        pair = {
            name: end_to_end(panel, allocation(), months=mask)
            for name, mask in zip(("SC", "WW"), masks, strict=True)
        }
        questions |= flip("flip", pair, panel, "2020-04")
        for month in map(pd.Period, ("2019-10", "2023-03")):
            policy, before = network.at(panel, month), network.at(panel, month - 1)
            questions |= return_target("the market", policy, goyal_welch("market_excess")[month + 1])
            questions |= return_target("last month's return", policy, before.realized_return(before.state))
    explain_all("The paper's probes", questions, panel, run)


def cells(panel, pipelines, run, quick):
    network, tree, market = pipelines["network"], pipelines["tree"], goyal_welch("market_excess")["2017-12"]
    questions = return_target("benchmark, network", network.at(panel, "2017-11"), market)
    questions |= return_target("benchmark, tree", tree.at(panel, "2017-11"), market)
    if not quick:
        policy = tree.at(panel, "2019-01")
        questions["concentration, tree, 2019-01"] = (
            "2019-01",
            policy.entropy.low(),
            policy.effective_holdings,
        )
        distance = network.at(panel, "2016-01").distance(end_to_end(panel, allocation()).at(panel, "2016-01"))
        questions["divergence, network, 2016-01"] = ("2016-01", distance.high(), distance)
    results = explain_all("The slides' cells", questions, panel, run)
    gates = results[["sampler", "rhat", "ess", "classic rhat", "classic ess", "acceptance", "evaluations"]]
    theirs = pd.DataFrame(
        list(SLIDES.values())[: len(gates)], gates.index, ["their rhat", "their ess", "their acceptance"]
    )
    show("Gates", gates.join(theirs))
    one, other = results["shift"].iloc[:2]
    cosine = one @ other / (np.linalg.norm(one) * np.linalg.norm(other))
    print(f"Cosine between the network's and the tree's shifts: {cosine:.2f}")


if __name__ == "__main__":
    parts = {"table": table, "probes": probes, "cells": cells}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help="table, probes or cells; by default all")
    parser.add_argument("--jobs", type=int, default=1, help="worker processes")
    parser.add_argument("--quick", action="store_true", help="a smoke run")
    arguments = parser.parse_args()
    real = real_panel()
    # The probes use the slides' settings, which were fixed before any result here was seen.
    declared = {
        "network": sr.Pipeline(sr.MLP(), allocation()),
        "tree": sr.Pipeline(sr.BoostedTrees(), allocation(kappa=0.1)),
    }

    def cached_sweep(function, jobs):
        return sr.sweep(function, jobs, n_jobs=arguments.jobs, cache=OUTPUT / "study_probing")

    with one_thread():  # rounding differs with the threads, and steers a network's training as a seed does
        two_step = {name: pipeline.fit(*split(real)[:2]) for name, pipeline in declared.items()}
        for part in arguments.parts or parts:
            parts[part](real, two_step, cached_sweep, arguments.quick)
