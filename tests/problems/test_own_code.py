"""Users' losses and modules whose gradients or declarations mislead."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import logsumexp
from scipy.stats import norm

import sroml as sr


def demand(*means, spread=20):
    values = np.random.default_rng(0).normal(means, spread, (500, len(means)))
    return sr.Gaussian(kind="values").fit(pd.DataFrame(values))


def least_on_a_grid(cost, draws, top):
    """For a loss that is a sum over products, each product's best whole order."""
    draws = torch.tensor(draws.to_numpy())
    orders = torch.arange(top + 1.0, dtype=torch.float64)[:, None]
    return sum(min(cost(order, column[:, None]).mean().item() for order in orders) for column in draws.T)


def shortage_in_numpy(order, sold):
    return order.sum() + torch.tensor(
        5 * np.maximum(sold.detach().numpy() - order.detach().numpy(), 0).sum(1)
    )


@pytest.mark.parametrize("rho", [0, 0.2])
def test_a_part_in_numpy_is_solved_as_if_in_torch(rho):
    losses = shortage_in_numpy, lambda order, sold: order.sum() + 5 * (sold - order).relu().sum(1)
    hidden, plain = (
        sr.DecisionProblem(sr.Loss(loss, convex=True), sr.Box(0, 200))
        .under(demand(100, 60))
        .robust_to(sr.Ambiguity(sr.OutcomeBall(), rho))
        .solve(draws=200)
        for loss in losses
    )
    assert hidden.worst_case_loss == pytest.approx(plain.worst_case_loss, rel=2e-3)
    assert hidden.converged and hidden.lower_bound <= plain.worst_case_loss


STEPS = {
    "discount": lambda q, y: (torch.where(q >= 120, 0.8 * q, q) - 2 * torch.minimum(q, y)).sum(1),
    "narrow discount": lambda q, y: (torch.where(q >= 151, 0.72 * q, q) - 2 * torch.minimum(q, y)).sum(1),
    "trucks": lambda q, y: (y - q).abs().sum(1) + 10 * torch.ceil(q / 47).sum(),
    "set-up": lambda q, y: (y - q).abs().sum(1) + 70 * (q > 0).sum(),
}


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize(("top", "convex"), [(300, False), (None, True)])
def test_steps_in_a_loss_against_a_grid(name, top, convex):
    problem = sr.DecisionProblem(sr.Loss(STEPS[name], convex), sr.Box(0, top)).under(demand(100, 60, 140))
    solution = problem.solve(draws=200)
    best = least_on_a_grid(STEPS[name], solution.scenarios()[0], 250)
    assert solution.converged and solution.lower_bound == -np.inf
    assert best - 0.1 <= solution.nominal_loss <= best + 1e-3


def test_set_up_costs_under_a_capacity_against_enumeration():
    model, limits = demand(100, 60, 140, 80), sr.Box(0, None) & sr.Budget(upper=230)
    base, set_up = sr.Newsvendor([3, 4, 2, 3], 1), torch.tensor([120.0, 90, 60, 150]).double()
    solution = (
        sr.DecisionProblem(base + (lambda q, y: set_up @ (q > 0).double()), limits)
        .under(model)
        .solve(draws=200)
    )
    best = min(
        sr.DecisionProblem(base, limits & sr.Box(0, 230 * opened)).under(model).solve(draws=200).nominal_loss
        + set_up.numpy() @ opened
        for opened in map(np.array, itertools.product([0, 1], repeat=4))
    )
    assert solution.nominal_loss == pytest.approx(best, rel=1e-4)


def test_a_robust_order_takes_the_discount():
    problem = sr.DecisionProblem(STEPS["discount"], sr.Box(0, 300)).under(demand(100))
    problem = problem.robust_to(sr.Ambiguity(sr.L2Ball(), 3, parameters="mean"))
    solution = problem.solve(draws=200)
    best = least_on_a_grid(STEPS["discount"], solution.scenarios()[0] - 3, 250)  # less demand is always worse
    assert solution.decision[0] == pytest.approx(120) and solution.worst_case_loss == pytest.approx(best)


@pytest.mark.parametrize("met", [lambda slack: torch.sigmoid(slack / 2), lambda slack: 1.0 * (slack > 0)])
def test_a_service_level_is_not_given_up(met):
    def cost(staff, calls):
        return staff.sum() + 1e5 * (0.9 - met((staff - calls).amin(1)).mean()).relu()

    solution = sr.DecisionProblem(cost, sr.Box(0, 1000)).under(demand(500, 500, 500, spread=50)).solve()
    assert solution.nominal_loss == pytest.approx(3 * (500 + 50 * norm.ppf(0.9 ** (1 / 3))), rel=0.01)


