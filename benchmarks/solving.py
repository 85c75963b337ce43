"""Robust and nominal solves against the published algorithm and skfolio. See docs/benchmarks.md."""

import argparse
import resource

import numpy as np
import pandas as pd
import torch

import sroml as sr
from benchmarks.harness import data_file, seconds, show, timed
from benchmarks.skfolio_peer import skfolio_weights
from sroml.core.latent import latent_draws
from sroml.decisions.outcomes import Latent
from sroml.problems.oracle import Oracle
from tests.problems import oracles

UTILITY = sr.DecisionProblem(sr.QuadraticUtility(10), sr.Simplex())
RHO, PUBLISHED_STEPS = 0.3, 12_000


def stocks(count=10):
    returns = sr.to_returns(sr.read_prices(data_file("stocks/us_large50_daily_adjclose.csv")))
    return returns.loc["2020-05-16":].iloc[:1100, np.random.default_rng(11).permutation(50)[:count]]


def as_module(model):
    """The fitted network as a plain float32 torch module, which is its fastest form outside sroml."""
    module = oracles.PaperLSTM(
        mean=model.constants["centre"].float(), spread=model.constants["spread"].float()
    )
    torch.nn.utils.vector_to_parameters(model.theta.float(), module.parameters())
    return module


def misses(problem, solutions):
    """How far a longer, independent ascent lifts the loss, as shares of the sharpness that it finds."""
    z, rows = latent_draws(1000, 8, 0), []
    for solution in solutions:
        x, decision = solution.context[0], solution.decision
        worst = oracles.long_ascent(problem.model, x, z, problem.loss, decision, RHO)
        # Each search finds peaks that the other misses, so ours runs too, from 96 other starts.
        oracle = Oracle(solution.compiled.adversary(solution.compiled.objective()), starts=48)
        move = oracle.worst_move(torch.tensor(decision.to_numpy())[None], solution.move[None], (98, 99))
        wider = problem.model.with_parameters(problem.model.theta + move[0])
        scenarios = wider.generate(wider.theta[None], Latent(z), x[None]).values[0]
        worst = max(worst, problem.loss(decision, scenarios).item())
        gaps = np.array([worst - solution.worst_case_loss, worst - solution.lower_bound])
        rows.append(gaps / (worst - solution.nominal_loss))
    return pd.DataFrame(rows, columns=["worst_case_loss", "lower_bound"]).quantile([0.5, 0.95, 1])


def robust(quick):
    returns = stocks()
    model = sr.LSTMGAN(epochs=20 if quick else 2000).fit(returns.iloc[:1000])
    module, start = as_module(model), returns.index[-3 if quick else -100]
    wrapped = sr.GenerativeModel(module, 8, returns.columns, lambda history: history.to_numpy()[-10:])
    z, x = latent_draws(1000, 8, 0).float(), torch.tensor(returns.to_numpy()[-10:], dtype=torch.float32)
    np.testing.assert_allclose(module(z, x).detach(), model.sample(returns, z.double()), atol=1e-6)

    steps = 100 if quick else PUBLISHED_STEPS
    weights, published = timed(
        lambda: oracles.algorithm_2(module, z, x, oracles.quadratic_utility, RHO, steps, 0.1, 0.001)
    )
    published *= PUBLISHED_STEPS / steps
    rows = {"Algorithm 2 as published": {"seconds a date": published, "ratio": 1}}
    for name, generator in {"own module": wrapped, "LSTMGAN": model}.items():
        problem = UTILITY.under(generator).robust_to(sr.Ambiguity(sr.L2Ball(), RHO))
        problem.solve(returns)
        single = np.mean(
            [seconds(lambda p=problem, t=t: p.solve(returns.iloc[:t]), 1) for t in range(1010, 1100, 10)]
        )
        backtest, total = timed(lambda p=problem: p.backtest(returns, start=start))
        for use, each in {"single solve": single, "backtest": total / len(backtest.solutions)}.items():
            rows[f"{name}, {use}"] = {"seconds a date": each, "ratio": published / each}
    show("Robust solves: 10 stocks, 1,000 draws, rho = 0.3", pd.DataFrame(rows).T)
    show("Quantiles over dates of the share of the sharpness missed", misses(problem, backtest.solutions))
    theirs = oracles.long_ascent(
        model, model.condition(returns), z.double(), UTILITY.loss, pd.Series(weights.double()), RHO
    )
    ours = problem.solve(returns).worst_case_loss
    print(f"\nWorst-case loss of the published decision {theirs:.6f}, and of ours {ours:.6f}")


