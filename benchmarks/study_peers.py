"""The recommended generator against the usual portfolios, on the paper's pools. See docs/study-deciding.md.

With --develop it compares ways to choose rho on earlier windows, and never scores the test window.
"""

import sys

import numpy as np
import pandas as pd

import sroml as sr
from benchmarks.harness import show
from benchmarks.skfolio_peer import skfolio_weights
from benchmarks.study_paper import (
    RISK_AVERSION,
    SEEDS,
    TRAINING,
    WINDOW,
    interval,
    measures,
    paper_rows,
    pool,
    robust,
    run,
    stock_returns,
)

RADII = (0.03, 0.1, 0.3)
REFIT = 20  # the rows between skfolio's refits
LOOKBACKS, COST = (250, TRAINING), 0.001
PEERS = {
    "mean-variance": ("mean_variance", {"risk_aversion": RISK_AVERSION}),
    "mean-variance, shrunk": ("mean_variance", {"risk_aversion": RISK_AVERSION, "shrink": True}),
    "least CVaR": ("cvar", {"level": 0.95}),
    "robust CVaR 0.0001": ("penalised_cvar", {"level": 0.95, "radius": 1e-4}),
    "robust CVaR 0.001": ("penalised_cvar", {"level": 0.95, "radius": 1e-3}),
}


def calibrated(rows, rhos):
    """The problem fitted before the last window of `rows`, and calibrated on it."""
    model = sr.FilteredBootstrap().fit(rows[:-WINDOW].tail(TRAINING), progress=False)
    return robust(model, 0).calibrate(rows, start=rows.index[-WINDOW], rhos=rhos, progress=False)


def developed(seed):
    """Each way to choose rho, scored on the validation window or on one of the four before it."""
    returns, rhos = stock_returns(), (0, *RADII, 1)
    rows = pool(returns.loc[: paper_rows(returns).index[-WINDOW * (seed % 5 + 1) - 1]], seed)
    before, after = (calibrated(part, rhos).calibration for part in (rows[:-WINDOW], rows))
    choices = {f"rho = {rho:g}": rho for rho in rhos}
    choices |= {f"by {metric}": before[metric].idxmin() for metric in ("score", "volatility", "cvar")}
    figures = after[["volatility", "cvar"]].assign(utility=-after["score"])
    return [figures.loc[list(choices.values())].set_axis(list(choices))]


def ours(seed):
    """The rules that need nothing but sroml, on one pool's test window."""
    rows = pool(paper_rows(stock_returns()), seed)
    start, problem = rows.index[-WINDOW], calibrated(rows[:-WINDOW], RADII)
    terms = {"start": start, "refit": WINDOW, "window": TRAINING, "progress": False}
    results = {
        "sroml": problem.backtest(rows, **terms),
        "sroml, nominal": problem.nominal().backtest(rows, **terms),
        "equal weight": sr.EqualWeight().backtest(rows, start=start),
    }
    for lookback in LOOKBACKS:
        results[f"minimum variance, {lookback}"] = sr.MinimumVariance(window=lookback).backtest(
            rows, start=start
        )
    return {"rho": problem.rho, "figures": {rule: measures(result) for rule, result in results.items()}}


def theirs(peer, lookback, seeds):
    """A skfolio rule on every pool, in one subprocess. Between refits it trades back to its weights daily."""
    returns, (objective, settings) = paper_rows(stock_returns()), PEERS[peer]
    pools, refits = [pool(returns, seed) for seed in seeds], range(len(returns) - WINDOW, len(returns), REFIT)
    scenarios = [rows[row - lookback : row].to_numpy() for rows in pools for row in refits]
    weights = np.reshape(skfolio_weights(scenarios, objective, **settings)[0], (len(pools), len(refits), -1))

    def scored(rows, targets):
        rule = sr.Strategy(lambda history: targets[(len(history) - refits[0]) // REFIT])
        return measures(rule.backtest(rows, start=rows.index[-WINDOW]))

    return list(map(scored, pools, weights, strict=True))


def check_robust_cvar():
    """The fast form must give the weights of skfolio's own DistributionallyRobustCVaR."""
    rows = [pool(paper_rows(stock_returns()), SEEDS[0])[:WINDOW].to_numpy()]
    slow, fast = (
        skfolio_weights(rows, form, level=0.95, radius=1e-3)[0] for form in ("robust_cvar", "penalised_cvar")
    )
    np.testing.assert_allclose(fast, slow, atol=1e-3)


def show_test(seeds):
    check_robust_cvar()
    own = run(ours, {"seed": seeds}, "peers")
    show("Pools by the rho chosen", own["rho"].value_counts().sort_index())
    tables = {rule: pd.DataFrame([each[rule] for each in own["figures"]]) for rule in own["figures"][0]}
    peers = run(theirs, {"peer": list(PEERS), "lookback": LOOKBACKS, "seeds": [list(seeds)]}, "peers")
    tables |= {f"{job.peer}, {job.lookback}": pd.DataFrame(job.result) for job in peers.itertuples()}

    means = pd.DataFrame({rule: table.mean() for rule, table in tables.items()}).T
    show("Test window: daily figures", means.assign(net=means["utility"] - COST * means["turnover"]))
    mine = tables.pop("sroml")
    differences = {
        rule: {
            "volatility cut, %": interval(100 * (table - mine)["volatility"] / table["volatility"].mean()),
            "cvar cut, %": interval(100 * (table - mine)["cvar"] / table["cvar"].mean()),
            "utility gain, bp": interval(1e4 * (mine - table)["utility"]),
        }
        for rule, table in tables.items()
    }
    show("sroml against each, with 95% intervals over pools", pd.DataFrame(differences).T)


def main(arguments):
    seeds = SEEDS[:2] if "--quick" in arguments else SEEDS
    if "--develop" in arguments:
        tables = [table for (table,) in run(developed, {"seed": seeds[:10]}, "peers")["result"]]
        show("Earlier windows", pd.concat(tables).groupby(level=0).mean())
    else:
        show_test(seeds)


if __name__ == "__main__":
    main(sys.argv[1:])
