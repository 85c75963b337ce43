import os
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import sroml as sr

ASSETS = pd.Index(["a", "b", "c"])
STATES = pd.DataFrame([[0.0, 1.0, 2.0], [1.0, -1.0, 0.5]], ["calm", "wild"], ["x", "y", "z"])
WEIGHTS = np.exp(STATES.to_numpy()) / np.exp(STATES.to_numpy()).sum(1, keepdims=True)
RETURNS = pd.Series([0.01, -0.02, 0.03], ASSETS)
COVARIANCE = pd.DataFrame(np.diag([0.04, 0.09, 0.01]) + 0.002, ASSETS, ASSETS)
VARIANCE = np.einsum("bi,ij,bj->b", WEIGHTS, COVARIANCE, WEIGHTS)


def softmax(states):
    return states.softmax(-1)


def softmax_array(states):
    return np.exp(states) / np.exp(states).sum(-1, keepdims=True)


def softmax_table(states):
    weights = np.exp(states[["x", "y", "z"]]).set_axis(ASSETS, axis=1)
    return weights.div(weights.sum(axis=1), axis=0).iloc[::-1, ::-1]


def softmax_row(state):
    return dict(zip(ASSETS, softmax_array(state[["x", "y", "z"]].to_numpy()), strict=True))


POLICY = sr.Policy(softmax, outcome=RETURNS[::-1], covariance=COVARIANCE, labels=ASSETS, risk_aversion=4)


@pytest.mark.parametrize(
    ("function", "takes", "batched"),
    [
        (softmax, "torch", True),
        (softmax, "torch", False),
        (softmax_array, "numpy", True),
        (softmax_array, "numpy", False),
        (softmax_table, "pandas", True),
        (softmax_row, "pandas", False),
    ],
)
def test_every_form_of_function_gives_the_same_policy(function, takes, batched):
    policy = sr.Policy(function, takes, RETURNS, variables=STATES.columns, labels=ASSETS, batched=batched)
    pd.testing.assert_frame_equal(
        policy(STATES[["z", "x", "y"]]), pd.DataFrame(WEIGHTS, STATES.index, ASSETS)
    )
    assert torch.allclose(policy(torch.tensor(STATES.to_numpy(), dtype=torch.float32)), torch.tensor(WEIGHTS))
    assert np.allclose(policy(STATES.loc["wild"]), WEIGHTS[1])
    assert np.allclose(policy.realized_return(STATES), WEIGHTS @ RETURNS)


@pytest.mark.parametrize(
    ("quantity", "expected"),
    [
        (POLICY.realized_return, WEIGHTS @ RETURNS),
        (POLICY.realized_utility, WEIGHTS @ RETURNS - 2 * VARIANCE),
        (POLICY.realized_sharpe, WEIGHTS @ RETURNS / np.sqrt(VARIANCE)),
        (POLICY.return_under({"c": 1, "a": 2, "b": 0}), WEIGHTS @ [2, 0, 1]),
        (POLICY.volatility, np.sqrt(VARIANCE)),
        (POLICY.entropy, stats.entropy(WEIGHTS, axis=1)),
        (POLICY.effective_holdings, 1 / (WEIGHTS**2).sum(1)),
        (POLICY.max_weight, WEIGHTS.max(1)),
        (POLICY.weight(["c", "a"]), 1 - WEIGHTS[:, 1]),
        (POLICY.distance({"a": 1}), 2 * (1 - WEIGHTS[:, 0])),
        (POLICY.distance(sr.Policy(softmax, labels=["c", "b", "a"])), 2 * abs(WEIGHTS[:, 0] - WEIGHTS[:, 2])),
        (POLICY.distance(sr.Policy(softmax, labels=["a", "b", "d"])), 2 * WEIGHTS[:, 2]),
        (POLICY.measure(lambda table: table["b"], "pandas"), WEIGHTS[:, 1]),
        (
            abs(np.float64(1) - 2 * POLICY.weight("a")) ** 2 / -POLICY.weight("b"),
            -((1 - 2 * WEIGHTS[:, 0]) ** 2) / WEIGHTS[:, 1],
        ),
        (POLICY.weight("a").near(0.2), (WEIGHTS[:, 0] - 0.2) ** 2),
        (POLICY.weight("a") <= 0.2, np.maximum(WEIGHTS[:, 0] - 0.2, 0) ** 2),
        (POLICY.weight("a") >= POLICY.weight("b"), np.maximum(WEIGHTS[:, 1] - WEIGHTS[:, 0], 0) ** 2),
        (POLICY.weight("a").between(0.2, 0.3), (WEIGHTS[:, 0] - [0.2, 0.3]) ** 2),
        (POLICY.weight("a").high() & POLICY.weight("b").low(), WEIGHTS[:, 1] - WEIGHTS[:, 0]),
    ],
    ids=lambda value: "" if isinstance(value, np.ndarray) else str(value),
)
def test_quantities_and_behaviours_match_their_formulas(quantity, expected):
    assert np.allclose(quantity(STATES), expected)


