import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from sklearn.covariance import LedoitWolf
from sklearn.linear_model import Ridge

import sroml as sr


def test_the_risk_model_is_the_weighted_covariance_of_the_last_sixty_months(fitted, market):
    history = market.returns[:"1998-05"].iloc[-60:]
    plain = np.cov(history.T, aweights=0.94 ** np.arange(60)[::-1], ddof=0)
    expected = 0.9 * plain + 0.1 * np.diag(np.diag(plain)) + 1e-6 * np.eye(30)
    np.testing.assert_allclose(fitted("ridge").at(market.panel["1998":], "1998-05").covariance, expected)
    np.testing.assert_allclose(sr.EWMACovariance()(market.returns[:"1998-05"]), expected)
    with pytest.raises(sr.InputError, match="needs 60 rows"):
        sr.EWMACovariance()(history[1:])


@pytest.mark.parametrize("kappa", [0, 1])
def test_another_problem_needs_no_training_and_matches_cvxpy(fitted, market, kappa):
    problem = sr.DecisionProblem(sr.MeanVariance(5, kappa=kappa), sr.Simplex(upper=0.2))
    pipeline = fitted("network").with_problem(problem)
    assert pipeline.model is fitted("network").model
    policy, w = pipeline.at(market.panel, "1998-05"), cp.Variable(30)
    covariance = policy.covariance.to_numpy()
    penalty = kappa * cp.norm(cp.multiply(np.sqrt(np.diag(covariance)), w)) + 2.5 * cp.quad_form(
        w, covariance
    )
    objective = cp.Maximize(100 * (policy.forecast(policy.state).to_numpy() @ w - penalty))
    cp.Problem(objective, [cp.sum(w) == 1, w >= 0, w <= 0.2]).solve(cp.CLARABEL)
    np.testing.assert_allclose(policy(policy.state), w.value, atol=1e-4)
    assert policy.risk_aversion == 5


def test_a_backtest_earns_the_policies_of_its_months(fitted, market):
    pipeline, test = fitted("network"), market.panel["1999"]
    result = pipeline.backtest(test)
    assert result.returns.index.equals(test.months + 1)
    for month in test.months[::5]:
        policy = pipeline.at(market.panel, month)
        np.testing.assert_allclose(result.decisions.loc[month + 1], policy(policy.state), atol=1e-9)
        assert result.returns[month + 1] == pytest.approx(policy.realized_return(policy.state))

    returns, summary = test.returns.to_numpy(), result.summary()
    error = np.square(returns - pipeline.forecast(test).to_numpy()).sum()
    mean = market.panel[:"1993"].returns.to_numpy().mean()
    assert summary["r2_zero"] == pytest.approx(1 - error / np.square(returns).sum())
    assert summary["r2_mean"] == pytest.approx(1 - error / np.square(returns - mean).sum())
    assert summary["effective_holdings"] == pytest.approx((1 / (result.decisions**2).sum(axis=1)).mean())
    np.testing.assert_allclose(pipeline.equal_weight(test).returns, returns.mean(1))


@pytest.mark.parametrize("months", [30, 70])
def test_a_halted_firm_keeps_its_risk(months, fitted, market):
    firm, last = market.returns.columns[0], pd.Period("1998-05")
    firms, rates = (
        market.firms.copy(),
        pd.Series(np.linspace(0.001, 0.004, 241), market.macro.index[0] + np.arange(241)),
    )
    date, asset, target = market.panel.date, market.panel.asset, market.panel.target
    firms.loc[(firms[asset] == firm) & (firms[date] >= last - months), target] = 0.0
    panel = sr.Panel(firms, market.macro, date=date, asset=asset, target=target, risk_free=rates)
    usual = market.returns[firm].std()
    from_table = sr.EWMACovariance()(panel.returns.add(rates, axis=0)[:last].dropna())
    for covariance in (fitted("ridge").at(panel, last).covariance, from_table):
        assert covariance.loc[firm, firm] ** 0.5 == pytest.approx(usual, rel=0.3)


def test_scoring_training_months_warns(fitted, market):
    with pytest.warns(sr.SromlWarning, match="12 of these months trained"):
        result = fitted("ridge").backtest(market.panel[:"1985"])
    assert result.decisions.index[0] == pd.Period("1985-02")  # the first with sixty months behind it


def test_scoring_months_before_the_training_months_warns(market, problem):
    pipeline = sr.Pipeline(Ridge(), problem).fit(market.panel["1990":"1993"])
    with pytest.warns(sr.SromlWarning, match="12 of these months precede"):
        pipeline.backtest(market.panel["1988"])


