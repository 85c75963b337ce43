"""What each safeguard of the solver buys: the hard cases are solved with it, and then without.

python -m benchmarks.safeguards [names] [--quick]

It counts steps and evaluations, not seconds, so the figures repeat.
"""

import argparse
import contextlib
import math
import warnings
from unittest import mock

import numpy as np
import pandas as pd
import torch
from scipy.stats import gmean

import sroml as sr
from benchmarks.audit_generators import ReLUNetwork
from benchmarks.harness import show
from sroml.problems import ascent, bundle, compiled, cuts, metric, objective, oracle, proximal_bundle, starts
from tests.problems.oracles import PaperLSTM


def same(value, *rest):
    return value


def isotropic_starts(adversary, dates, count, turn):
    size, stream = len(adversary.objective.centre), torch.Generator().manual_seed(turn)
    noise = torch.randn(count, size, generator=stream).double().repeat(len(dates), 1)
    return adversary.geometry.steepest(dates.repeat_interleave(count), noise).view(len(dates), count, size)


# For each safeguard, the attribute to replace and the value that turns it off.
SAFEGUARDS = {
    "BFGS update": (bundle, "bfgs_update", lambda metric, *rest: None),
    "parabola test": (metric, "PARABOLA", 1e9),
    "damping": (metric, "DAMPING", 1e9),
    "sharpest bend": (metric, "SHARPEST", math.inf),
    "no curvature where many cuts meet": (bundle, "SMOOTH_CUTS", math.inf),
    "evening out the metric": (bundle, "evened_out", same),
    "forgetting the curvature": (bundle.Bundle, "_forget_curvature", same),
    "the adversary's first curvature": (proximal_bundle, "_first_metric", lambda start, _: start.metric),
    "sufficient decrease": (bundle, "SERIOUS", 0.0),
    "longer steps after ample gains": (bundle, "LENGTHEN", 1.0),
    "shorter steps after dire ones": (bundle, "SHORTEN", 1.0),
    "retreat from outside the domain": (bundle, "RETREAT", 1.01),
    "looking further for the bound": (bundle, "LOOK_FURTHER", 1.0),
    "stop after stalls": (bundle, "STALLS", math.inf),
    "dropping duplicate cuts": (cuts.Cuts, "without_duplicates", same),
    "pruning cuts": (cuts.Cuts, "pruned", same),
    "local cuts": (bundle.LocalBundle, "LOCALITY", 0.0),
    "margin on the local gap": (bundle.LocalBundle, "MARGIN", 1.0),
    "scale away from walls": (proximal_bundle, "WALL", 1e300),
    "relaxing the aim": (proximal_bundle, "RELAXING", 1.0),
    "rough opening search": (proximal_bundle, "OPENING", oracle.SEARCHING),
    "rough answers to trials": (proximal_bundle, "CONFIRMING", 0.0),
    "more searches where rugged": (proximal_bundle, "RUGGED", 0),
    "a second confirming search": (oracle.Oracle, "confirmations", 1),
    "following several maxima": (oracle, "KEPT", 1),
    "spectral step lengths": (
        ascent,
        "_spectral_lengths",
        lambda moved, turned, lengths, better: torch.where(better, lengths, lengths / 2),
    ),
    "merging ascents": (ascent, "has_joined_the_highest", lambda found, groups, rows, points: rows < 0),
    "starts along features": (starts, "feature_starts", isotropic_starts),
    "starts aimed from beyond": (starts, "_aimed_from_beyond", lambda *arguments: arguments[-1]),
    "moving idle parameters": (starts, "_with_idle_parameters", same),
    "trying vertices": (starts, "_worst_vertices", lambda *arguments: arguments[-1][:, :0]),
}