def test_entropy_and_its_gradient_are_finite_at_zero_weights():
    states = torch.tensor([[0.5, 0.5, -1.0]], dtype=torch.float64, requires_grad=True)
    entropy = sr.Policy(torch.relu).entropy(states)
    assert entropy.item() == pytest.approx(np.log(2))
    assert torch.autograd.grad(entropy, states)[0].isfinite().all()


def test_a_policy_runs_once_for_each_state():
    calls = []
    policy = sr.Policy(lambda states: calls.append(len(states)) or softmax(states))
    ((policy.entropy - policy.max_weight >= 0) & policy.herfindahl.low())(STATES)
    assert calls == [2]


def test_a_function_cannot_change_the_states():
    states = torch.ones(2, 3, dtype=torch.float64)
    sr.Policy(lambda given: given.mul_(2))(states)
    assert (states == 1).all()


def test_a_slow_function_is_shared_among_processes():
    policy = sr.Policy(lambda state: [state.sum(), os.getpid()], "numpy", batched=False, n_jobs=2)
    decisions = policy(STATES)
    assert np.allclose(decisions[0], STATES.sum(axis=1))
    assert os.getpid() not in set(decisions[1])


def test_shortfall_probability_matches_the_generators_own_draws():
    rng = np.random.default_rng(0)
    covariates = pd.DataFrame(rng.standard_normal((600, 1)), columns=["y"])
    returns = pd.DataFrame(
        0.02 * covariates.to_numpy() + 0.03 * rng.standard_normal((600, 3)), columns=ASSETS[::-1]
    )
    model = sr.Gaussian().fit(returns, covariates=covariates)
    found = POLICY.shortfall_probability(-0.02, model)(STATES)
    for state, weights in POLICY(STATES).iterrows():
        row = STATES.loc[[state], ["y"]].set_axis([600])
        expected = (model.sample(draws=50_000, covariates=row) @ weights < -0.02).mean()
        assert found[state] == pytest.approx(expected, abs=0.015)
    assert found["wild"] > found["calm"] + 0.2


def test_behaviours_survive_pickling():
    behaviour = (POLICY.realized_sharpe >= 0.1) & POLICY.entropy.high()
    assert pickle.loads(pickle.dumps(behaviour))(STATES).equals(behaviour(STATES))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: 0.1 <= POLICY.entropy <= 0.2, "between"),
        (lambda: POLICY.entropy > 1, "<= or >="),
        (lambda: POLICY.entropy.between(2, 1), "swap"),
        (lambda: POLICY.entropy >= np.nan, "finite"),
        (lambda: POLICY.entropy.near(1, tolerance=0), "tolerance"),
        (lambda: POLICY.weight("d"), "unknown labels 'd'"),
        (lambda: POLICY.return_under({"a": 0.1}), "lacks 'b', 'c'"),
        (lambda: POLICY.expected_return, "return_under"),
        (lambda: POLICY.shortfall_probability(-0.05, None), "covariates"),
        (lambda: POLICY(STATES.where(STATES > 0)), "NaN in column 'x' at calm"),
        (lambda: POLICY.measure(torch.sum)(STATES), "one number for each"),
        (lambda: sr.Policy(softmax).realized_return, "outcome"),
        (lambda: sr.Policy(softmax).volatility, "covariance"),
        (lambda: sr.Policy(softmax, "jax"), "takes"),
        (lambda: sr.Policy(3), "function"),
        (lambda: sr.Policy(softmax, variables=["x", "w"])(STATES), "'w'"),
        (lambda: sr.Policy(lambda states: states[0])(STATES), "batched=False"),
        (lambda: sr.Policy(torch.sqrt)(STATES), r"NaN at the state \(x=1, y=-1, z=0.5\)"),
    ],
)
def test_bad_input_is_named(mistake, message):
    with pytest.raises(sr.InputError, match=message):
        mistake()


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_rows_of_a_pandas_result_go_back_to_their_states(n_jobs):
    def rule(states):
        fresh = pd.Series(np.zeros(len(states))).add(states.x, fill_value=0)
        return fresh.sort_values()

    states = pd.DataFrame({"x": [3.0, 1, 4, 2]})
    assert sr.Policy(rule, "pandas", n_jobs=n_jobs)(states)[0].tolist() == [3, 1, 4, 2]