def test_the_lowest_of_many_basins():
    def rastrigin(w, y):
        turned = torch.stack([0.8 * w[0] + 0.6 * w[1], 0.6 * w[0] - 0.8 * w[1]]) - w.new_tensor([2.3, -3.1])
        return (turned**2 - 10 * torch.cos(2 * torch.pi * turned) + 10).sum() + 0 * y.mean()

    solution = sr.DecisionProblem(rastrigin, sr.Box(-6, 6)).under(demand(0, 0)).solve(draws=2)
    assert solution.nominal_loss == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize("aversion", [300, 1000, 5000])
def test_a_loss_that_spans_many_orders_of_magnitude(aversion):
    table = np.random.default_rng(0).normal(0.005, [0.02, 0.04, 0.06, 0.03], (500, 4))
    solution = (
        sr.DecisionProblem(sr.ExponentialUtility(aversion), sr.Simplex())
        .under(sr.Gaussian().fit(table))
        .solve()
    )
    draws = solution.scenarios()[0].to_numpy()
    best = minimize(
        lambda w: logsumexp(-aversion * draws @ w),
        np.full(4, 0.25),
        method="SLSQP",
        bounds=[(0, 1)] * 4,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        tol=1e-12,
    )
    least = np.expm1(best.fun - np.log(len(draws))) / aversion
    assert solution.converged and solution.nominal_loss == pytest.approx(least, rel=1e-3)
    assert solution.lower_bound <= least * (1 + 1e-6)


class Counts(torch.nn.Module):
    def __init__(self, size=1):
        super().__init__()
        self.mean = torch.nn.Parameter(torch.full((size,), 20.3))

    def forward(self, z, x):
        return (self.mean + 5 * z).round()


def test_a_generator_that_rounds_has_its_worst_case():
    model = sr.GenerativeModel(Counts(), 1, kind="values")
    problem = sr.DecisionProblem(sr.Newsvendor(9, 1), sr.Box(0, None)).under(model)
    solution = problem.robust_to(sr.Ambiguity(sr.L2Ball(), 1.5)).solve()
    worst = max(
        problem.evaluate(solution.decision, model=model.with_parameters(model.theta + shift))
        for shift in np.linspace(-1.5, 1.5, 13)
    )
    assert solution.sharpness > 0.2 and solution.worst_case_loss == pytest.approx(
        worst, abs=0.01 * solution.sharpness
    )


def test_too_many_parameters_to_search_without_gradients():
    problem = sr.DecisionProblem(sr.Newsvendor(9, 1), sr.Box(0, None)).under(
        sr.GenerativeModel(Counts(400), 1, kind="values")
    )
    with pytest.raises(sr.InputError, match=r"rounding.*300 parameters, not 400"):
        problem.robust_to(sr.Ambiguity(sr.L2Ball(), 1)).solve(draws=100)


@pytest.mark.parametrize(
    "draws", [torch.linspace(50, 150, 101), 0.01 * torch.linspace(-2, 2, 101), torch.linspace(0, 1, 500)]
)
def test_draws_that_are_no_standard_normal_noise_are_refused(draws):
    with pytest.raises(sr.InputError, match="standard normal"):
        sr.DecisionProblem(sr.Newsvendor(3, 1), sr.Box(0, None)).under(demand(100)).solve(
            draws=draws[:, None]
        )


@pytest.mark.parametrize("bounds", [{"Steak": 90}, {"beef": 90}, {"Steak": 90, "fishh": 30}])
def test_a_mistyped_bound_is_not_taken_for_a_decision(bounds):
    model = sr.Gaussian(kind="values").fit(pd.DataFrame(np.eye(3, 2), columns=["steak", "fish"]))
    with pytest.raises(sr.InputError, match="Correct the labels"):
        sr.DecisionProblem(lambda q, y: (y - q).abs().sum(1), sr.Box(0, bounds)).under(model).solve()


def test_single_precision_inside_a_loss_keeps_its_gradient_and_bound(gaussian):
    single, double = (
        sr.DecisionProblem(sr.Loss(loss, convex=True), sr.Simplex()).under(gaussian).solve()
        for loss in (lambda w, y: (y @ w).float().square(), lambda w, y: (y @ w).square())
    )
    assert single.lower_bound == pytest.approx(double.nominal_loss, rel=1e-4)
