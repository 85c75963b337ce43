"""At rho = 0 every convex problem matches cvxpy on the same draws."""

import itertools

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import torch

import sroml as sr

HELD = pd.Series({"A": 0.3, "B": 0.1, "D": 0.25, "F": 0.35})
H = HELD.reindex(list("ABCDEF"), fill_value=0).to_numpy()
SECTORS = dict(zip("ABCDEF", "xxyyzz", strict=True))


def mean(values):
    return cp.sum(values) / values.size


def variance(w, y):
    return mean(cp.square((y - y.mean(0)) @ w))


def cvar(w, y, level):
    t = cp.Variable()
    return t + mean(cp.pos(-y @ w - t)) / (1 - level)


LOSSES = {
    "quadratic": (sr.QuadraticUtility(10), lambda w, y: 5 * mean(cp.square(y @ w)) - mean(y @ w)),
    "linear": (sr.QuadraticUtility(0), lambda w, y: -mean(y @ w)),
    "distrust": (
        sr.MeanVariance(4, kappa=0.05),
        lambda w, y: 2 * variance(w, y) - mean(y @ w) + 0.05 * cp.norm(cp.multiply(y.std(0), w)),
    ),
    "cvar": (sr.CVaR(0.937), lambda w, y: cvar(w, y, 0.937)),
    "log": (sr.LogUtility(), lambda w, y: -mean(cp.log(100 + 100 * y @ w)) + np.log(100)),
    "exponential": (sr.ExponentialUtility(8), lambda w, y: mean(cp.exp(-8 * y @ w) - 1) / 8),
    "sum": (
        0.1 * sr.CVaR(0.9) + sr.MeanVariance(2) + sr.TransactionCost(0.0003),
        lambda w, y: 0.1 * cvar(w, y, 0.9) + variance(w, y) - mean(y @ w) + 0.0003 * cp.norm1(w - H),
    ),
    "own": (
        sr.Loss(lambda w, y: (y @ w).abs() - 3 * y @ w, convex=True),
        lambda w, y: mean(cp.abs(y @ w) - 3 * y @ w),
    ),
}
SETS = {
    "capped": (sr.Simplex(0.02, 0.4), lambda w: [cp.sum(w) == 1, w >= 0.02, w <= 0.4]),
    "long_short": (sr.Budget(1) & sr.Leverage(1.3), lambda w: [cp.sum(w) == 1, cp.norm1(w) <= 1.3]),
    "managed": (
        sr.Simplex() & sr.GroupLimits(SECTORS, upper={"x": 0.45}, lower=0.2) & sr.Turnover(0.4),
        lambda w: [
            cp.sum(w) == 1,
            w >= 0,
            w[0] + w[1] <= 0.45,
            w[::2] + w[1::2] >= 0.2,
            cp.norm1(w - H) <= 0.4,
        ],
    ),
    "cash": (sr.Box(0, 0.5) & sr.Budget(upper=1), lambda w: [cp.sum(w) <= 1, w >= 0, w <= 0.5]),
    "cone": (
        sr.Simplex() & sr.Constraints(lambda w: [cp.norm(w) <= 0.5]),
        lambda w: [cp.sum(w) == 1, w >= 0, cp.norm(w) <= 0.5],
    ),
}


def optimum(objective, limits):
    return cp.Problem(cp.Minimize(1e3 * objective), limits).solve(solver=cp.CLARABEL) / 1e3


