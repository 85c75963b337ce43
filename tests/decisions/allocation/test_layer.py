import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import torch

import sroml as sr
from benchmarks.allocation_accuracy import compare, random_problem
from sroml.core.warm_starts import fresh_starts
from sroml.decisions.allocation import AllocationLayer, FactorCovariance, active_set

COUNT = 40
LOSS = sr.MeanVariance(10, kappa=0.25)
HOLDINGS = np.random.default_rng(1).dirichlet(np.ones(COUNT))
GROUPS = sr.GroupLimits([f"sector {asset % 4}" for asset in range(COUNT)], lower=0.15, upper=0.3)
BALL = sr.Constraints(lambda w: [cp.norm(w) <= 0.25])


def market(count=COUNT, months=12):
    rng = np.random.default_rng(0)
    factors = (0.04 * rng.normal(size=(months, 1)) + 0.08 * rng.normal(size=(months, count))) / months**0.5
    return FactorCovariance(0.1 * np.square(factors).sum(0), factors)


def forecasts(batch, count=COUNT, step=0.01):
    rng = np.random.default_rng(batch)
    return 0.01 + 0.01 * rng.normal(size=count) + step * rng.normal(size=(batch, count))


def simplex_layer(loss=LOSS):
    return AllocationLayer(loss, sr.Simplex(), market())


CASES = {
    "robust": (LOSS, sr.Simplex()),
    "no kappa": (sr.MeanVariance(10), sr.Simplex()),
    "all held": (sr.MeanVariance(10, 10), sr.Simplex()),
    "identity": (sr.MeanVariance(10, 0.05, "identity"), sr.Simplex()),
    "matrix": (sr.MeanVariance(10, 0.25, market(months=5).to_numpy()), sr.Simplex()),
    "caps and groups": (LOSS, sr.Simplex(upper=0.1) & GROUPS),
    "turnover": (LOSS, sr.Simplex() & sr.Turnover(0.6)),
    "costs": (2 * LOSS + sr.TransactionCost(0.004), sr.Simplex()),
    "long-short": (LOSS, sr.Budget(1) & sr.Leverage(1.6)),
    "cash": (sr.MeanVariance(200, 0.1), sr.Box(0, 1) & sr.Budget(upper=1)),
    "linear": (
        LOSS,
        sr.Simplex() & sr.Constraints(lambda w: [2 * w <= 0.3, w[0] + w[1] == 0.2, w[2:4] >= w[4]]),
    ),
    "conic": (LOSS, sr.Simplex() & BALL),
}


@pytest.fixture(params=CASES)
def case(request):
    return AllocationLayer(*CASES[request.param], market(), HOLDINGS)


def test_weights_agree_with_cvxpy(case):
    (weight, term), *_ = case.loss.terms
    sigma, mean, w = market().to_numpy(), forecasts(3)[-1], cp.Variable(COUNT)
    omega = term.omega
    if isinstance(omega, str):
        omega = np.diag(np.diag(sigma)) if omega == "diag" else np.eye(COUNT)
    loss = term.risk_aversion / 2 * cp.quad_form(w, sigma) + term.kappa * cp.norm(
        np.linalg.cholesky(omega).T @ w
    )
    rates = sum(share * part.paid_rates(case.labels) for share, part in case.loss.terms)
    loss = weight * (loss - mean @ w) + rates @ cp.abs(w - HOLDINGS)
    region = case.feasible_set.region(case.labels, HOLDINGS)
    oracle = cp.Problem(cp.Minimize(100 * loss), region.constraints(w))
    oracle.solve(cp.SCS, eps_abs=1e-11, eps_rel=1e-11)
    weights = case(forecasts(3))[-1]
    np.testing.assert_allclose(weights, w.value, atol=1e-6)
    assert ((region.lower <= weights) & (weights <= region.upper)).all()
    assert not weights[np.abs(w.value) < 1e-10].any()
    assert case._solver.fallbacks == 0


def test_gradients_agree_with_finite_differences(case):
    rng, means = np.random.default_rng(2), forecasts(4)
    probe, direction = rng.normal(size=(2, *means.shape))
    variable = torch.tensor(means, requires_grad=True)
    case(variable).backward(torch.tensor(probe))
    step, tolerance = (1e-5, 2e-2) if case._region.custom else (1e-8, 1e-5)
    change = (case(means + step * direction) - case(means - step * direction)) / (2 * step)
    assert np.abs(change).max() > 0.1
    np.testing.assert_allclose(
        (variable.grad.numpy() * direction).sum(1), (change * probe).sum(1), rtol=tolerance
    )


