"""Both verbs together, on real data. See docs/study-joining.md.

python -m benchmarks.study_joining [robust] [stress] [firm] [black_box]
"""

import sys

import cvxpy as cp
import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestRegressor

import sroml as sr
from benchmarks.firm_data import allocation, real_panel
from benchmarks.harness import show, timed
from benchmarks.study_restaurant import LOSS, restaurant


def tell(title, probe, **options):
    explanation, spent = timed(lambda: probe.explain(**options))
    print(f"\n{title} ({spent:.1f} s)\n{explanation}", flush=True)
    return explanation


def industries():
    """Monthly returns of ten industries, and the macro state as it was known before each month."""
    macro = sr.datasets.load_macro()
    return sr.datasets.load_returns("industries").loc["1960":].iloc[:, :10], macro, macro.shift(1).dropna()


def robust():
    returns, macro, known = industries()
    problem = sr.DecisionProblem(sr.QuadraticUtility(10), sr.Simplex()).under(
        sr.Gaussian().fit(returns, known)
    )
    apart = problem.robust_to(sr.Ambiguity(sr.OutcomeBall(), 0.05)).at().distance(problem.at())
    prior = sr.VARPrior().fit(macro)
    level = apart(prior.sample(200)).quantile(0.9)
    tell("Where the robust portfolio parts from the nominal one", sr.Probe(apart >= level, prior))

    demand, known = restaurant()
    model = sr.Gaussian().fit(demand[:-1], known, kind="amounts")
    orders = sr.DecisionProblem(LOSS, sr.Box(0, None)).under(model)
    policy = orders.robust_to(sr.Ambiguity(sr.L2Ball(), 1.0, "mean")).at(demand[:-1], known, draws=200)
    weather = sr.VARPrior().fit(known[["temperature", "sunshine", "rain", "wind", "clouds"]])
    total = policy.weight(demand.columns).named("total order")
    tell(
        f"The weather of the largest orders, on {known.index[-1]:%A %Y-%m-%d}",
        sr.Probe(total.high(), weather),
    )


def stress():
    returns, macro, known = industries()
    returns = returns.assign(Bills=sr.datasets.load_risk_free())
    model, today = sr.Gaussian().fit(returns, known), macro.iloc[-1]
    problem = sr.DecisionProblem(sr.MeanVariance(8), sr.Simplex()).under(model)
    decisions = {"before": problem.solve(covariates=today).decision}

    def shortfall(weights):
        held = sr.Policy(lambda states: np.tile(weights, (len(states), 1)), "numpy", labels=weights.index)
        return held.shortfall_probability(-0.05, model)

    probe = sr.Probe(shortfall(decisions["before"]).high(), sr.VARPrior().fit(macro).ahead(macro.index[-1]))
    found = tell(f"What makes a 5% loss likely after {macro.index[-1]}", probe)
    decisions["after"] = problem.stressed_by(found).solve(covariates=today).decision
    fresh = probe.explain(seed=1).states.sample(200, random_state=0)
    rows = {
        name: {
            "bills": weights["Bills"],
            "loss in fresh states": np.mean(
                [problem.evaluate(weights, covariates=x) for _, x in fresh.iterrows()]
            ),
            "loss today": problem.evaluate(weights, covariates=today),
            "shortfall in fresh states": shortfall(weights)(fresh).mean(),
            "shortfall today": shortfall(weights)(today),
        }
        for name, weights in decisions.items()
    }
    show("Before and after solving again", pd.DataFrame(rows))


def firm():
    panel, month = real_panel(), "2020-04"
    policy = sr.Pipeline(sr.MLP(), allocation()).fit(panel[:"2005"], panel["2006":"2015"]).at(panel, month)
    for macro in (False, True):
        moved = policy.of_firm("KO", macro=macro)
        prior = moved.prior & sr.VARPrior().fit(panel.macro).anchored(month) if macro else moved.prior
        found = tell(f"Coca-Cola above 5% in {month}", sr.Probe(moved.weight("KO") >= 0.05, prior))
        show("Shift", found.shift.head(4))


def black_box():
    returns, macro, known = industries()
    forest = RandomForestRegressor(50, min_samples_leaf=40, random_state=0).fit(
        known.loc[returns.index], returns
    )

    def rule(states):
        weights, forecast = cp.Variable(10, nonneg=True), cp.Parameter(10)
        utility = forecast @ weights - 5 * cp.quad_form(weights, returns.cov().to_numpy())
        program, rows = cp.Problem(cp.Maximize(utility), [cp.sum(weights) == 1]), []
        for forecast.value in forest.predict(states):
            program.solve(cp.CLARABEL)
            rows.append(weights.value)
        return pd.DataFrame(rows, columns=returns.columns)

    for workers in (1, 2):
        policy = sr.Policy(rule, "pandas", n_jobs=workers)
        policy(macro[:2])  # starts the workers
        probe = sr.Probe(policy.weight("Utils") >= 0.6, sr.VARPrior().fit(macro))
        tell(f"A forest and cvxpy hold 60% in utilities, on {workers} workers", probe, ess=100, budget=8000)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (robust, stress, firm, black_box)}
    for name in sys.argv[1:] or parts:
        parts[name]()