@pytest.mark.parametrize("refit", [None, 4])
def test_data_after_a_month_changes_no_decision_up_to_it(market, problem, panel_of, refit):
    firms, macro = market.firms.copy(), market.macro.copy()
    firms.loc[firms.date >= "1998-06", "ret_next"] *= -2
    firms.loc[(firms.date == "1998-06") & (firms.asset < "F10"), "ret_next"] = np.nan
    firms.loc[firms.date > "1998-06", "c0"] = np.nan
    firms = firms[(firms.date <= "1998-06") | (firms.asset >= "F10")]
    macro.loc["1998-07":] *= 3
    results = [
        sr.Pipeline(Ridge(), problem).fit(panel[:"1993"]).backtest(panel["1998"], refit=refit)
        for panel in (market.panel, panel_of(firms, macro))
    ]
    honest, changed = (result.decisions for result in results)
    pd.testing.assert_frame_equal(honest[:"1998-07"], changed[:"1998-07"])
    assert (honest.loc["1998-08"] - changed.loc["1998-08"]).abs().sum() > 0.1
    assert "counted as cash" in results[1].notes[0]


def test_a_refit_is_a_fresh_fit_on_all_earlier_months(fitted, market):
    result = fitted("ridge").backtest(market.panel["1998"], refit=6)
    fresh = fitted("ridge").fit(market.panel[:"1998-06"]).backtest(market.panel["1998-07":"1998"])
    pd.testing.assert_frame_equal(result.decisions["1998-08":], fresh.decisions)


def test_firms_need_a_full_window_and_todays_row_is_decided_but_not_scored(market, problem, panel_of):
    firms = market.firms.copy()
    firms.loc[firms.date == "1999-12", "ret_next"] = np.nan
    young = (firms.asset == "F00") & (firms.date < "1994-12")
    gap = (firms.asset == "F01") & (firms.date == "1997-03")
    gone = (firms.asset == "F02") & (firms.date > "1999-10")
    panel = panel_of(firms[~(young | gap | gone | (firms.date == "1993-01"))])
    pipeline = sr.Pipeline(Ridge(), problem).fit(panel[:"1993"])

    def excluded(pipeline, month):
        return list(panel.assets.difference(pipeline.at(panel, month).labels))

    assert excluded(pipeline, "1996-01") == ["F00"]  # a month that the whole panel lacks is no firm's gap
    assert excluded(pipeline, "1999-10") == ["F00", "F01"]
    assert excluded(pipeline, "1999-12") == ["F01", "F02"]
    lenient = sr.Pipeline(Ridge(), problem, risk=sr.EWMACovariance(gaps=1)).fit(panel[:"1993"])
    assert excluded(lenient, "1999-11") == ["F02"]

    result = pipeline.backtest(panel["1999"])
    assert len(result.decisions) == 12 and len(result.returns) == 11
    np.testing.assert_allclose(result.decisions.sum(axis=1), 1)
    assert pipeline.at(panel, "1999-12").outcome is None
    with pytest.raises(sr.InputError, match="No firm can be held in 1982-01"):
        pipeline.at(panel, "1982-01")


def test_limits_on_named_firms_apply_to_those_that_can_be_held(fitted, market, problem, panel_of):
    panel = panel_of(market.firms[(market.firms.asset != "F01") | (market.firms.date < "1999-06")])
    sectors = pd.Series(["a", "b", "c"] * 10, panel.assets)
    limits = sr.Simplex(lower={"F00": 0.3, "F01": 0.1}) & sr.GroupLimits(sectors, upper=0.4)
    result = fitted("ridge").with_problem(sr.DecisionProblem(problem.loss, limits)).backtest(panel["1999"])
    weights = result.decisions
    assert (
        weights.F00.min() >= 0.3
        and weights.F01[:"1999-06"].min() >= 0.1
        and not weights.F01["1999-07":].any()
    )
    assert weights.T.groupby(sectors).sum().max(axis=None) == pytest.approx(0.4)


def test_costs_and_turnover_count_from_the_drifted_holdings(fitted, market):
    loss = sr.MeanVariance(10, kappa=0.25) + sr.TransactionCost(0.001)
    pipeline = fitted("ridge").with_problem(sr.DecisionProblem(loss, sr.Simplex() & sr.Turnover(0.2)))
    result = pipeline.backtest(market.panel["1999"])
    assert result.turnover.iloc[0] == pytest.approx(1)  # a new portfolio
    assert result.turnover.iloc[1:].max() == pytest.approx(0.2)
    np.testing.assert_allclose(result.costs, 0.001 * result.turnover)
    policy = pipeline.at(market.panel, "1999-05", holdings={"F03": 1})
    assert policy(policy.state)["F03"] == pytest.approx(0.9)


def test_turnover_gives_way_where_drift_breaks_a_cap(fitted, market):
    limits = sr.Simplex(upper=0.1) & sr.Turnover(1e-6)
    pipeline = fitted("ridge").with_problem(sr.DecisionProblem(sr.MeanVariance(1), limits))
    with pytest.warns(sr.SromlWarning, match="gave way"):
        result = pipeline.backtest(market.panel["1999"])
    assert result.decisions.max(axis=None) <= 0.1 and result.turnover.iloc[1:].max() < 0.1


