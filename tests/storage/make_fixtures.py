"""Writes one small file of each kind, from simulated data, with the results that it must go on giving.

    python -m tests.storage.make_fixtures

Run it once for each new format. Never run it to mend a failing test: users' files cannot be rewritten.
"""

import functools
import json
from pathlib import Path

import numpy as np
import torch

import sroml as sr
from sroml.data.datasets import simulate_market
from sroml.storage.files import FORMAT

FIXTURES = Path(__file__).with_name("fixtures")


class Shift(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 3)
        self.linear.weight.data, self.linear.bias.data = 0.05 * torch.eye(3), torch.tensor([0.01, 0.0, 0.02])

    def forward(self, z, x):
        return self.linear(z)


def shortfall(decision, outcomes):
    return (0.02 - outcomes @ decision).relu().square()


OWN_CODE = (Shift, shortfall)
ALLOCATION = sr.DecisionProblem(sr.MeanVariance(10, kappa=0.25), sr.Simplex())


@functools.cache
def market():
    return simulate_market(firms=8, months=100, seed=0)


def returns():
    return market().returns.iloc[:, :3].dropna()


def macro():
    return market().panel.macro


def fitted(generator):
    return generator.fit(returns(), progress=False)


@functools.cache
def problem():
    limits = sr.Simplex(upper=0.8) & sr.GroupLimits(dict(zip(returns(), "aab", strict=True)), upper=0.9)
    declared = sr.DecisionProblem(sr.QuadraticUtility(10) + sr.TransactionCost(0.001), limits)
    return declared.under(fitted(sr.Gaussian())).robust_to(sr.Ambiguity(sr.L2Ball(), rho=0.1))


def own_problem():
    model = sr.GenerativeModel(Shift(), latent_dim=3, outcomes=["a", "b", "c"])
    return sr.DecisionProblem(sr.Loss(shortfall, convex=True), sr.Simplex()).under(model)


@functools.cache
def pipeline(predictor):
    panel, months = market().panel, macro().index
    training, validation = panel[: months[79]], panel[months[80] : months[91]]
    return sr.Pipeline(predictor, ALLOCATION).fit(training, validation=validation, progress=False)


def network():
    return pipeline(sr.MLP((4,), epochs=5))


def prior():
    return sr.VARPrior().fit(macro()).anchored(macro().index[-2])


def explanation():
    policy = network().at(market().panel, macro().index[-2])
    return sr.Probe(policy.entropy.high(), prior(), tau=1.0).explain(ess=100, progress=False)


def draws(model):
    return model.sample(None, 4)


def decision(problem):
    return problem.solve(draws=64).decision


def weights(pipeline):
    return pipeline.at(market().panel, macro().index[-2])(macro().iloc[-2:])


# For each kind: how it is made, and a result that needs all of it.
KINDS = {
    "gaussian": (lambda: fitted(sr.Gaussian()), draws),
    "bootstrap": (lambda: fitted(sr.FilteredBootstrap()), draws),
    "gan": (lambda: fitted(sr.LSTMGAN(window=4, hidden_dim=3, epochs=1)), draws),
    "energy": (lambda: fitted(sr.EnergyLSTM(window=4, hidden_dim=3, epochs=1)), draws),
    "problem": (problem, decision),
    "own_code": (own_problem, decision),
    "solution": (lambda: problem().solve(draws=64), lambda solution: draws(solution.worst_model)),
    "backtest": (
        lambda: problem().backtest(returns(), start=returns().index[-3], draws=64),
        lambda backtest: [*backtest.returns, *backtest.solutions[-1].decision],
    ),
    "network": (network, weights),
    "trees": (lambda: pipeline(sr.BoostedTrees(depth=2, least_trees=2, most_trees=3)), weights),
    "var_prior": (prior, lambda prior: prior.sample(2)),
    "gaussian_prior": (
        lambda: sr.GaussianPrior(macro().mean(), macro().cov()).given(**{macro().columns[0]: 0.0}),
        lambda prior: prior.sample(2),
    ),
    "explanation": (explanation, lambda found: [*found.states.mean(), *found.values.mean()]),
}


def result(kind, obj):
    return np.asarray(KINDS[kind][1](obj), dtype=float).ravel()


def main():
    folder = FIXTURES / f"format{FORMAT}"
    folder.mkdir(parents=True, exist_ok=True)
    results = {}
    for kind, (make, _) in KINDS.items():
        sr.save(obj := make(), folder / f"{kind}.sroml")
        results[kind] = result(kind, obj).tolist()
    (folder / "results.json").write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
