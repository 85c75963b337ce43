"""Writes one small file of each kind, from simulated data, with the results that it must go on giving.

    python -m tests.storage.make_fixtures format2 [kind ...]

Run it once for each new format. Never run it to mend a failing test: users' files cannot be rewritten.
It writes only into a new folder, and the tests open every folder that there is.
"""

import functools
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import Ridge

import sroml as sr
from sroml.data.datasets import simulate_market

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


class Downside(sr.BaseLoss):
    target: float = 0.0

    portfolio = is_convex = True

    def value(self, decision, outcomes):
        return (self.target - outcomes.portfolio(decision)).relu().square().mean(-1)


class Cap(sr.FeasibleSet):
    most: float

    def narrow(self, region, holdings):
        return sr.Box(None, self.most).narrow(region, holdings)


class Inflated(sr.Ball):
    factor: float

    def geometry(self, radius, *rest):
        return sr.L2Ball().geometry(self.factor * radius, *rest)


def tilt(states):
    return torch.softmax(torch.cat([states, states[:, :1] * states[:, 1:]], 1), 1)


def first(columns):
    return columns[:, 0]


def first_below_half(decision):
    return [decision[0] <= 0.5]


def thirds(history):
    return np.full(3, 1 / 3)


OWN_CODE = (Shift, shortfall, Downside, Cap, Inflated, tilt, first, first_below_half, thirds)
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


def floored():
    days = pd.date_range("2020-01-06", periods=63)
    covariates = pd.DataFrame({"weekday": days.day_name(), "price": np.cos(np.arange(63.0))}, days)
    noise = np.random.default_rng(0).exponential(size=(56, 2))
    demand = pd.DataFrame(
        noise * (5 + 4 * (days[:56].day_of_week > 4))[:, None], days[:56], ["buns", "rolls"]
    )
    return sr.Gaussian(nonnegative=True).fit(demand, covariates[:56]), demand, covariates


def states():
    return macro().iloc[:, :2].shift(1).reindex(returns().index).bfill().ffill()


@functools.cache
def conditional_problem():
    return ALLOCATION.under(sr.Gaussian().fit(returns()[:-1], states()[:-1]))


def stressed():
    return conditional_problem().stressed_by(states().iloc[[0, 40]], weight=0.4)


def own_classes():
    declared = sr.DecisionProblem(Downside(0.02), sr.Simplex() & Cap(0.45)).under(fitted(sr.Gaussian()))
    return declared.robust_to(sr.Ambiguity(Inflated(2.0), rho=0.01)).solve(draws=64)


def vocabulary():
    """The declarations that no other kind has."""
    return [
        sr.CVaR(0.9) + 2 * sr.LogUtility() + sr.ExponentialUtility(3),
        sr.Newsvendor(3, 1),
        sr.Box(-1, 1) & sr.Budget(1) & sr.Leverage(2) & sr.Turnover(0.5) & sr.MaxHoldings(2),
        sr.Constraints(first_below_half),
        *(sr.LpBall(1), sr.RelativeBall(), sr.OutcomeBall(), sr.Ellipsoid(np.eye(2))),
        *(sr.EqualWeight(), sr.MinimumVariance(window=12), sr.Strategy(thirds)),
        *(sr.FactorCovariance(np.ones(3), np.ones((1, 3))), sr.PredictAndOptimize(), sr.ProximalBundle()),
    ]


def behaviours():
    """Every quantity, in every kind of behaviour."""
    policy, other = (made.at(market().panel, macro().index[-2]) for made in (network(), pipeline(Ridge())))
    ahead = sr.Gaussian().fit(market().returns[policy.labels].dropna(), states())
    quantities = [
        *(policy.realized_utility, policy.realized_sharpe, policy.expected_return, policy.herfindahl),
        *(policy.max_weight, policy.distance(other), policy.distance(policy.outcome), policy.measure(first)),
        policy.shortfall_probability(-0.05, ahead, draws=16),
    ]
    asked = [quantity.between(10, 11) for quantity in quantities]
    return [*asked, policy.entropy.near(0.5), policy.entropy.low() & first]


def firm_policy():
    policy = network().at(market().panel, macro().index[-2])
    firm = policy.of_firm(policy.labels[0], list(policy.ranks)[:2], macro=True)
    return firm, firm.prior & prior()


def small_probe(month=None, tau="auto"):
    normal = sr.GaussianPrior({"growth": 0.0, "rates": 0.0}, np.eye(2), anchor=[0.1, 0.2])
    return sr.Probe(sr.Policy(tilt).weight(2) >= 0.6, normal, tau)


def ring():
    """So thin that the sampler screens its proposals with a surrogate."""
    normal = sr.GaussianPrior(np.zeros(2), np.eye(2))
    return sr.Probe(sr.Policy(tilt).entropy.near(0.9, 0.003), normal).explain(ess=100, progress=False)