def nominal(quick):
    rows = {}
    for count in (10,) if quick else (10, 50):
        returns = stocks(count)
        model, start = sr.FilteredBootstrap().fit(returns.iloc[:1000]), returns.index[-3 if quick else -100]
        # skfolio's variance divides by one draw fewer.
        peers = {
            "mean_variance": (sr.MeanVariance(10), {"risk_aversion": 9.99}),
            "cvar": (sr.CVaR(), {"level": 0.95}),
        }
        for name, (loss, settings) in peers.items():
            problem = sr.DecisionProblem(loss, sr.Simplex()).under(model)
            problem.solve()
            backtest, ours = timed(lambda p=problem, r=returns, s=start: p.backtest(r, start=s))
            scenarios = [solution.scenarios()[0].to_numpy() for solution in backtest.solutions]
            weights, theirs = skfolio_weights(scenarios, name, **settings)
            excess = [
                s.nominal_loss - loss(w, y).item()
                for s, w, y in zip(backtest.solutions, weights, scenarios, strict=True)
            ]
            rows[f"{name}, {count} stocks"] = {
                "sroml s": ours,
                "skfolio s": theirs,
                "ratio": theirs / ours,
                "largest excess loss": max(excess),
            }
    show("Nominal backtests on the same 1,000 scenarios a date", pd.DataFrame(rows).T)


def scale(quick):
    stream, assets = np.random.default_rng(0), 50 if quick else 500
    noise = stream.standard_normal((1500, 5)) @ stream.normal(0.3, 0.3, (5, assets)) + stream.standard_normal(
        (1500, assets)
    )
    model = sr.Gaussian().fit(0.0004 + noise * stream.uniform(0.006, 0.02, assets))
    rows = {}
    for loss in (sr.QuadraticUtility(10), sr.CVaR()):
        for ambiguity in (
            sr.Ambiguity(sr.L2Ball(), 0.003),
            sr.Ambiguity(sr.L2Ball(), 0.3),
            sr.Ambiguity(sr.OutcomeBall(), 0.05),
        ):
            problem = sr.DecisionProblem(loss, sr.Simplex()).under(model).robust_to(ambiguity)
            solution, spent = timed(lambda p=problem: p.solve(draws=10_000))
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
            rows[f"{loss!r}, {ambiguity.ball!r}, {ambiguity.rho}"] = {
                "seconds": spent,
                "peak GB so far": peak,
                "converged": solution.converged,
                "held": (solution.decision > 0).sum(),
            }
    show(
        f"One robust solve: Gaussian, {assets} assets, 10,000 draws",
        pd.DataFrame.from_dict(rows, orient="index"),
    )


def probe(quick):
    returns, macro = sr.datasets.load_returns("industries").iloc[:, :10], sr.datasets.load_macro()
    model = sr.Gaussian().fit(returns.loc["1960":], macro.shift(1).dropna())
    problem = UTILITY.under(model).robust_to(sr.Ambiguity(sr.OutcomeBall(), 0.05))
    prior, apart = sr.VARPrior().fit(macro), problem.at().distance(problem.nominal().at())
    level = apart(prior.sample(200)).quantile(0.9)
    explanation, spent = timed(lambda: sr.Probe(apart >= level, prior).explain(ess=100 if quick else 400))
    print(f"\nRobust against nominal on ten industries: {spent:.1f} s\n{explanation}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (robust, nominal, scale, probe)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts)
    parser.add_argument("--quick", action="store_true")
    arguments = parser.parse_args()
    for name in [arguments.part] if arguments.part else parts:
        parts[name](arguments.quick)
