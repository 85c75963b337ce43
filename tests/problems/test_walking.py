"""Backtests and calibration of a problem."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import poisson

import sroml as sr

UTILITY = sr.DecisionProblem(sr.QuadraticUtility(10), sr.Simplex())
BALL = sr.Ambiguity(sr.L2Ball(), 0.3)


def test_each_date_is_its_own_solve(network, returns):
    problem = UTILITY.under(network).robust_to(BALL)
    result = problem.backtest(returns, start=returns.index[-5], draws=100)
    for row in (-5, -2):
        alone = problem.solve(returns.iloc[:row], draws=100)
        np.testing.assert_allclose(result.decisions.iloc[row], alone.decision, atol=1e-8)
    earned = (result.decisions * returns.iloc[-5:]).sum(axis=1)
    np.testing.assert_allclose(result.returns, earned)
    np.testing.assert_allclose(result.losses, 5 * earned**2 - earned)


def test_later_data_changes_no_decision(returns):
    problem = sr.DecisionProblem(sr.CVaR() + sr.TransactionCost(0.001), sr.Simplex()).under(
        sr.FilteredBootstrap()
    )
    changed = returns.copy()
    changed.iloc[385:] *= -2
    options = {"start": returns.index[370], "refit": 10, "rebalance": 5, "draws": 100}
    one, other = (
        problem.robust_to(BALL).backtest(table, **options).decisions for table in (returns, changed)
    )
    pd.testing.assert_frame_equal(one.iloc[:16], other.iloc[:16], check_exact=True)
    assert not np.allclose(one.iloc[20], other.iloc[20])


def test_costs_and_turnover_start_from_drifted_weights(returns):
    problem = sr.DecisionProblem(
        sr.QuadraticUtility(3) + sr.TransactionCost(1e-4), sr.Simplex() & sr.Turnover(0.05)
    )
    result = problem.under(sr.Gaussian()).backtest(returns, start=returns.index[380], refit=1, window=60)
    assert result.turnover.iloc[0] == pytest.approx(1) and result.turnover.iloc[1:].max() == pytest.approx(
        0.05
    )
    np.testing.assert_allclose(result.costs, 1e-4 * result.turnover, rtol=1e-3)
    assert len(result.solutions[-1].problem.model.training) == 60


def test_turnover_gives_way_to_a_broken_cap(gaussian, returns):
    problem = sr.DecisionProblem(sr.MeanVariance(5), sr.Simplex(upper=0.5) & sr.Turnover(0.2)).under(gaussian)
    with pytest.warns(sr.SromlWarning, match="turnover of 1, so"):
        result = problem.backtest(returns, start=returns.index[-2], holdings={"F": 1})
    assert result.turnover.iloc[0] == pytest.approx(1, abs=1e-5) and result.turnover.iloc[1] <= 0.2 + 1e-9


def test_assets_list_and_delist(returns):
    table = returns.copy()
    table.iloc[:290, 0] = table.iloc[365:, 1] = np.nan
    limits = sr.Simplex(lower=0.02) & sr.GroupLimits({"A": "new", "B": "old"}, upper=0.5)
    problem = sr.DecisionProblem(sr.MeanVariance(20), limits).under(sr.FilteredBootstrap())
    held = problem.backtest(table, start=table.index[340], refit=20, window=70).decisions
    assert (held["A"].iloc[:20] == 0).all() and (held["A"].iloc[20:] >= 0.02).all()
    assert (held["B"].iloc[:26] >= 0.02).all() and (held["B"].iloc[26:] == 0).all()
    np.testing.assert_allclose(held.sum(axis=1), 1)


@pytest.mark.parametrize("days", [1, 7])
def test_orders_are_scored_by_their_own_loss(restaurant, days):
    demand, weather = restaurant
    problem = sr.DecisionProblem(sr.Newsvendor(3, 1), sr.Box(0, None)).under(
        sr.Gaussian().fit(demand[:386], weather)
    )
    result = problem.backtest(
        demand, start=demand.index[386], covariates=weather, known_ahead=True, rebalance=days, draws=200
    )
    short = demand[386:].to_numpy().reshape(-1, days, 3).sum(1) - result.decisions.to_numpy()[::days]
    assert result.returns is None and result.losses.sum() == pytest.approx(
        np.maximum(3 * short, -short).sum()
    )


def test_a_users_loss_on_returns_is_a_portfolio(gaussian, returns):
    problem = sr.DecisionProblem(lambda w, y: (y @ w).std() - (y @ w).mean(), sr.Simplex())
    problem = problem.under(gaussian.as_returns())
    result = problem.backtest(returns, start=returns.index[-3])
    np.testing.assert_allclose(result.losses, -result.returns, atol=1e-12)


def test_calibration_distrusts_a_wrong_generator_only(returns):
    window = returns.iloc[300:] - returns.iloc[300:].mean()
    for edge, expected in [(0, 1.0), (0.02, 0.0)]:
        model = sr.Gaussian().fit(returns.iloc[:300] + np.eye(6)[5] * 0.02)
        problem = (
            sr.DecisionProblem(sr.MeanVariance(10), sr.Simplex())
            .under(model)
            .robust_to(sr.Ambiguity(sr.OutcomeBall(), 0.1))
        )
        table = pd.concat([model.training, window + np.eye(6)[5] * edge])
        tuned = problem.calibrate(table, start=window.index[0], rhos=[0, 1.0])
        earned = tuned.backtest(table, start=window.index[0]).returns
        assert tuned.ambiguity.rho == expected and problem.ambiguity.rho == 0.1
        assert tuned.calibration["score"].min() == pytest.approx(5 * earned.var(ddof=0) - earned.mean())


def test_default_radii_follow_the_generators_units(gaussian, returns):
    tuned = (
        UTILITY.under(gaussian).robust_to(BALL).calibrate(returns, start=returns.index[-10], metric="sharpe")
    )
    radii = tuned.calibration.index
    assert tuned.ambiguity.rho == tuned.calibration["sharpe"].idxmax() and radii[0] == 0
    assert tuned.with_rho(radii[3]).solve().outcome_distance == pytest.approx(0.1, rel=0.3)


def test_positions_keep_their_meaning_when_an_asset_delists(returns):
    table = returns.copy()
    table.iloc[380:, 0] = np.nan
    limits = sr.Constraints(lambda w: [w[4] >= 0.5]) & sr.GroupLimits(list("xxyzzz"), lower=0.1)
    loss = sr.MeanVariance(10) + sr.Loss(lambda w, y: w[3], convex=True)
    problem = sr.DecisionProblem(loss, sr.Simplex() & limits).under(sr.Gaussian())
    last = problem.backtest(table, start=table.index[370], refit=20, rebalance=20).decisions.iloc[20]
    assert last["E"] == pytest.approx(0.5, abs=1e-6) and last[["B", "C"]].min() > 0.1 - 1e-6
    assert last[["A", "D"]].max() < 1e-6


def test_the_costs_booked_do_not_depend_on_the_losss_units(gaussian, returns):
    loss = sr.MeanVariance(10) + sr.TransactionCost(0.001)
    daily, yearly = (
        sr.DecisionProblem(days * loss, sr.Simplex())
        .under(gaussian)
        .backtest(returns, start=returns.index[-3])
        for days in (1, 252)
    )
    assert yearly.costs.iloc[0] == pytest.approx(0.001, rel=1e-2)
    np.testing.assert_allclose(yearly.returns, daily.returns, atol=1e-7)


@pytest.fixture
def shop():
    days = pd.date_range("2022-01-03", periods=460)
    demand = np.random.default_rng(0).poisson(np.where(days.day_of_week >= 4, 60, 20))
    return pd.DataFrame({"soup": demand}, days), pd.DataFrame({"day": days.day_name()}, days)


def test_an_order_covers_its_own_month_and_a_strategy_is_scored_alike(shop):
    (demand, known), loss = shop, sr.Newsvendor(7, 3)
    problem = sr.DecisionProblem(loss, sr.Box(0, None)).under(sr.Gaussian().fit(demand[:"2022"], known))
    walk = {"outcomes": demand[:"2023-03"], "start": "2023", "rebalance": "month"}
    result = problem.backtest(covariates=known, known_ahead=True, draws=200, **walk)
    orders, sold = (
        result.decisions.soup.resample("MS").first(),
        demand.soup["2023":"2023-03"].resample("MS").sum(),
    )
    np.testing.assert_allclose(orders, poisson.ppf(0.7, [1140, 1040, 1140]), rtol=0.03)
    by_hand = np.maximum(7 * (sold - orders), 3 * (orders - sold))
    np.testing.assert_allclose(result.losses.resample("MS").sum(), by_hand)
    same = sr.Strategy(lambda history, date: [orders[date]], loss=loss).backtest(**walk)
    np.testing.assert_allclose(same.losses, result.losses)


def test_covariates_of_dates_without_outcomes_are_passed_over(shop):
    demand, known = shop
    weekdays = demand[demand.index.day_of_week < 5][:"2022-12-30"]  # a Friday
    model = sr.Gaussian().fit(weekdays, known.assign(busy=1.0 * (known.index.day_of_week >= 4))[["busy"]])
    monday = model.sample(covariates=known.assign(busy=1.0 * (known.index.day_of_week >= 4)))
    assert monday.soup.mean() == pytest.approx(20, abs=2)


def test_a_refit_keeps_to_the_generators_covariates(shop):
    demand, known = shop
    model = sr.Gaussian().fit(demand[:"2022"], known)
    problem = sr.DecisionProblem(sr.Newsvendor(7, 3), sr.Box(0, None)).under(model)
    walk = {"start": demand.index[-2], "refit": 5, "draws": 50}
    result = problem.backtest(demand, covariates=known.assign(sales=demand.soup), **walk)
    assert result.solutions[0].problem.model.covariate_names == ("day",)
    with pytest.raises(sr.InputError, match="fitted with the covariates 'day'"):
        problem.backtest(demand, **walk)


def test_small_counts_add_up_over_a_horizon():
    counts = pd.DataFrame(np.random.default_rng(0).poisson([0.3, 0.4], (500, 2)))
    counts.iloc[0, 0] = -1
    drawn = sr.FilteredBootstrap().fit(counts).sample(horizon=30)
    np.testing.assert_allclose(drawn.mean(), 30 * counts.mean(), rtol=0.05)


def weekly_orders(demand, known, **options):
    problem = sr.DecisionProblem(sr.Newsvendor(1, 1), sr.Box(0, None)).under(
        sr.Gaussian().fit(demand[:350], known)
    )
    return problem.backtest(
        demand,
        start=demand.index[350],
        covariates=known,
        known_ahead=["day"],
        rebalance=7,
        draws=200,
        **options,
    )


def test_a_weekly_order_covers_every_weekday_however_the_dates_are_written(shop):
    demand, known = shop
    known.iloc[100] = "Holiday"
    for index in (demand.index.astype(str), demand.index.strftime("%Y%m%d").astype(int), range(460)):
        result = weekly_orders(demand.set_axis(index), known.set_axis(index))
        np.testing.assert_allclose(result.decisions[:105], 4 * 20 + 3 * 60, rtol=0.03)


def test_an_order_with_a_short_horizon_is_repeated(shop):
    result = weekly_orders(*shop, horizon=1)
    np.testing.assert_allclose(result.losses, (result.decisions - shop[0][350:]).soup.abs())


def test_counts_that_recur_by_chance_are_not_taken_for_training_rows(shop):
    counts = shop[0].reset_index(drop=True)
    problem = sr.DecisionProblem(sr.Newsvendor(1, 1), sr.Box(0, None)).under(
        sr.Gaussian().fit(counts[:450], kind="amounts")
    )
    assert len(problem.backtest(counts, start=450, draws=50).losses) == 10
    with pytest.raises(sr.InputError, match="a decision for 445 would use the future"):
        problem.backtest(counts, start=445, draws=50)