def classifier():
    column = macro().iloc[:, 0]
    return sr.RegimeClassifier().fit(macro(), 1.0 * (column < column.quantile(0.2)), macro().iloc[:, 1])


def draws(model):
    return model.sample(None, 4)


def decision(problem):
    return problem.solve(draws=64).decision


def weights(pipeline):
    return pipeline.at(market().panel, macro().index[-2])(macro().iloc[-2:])


def solved(solution):
    numbers = [solution.nominal_loss, solution.worst_case_loss, solution.converged]
    return [*solution.decision, *numbers, *solution.scenarios()[1].to_numpy()[:2].ravel()]


def found(explanation):
    summaries = [
        explanation.states.mean(),
        explanation.best,
        explanation.shift.from_anchor,
        explanation.modes,
    ]
    return [*np.concatenate(summaries), explanation.probability, explanation.tau, explanation.diagnostics.ess]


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
        lambda: problem().backtest(returns(), start=returns().index[-3], refit=3, draws=64),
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
    "floored": (floored, lambda made: made[0].sample(made[1], 8, covariates=made[2])),
    "screen": (lambda: fitted(sr.Gaussian()).screen(), lambda screen: screen.energy_score),
    "stressed": (stressed, lambda problem: problem.solve(covariates=states(), draws=64).decision),
    "stressed_solution": (
        lambda: (
            stressed()
            .robust_to(sr.Ambiguity(sr.L2Ball(), 0.05))
            .solve(covariates=states(), draws=64, holdings=np.eye(3)[0])
        ),
        solved,
    ),
    "problem_at": (
        lambda: conditional_problem().at(returns()[:-1], states(), draws=64, seed=3),
        lambda policy: policy(states().iloc[[0, 40]]),
    ),
    "calibrated": (
        lambda: problem().calibrate(returns(), start=returns().index[-6], rhos=[0, 0.1], refit=6, draws=64),
        lambda chosen: [chosen.ambiguity.rho, *chosen.calibration.iloc[:, 0]],
    ),
    "first_order": (
        lambda: problem().solve(draws=64, algorithm=sr.FirstOrder(steps=5, decision_step=0.1)),
        solved,
    ),
    "minimax": (
        lambda: problem().solve(draws=64, seed=2, horizon=2, algorithm=sr.Minimax(5, 0.1, 0.1)),
        solved,
    ),
    "certificate": (
        lambda: problem().solve(draws=64).certificate(),
        lambda bounds: [bounds.bound, bounds.fresh_bound, bounds.empirical],
    ),
    "own_classes": (own_classes, solved),
    "vocabulary": (vocabulary, lambda made: [made[0].parts[1][0], made[2].parts[2].limit, made[4].p]),
    "layer": (lambda: ALLOCATION.layer(returns().cov()), lambda layer: layer(returns().iloc[:2])),
    "market": (lambda: simulate_market(firms=3, months=24), lambda made: made.panel.returns.mean()),
    "panel": (lambda: simulate_market(firms=3, months=24).panel[:"1980"], lambda panel: panel.returns),
    "regressor": (lambda: pipeline(Ridge()), weights),
    "module": (lambda: pipeline(torch.nn.Sequential(torch.nn.Linear(50, 1), torch.nn.Tanh())), weights),
    "pipeline_backtest": (
        lambda: network().backtest(market().panel[macro().index[-4] :]),
        lambda b: b.returns,
    ),
    "firm_policy": (firm_policy, lambda made: made[0](made[1].sample(2))),
    "behaviours": (behaviours, lambda asked: [g(macro().iloc[-1:]).item() for g in asked]),
    "ensemble": (lambda: small_probe(tau=0.002).explain(sampler=sr.Ensemble(), ess=100), found),
    "surrogate": (ring, found),
    "timeline": (
        lambda: sr.explain_months(small_probe, ["2020-01", "2020-02"], ess=100, n_jobs=1, progress=False),
        lambda timeline: timeline.table[["from_prior", "probability"]],
    ),
    "classifier": (classifier, lambda fitted: fitted.coefficients),
}
SOLVED_AFRESH = ("problem", "own_code", "stressed", "problem_at")  # so only to the solver's tolerance


def result(kind, obj):
    return np.asarray(KINDS[kind][1](obj), dtype=float).ravel()


def main(name, *kinds):
    folder = FIXTURES / name
    folder.mkdir()
    results = {}
    for kind in kinds or KINDS:
        sr.save(obj := KINDS[kind][0](), folder / f"{kind}.sroml")
        results[kind] = result(kind, obj).tolist()
    (folder / "results.json").write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
