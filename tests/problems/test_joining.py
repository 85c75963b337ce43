"""Explaining a robust decision, and acting on an explanation, where the truth is planted."""

import numpy as np
import pandas as pd
import pytest

import sroml as sr


@pytest.fixture(scope="module")
def market():
    """Stocks do well unless `credit` is high. Bonds ignore it, and `noise` does nothing."""
    stream, months = np.random.default_rng(0), pd.period_range("1970-01", periods=601, freq="M")
    macro = pd.DataFrame(stream.standard_normal((601, 2)), months, ["noise", "credit"])
    returns = pd.DataFrame(
        stream.normal([0.012, 0.003], [0.04, 0.015], (601, 2)), months, ["stocks", "bonds"]
    )
    returns["stocks"] -= 0.015 * macro["credit"]
    model = sr.Gaussian().fit(returns[:600], macro)
    return (
        model,
        sr.DecisionProblem(sr.MeanVariance(8), sr.Simplex()).under(model),
        sr.GaussianPrior(macro.mean(), macro.cov()),
    )


def test_a_policy_gives_each_states_own_solve(restaurant):
    demand, weather = restaurant
    problem = sr.DecisionProblem(sr.Newsvendor(3, 1), sr.Box(0, None)).under(
        sr.Gaussian().fit(demand[:-1], weather)
    )
    problem = problem.robust_to(sr.Ambiguity(sr.OutcomeBall(), 0.1))
    states = pd.DataFrame({"heat": [25.0, 5, 25]})
    decisions = problem.at(demand[:-1], weather, draws=200)(states)
    alone = problem.solve(covariates=dict(weather.iloc[-1]) | {"heat": 5}, draws=200)
    np.testing.assert_allclose(decisions.iloc[1], alone.decision, rtol=1e-6)
    assert decisions.iloc[0].equals(decisions.iloc[2])
    assert decisions["salad"][0] - decisions["salad"][1] == pytest.approx(0.8 * 20, rel=0.2)


def test_the_planted_driver_explains_a_robust_decision(market):
    _, problem, prior = market
    policy = problem.robust_to(sr.Ambiguity(sr.OutcomeBall(), 0.05)).at(draws=50)
    explanation = sr.Probe(policy.weight("stocks") >= 0.9, prior).explain(ess=100)
    shift = explanation.shift["from_prior"]
    assert explanation.sampler == "ensemble" and explanation.diagnostics.passed
    assert shift["credit"] < -0.7 and abs(shift["noise"]) < 0.3


def test_acting_on_a_stress_lowers_the_loss_in_fresh_states(market):
    model, problem, prior = market
    today = {"noise": 0, "credit": 0}
    before = problem.solve(covariates=today).decision
    held = sr.Policy(
        lambda states: states.new_tensor(before.to_numpy()).expand(len(states), -1), labels=before.index
    )
    probe = sr.Probe(held.shortfall_probability(-0.03, model) >= 0.3, prior)
    stressed = problem.stressed_by(probe.explain(), weight=0.5)
    solution = stressed.solve(covariates=today)

    def loss(decision, states):
        return np.mean([problem.evaluate(decision, covariates=state) for _, state in states.iterrows()])

    fresh = probe.explain(seed=1).states.sample(30, random_state=0)
    assert loss(solution.decision, fresh) < loss(before, fresh) - 0.005
    normal = [problem.evaluate(decision, covariates=today) for decision in (before, solution.decision)]
    assert normal[0] < normal[1]
    assert solution.nominal_loss == pytest.approx(
        (normal[1] + loss(solution.decision, stressed.stress.states)) / 2
    )
    assert stressed.robust_to(sr.Ambiguity(sr.OutcomeBall(), 0.1)).solve(covariates=today).converged


def test_states_that_cannot_move_the_generator_are_refused(gaussian):
    problem = (
        sr.DecisionProblem(sr.CVaR(), sr.Simplex())
        .under(gaussian)
        .stressed_by(pd.DataFrame({"credit": [1.0]}))
    )
    with pytest.raises(sr.InputError, match="as covariates"):
        problem.solve()


def test_a_policy_reads_each_row_of_its_horizon(restaurant):
    demand, weather = restaurant
    problem = sr.DecisionProblem(sr.Newsvendor(3, 1), sr.Box(0, None)).under(
        sr.Gaussian().fit(demand[:-7], weather, kind="amounts")
    )
    options = {"horizon": 7, "draws": 100}
    alone = problem.solve(demand[:-7], covariates=weather.assign(heat=5.0), **options)
    policy = problem.at(demand[:-7], weather, **options)
    np.testing.assert_allclose(policy(pd.Series({"heat": 5.0})), alone.decision, rtol=1e-6)
    with pytest.warns(sr.SromlWarning, match="'Heat' do not move.*'heat' are held"):
        policy(pd.Series({"Heat": 5.0, "rain": 1.0}))


@pytest.mark.parametrize("kind", [sr.Gaussian, sr.FilteredBootstrap])
@pytest.mark.parametrize("horizon", [1, 3])
def test_a_shortfall_follows_the_policys_history_and_horizon(returns, kind, horizon):
    heat = pd.DataFrame({"heat": np.random.default_rng(0).standard_normal(400)}, returns.index)
    stormy = returns * np.where(np.arange(400) // 20 % 3 == 2, 3, 1)[:, None]
    model, history, state = kind().fit(stormy[:300], heat, kind="returns"), stormy[:360], {"heat": 1.0}
    policy = sr.DecisionProblem(sr.MeanVariance(8), sr.Simplex()).under(model).at(history, horizon=horizon)
    drawn = model.sample(history, 200_000, covariates={"heat": [1.0] * horizon}, horizon=horizon) @ policy(
        pd.Series(state)
    )
    found = policy.shortfall_probability(-0.03, model)(pd.Series(state))
    assert found == pytest.approx((drawn < -0.03).mean(), abs=0.006)


def test_stresses_add_up_and_a_table_counts_in_full(market):
    _, problem, _ = market
    table, weights = pd.DataFrame({"noise": 0.0, "credit": np.arange(127) % 2 * 4.0}), [0.5, 0.5]
    stressed = problem.stressed_by(table, 0.5).stressed_by({"credit": -1, "noise": 0}, 0.2)
    loss = {x: problem.evaluate(weights, covariates={"noise": 0, "credit": x}) for x in (-1, 0, 1, 4)}
    expected = 0.2 * loss[-1] + 0.4 * loss[1] + 0.4 * (64 * loss[0] + 63 * loss[4]) / 127
    assert stressed.evaluate(weights, covariates={"noise": 0, "credit": 1}) == pytest.approx(expected)
