"""Bad input gets an error that names its cause; odd input gets the right answer; nothing is disturbed."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import sroml as sr

UTILITY = sr.DecisionProblem(sr.QuadraticUtility(10), sr.Simplex())


def with_value(returns, value):
    return returns.mask((returns.index == "2020-03-02")[:, None] & (returns.columns == "C"), value)


def own(loss, model):
    return sr.DecisionProblem(loss, sr.Simplex()).under(model).solve()


class Detached(torch.nn.Linear):
    def __init__(self):
        super().__init__(6, 6)

    def forward(self, noise, context):
        return 0.01 * super().forward(noise).detach()


BAD = {
    "NaN in column 'C' at 2020-03-02": lambda p, r: p.solve(with_value(r, np.nan)),
    "infinity in column 'C' at 2020-03-02": lambda p, r: p.solve(with_value(r, np.inf)),
    "in column 'C' at 2020-03-02": lambda p, r: p.backtest(with_value(r, np.nan), start=r.index[-5]),
    "prices or percentages": lambda p, r: p.solve(100 * (1 + r).cumprod()),
    "training data.*percentages": lambda p, r: p.under(sr.Gaussian().fit(100 * r)).solve(),
    "looks like prices": lambda p, r: p.solve(r.assign(A=50.0)),
    "unknown labels 'Z'": lambda p, r: p.solve(r.rename(columns={"A": "Z"})),
    "holdings has unknown labels": lambda p, r: p.solve(holdings={"Z": 1}),
    "Give weights": lambda p, r: p.solve(holdings={"A": 60, "B": 40}),
    "duplicates among the columns": lambda p, r: p.solve(r.rename(columns={"A": "B"})),
    "duplicates among the dates": lambda p, r: p.solve(pd.concat([r, r.tail(1)])),
    "rho must be at least 0": lambda p, r: sr.Ambiguity(sr.L2Ball(), -0.1),
    "p must be at least 1": lambda p, r: sr.LpBall(0.5),
    "call it": lambda p, r: sr.Ambiguity(sr.L2Ball, 0.1),
    "unknown labels 'bias'": lambda p, r: p.robust_to(sr.Ambiguity(sr.L2Ball(), 1, ["bias"])).solve(),
    "42 numbers may move": lambda p, r: p.robust_to(sr.Ambiguity(sr.Ellipsoid(r.cov()), 1)).solve(),
    "has no generator": lambda p, r: UTILITY.solve(r),
    "not fitted": lambda p, r: p.under(sr.Gaussian()).solve(r),
    "no ball": lambda p, r: p.calibrate(r, start=r.index[-5]),
    "together": lambda p, r: sr.Minimax(steps=10, decision_step=0.1),
    r"shape \(count, 6\)": lambda p, r: p.solve(draws=torch.zeros(10, 2)),
    "limit is": lambda p, r: p.solve(draws=10**9),
    "NaN or infinite": lambda p, r: own(lambda w, y: (y @ w).log(), p.model),
    r"returned shape \(1000, 6\)": lambda p, r: own(lambda w, y: y * w, p.model),
    "returned a float": lambda p, r: own(lambda w, y: (y @ w).mean().item(), p.model),
    "with float64 constants": lambda p, r: own(lambda w, y: w @ torch.eye(6) @ w, p.model),
    "goes by position": lambda p, r: (
        sr.DecisionProblem(sr.CVaR(), sr.Simplex() & sr.Constraints(lambda w: [w["A"] >= 0.1]))
        .under(p.model)
        .solve()
    ),
    "no gradient in its parameters": lambda p, r: (
        p.under(sr.GenerativeModel(Detached(), 6)).robust_to(sr.Ambiguity(sr.L2Ball(), 0.1)).solve()
    ),
    "'Jul 13, 2021', which may not be oldest first": lambda p, r: p.backtest(
        r.rename(index="{:%b %d, %Y}".format)[::-1], start="Jul 01, 2021"
    ),
    "covariates have no dates": lambda p, r: sr.Gaussian().fit(r[::-1], np.arange(400.0)),
    "add up to 100": lambda p, r: sr.EqualWeight().backtest(r, start=r.index[9], holdings={"A": 100}),
    "has none": lambda p, r: p.at(r),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input(gaussian, returns, message):
    with pytest.raises(sr.InputError, match=message):
        BAD[message](UTILITY.under(gaussian), returns)


ODD = {
    "one asset": lambda r: r[["A"]],
    "a constant column": lambda r: r.assign(A=0.0001),
    "all constant": lambda r: 0 * r,
    "duplicate columns": lambda r: r.assign(B=r["A"]),
    "more assets than dates": lambda r: r.iloc[:4],
    "float32": lambda r: r.astype("float32"),
    "a time zone": lambda r: r.tz_localize("Asia/Tokyo"),
    "unsorted": lambda r: r.iloc[::-1],
    "an array": lambda r: r.to_numpy(),
    "tiny": lambda r: r * 1e-6,
}


@pytest.mark.parametrize("name", ODD)
@pytest.mark.parametrize("ball", [sr.L2Ball(), sr.OutcomeBall(), sr.RelativeBall()], ids=repr)
@pytest.mark.parametrize("loss", [sr.MeanVariance(5, 0.1), sr.CVaR(0.9)], ids=repr)
def test_odd_input(returns, name, ball, loss):
    table = ODD[name](returns)
    problem = (
        sr.DecisionProblem(loss, sr.Simplex())
        .under(sr.Gaussian().fit(table))
        .robust_to(sr.Ambiguity(ball, 0.05))
    )
    solution = problem.solve(table, draws=100)
    assert solution.converged and solution.decision.min() >= 0 and solution.decision.sum() == pytest.approx(1)
    attained = problem.evaluate(solution.decision, model=solution.worst_model, draws=100)
    assert attained == pytest.approx(solution.worst_case_loss, rel=1e-9, abs=1e-18)


problems = st.builds(
    sr.DecisionProblem,
    st.sampled_from([sr.QuadraticUtility(10), sr.MeanVariance(2, 0.1), sr.CVaR(0.8), sr.LogUtility()]),
    st.sampled_from([sr.Simplex(0.05, 0.4), sr.Budget(1) & sr.Leverage(1.5), sr.Simplex(upper={"A": 0.1})]),
)
balls = st.sampled_from([sr.L2Ball(), sr.LpBall(1), sr.LpBall(3), sr.RelativeBall(), sr.OutcomeBall()])


@given(problems, balls, st.floats(-4, 0), st.integers(0, 99))
def test_the_worst_case_is_ordered_and_grows_with_rho(gaussian, problem, ball, power, seed):
    problem = problem.under(gaussian)
    small, large = (
        problem.robust_to(sr.Ambiguity(ball, rho * 10**power)).solve(draws=100, seed=seed) for rho in (1, 1.5)
    )
    assert max(small.nominal_loss, small.lower_bound) <= small.worst_case_loss
    assert small.lower_bound <= large.worst_case_loss
    region = problem.feasible_set.region(gaussian.labels)
    assert (small.decision >= region.lower).all() and (small.decision <= region.upper).all()
    assert small.decision.sum() == pytest.approx(1, abs=1e-9) and small.decision.abs().sum() <= 1.5 + 1e-9


@given(problems, st.permutations("ABCDEF"))
def test_shuffled_labels_change_nothing(returns, problem, order):
    problem = problem.robust_to(sr.Ambiguity(sr.L2Ball(), 0.002))
    one, other = (
        problem.under(sr.Gaussian().fit(table)).solve(returns, draws=100)
        for table in (returns, returns[order])
    )
    np.testing.assert_allclose(other.decision[returns.columns], one.decision, atol=1e-5)


def test_nothing_is_disturbed_and_threads_agree(network, returns):
    problem, copy = UTILITY.under(network).robust_to(sr.Ambiguity(sr.L2Ball(), 0.3)), returns.copy()
    before = torch.get_rng_state(), np.random.get_state()[1].copy(), network.theta
    with torch.no_grad():
        alone = problem.solve(returns, draws=50)
    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(lambda _: problem.solve(returns, draws=50), range(2)))
    assert all(solution.decision.equals(alone.decision) for solution in together)
    assert all(
        map(
            np.array_equal,
            before,
            (torch.get_rng_state(), np.random.get_state()[1], network.theta),
            strict=True,
        )
    )
    assert returns.equals(copy)


def test_an_interrupt_leaves_the_problem_usable(gaussian):
    calls = []

    def loss(w, y):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return (y @ w).square()

    problem = sr.DecisionProblem(loss, sr.Simplex()).under(gaussian)
    with pytest.raises(KeyboardInterrupt):
        problem.solve()
    assert torch.is_grad_enabled() and problem.solve().converged


def test_inference_mode_changes_nothing(gaussian):
    problem = UTILITY.under(gaussian).robust_to(sr.Ambiguity(sr.OutcomeBall(), 0.05))
    with torch.inference_mode():
        inside = problem.solve()
    assert inside.worst_case_loss == problem.solve().worst_case_loss


@pytest.mark.parametrize("stamp", ["{:%Y-%m-%d}".format, pd.Timestamp.date, lambda day: int(f"{day:%Y%m%d}")])
def test_dates_in_other_forms_are_put_oldest_first(returns, stamp):
    newest_first = returns.rename(index=stamp)[::-1]
    found, expected = (UTILITY.under(sr.FilteredBootstrap().fit(x)).solve(x) for x in (newest_first, returns))
    assert found.decision.equals(expected.decision)


def test_a_loss_class_is_not_taken_to_be_convex_nor_to_have_the_right_shape(gaussian):
    class EachDraw(sr.BaseLoss):
        def value(self, decision, outcomes):
            return -outcomes.portfolio(decision)

    assert not EachDraw().is_convex
    with pytest.raises(sr.InputError, match="one number for each decision"):
        own(EachDraw(), gaussian)