@pytest.mark.parametrize(("loss", "limits"), list(itertools.product(LOSSES, SETS)))
def test_every_loss_on_every_set(gaussian, loss, limits):
    (loss, formula), (feasible_set, constraints) = LOSSES[loss], SETS[limits]
    problem = sr.DecisionProblem(loss, feasible_set).under(gaussian)
    solution = problem.solve(holdings=HELD, draws=200)
    w = cp.Variable(6)
    best = optimum(formula(w, solution.scenarios()[0].to_numpy()), constraints(w))
    assert solution.converged and solution.algorithm == "nominal"
    assert solution.nominal_loss == pytest.approx(best, abs=2e-8)
    assert best - 1e-7 <= solution.lower_bound <= best + 2e-8
    w.value = solution.decision.to_numpy()
    assert max(np.max(limit.violation()) for limit in constraints(w)) < 1e-8

    robust = problem.robust_to(sr.Ambiguity(sr.L2Ball(), 0.02)).solve(holdings=HELD, draws=200)
    assert robust.converged and robust.worst_case_loss >= best - 2e-8
    assert robust.worst_case_loss - robust.lower_bound <= 0.005 * robust.sharpness + 1e-6


@pytest.mark.parametrize("scale", [1e-4, 1, 1e6])
@pytest.mark.parametrize("capacity", [None, 100])
def test_orders_at_any_scale(restaurant, scale, capacity):
    model = sr.Gaussian().fit(restaurant[0] * scale)
    limits = sr.Box(0, np.inf) & sr.Budget(upper=capacity * scale) if capacity else sr.Box(0, np.inf)
    solution = (
        sr.DecisionProblem(sr.Newsvendor({"stew": 2, "fish": 9, "salad": 4}, 1), limits)
        .under(model)
        .solve(draws=300)
    )
    demand, w = solution.scenarios()[0].to_numpy() / scale, cp.Variable(3)
    costs = sum(
        mean(u * cp.pos(demand[:, j] - w[j]) + cp.pos(w[j] - demand[:, j])) for j, u in enumerate([4, 9, 2])
    )
    assert solution.nominal_loss / scale == pytest.approx(
        optimum(costs, [w >= 0, cp.sum(w) <= (capacity or 1e4)]), rel=1e-6
    )


@pytest.mark.parametrize("size", [1e-3, 1, 1e5])
def test_a_decision_of_another_length_and_unknown_size(gaussian, size):
    def loss(w, y):
        return (w[0] - size * (2 + y[:, 0])) ** 2 + 5 * (w[1] - w[0] / 2) ** 2

    problem = sr.DecisionProblem(loss, sr.Box(), decisions=["first", "second"]).under(gaussian)
    solution = problem.solve()
    first = size * (2 + solution.scenarios()[0]["A"].mean())
    assert solution.decision.to_dict() == pytest.approx({"first": first, "second": first / 2}, rel=1e-4)
    assert solution.lower_bound == -np.inf and solution.converged


def test_bounds_tell_the_length_of_a_decision(gaussian):
    problem = sr.DecisionProblem(lambda w, y: ((w - 3) ** 2).sum() + y.mean(), sr.Box([0, 0], [1, 9]))
    assert problem.under(gaussian).solve().decision.tolist() == pytest.approx([1, 3], abs=1e-4)


def test_a_loss_that_is_not_convex_finds_the_tangency_portfolio(gaussian):
    problem = sr.DecisionProblem(lambda w, y: -(y @ w).mean() / (y @ w).std(), sr.Budget(1) & sr.Box(-2, 2))
    solution = problem.under(gaussian).solve()
    draws = solution.scenarios()[0]
    tangency = np.linalg.solve(draws.cov(), draws.mean())
    np.testing.assert_allclose(solution.decision, tangency / tangency.sum(), atol=1e-3)


def test_a_loss_that_branches_on_values(gaussian):
    def loss(w, y):
        returns = y @ w
        return -returns[returns < torch.quantile(returns, 0.1)].mean()

    own, built_in = (
        sr.DecisionProblem(f, sr.Simplex()).under(gaussian).solve() for f in (loss, sr.CVaR(0.9))
    )
    assert own.nominal_loss == pytest.approx(built_in.nominal_loss, rel=1e-5)


