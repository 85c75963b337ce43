import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch

import sroml as sr

NAMES = ["x", "y", "z"]
PRIOR = sr.GaussianPrior(pd.Series(0.0, NAMES), np.eye(3) + 0.3)
POLICY = sr.Policy(torch.nn.Softmax(1), labels=["a", "b", "c"], variables=NAMES)
PROBE = sr.Probe(POLICY.weight("a") >= 0.9, PRIOR)


@pytest.fixture(scope="module")
def explanation():
    return PROBE.explain()


@pytest.mark.parametrize(
    ("g", "sampler"),
    [
        (POLICY.entropy.high(), "mala"),
        (lambda states: (states[:, 0] - 2).relu() ** 2 - states[:, 1].sin(), "mala"),
        (lambda states: states[:, 0].floor(), "ensemble"),
        (lambda states: states[:, 0] + 2 * (states[:, 0] > 1), "ensemble"),
        (lambda states: states[:, 0] + states[:, 1].detach(), "ensemble"),
        (lambda states: np.sin(states.numpy()[:, 0]), "ensemble"),
        (POLICY.entropy.high() & sr.Policy(np.tanh, "numpy").max_weight.low(), "ensemble"),
    ],
)
def test_the_sampler_follows_differentiability(g, sampler):
    with torch.no_grad():
        assert sr.Probe(g, PRIOR).explain(ess=100).sampler == sampler


def test_the_fields_agree_with_each_other_and_with_arviz(explanation):
    from arviz_stats.base import array_stats

    chains, diagnostics = explanation.chains, explanation.diagnostics
    assert chains.shape[::2] == (4, 3) and np.array_equal(np.concatenate(chains), explanation.states)
    assert np.allclose(explanation.values["weight(a)"], POLICY(explanation.states)["a"])
    assert 400 <= diagnostics.ess <= array_stats.ess(chains, chain_axis=0, draw_axis=1).min() + 1e-6
    assert 1.05 >= diagnostics["rhat"] >= array_stats.rhat(chains, chain_axis=0, draw_axis=1).max() - 1e-6
    assert POLICY.weight("a")(explanation.best_state) == pytest.approx(explanation.best.iloc[0])


def test_units_and_the_order_of_variables_change_nothing(explanation):
    units, order = pd.Series([1e-6, 1.0, 1e7], NAMES), NAMES[::-1]
    prior = sr.GaussianPrior((5 * units)[order], PRIOR.covariance * np.outer(units, units))
    policy = sr.Policy(
        lambda states: (states / torch.tensor(units.to_numpy()) - 5).softmax(1), variables=NAMES
    )
    other = sr.Probe(1e4 * policy.weight(0) >= 9e3, prior).explain()
    assert np.allclose((other.states / units - 5)[NAMES], explanation.states, atol=1e-3)
    assert other.tau == pytest.approx(1e8 * explanation.tau, rel=1e-3)


def test_a_seed_repeats_across_threads_and_leaves_global_state_alone(explanation):
    import pyro

    def snapshot():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), pyro.settings.get()

    before = snapshot()
    with ThreadPoolExecutor(3) as pool:
        again, twice, other = pool.map(lambda seed: PROBE.explain(seed=seed), [0, 0, 1])
    assert again.states.equals(explanation.states) and twice.states.equals(explanation.states)
    assert not other.states.equals(explanation.states)
    assert snapshot() == before


def test_a_longer_run_continues_an_earlier_one(explanation):
    longer = pickle.loads(pickle.dumps(explanation)).extend(ess=1500)
    draws = len(explanation.run.positions)
    assert np.array_equal(longer.run.positions[:draws], explanation.run.positions)
    assert longer.diagnostics.ess >= 1500 and longer.tau == explanation.tau
    assert longer.probability_error < explanation.probability_error
    extra = longer.diagnostics.evaluations - explanation.diagnostics.evaluations
    assert 0 < extra <= 1.4 * (len(longer.states) - len(explanation.states))  # a fifth also take a local step


@pytest.mark.parametrize("budget", [500, 2000])
@pytest.mark.parametrize("tau", ["auto", 1e-4])
@pytest.mark.parametrize("sampler", [None, sr.Ensemble(bare=True)], ids=repr)
def test_the_budget_is_kept_and_its_end_is_reported(budget, tau, sampler):
    seen = []
    policy = sr.Policy(lambda states: seen.append(len(states)) or states)
    with pytest.warns(sr.ConvergenceWarning, match="larger budget"):
        short = sr.Probe(policy.weight(0) >= 4, PRIOR, tau).explain(budget=budget, sampler=sampler)
    assert sum(seen) == short.diagnostics.evaluations <= budget
    assert not short.diagnostics.passed and short.verdict != "unreachable" and "NOT" in str(short)
    if sampler is None:
        assert short.extend().diagnostics.passed