def test_answers_do_not_depend_on_history_threads_or_copies(case):
    batches = [forecasts(size) for size in (1, 9, 4, 12)]
    expected = [np.array([copy.copy(case)(row) for row in batch[:2]]) for batch in batches]
    with ThreadPoolExecutor(2) as pool:
        for answer, alone in zip(pool.map(case, batches * 2), expected * 2, strict=True):
            np.testing.assert_allclose(answer[:2], alone, rtol=0, atol=1e-10)


def test_any_batch_shape_and_grad_mode(case):
    means = torch.tensor(forecasts(6))
    weights = case(means)
    torch.testing.assert_close(case(means[0]), weights[0])
    torch.testing.assert_close(case(means.reshape(2, 3, -1)), weights.reshape(2, 3, -1))
    assert case(means[:0]).shape == (0, COUNT)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            torch.testing.assert_close(copy.copy(case)(means.clone().requires_grad_()), weights)


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_random_problems_have_no_miss(first):
    assert [seed for seed in range(first, first + 50) if compare(random_problem(seed))["miss"]] == []


@pytest.mark.parametrize("seed", [171, 397, 710, 4450])
def test_corners_with_no_slack_need_no_outside_solver(seed):
    outcome = compare(random_problem(seed))
    assert not outcome["miss"] and not outcome["fallback"]


@pytest.mark.parametrize("seed", [2319, 6980, 8348, 9088])
def test_variances_of_very_different_sizes_do_not_let_the_start_matter(seed):
    assert compare(random_problem(seed))["drift"] == 0


def test_the_comparison_notices_a_wrong_answer(monkeypatch):
    problem = next(p for p in map(random_problem, range(99)) if (p.risk, p.limits) == ("factors", "simplex"))
    monkeypatch.setattr(type(problem), "layer", lambda self: AllocationLayer(
        sr.MeanVariance(3, 3, "identity"), self.feasible_set, self.covariance))  # fmt: skip
    assert compare(problem)["miss"]


def test_closed_form_under_a_budget_alone():
    sigma, mean = market().to_numpy(), forecasts(1)[0]
    tilt, minimum = np.linalg.solve(10 * sigma, np.stack([mean, np.ones(COUNT)], 1)).T
    layer = AllocationLayer(sr.MeanVariance(10), sr.Budget(1), sigma)
    np.testing.assert_allclose(layer(mean), tilt + (1 - tilt.sum()) * minimum / minimum.sum(), atol=1e-10)


@pytest.mark.parametrize("kappa", [0, 0.25, 10])
def test_dense_and_factor_forms_agree_with_more_assets_than_months(kappa):
    covariance, means = market(190, 60), torch.tensor(forecasts(10, 190, 0.001), requires_grad=True)
    answers = []
    for given in (covariance, covariance.to_frame(), torch.tensor(covariance.to_numpy())):
        weights = AllocationLayer(sr.MeanVariance(10, kappa), sr.Simplex(), given)(means)
        answers.append((weights, *torch.autograd.grad(weights.square().sum(), means)))
    torch.testing.assert_close(answers[1:], answers[:1] * 2, rtol=1e-8, atol=1e-10)


def test_a_warm_start_saves_factorisations():
    means, layer = forecasts(32, 190, 0.0002), AllocationLayer(LOSS, sr.Simplex(), market(190, 60))
    layer(means[0])
    cold = layer._solver.factorisations
    layer(means)
    assert (layer._solver.factorisations - cold) / 32 < 2 < cold


def test_a_run_with_fresh_starts_repeats_to_the_last_bit():
    layer = simplex_layer()
    run = fresh_starts()(lambda: [layer(forecasts(size)).tobytes() for size in (1, 20, 3)])
    first = run()
    layer(forecasts(50))
    assert run() == first


def test_tied_optima_are_settled_the_same_way_every_time():
    layer = AllocationLayer(sr.MeanVariance(10), sr.Simplex(), np.full((3, 3), 0.01))
    tie, answers = [0.01, 0.01, 0.0], layer([[0.02, 0, 0], [0.01, 0.01, 0], [0, 0.02, 0], [0.01, 0.01, 0]])
    assert answers[1].tolist() == answers[3].tolist() == copy.copy(layer)(tie).tolist()


def test_holding_nothing_is_exact_and_has_no_gradient():
    means = torch.tensor(forecasts(2), requires_grad=True)
    weights = AllocationLayer(sr.MeanVariance(10, 5), sr.Box(-1, 1), market())(means)
    weights.sum().backward()
    assert not weights.any() and not means.grad.any()


@pytest.mark.parametrize(("returns", "wealth"), [(1e-4, 1), (100, 1), (1, 1e7), (1e-3, 1e-4)])
def test_units_do_not_matter(returns, wealth):
    loss = sr.MeanVariance(10 / returns / wealth, 0.25)
    layer = AllocationLayer(loss, sr.Box(0, wealth) & sr.Budget(wealth), market().to_numpy() * returns**2)
    np.testing.assert_allclose(
        layer(forecasts(5) * returns) / wealth, simplex_layer()(forecasts(5)), atol=1e-10
    )
    assert layer._solver.fallbacks == 0


