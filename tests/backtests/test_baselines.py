import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import sroml as sr


@pytest.mark.parametrize("scale", [1, 1e-4])
@pytest.mark.parametrize("cap", [1, 0.4])
def test_minimum_variance_matches_cvxpy(returns, scale, cap):
    rule = sr.MinimumVariance(sr.Simplex(upper=cap), window=30)
    weights = rule.backtest(returns * scale, start=returns.index[-1]).decisions.iloc[0]
    w = cp.Variable(4)
    variance = cp.quad_form(w, 1e4 * returns.iloc[-31:-1].cov().to_numpy())
    cp.Problem(cp.Minimize(variance), [cp.sum(w) == 1, w >= 0, w <= cap]).solve(solver=cp.CLARABEL)
    np.testing.assert_allclose(weights, w.value, atol=1e-5)


def test_minimum_variance_waits_for_a_new_assets_history(changing):
    changing["C"] /= 10
    limits = sr.Simplex(upper={"A": 1, "B": 1, "C": 0.5, "D": 1})
    weights = (
        sr.MinimumVariance(limits, window=20).backtest(changing, start=changing.index[40]).decisions["C"]
    )
    assert (weights.iloc[:15] == 0).all()
    np.testing.assert_allclose(weights.iloc[15:], 0.5)


def test_minimum_variance_keeps_to_a_turnover_limit(returns):
    rule = sr.MinimumVariance(sr.Simplex() & sr.Turnover(0.1))
    result = rule.backtest(returns, start=returns.index[-3], holdings={"D": 1})
    np.testing.assert_allclose(result.turnover, 0.1, atol=1e-6)


def test_a_turnover_limit_lets_minimum_variance_buy_in_from_cash(returns):
    result = sr.MinimumVariance(sr.Simplex() & sr.Turnover(0.01)).backtest(returns, start=returns.index[-5])
    assert result.turnover.iloc[0] == pytest.approx(1) and result.turnover.iloc[1:].max() <= 0.01 + 1e-12


def test_minimum_variance_on_degenerate_data(returns):
    def last(table):
        return sr.MinimumVariance().backtest(table, start=table.index[-1]).decisions.iloc[0]

    assert last(returns["A"]).tolist() == [1]
    assert last(returns.assign(cash=0.0))["cash"] == pytest.approx(1, abs=1e-5)
    assert last(returns.assign(E=returns["A"]))[["A", "E"]].sum() == pytest.approx(
        last(returns)["A"], abs=1e-5
    )
    assert last(returns.head(3).astype("float32")).sum() == pytest.approx(1)


def test_a_loss_scores_a_baseline_and_sets_its_costs(returns):
    loss = sr.QuadraticUtility(10) + sr.TransactionCost(0.01)
    result = sr.EqualWeight(loss=loss).backtest(returns, start="2024-03")
    gross = returns.loc["2024-03":].mean(axis=1)
    np.testing.assert_allclose(result.returns, gross - 0.01 * result.turnover)
    np.testing.assert_allclose(result.losses, 5 * gross**2 - result.returns)


@pytest.mark.parametrize("stated", [0, 0.002])
def test_costs_given_reach_a_baselines_losses_once(returns, stated):
    rule = sr.EqualWeight(loss=sr.Loss(lambda w, y: -(y @ w)) + sr.TransactionCost(stated))
    result = rule.backtest(returns, start="2024-03", costs=0.01)
    np.testing.assert_allclose(result.losses, -result.returns)


@pytest.mark.parametrize("rows", [15, 30])
def test_minimum_variance_takes_no_halted_asset_for_cash(returns, rows):
    returns.iloc[-rows:, 3] = 0.0
    assert sr.MinimumVariance(window=20).backtest(returns, start=returns.index[-1]).decisions.D.item() < 0.2


def test_percentages_are_named(returns):
    with pytest.raises(sr.InputError, match=r"add up to 100.*not percentages"):
        sr.Strategy(lambda history: [60, 30, 10, 0]).backtest(returns, start="2024-03")
    with pytest.raises(sr.InputError, match=r"add up to 70.*not percentages"):
        sr.Strategy(lambda history: [40, 30, 0, 0]).backtest(returns, start="2024-03")
    with pytest.warns(sr.SromlWarning, match="not percentages"):
        sr.Strategy(lambda history: [40, -30, 0, 0]).backtest(returns / 100, start="2024-03")
    with pytest.warns(sr.SromlWarning, match="may be in percent"):
        sr.EqualWeight().backtest(6 * returns, start="2024-03")
    sr.EqualWeight().backtest(sr.to_returns((1 + 6 * returns).cumprod()), start="2024-03")


def test_a_strategy_orders_against_demand():
    demand = pd.DataFrame({"fish": [10, 14, 9]})
    weather = pd.DataFrame({"sun": [0, 1, 0]})
    rule = sr.Strategy(
        lambda history, covariates: history.iloc[-1] + covariates["sun"].iloc[-1],
        loss=sr.Newsvendor(underage=7, overage=2),
    )
    assert rule.backtest(demand, start=1, covariates=weather).losses.tolist() == [7 * 3, 2 * 5]
    with pytest.raises(sr.InputError, match="portfolios only"):
        rule.backtest(demand, start=1, covariates=weather, costs=0.01)


def test_a_portfolio_can_be_scored_by_ones_own_loss(returns):
    rule = sr.Strategy(lambda history: {"A": 1}, loss=lambda w, y: (y @ w) ** 2, portfolio=True)
    result = rule.backtest(returns, start="2024-03")
    np.testing.assert_allclose(result.losses, result.returns**2)


@pytest.mark.parametrize(
    "declare",
    [
        lambda: sr.MinimumVariance(window=1),
        lambda: sr.MinimumVariance(60),
        lambda: sr.Strategy([0.5, 0.5]),
        lambda: sr.Strategy(len, portfolio=False),
    ],
)
def test_bad_declarations(declare):
    with pytest.raises(sr.InputError):
        declare()


def test_a_strategy_keeps_its_own_horizon_and_its_covariates_as_given(returns):
    def rule(history, covariates, horizon=60):
        return {"A": horizon / 100 / pd.get_dummies(covariates).shape[1]}

    regimes = pd.DataFrame({"regime": ["calm"] * (len(returns) - 1) + ["crisis"]}, returns.index)
    result = sr.Strategy(rule).backtest(returns, start=returns.index[-2], covariates=regimes)
    assert result.decisions.A.tolist() == [0.6, 0.3]


@pytest.mark.parametrize("factor", [100, 0.01])
def test_one_price_in_another_unit_is_named_in_the_returns(returns, factor):
    prices = (1 + returns).cumprod()
    prices.iloc[30, 2] *= factor
    with pytest.raises(sr.InputError, match=r"column 'C'.*pence among pounds"):
        sr.EqualWeight().backtest(prices.pct_change().dropna(), start="2024-03")