def test_the_gates_fail_chains_that_cannot_cross_between_modes():
    probe = sr.Probe(lambda states: (states[:, 0] ** 2 - 4) ** 2, PRIOR, tau=0.05)
    with pytest.warns(sr.ConvergenceWarning, match="R-hat"):
        probe.explain(sampler=sr.MALA(bare=True, warmup=100), budget=10_000)
    assert (probe.explain().states.x > 0).mean() == pytest.approx(0.5, abs=0.1)


def test_given_variables_stay_put_and_nothing_outside_the_box_is_evaluated():
    prior = PRIOR.given(z=0.7).within(x=(0, None))
    explanation = sr.Probe(lambda states: states[:, 0].log(), prior, tau=3).explain()
    assert (explanation.states.z == 0.7).all() and explanation.shift.from_prior.z == pytest.approx(0)


def test_an_interrupt_corrupts_nothing(explanation):
    calls = iter(range(100))

    def interrupted(states):
        if next(calls) == 12:
            raise KeyboardInterrupt
        return states[:, 0]

    with pytest.raises(KeyboardInterrupt):
        sr.Probe(interrupted, PRIOR).explain(ess=5000)
    assert PROBE.explain().states.equals(explanation.states)


def test_a_scikit_learn_model_with_a_cvxpy_program_is_explained_within_a_budget():
    import cvxpy as cp
    from sklearn.linear_model import Ridge

    past = PRIOR.sample(200)
    model = Ridge().fit(past.to_numpy(), np.outer(past.y, [0.3, -0.3]))
    forecast, weights = cp.Parameter(2), cp.Variable(2, nonneg=True)
    program = cp.Problem(cp.Maximize(forecast @ weights - cp.sum_squares(weights)), [cp.sum(weights) == 1])

    def rule(state):
        forecast.value = model.predict(state[None])[0]
        program.solve(cp.CLARABEL)
        return weights.value

    policy = sr.Policy(rule, "numpy", batched=False, labels=["cyclical", "defensive"])
    explanation = sr.Probe(policy.weight("cyclical") >= 0.75, PRIOR).explain(ess=100, budget=2500)
    assert explanation.verdict == "reached" and explanation.shift.index[0] == "y"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: sr.Probe(POLICY, PRIOR), "behaviour"),
        (lambda: sr.Probe(PROBE.G, sr.VARPrior()), "not fitted"),
        (lambda: sr.Probe(PROBE.G, PRIOR.given(x=0, y=0, z=0)), "no variable free"),
        (lambda: sr.Probe(PROBE.G, PRIOR, tau=0), "tau"),
        (lambda: sr.Probe(PROBE.G, PRIOR, tau="automatic"), "tau"),
        (lambda: PROBE.explain(sampler=sr.MALA), "call it"),
        (lambda: PROBE.explain(sampler=sr.Ensemble(bare=True, walkers=4)), "at least 8"),
        (lambda: PROBE.explain(ess=10**9), "at most"),
        (lambda: PROBE.explain(budget=10), "at least 500"),
        (lambda: PROBE.explain(seed=-1), "seed"),
        (lambda: sr.Probe(lambda states: states[:, 0].floor(), PRIOR).explain(sampler=sr.MALA()), "Ensemble"),
        (lambda: sr.Probe(lambda states: states, PRIOR).explain(), "one number for each"),
        (lambda: sr.Probe(lambda states: states[:, 0].log(), PRIOR).explain(), r"NaN at the state \(x=-"),
    ],
)
def test_bad_input_is_named(mistake, message):
    with pytest.raises(sr.InputError, match=message):
        mistake()


def test_a_limit_that_binds_counts_as_met():
    capped = sr.Policy(lambda x: x.softmax(1) * (0.15 + 0.1 * x[:, :1].clamp(-1, 0)), labels=NAMES)
    total = capped.weight(NAMES)
    for event, truth in [(total >= 0.15, 0.5), (total <= 0.15, 1), (total - 0.15 >= 0, 0.5)]:
        assert sr.Probe(event, PRIOR).explain(ess=100).probability == pytest.approx(truth, abs=0.08)


@pytest.mark.parametrize(
    ("level", "verdict"), [(0, "unreachable"), (0.055, "unreachable"), (0.05, "reached")]
)
def test_a_quantity_that_never_moves_is_near_only_its_own_value(level, verdict):
    still = sr.Policy(lambda x: 0 * x + level, labels=NAMES).weight("x")
    assert sr.Probe(still.near(0.05), PRIOR).explain(ess=100).verdict == verdict