def test_unbounded_mean_variance_has_its_closed_form(gaussian):
    solution = sr.DecisionProblem(sr.MeanVariance(0.5), sr.Box()).under(gaussian).solve()
    draws = solution.scenarios()[0]
    np.testing.assert_allclose(
        solution.decision, np.linalg.solve(0.5 * draws.cov(ddof=0), draws.mean()), atol=1e-6
    )


@pytest.mark.parametrize("steepness", [1, 1e2, 1e4, 1e6])
def test_a_steep_penalty_acts_as_the_limit_that_it_stands_for(gaussian, steepness):
    loss = sr.MeanVariance(10)
    penalty = sr.Loss(lambda w, y: steepness * (w[0] - 0.1).relu(), convex=True)
    capped = sr.DecisionProblem(loss, sr.Simplex(upper={"A": 0.1})).under(gaussian).solve()
    penalised = sr.DecisionProblem(loss + penalty, sr.Simplex()).under(gaussian).solve()
    assert capped.decision["A"] == 0.1
    np.testing.assert_allclose(penalised.decision, capped.decision, atol=2e-3)


def test_a_loss_without_a_minimum_is_refused(gaussian):
    with pytest.raises(sr.InputError, match="falls without limit"):
        sr.DecisionProblem(sr.QuadraticUtility(0), sr.Budget(1)).under(gaussian).solve()


def test_a_trading_cost_is_a_loss_like_any_other(gaussian):
    costs = (
        sr.TransactionCost(2e-4),
        sr.Loss(lambda w, y: 2e-4 * (w - torch.tensor(H)).abs().sum(), convex=True),
    )
    exact, by_cuts = (
        sr.DecisionProblem(sr.MeanVariance(5) + cost, sr.Simplex()).under(gaussian).solve(holdings=HELD)
        for cost in costs
    )
    assert exact.nominal_loss == pytest.approx(by_cuts.nominal_loss, abs=1e-9)
    alone = sr.DecisionProblem(costs[0], sr.Simplex(upper=0.3)).under(gaussian).solve(holdings=HELD)
    assert alone.nominal_loss == pytest.approx(2e-4 * 0.1)


def test_high_costs_leave_holdings_exactly_alone(gaussian):
    problem = sr.DecisionProblem(sr.MeanVariance(5) + sr.TransactionCost(0.02), sr.Simplex()).under(gaussian)
    assert problem.solve(holdings=HELD).decision.tolist() == H.tolist()


@pytest.mark.parametrize(
    ("count", "minimum", "lower"), [(2, 0, 0), (3, 0.25, 0), (6, 0.15, 0), (3, 0.2, -0.5)]
)
def test_limited_positions_against_enumeration(gaussian, count, minimum, lower):
    loss, limits = sr.MeanVariance(30), sr.Simplex(lower, 0.7) & sr.MaxHoldings(count, minimum)
    solution = sr.DecisionProblem(loss, limits).under(gaussian).solve()
    sizes = solution.decision[solution.decision != 0].abs()
    assert len(sizes) <= count and sizes.min() >= minimum and solution.decision.sum() == pytest.approx(1)

    draws, w, low, high = solution.scenarios()[0], cp.Variable(6), cp.Parameter(6), cp.Parameter(6)
    value = 15 * cp.quad_form(w, draws.cov(ddof=0).to_numpy()) - draws.mean().to_numpy() @ w
    restricted, best = cp.Problem(cp.Minimize(1e3 * value), [cp.sum(w) == 1, w >= low, w <= high]), np.inf
    for signs in map(np.array, itertools.product([0, 1, -1] if lower else [0, 1], repeat=6)):
        if np.abs(signs).sum() <= count:
            low.value, high.value = (
                np.choose(signs + 1, [lower, 0, minimum]),
                np.choose(signs + 1, [-minimum, 0, 0.7]),
            )
            best = min(best, restricted.solve(solver=cp.CLARABEL) / 1e3)
    assert solution.nominal_loss == pytest.approx(best, abs=1e-8)
    assert solution.lower_bound <= best + 1e-9
    assert solution.heuristic == ("heuristic" in str(solution)) == (solution.lower_bound < best - 1e-7)