def test_units_do_not_matter_to_the_conic_solver():
    limits = sr.Box(0, 1e7) & sr.Budget(1e7) & sr.Constraints(lambda w: cp.norm(w) <= 0.25e7)
    costs = sr.TransactionCost(0.002)
    layer = AllocationLayer(sr.MeanVariance(1e-6, 0.25) + costs, limits, market(), 1e7 * HOLDINGS)
    expected = AllocationLayer(LOSS + costs, sr.Simplex() & BALL, market(), HOLDINGS)(forecasts(2))
    np.testing.assert_allclose(layer(forecasts(2)) / 1e7, expected, atol=1e-6)


def test_a_row_that_fails_its_check_goes_to_the_outside_solver(monkeypatch):
    expected, layer, solve = simplex_layer()(forecasts(2)), simplex_layer(), active_set.minimise

    def failing(parts, memory, means, weights, work):
        solve(parts, memory, means, weights, work)
        if len(means) == 2:
            weights[1], work[1] = np.nan, active_set.FAILED

    monkeypatch.setattr(active_set, "minimise", failing)
    np.testing.assert_allclose(layer(forecasts(2)), expected, rtol=0, atol=1e-10)
    assert layer._solver.fallbacks == 1


@pytest.mark.parametrize(
    "limits", [sr.Budget(1), sr.Budget(1) & sr.Constraints(lambda w: cp.norm(w[:2]) <= 1)]
)
def test_an_unbounded_problem_is_refused(limits):
    with pytest.raises(sr.InputError, match="gains without limit"):
        AllocationLayer(sr.MeanVariance(0), limits, market())(forecasts(1))


def twins(noise):
    """The covariance of three assets and a near copy of the first, and forecasts that favour the copy."""
    rng = np.random.default_rng(3)
    returns = pd.DataFrame(rng.normal(0, 0.02, (300, 3)), columns=["oil", "gas", "tin"])
    returns["crude"] = returns["oil"] + noise * rng.normal(size=300)
    return returns.cov(), pd.Series([1e-3, 1e-3, 1e-3, 1.02e-3], returns.columns)


@pytest.mark.parametrize("noise", [0, 1e-10, 1e-7, 1e-5])
@pytest.mark.parametrize("wealth", [1, 1e6])
@pytest.mark.parametrize("conic", [False, True])
def test_vast_weights_from_a_singular_covariance_are_refused_by_name(noise, wealth, conic):
    (sigma, mean), limits = twins(noise), sr.Budget(wealth)
    limits = limits & sr.Constraints(lambda w: cp.norm(w[1:3]) <= wealth) if conic else limits
    with pytest.raises(sr.InputError, match=r"in ('oil', 'crude'|'crude', 'oil')(, whose| gains)"):
        AllocationLayer(sr.MeanVariance(10 / wealth), limits, sigma)(mean)


def test_vast_weights_from_too_few_factors_or_from_riskless_assets_are_refused():
    for covariance in (
        FactorCovariance(np.full(COUNT, 1e-13), market().factors),
        np.diag([1e-2, 1e-13, 1e-13]),
    ):
        layer = AllocationLayer(sr.MeanVariance(10), sr.Budget(1), covariance)
        with pytest.raises(sr.InputError, match="singular"):
            layer(forecasts(2, len(layer.labels)))


@pytest.mark.parametrize(
    ("limits", "weight"),
    [
        (sr.Box(-1e4, 1e4), 1e4),
        (sr.Leverage(2e4), 1e4),
        (sr.Constraints(lambda w: w[3] <= 1e4), 1e4),
        (sr.Constraints(lambda w: cp.norm(w) <= 1e4), 1e4 / 2**0.5),
    ],
)
def test_limits_make_a_singular_covariance_usable(limits, weight):
    sigma, mean = twins(1e-9)
    weights = AllocationLayer(sr.MeanVariance(10), sr.Budget(1) & limits, sigma)(mean)
    np.testing.assert_allclose(weights[["crude", "oil"]], [weight, -weight], rtol=1e-3)


def test_copies_with_the_same_forecast_share_one_position():
    sigma, mean = twins(0)
    weights = AllocationLayer(sr.MeanVariance(10), sr.Budget(1), sigma)(mean.clip(upper=1e-3))
    minimum = np.linalg.solve(sigma.iloc[:3, :3], np.ones(3))
    np.testing.assert_allclose(weights.groupby([0, 1, 2, 0]).sum(), minimum / minimum.sum(), atol=1e-8)


