"""What can be read from a solution."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import norm

import sroml as sr


@pytest.fixture(scope="module")
def solution(gaussian):
    problem = sr.DecisionProblem(sr.MeanVariance(8) + sr.TransactionCost(0.0001), sr.Simplex(upper=0.5))
    return (
        problem.under(gaussian)
        .robust_to(sr.Ambiguity(sr.OutcomeBall(), 0.1))
        .solve(holdings={"A": 0.5, "F": 0.3})
    )


def test_worst_changes_match_the_worst_models_draws(solution):
    draws, table = solution.worst_model.sample(draws=200_000), solution.worst_changes()
    np.testing.assert_allclose(table["worst_mean"], draws.mean(), atol=2e-4)
    np.testing.assert_allclose(table["worst_volatility"], draws.std(), rtol=0.01)
    np.testing.assert_allclose(table["worst_correlation"], (draws.corr().sum() - 1) / 5, atol=0.01)
    assert (table["worst_mean"] - table["mean"]) @ solution.decision < 0


def test_trades_reach_the_target_without_overspending(solution):
    prices = pd.Series([50.0, 13.7, 220, 8.1, 99, 31, 5], list("FEDCBAZ"))
    orders = solution.trades(1e6, prices)
    wanted = 1e6 * (solution.decision - pd.Series({"A": 0.5, "F": 0.3}).reindex(orders.index, fill_value=0))
    assert ((orders["amount"] <= wanted + 1e-3) & (orders["amount"] > wanted - orders["price"])).all()
    assert (orders["shares"] % 1 == 0).all()
    np.testing.assert_allclose(solution.trades(1e6, prices, fractional=True)["amount"], wanted)
    np.testing.assert_allclose(orders["cost"], 1e-4 * orders["amount"].abs())
    with pytest.raises(sr.InputError, match="no positive price for 'F'"):
        solution.trades(1e6, prices.drop("F"))


def test_stability_sees_noisy_draws(gaussian):
    quadratic, tail = (
        sr.DecisionProblem(loss, sr.Simplex()).under(gaussian) for loss in (sr.MeanVariance(8), sr.CVaR())
    )
    assert quadratic.solve().stability() < 1e-6
    assert tail.solve(draws=40).stability() > 2 * tail.solve(draws=8000).stability() > 0


def test_the_path_trades_nominal_loss_for_safety(solution):
    path = list(solution.path().values())
    assert np.all(np.diff([step.worst_case_loss for step in path]) > 0)
    assert path[0].nominal_loss < solution.nominal_loss < path[-1].nominal_loss


def test_text_plot_and_report(solution, tmp_path):
    assert f"{solution.worst_case_loss:.6g}" in str(solution) and len(str(solution).splitlines()) < 15
    assert len(solution.plot().axes) == 4 and len(solution.plot("decision").axes) == 1
    assert f"{solution.worst_case_loss:.4g}" in solution.report(tmp_path / "page.html").read_text()
    assert sr.compare({"it": solution}).loc["sharpness", "it"] == solution.sharpness


def test_orders_have_a_report_too(restaurant, tmp_path):
    demand = restaurant[0].rename(columns={"fish": "<b>A&B</b>", "stew": "$x_1$"})
    solution = (
        sr.DecisionProblem(sr.Newsvendor(3, 1), sr.Box(0, 200)).under(sr.Gaussian().fit(demand)).solve()
    )
    page = solution.report(tmp_path / "page.html").read_text()
    assert "&lt;b&gt;A&amp;B" in page and "<b>A&B" not in page
    with pytest.raises(sr.InputError, match="portfolio=True"):
        solution.trades(1, 1)


def test_certificates_cover_the_truth(gaussian, returns):
    """The truth is the worst mean in the ball, where the bounds have the least room."""
    covariance = gaussian.training.cov(ddof=0)
    ambiguity = sr.Ambiguity(sr.Ellipsoid(covariance), 0.05, parameters="mean")
    problem = sr.DecisionProblem(sr.MeanVariance(5), sr.Simplex()).under(gaussian).robust_to(ambiguity)
    factor, mean = gaussian.parameters["factor"].numpy(), gaussian.parameters["mean"].numpy()
    covered = []
    for seed in range(150):
        solution = problem.solve(draws=50, seed=seed)
        w = solution.decision.to_numpy()
        truth = 2.5 * np.sum((w @ factor) ** 2) - mean @ w + 0.05 * np.sqrt(w @ covariance @ w)
        certificate = solution.certificate(0.2)
        covered.append(
            [truth <= bound for bound in (certificate.bound, certificate.fresh_bound, certificate.empirical)]
        )
    theorem, fresh, no_margin = np.mean(covered, axis=0)
    assert theorem == 1 and 0.8 - 2 * (0.16 / 150) ** 0.5 <= fresh < 0.95
    assert no_margin < 0.65


def test_a_fresh_bound_covers_a_loss_with_rare_large_values():
    model = sr.Gaussian(kind="values").fit(np.random.default_rng(1).normal(50, 5, (300, 1)))
    mean, spread = model.training[0].mean(), model.training[0].std()
    problem, covered = sr.DecisionProblem(sr.Newsvendor(499, 1), sr.Box(0, 300)).under(model), []
    for seed in range(80):
        solution = problem.solve(draws=300, seed=seed)
        z = (solution.decision[0] - mean) / spread
        covered.append(
            solution.certificate().fresh_bound >= spread * (500 * (norm.pdf(z) - z * norm.sf(z)) + z)
        )
    assert np.mean(covered) >= 0.95 - 2 * (0.95 * 0.05 / 80) ** 0.5


def test_the_theorem_is_stated_with_its_constants(restaurant):
    model = sr.Gaussian(nonnegative=False).fit(restaurant[0])
    solution = sr.DecisionProblem(sr.Newsvendor(3, 1), sr.Box(0, 100)).under(model).solve()
    certificate = solution.certificate(0.1, draws=5000, lipschitz={"decision": 7})
    constants = certificate.constants
    assert (
        constants["source"].tolist() == ["given", "derived", "estimated"]
        and not certificate.failed_assumptions
    )
    in_latent = torch.linalg.matrix_norm(model.parameters["factor"], 2).item()
    mesh = np.logspace(-6, 2, 2000)
    cover = 3 * np.log(1 + 2 * 100 * 3**0.5 / mesh)
    margin = 27**0.5 * in_latent * np.sqrt(2 * (cover + np.log(10)) / 5000) + 14 * mesh
    assert certificate.bound - certificate.empirical == pytest.approx(margin.min(), rel=1e-3)


def test_failed_assumptions_are_listed(solution):
    assert (
        "MeanVariance" in str(solution.certificate())
        and "Lipschitz" in solution.certificate().failed_assumptions[0]
    )


def test_stability_sees_which_rows_a_bootstrap_took(returns):
    problem = sr.DecisionProblem(sr.CVaR(), sr.Simplex()).under(sr.FilteredBootstrap().fit(returns))
    assert problem.solve(draws=100).stability() > 0.03


def test_a_solvers_rounding_is_not_traded(gaussian):
    solution = sr.DecisionProblem(sr.MeanVariance(5), sr.Box(-2e-9, -1e-9)).under(gaussian).solve()
    assert not solution.trades(1e7, dict.fromkeys("ABCDEF", 10)).shares.any()