def test_limited_positions_that_must_cover_every_sector(gaussian):
    limits = sr.Simplex() & sr.MaxHoldings(3) & sr.GroupLimits(SECTORS, lower=0.05)
    problem = (
        sr.DecisionProblem(sr.CVaR(), limits).under(gaussian).robust_to(sr.Ambiguity(sr.L2Ball(), 0.002))
    )
    solution = problem.solve(draws=200)
    assert (solution.decision != 0).sum() == 3 and solution.decision.groupby(
        SECTORS
    ).sum().min() >= 0.05 - 1e-9
    assert solution.heuristic and solution.lower_bound <= solution.worst_case_loss


@pytest.mark.parametrize("name", ["cvar", "distrust", "own"])
def test_many_assets_of_which_few_are_held(name):
    stream = np.random.default_rng(0)
    table = (stream.standard_normal((400, 1)) + stream.standard_normal((400, 120))) * stream.uniform(
        0.005, 0.02, 120
    )
    loss, formula = LOSSES[name]
    solution = (
        sr.DecisionProblem(loss, sr.Simplex(upper=0.1)).under(sr.Gaussian().fit(table)).solve(draws=300)
    )
    w = cp.Variable(120)
    best = optimum(formula(w, solution.scenarios()[0].to_numpy()), [cp.sum(w) == 1, w >= 0, w <= 0.1])
    assert solution.nominal_loss == pytest.approx(best, abs=1e-7) and solution.lower_bound <= best + 1e-9


def test_returns_compound_for_a_loss_with_decisions_of_its_own(gaussian, returns):
    def miss(hedge, outcomes):
        return (outcomes[:, 0] - hedge[0] * outcomes[:, 1]) ** 2

    problem = sr.DecisionProblem(miss, sr.Box(0, 3), decisions=["hedge"]).under(gaussian.as_returns())
    plain = sr.DecisionProblem(lambda w, y: (y @ w) ** 2, sr.Box(-3, 3), portfolio=True).under(gaussian)
    assert problem.evaluate([0.5], horizon=50) == pytest.approx(
        plain.evaluate({"A": 1, "B": -0.5}, horizon=50)
    )
    result, earned = (
        problem.backtest(returns, start=returns.index[350], rebalance=50),
        (1 + returns[350:]).prod() - 1,
    )
    assert result.losses.sum() == pytest.approx((earned.A - result.decisions.hedge.iloc[0] * earned.B) ** 2)


def test_another_model_is_read_in_the_problems_own_order(gaussian, returns):
    turned = sr.Gaussian().fit(returns.iloc[:300, ::-1])
    for loss in (sr.MeanVariance(5), lambda w, y: (y @ w - y[:, 0]) ** 2):
        problem, weights = sr.DecisionProblem(loss, sr.Simplex()).under(gaussian), [0.7, 0.3, 0, 0, 0, 0]
        assert problem.evaluate(weights, model=turned) == pytest.approx(problem.evaluate(weights))


def test_a_chance_of_loss_is_minimised_without_a_gradient(gaussian):
    problem = sr.DecisionProblem(lambda w, y: 1.0 * (y @ w < -0.01), sr.Simplex()).under(gaussian)
    solution = problem.solve()
    tried = np.random.default_rng(0).dirichlet(np.full(6, 0.5), 5000)
    assert solution.nominal_loss <= (solution.scenarios()[0].to_numpy() @ tried.T < -0.01).mean(0).min()


def test_a_detached_decision_is_solved_by_differences(gaussian):
    hidden = sr.DecisionProblem(lambda w, y: (y @ w.detach()).square(), sr.Simplex()).under(gaussian).solve()
    plain = sr.DecisionProblem(lambda w, y: (y @ w).square(), sr.Simplex()).under(gaussian).solve()
    np.testing.assert_allclose(hidden.decision, plain.decision, atol=1e-3)