def test_large_weights_from_a_sound_covariance_are_returned():
    sigma, mean = market().to_numpy(), forecasts(1)[0]
    tilt, minimum = np.linalg.solve(1e-7 * sigma, np.stack([mean, np.ones(COUNT)], 1)).T
    weights = AllocationLayer(sr.MeanVariance(1e-7), sr.Budget(1), sigma)(mean)
    np.testing.assert_allclose(weights, tilt + (1 - tilt.sum()) * minimum / minimum.sum(), rtol=1e-6)
    assert np.abs(weights).max() > 1e7


@pytest.mark.parametrize("limit", [lambda w, a: cp.norm(w) <= a, lambda w, a: w <= a * a])
def test_a_cvxpy_parameter_counts_with_its_current_value(limit):
    def layer_with(cap):
        return AllocationLayer(LOSS, sr.Simplex() & sr.Constraints(lambda w: limit(w, cap)), market())

    cap = cp.Parameter(nonneg=True, name="cap")
    with pytest.raises(sr.InputError, match=r"parameter cap .* has no value"):
        layer_with(cap)
    cap.value = 0.2
    layer, answers = layer_with(cap), []
    for cap.value in 0.2, 0.25:
        answers.append(layer(forecasts(2)))
        np.testing.assert_allclose(answers[-1], layer_with(cap.value)(forecasts(2)), atol=1e-8)
    assert np.abs(answers[0] - answers[1]).max() > 0.01


def test_labels_are_matched_by_name_and_inputs_are_kept():
    names = [f"firm {asset}" for asset in range(COUNT)]
    sigma, table = pd.DataFrame(market().to_numpy(), names, names), pd.DataFrame(forecasts(3), columns=names)
    holdings, limits = pd.Series(HOLDINGS, names), sr.Simplex() & sr.Turnover(0.5)
    expected = AllocationLayer(LOSS, limits, market(), HOLDINGS)(forecasts(3))
    layer = AllocationLayer(LOSS, limits, sigma.iloc[::-1], holdings.iloc[::-1])
    pd.testing.assert_frame_equal(layer(table.iloc[:, ::-1]), pd.DataFrame(expected, columns=names))
    np.testing.assert_allclose(layer(table.iloc[1, ::-1])[names], expected[1], atol=1e-10)
    np.testing.assert_array_equal(table, forecasts(3))


def test_dtypes_one_asset_and_pickling():
    layer, means = simplex_layer(), torch.tensor(forecasts(2), dtype=torch.float32, requires_grad=True)
    layer(means).square().sum().backward()
    assert layer(means).dtype == torch.float32 and means.grad.any()
    assert layer(torch.arange(COUNT)).tolist() == [0] * (COUNT - 1) + [1]
    torch.testing.assert_close(pickle.loads(pickle.dumps(layer))(means), layer(means))
    assert AllocationLayer(LOSS, sr.Simplex(), [[0.01]])([-0.5]).tolist() == [1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"loss": sr.CVaR()}, "must be MeanVariance"),
        ({"loss": -1 * LOSS}, "positive weight"),
        ({"loss": LOSS + LOSS}, "merge them"),
        ({"feasible_set": sr.Simplex() & sr.MaxHoldings(3)}, "not convex"),
        ({"feasible_set": sr.Simplex() & sr.Turnover(0.1)}, "holdings"),
        ({"covariance": np.ones((3, 4))}, "square"),
        ({"covariance": [[1, 2], [2, 1]]}, "positive semidefinite"),
        ({"covariance": np.diag([1, np.nan])}, "NaN"),
        ({"covariance": torch.eye(2, requires_grad=True)}, "detach"),
        ({"covariance": np.broadcast_to(0.0, (10_001, 10_001))}, "up to 10,000"),
    ],
)
def test_bad_declarations_are_refused(changes, message):
    with pytest.raises(sr.InputError, match=message):
        AllocationLayer(**{"loss": LOSS, "feasible_set": sr.Simplex(), "covariance": market()} | changes)


def test_bad_forecasts_and_factors_are_refused():
    means = forecasts(3)
    means[2, 7] = np.inf
    with pytest.raises(sr.InputError, match="infinity in column 7 at 2"):
        simplex_layer()(means)
    with pytest.raises(sr.InputError, match=r"shape \(batch, 40\)"):
        simplex_layer()(means.T)
    with pytest.raises(sr.InputError, match="at least 0"):
        FactorCovariance([-1, 1], [[1, 1]])


def test_threads_share_a_large_batch_without_changing_it():
    threads, results = torch.get_num_threads(), []
    for count in (1, 3):
        torch.set_num_threads(count)
        try:
            given = torch.tensor(forecasts(701), requires_grad=True)
            weights = simplex_layer()(given)
            weights.square().sum().backward()
            results.append((weights.detach(), given.grad))
        finally:
            torch.set_num_threads(threads)
    torch.testing.assert_close(*results, rtol=0, atol=1e-8)