def test_only_the_chosen_months_train(market, problem, panel_of):
    calm, stress = sr.calm_and_stress(market.panel)
    scores = (market.macro - market.macro.mean()) / market.macro.std()
    ordered = (scores.dfy + scores.svar - scores.tms).sort_values().index
    assert set(calm.index[calm]) == set(ordered[:79]) and set(stress.index[stress]) == set(ordered[-79:])

    firms = market.firms.copy()
    firms.loc[~firms.date.isin(calm.index[calm]), "ret_next"] *= -1
    pipeline = sr.Pipeline(Ridge(), problem)
    expected = pipeline.fit(market.panel, months=calm).model.estimator.coef_
    for months in calm, calm.to_numpy(), list(calm.index[calm].astype(str)), calm.to_timestamp()[::-1]:
        np.testing.assert_array_equal(
            pipeline.fit(panel_of(firms), months=months).model.estimator.coef_, expected
        )
    assert not np.allclose(pipeline.fit(panel_of(firms)).model.estimator.coef_, expected, atol=1e-3)


@pytest.mark.parametrize("predictor", [sr.MLP(epochs=2), sr.BoostedTrees(most_trees=3)])
def test_one_firm_and_constant_columns_give_an_answer(market, problem, panel_of, predictor):
    panel = panel_of(market.firms[market.firms.asset == "F00"].assign(flat=1), market.macro.assign(dp=1.0))
    policy = sr.Pipeline(predictor, problem).fit(panel[:"1995"]).at(panel, "1998-01")
    assert policy(market.macro).eq(1).all(axis=None)


def test_a_users_own_risk_model_serves_both_trainings(market, problem):
    class Shrunk(sr.RiskModel):
        def estimate(self, history):
            return pd.DataFrame(LedoitWolf().fit(history).covariance_, history.columns, history.columns)

    training = sr.PredictAndOptimize(epochs=1)
    pipeline = sr.Pipeline(sr.MLP(epochs=1), problem, Shrunk(window=24), training).fit(market.panel[:"1984"])
    expected = LedoitWolf().fit(market.returns["1989":"1990"]).covariance_
    np.testing.assert_allclose(pipeline.at(market.panel, "1990-12").covariance, expected)


def test_misuse_is_refused_with_the_cause(fitted, market, problem, panel_of):
    pipeline, panel = sr.Pipeline(Ridge(), problem), market.panel
    narrow = sr.DecisionProblem(problem.loss, sr.Simplex(upper=0.01))
    misspelt = sr.DecisionProblem(problem.loss, sr.Simplex(upper={"F1": 0.01}))
    for call, message in [
        (lambda: pipeline.at(panel, "1998-01"), "not fitted"),
        (lambda: pipeline.fit(market.firms), "training panel must be"),
        (lambda: pipeline.fit(panel[:"1994"], validation=panel["1994":]), "shares 1994-01"),
        (lambda: pipeline.fit(panel, months=[True, False]), "one for each of 240"),
        (lambda: pipeline.fit(panel, months=["2030-01"]), "no month with a target"),
        (lambda: sr.Pipeline(Ridge(), narrow).fit(panel), "In 1999-12"),
        (lambda: pipeline.fit(panel[:"1980-06"]), "needs 12 months"),
        (lambda: fitted("ridge").with_problem(misspelt).at(panel, "1998-01"), "never has"),
        (lambda: fitted("ridge").at(panel, "2030-01"), "no rows for 2030-01"),
        (lambda: fitted("ridge").at(panel, "1998-01", holdings={"XYZ": 1}), "XYZ"),
        (lambda: fitted("ridge").backtest(panel_of(market.firms.drop(columns="c1"))), "trained with 'c1'"),
    ]:
        with pytest.raises(sr.InputError, match=message):
            call()


def test_equal_weight_pays_the_pipelines_costs_and_costs_may_name_firms_that_left(fitted, market, panel_of):
    firms = market.firms
    panel = panel_of(firms[(firms.asset != firms.asset.iloc[0]) | (firms.date < "1990")])
    costly = sr.DecisionProblem(sr.MeanVariance(10) + sr.TransactionCost(0.001), sr.Simplex())
    own = fitted("ridge").with_problem(costly).equal_weight(panel["1999":])
    given = fitted("ridge").equal_weight(panel["1999":], costs=pd.Series(0.001, panel.assets))
    assert own.costs.iloc[0] == pytest.approx(0.001, rel=0.01) and own.costs.equals(given.costs)


def test_r2_leaves_out_returns_that_had_no_forecast(fitted, market, panel_of):
    firms = market.firms.copy()
    firms.loc[firms.index[::7], ["c0", "c1", "c2"]] = np.nan
    pipeline, test = fitted("ridge"), panel_of(firms)["1999"]
    pairs = np.stack([test.returns, pipeline.forecast(test)]).reshape(2, -1)
    returns, forecasts = pairs[:, ~np.isnan(pairs[1])]
    expected = 1 - np.square(returns - forecasts).sum() / np.square(returns).sum()
    assert pipeline.backtest(test).summary()["r2_zero"] == pytest.approx(expected)
