"""The robust solve against closed forms, the published iterations and a longer search."""

import copy
import math

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import torch

import sroml as sr
from benchmarks.audit_search import Attack
from tests.problems import oracles

UTILITY = sr.DecisionProblem(sr.QuadraticUtility(10), sr.Simplex())
Z = torch.randn(200, 4, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


def robust(model, rho, ball=None, problem=UTILITY, **options):
    return problem.under(model).robust_to(sr.Ambiguity(ball or sr.L2Ball(), rho, **options))


def penalised(draws, penalty, risk_aversion=5):
    """Mean-variance on the simplex with a penalty: what a ball around the mean amounts to."""
    w = cp.Variable(draws.shape[1])
    loss = (
        risk_aversion / 2 * cp.quad_form(w, draws.cov(ddof=0).to_numpy())
        - draws.mean().to_numpy() @ w
        + penalty(w)
    )
    return cp.Problem(cp.Minimize(1e3 * loss), [cp.sum(w) == 1, w >= 0]).solve(
        solver=cp.CLARABEL
    ) / 1e3, w.value


@pytest.mark.parametrize("algorithm", [None, sr.Minimax()])
@pytest.mark.parametrize("kappa", [0.01, 0.25, 10])
def test_ellipsoid_is_the_robust_allocation(gaussian, returns, kappa, algorithm):
    omega = returns.cov() / 2 + np.diag(returns.var()) / 2
    problem = sr.DecisionProblem(sr.MeanVariance(5), sr.Simplex())
    solution = robust(
        gaussian, kappa, sr.Ellipsoid(omega.iloc[::-1, ::-1]), problem, parameters="mean"
    ).solve(algorithm=algorithm)
    best, weights = penalised(
        solution.scenarios()[0], lambda w: kappa * cp.norm(np.linalg.cholesky(omega).T @ w)
    )
    np.testing.assert_allclose(solution.decision, weights, atol=2e-4)
    assert solution.worst_case_loss == pytest.approx(best, abs=1e-5 * solution.sharpness)
    assert solution.lower_bound <= best + 1e-9


@pytest.mark.parametrize("p", [1, 1.5, 2, 4, math.inf])
def test_a_p_ball_around_the_mean_is_a_dual_norm_penalty(gaussian, p):
    problem = sr.DecisionProblem(sr.MeanVariance(5), sr.Simplex())
    solution = robust(gaussian, 0.001, sr.LpBall(p), problem, parameters=["mean"]).solve()
    dual = {1: "inf", math.inf: 1}.get(p) or p / (p - 1)
    best, _ = penalised(solution.scenarios()[0], lambda w: 0.001 * cp.norm(w, dual))
    assert (
        solution.lower_bound - 1e-9
        <= best
        <= solution.worst_case_loss + 1e-9
        <= best + 0.005 * solution.sharpness
    )
    assert torch.equal(solution.worst_model.parameters["factor"], gaussian.parameters["factor"])


def test_relative_ball_scales_with_each_mean(gaussian):
    problem = sr.DecisionProblem(sr.MeanVariance(5), sr.Simplex())
    solution = robust(gaussian, 0.5, sr.RelativeBall(), problem, parameters="mean").solve()
    draws = solution.scenarios()[0]
    best, _ = penalised(draws, lambda w: 0.5 * cp.norm(cp.multiply(draws.mean().to_numpy(), w)))
    assert solution.worst_case_loss == pytest.approx(best, abs=1e-3 * solution.sharpness)


@pytest.mark.parametrize("which", ["gaussian", "network"])
@pytest.mark.parametrize("rho", [0.01, 0.3])
def test_outcome_ball_means_the_same_for_every_generator(request, returns, which, rho):
    """A linear loss is hurt most by moving means, each in proportion to its weight and variance."""
    problem = sr.DecisionProblem(sr.QuadraticUtility(0), sr.Simplex(upper=0.3))
    solution = robust(request.getfixturevalue(which), rho, sr.OutcomeBall(), problem).solve(returns)
    spread = solution.scenarios()[0].std(ddof=0)
    assert solution.sharpness == pytest.approx(
        rho * 6**0.5 * np.linalg.norm(spread * solution.decision), rel=0.005
    )
    assert rho * 0.999 < solution.outcome_distance <= rho


BALLS = [sr.L2Ball(), sr.LpBall(1), sr.LpBall(3), sr.LpBall(math.inf), sr.RelativeBall(), sr.OutcomeBall()]


@pytest.mark.parametrize("ball", BALLS, ids=repr)
@pytest.mark.parametrize("loss", [sr.QuadraticUtility(10), sr.CVaR(0.9)], ids=repr)
def test_contract_of_every_ball(network, returns, ball, loss):
    problem = robust(network, 0.1, ball, sr.DecisionProblem(loss, sr.Simplex()))
    solution = problem.solve(returns, draws=Z)
    move = solution.worst_model.theta - network.theta
    if isinstance(ball, sr.OutcomeBall):
        assert solution.outcome_distance <= 0.1
    else:
        move = move / network.theta if isinstance(ball, sr.RelativeBall) else move
        assert move.norm(getattr(ball, "p", 2)) <= 0.1 * (1 + 1e-9)
    assert solution.converged and solution.sharpness > 0
    assert problem.evaluate(solution.decision, returns, draws=Z) == pytest.approx(solution.nominal_loss)
    assert problem.evaluate(solution.decision, returns, draws=Z, model=solution.worst_model) == pytest.approx(
        solution.worst_case_loss
    )
    assert 0 <= solution.worst_case_loss - solution.lower_bound <= 0.005 * solution.sharpness


@pytest.mark.parametrize("name", ["FilteredBootstrap", "EnergyLSTM"])
@pytest.mark.parametrize("horizon", [1, 3])
def test_fitted_generators_give_their_worst_model(returns, name, horizon):
    problem = robust(getattr(sr, name)().fit(returns.iloc[:300]), 0.1, sr.OutcomeBall())
    options = {"draws": 100, "horizon": horizon}
    solution = problem.solve(returns, **options)
    assert problem.evaluate(
        solution.decision, returns, model=solution.worst_model, **options
    ) == pytest.approx(solution.worst_case_loss)
    assert solution.converged and solution.outcome_distance == pytest.approx(0.1, rel=1e-3)


def test_a_horizon_compounds_returns(gaussian):
    solution = UTILITY.under(gaussian).solve(horizon=5, draws=4000)
    expected = (1 + gaussian.training.mean()) ** 5 - 1
    np.testing.assert_allclose(solution.scenarios()[0].mean(), expected, atol=2e-5)


@pytest.mark.parametrize("rho", [0.3, 1.5])
def test_a_longer_search_finds_no_worse_generator(network, returns, rho):
    problem = robust(network, rho)
    for solution in problem.backtest(returns, start=returns.index[-2], draws=Z).solutions:
        worst = oracles.long_ascent(
            network, solution.context[0], Z, problem.loss, solution.decision, rho, 16, 80
        )
        assert worst - solution.lower_bound <= 0.02 * (worst - solution.nominal_loss)


def test_rho_chooses_the_algorithm(network, returns):
    threshold = robust(network, 0.3).solve(returns, draws=Z).threshold
    solutions = [robust(network, rho).solve(returns, draws=Z) for rho in (0, threshold / 2, threshold * 2)]
    assert [solution.algorithm for solution in solutions] == ["nominal", "first_order", "minimax"]
    assert [solution.threshold for solution in solutions[1:]] == pytest.approx([threshold] * 2)
    minimax = robust(network, threshold / 2).solve(returns, draws=Z, algorithm=sr.Minimax())
    assert solutions[1].worst_case_loss == pytest.approx(
        minimax.worst_case_loss, abs=0.005 * minimax.sharpness
    )


def test_first_order_at_a_large_radius_says_that_it_failed(network, returns):
    with pytest.warns(sr.ConvergenceWarning, match="let rho choose"):
        solution = robust(network, 2).solve(returns, draws=Z, algorithm=sr.FirstOrder())
    assert not solution.converged and "NOT converged" in str(solution)
    assert (
        solution.lower_bound
        <= robust(network, 2).solve(returns, draws=Z).worst_case_loss
        <= solution.worst_case_loss
    )


@pytest.mark.filterwarnings("ignore::sroml.core.errors.ConvergenceWarning")
@pytest.mark.parametrize("p", [2, 3])
def test_algorithm_1_to_the_letter(network, returns, p):
    x = torch.tensor(returns.to_numpy()[-5:])
    expected = oracles.algorithm_1(
        copy.deepcopy(network.module), Z, x, oracles.quadratic_utility, 0.05, p, 40, 2.0
    )
    solution = robust(network, 0.05, sr.LpBall(p)).solve(
        returns, draws=Z, algorithm=sr.FirstOrder(steps=40, decision_step=2.0)
    )
    np.testing.assert_allclose(solution.decision, expected, atol=1e-9)
    assert np.ptp(expected.numpy()) > 0.1


@pytest.mark.filterwarnings("ignore::sroml.core.errors.ConvergenceWarning")
def test_algorithm_2_to_the_letter(network, returns):
    x = torch.tensor(returns.to_numpy()[-5:])
    expected = oracles.algorithm_2(
        copy.deepcopy(network.module), Z, x, oracles.quadratic_utility, 0.3, 60, 1.0, 0.8
    )
    algorithm = sr.Minimax(steps=60, decision_step=1.0, adversary_step=0.8)
    np.testing.assert_allclose(
        robust(network, 0.3).solve(returns, draws=Z, algorithm=algorithm).decision, expected, atol=1e-9
    )


@pytest.mark.parametrize("p", [1, 1.5, 3])
def test_projection_onto_a_p_ball(p):
    from sroml.problems.geometry import Geometry

    point, nearest = np.array([0.9, -0.5, 0.1, 0.0]), cp.Variable(4)
    cp.Problem(cp.Minimize(cp.sum_squares(nearest - point)), [cp.norm(nearest, p) <= 0.6]).solve(
        solver=cp.CLARABEL
    )
    np.testing.assert_allclose(
        Geometry(p, 0.6).project(None, torch.tensor(point)[None])[0], nearest.value, atol=1e-4
    )


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_scale_of_a_loss_changes_nothing(network, returns, scale):
    scaled = sr.DecisionProblem(scale * sr.QuadraticUtility(10), sr.Simplex())
    one, other = (
        robust(network, 0.3, problem=problem).solve(returns, draws=Z) for problem in (UTILITY, scaled)
    )
    np.testing.assert_allclose(other.decision, one.decision, atol=1e-6)


def test_orders_that_are_robust_scale_with_demand(restaurant):
    def orders(scale):
        problem = sr.DecisionProblem(sr.Newsvendor(4, 1), sr.Box(0, None) & sr.Budget(upper=130 * scale))
        return robust(sr.Gaussian().fit(restaurant[0] * scale), 0.2, sr.OutcomeBall(), problem).solve(
            draws=300
        )

    small, large = orders(1), orders(1e4)
    assert large.worst_case_loss / 1e4 == pytest.approx(small.worst_case_loss, abs=0.005 * small.sharpness)


def test_a_large_module_converges():
    class Wide(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(
                torch.nn.Linear(4, 310),
                torch.nn.Tanh(),
                torch.nn.Linear(310, 310),
                torch.nn.Tanh(),
                torch.nn.Linear(310, 6),
            )

        def forward(self, z, x):
            return 0.1 * self.layers(z)

    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = sr.GenerativeModel(Wide(), 4)
    solution = robust(model, 0.1).solve(draws=Z[:100])
    assert len(model.theta) > 99_000 and solution.converged
    assert isinstance(solution.decision.index, pd.RangeIndex)


def test_an_adversary_that_starts_on_a_saddle():
    class Product(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.pair = torch.nn.Parameter(torch.zeros(2))

        def forward(self, z, x):
            return 0.01 * z + self.pair[0] * self.pair[1]

    problem = sr.DecisionProblem(sr.MeanVariance(5), sr.Simplex())
    solution = robust(sr.GenerativeModel(Product(), 3), 0.1, problem=problem).solve()
    assert solution.sharpness == pytest.approx(0.1**2 / 2, rel=1e-3)


def test_a_convex_loss_need_not_be_declared(gaussian):
    declared, silent = (
        robust(
            gaussian,
            0.05,
            sr.OutcomeBall(),
            sr.DecisionProblem(sr.Loss(lambda w, y: (y @ w) ** 2, convex=convex), sr.Simplex()),
        ).solve()
        for convex in (True, False)
    )
    assert silent.converged
    assert silent.worst_case_loss == pytest.approx(declared.worst_case_loss, abs=0.005 * declared.sharpness)


class Hinges(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.ReLU(), torch.nn.Linear(8, 4))

    def forward(self, z, x):
        return 0.06 * self.layers(z)


def hinges(seed):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return sr.GenerativeModel(Hinges(), 3)


@pytest.mark.parametrize("seed", range(3))
def test_no_vertex_of_a_1_norm_ball_is_worse(seed):
    problem = robust(model := hinges(seed), 1.0, sr.LpBall(1), sr.DecisionProblem(sr.CVaR(), sr.Simplex()))
    solution = problem.solve(draws=Z[:, :3])
    weights, vertices = torch.tensor(solution.decision.to_numpy()), torch.eye(68, dtype=torch.float64)
    attack = Attack(model.module, lambda y: (-y @ weights).topk(10).values.mean(-1), Z[:, :3])
    worst = attack.values(torch.cat([vertices, -vertices])).max().item()
    assert solution.converged and worst <= solution.worst_case_loss + 1e-12


def test_a_network_is_pushed_as_far_as_by_adam_and_stays_in_the_outcome_ball():
    problem = robust(model := hinges(1), 0.2, sr.OutcomeBall(), sr.DecisionProblem(sr.CVaR(), sr.Simplex()))
    solution = problem.solve()
    weights = torch.tensor(solution.decision.to_numpy())
    with torch.random.fork_rng():
        torch.manual_seed(0)
        attack = Attack(
            model.module,
            lambda y: (-y @ weights).topk(y.shape[1] // 20).values.mean(-1),
            model.noise(1000).values,
        )
        worst = attack.worst(None, 0.2, gradients=True)
    assert solution.converged and worst <= solution.worst_case_loss + 0.01 * solution.sharpness
    assert attack.size(None, (solution.worst_model.theta - model.theta)[None]) <= 0.2 * 1.01


def test_a_solution_says_why_it_stopped(network, returns):
    problem = robust(network, 0.3)
    solved = problem.solve(returns, draws=Z)
    assert solved.status == "converged" and f"after {solved.iterations} steps" in str(solved)
    for algorithm in sr.ProximalBundle(steps=2), sr.Minimax(2, decision_step=0.1, adversary_step=0.1):
        with pytest.warns(sr.ConvergenceWarning, match="iteration limit"):
            stopped = problem.solve(returns, draws=Z, algorithm=algorithm)
        assert (stopped.status, stopped.iterations) == ("iteration limit", 2)