class Saddle(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.pair = torch.nn.Parameter(torch.zeros(2))

    def forward(self, z, x):
        return 0.01 * z + self.pair[0] * self.pair[1]


def market(count, rows=1000):
    stream = np.random.default_rng(count)
    noise = 0.7 * stream.standard_t(5, (rows, 1)) + stream.standard_normal((rows, count))
    return pd.DataFrame(0.0004 + noise * stream.uniform(0.006, 0.02, count))


def hard_cases():
    """Each is a function that gives some solutions."""
    torch.manual_seed(0)
    simplex, utility = sr.Simplex(), sr.QuadraticUtility(10)
    few, some, many = (sr.Gaussian().fit(market(count)) for count in (6, 30, 80))
    shop = sr.Gaussian(kind="values").fit(100 + 1000 * market(12) * np.logspace(0, 2, 12))
    relu = sr.GenerativeModel(ReLUNetwork(), 3, kind="returns")
    lstm = sr.GenerativeModel(
        PaperLSTM(6, 4, 4), 4, context=lambda table: table.to_numpy()[-5:], kind="returns"
    )
    gan = sr.LSTMGAN(kind="returns").fit(market(10)[:976], progress=False)

    def solve(loss, limits, model, rho=0, ball=sr.L2Ball(), **options):  # noqa: B008
        problem = sr.DecisionProblem(loss, limits).under(model).robust_to(sr.Ambiguity(ball, rho))
        if "start" in options:
            return lambda: problem.backtest(**options).solutions
        return lambda: [problem.solve(**{"draws": 400} | options)]

    def wall(steepness):
        return sr.MeanVariance(10) + sr.Loss(lambda w, y: steepness * (w[0] - 0.1).relu(), convex=True)

    def own_cvar(w, y):
        return (-y @ w).topk(20).values.mean()

    return {
        "CVaR": solve(sr.CVaR(), simplex, many),
        "long-short CVaR": solve(sr.CVaR(), sr.Budget(1) & sr.Leverage(1.6), some, 0.002),
        "orders": solve(
            sr.Newsvendor(4, 1), sr.Box(0, None) & sr.Budget(upper=2000), shop, 0.1, sr.OutcomeBall()
        ),
        "costs": solve(
            utility + sr.TransactionCost(2e-4), simplex, many, 0.05, sr.OutcomeBall(), holdings=1 / 80
        ),
        "large radius": solve(utility, simplex, many, 0.3),
        "1-norm ball": solve(utility, simplex, some, 0.002, sr.LpBall(1)),
        "wall": solve(wall(1e2), simplex, few),
        "steep wall": solve(wall(1e6), simplex, few),
        "exponential": solve(sr.ExponentialUtility(1000), simplex, few),
        "logarithm": solve(sr.Loss(lambda w, y: (y @ w).square() - 1e-7 * w.log().sum(), True), simplex, few),
        "Sharpe ratio": solve(lambda w, y: -(y @ w).mean() / (y @ w).std(), simplex, some, 3e-4),
        "undeclared CVaR": solve(own_cvar, simplex, few),
        "undeclared, robust": solve(own_cvar, simplex, relu, 0.5),
        "ReLU": solve(sr.CVaR(), simplex, relu, 1.0),
        "ReLU, 1-norm ball": solve(sr.CVaR(), simplex, relu, 1.0, sr.LpBall(1)),
        "saddle": solve(utility, simplex, sr.GenerativeModel(Saddle(), 3), 0.1),
        "LSTM": solve(utility, simplex, lstm, 1.5, outcomes=market(6), start=996, draws=100),
        "GAN": solve(utility, simplex, gan, 0.3, outcomes=market(10), start=976),
    }


def run(case):
    """The case's solutions, and the rows that the adversary evaluated. Users' losses get no second chance."""
    with (
        mock.patch.object(objective.Objective, "at", autospec=True, side_effect=objective.Objective.at) as at,
        mock.patch.object(compiled, "reviewed", lambda solver, row, answer: answer),
        mock.patch.object(proximal_bundle, "STEPS", 400),
        warnings.catch_warnings(action="ignore"),
        contextlib.suppress(sr.InputError, ValueError),
    ):
        return case(), sum(len(call.args[1]) for call in at.call_args_list)
    return None, 0


def effect(usual, changed):
    """What the change does to one case. The loss moves if a generator is missed or a decision is poor."""
    (before, rows_before), (after, rows_after) = usual, changed
    if after is None:
        return {"failed": 1}
    pairs = list(zip(before, after, strict=True))
    errors = [
        abs(b.worst_case_loss - a.worst_case_loss) / (a.sharpness or abs(a.nominal_loss)) for a, b in pairs
    ]
    return {
        "failed": sum(a.converged and not b.converged for a, b in pairs),
        "error": max(errors),
        "steps": (sum(b.iterations for b in after) + 1) / (sum(a.iterations for a in before) + 1),
        "evaluations": rows_after / rows_before if rows_before else math.nan,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SAFEGUARDS))
    parser.add_argument("--quick", action="store_true")
    arguments, cases = parser.parse_args(), hard_cases()
    usual = {name: run(case) for name, case in cases.items()}
    counts = {
        name: {
            "steps": sum(s.iterations for s in found),
            "evaluations": rows,
            "converged": all(s.converged for s in found),
        }
        for name, (found, rows) in usual.items()
    }
    show("With every safeguard", pd.DataFrame(counts).T)
    print("\nWithout it: what fails, the largest change in a loss, and the work over the usual (mean, most)")
    for name in arguments.names[: 1 if arguments.quick else None]:
        with mock.patch.object(*SAFEGUARDS[name]):
            table = pd.DataFrame({case: effect(usual[case], run(cases[case])) for case in cases}).T
        work = (
            f"{kind} {gmean(table[kind].dropna()):.2f}, {table[kind].max():.1f} ({table[kind].idxmax()})"
            for kind in ("steps", "evaluations")
        )
        failed, error = ", ".join(table.index[table.failed > 0]) or "none", table.error
        print(name, failed, f"{error.max():.2%} ({error.idxmax()})", *work, sep=" | ", flush=True)
