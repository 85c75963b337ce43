from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import sroml as sr

MONTH = "1998-05"


@pytest.fixture(scope="module")
def prior(market):
    return sr.VARPrior().fit(market.macro).anchored(MONTH)


def test_states_go_by_name_and_a_decision_ignores_its_batch(pipeline, market, prior):
    policy, states = pipeline.at(market.panel, MONTH), prior.sample(40)
    weights = policy(states)
    np.testing.assert_allclose(weights.sum(axis=1), 1)
    with ThreadPoolExecutor(2) as pool:
        parts = pool.map(policy, [states.iloc[7:8, ::-1], states.iloc[::-1]])
    for part in parts:
        np.testing.assert_allclose(part, weights.loc[part.index], atol=1e-9)
    np.testing.assert_allclose(policy(torch.tensor(states.to_numpy())), weights, atol=1e-9)
    np.testing.assert_allclose(
        policy.expected_return(states), (weights * policy.forecast(states)).sum(axis=1)
    )


@pytest.mark.parametrize("name", ["network", "module"])
@pytest.mark.parametrize("firm", [False, True])
def test_gradients_match_finite_differences(name, firm, fitted, market):
    policy = fitted(name).at(market.panel, MONTH)
    if firm:
        policy = policy.of_firm(policy(policy.state).nlargest(4).index[-1], macro=True)
    state = torch.tensor(policy.state.to_numpy()[None], requires_grad=True)
    assert torch.autograd.gradcheck(lambda states: policy.entropy(states), state, eps=1e-8)


@pytest.mark.parametrize(
    ("name", "sampler"), [("network", "mala"), ("trees", "ensemble"), ("module", "mala")]
)
def test_shift_ranks_the_planted_driver_first(name, sampler, fitted, market, prior):
    policy = fitted(name).at(market.panel, MONTH)
    tilt = policy.return_under(policy.ranks["c0"])  # the portfolio's exposure to the rewarded characteristic
    explanation = sr.Probe(tilt.low(), prior).explain()
    assert explanation.diagnostics.passed and explanation.sampler == sampler
    shift = explanation.shift.from_prior
    assert shift.index[0] == market.driver and shift.iloc[0] < -1.5 * abs(shift.iloc[1])


def test_a_firms_policy_changes_that_firms_forecast_alone(pipeline, market, prior):
    policy = pipeline.at(market.panel, MONTH)
    firm, macro = policy.of_firm("F03", macro=True), prior.sample(5)
    twin = macro.assign(**policy.ranks.loc["F07"])
    expected = policy.forecast(macro).assign(F03=lambda table: table.F07)
    np.testing.assert_allclose(firm.forecast(twin), expected, atol=1e-14)
    for narrow in firm, policy.of_firm("F03"), policy.of_firm("F03", ["c2", "c0"]):
        np.testing.assert_allclose(narrow(narrow.state), policy(policy.state), atol=1e-9)


@pytest.mark.parametrize("macro", [False, True])
def test_a_firm_is_held_once_it_has_the_rewarded_characteristic(macro, fitted, market):
    month = market.macro.dfy["1997":].idxmax()
    policy = fitted("network").at(market.panel, month)
    name = policy.ranks.c0.idxmin()
    firm = policy.of_firm(name, macro=macro)
    prior = firm.prior & sr.VARPrior().fit(market.macro).anchored(month) if macro else firm.prior
    explanation = sr.Probe(firm.weight(name) >= 0.05, prior).explain()
    assert explanation.verdict == "reached" and explanation.shift.index[0] == "c0"
    assert explanation.states[policy.ranks.columns].abs().max(axis=None) <= 1
    share = (firm.weight(name)(prior.sample(4000, seed=1)) >= 0.05).mean()
    assert explanation.probability == pytest.approx(share, abs=4 * explanation.probability_error + 0.02)


def test_a_firms_prior_is_uniform_in_each_rank_and_mala_can_use_it(pipeline, market):
    firm = pipeline.at(market.panel, MONTH).of_firm("F03")
    assert stats.kstest(firm.prior.sample(4000).c0, stats.uniform(-1, 2).cdf).statistic < 0.04
    tilted = sr.Probe(lambda states: -3 * states[:, 0], firm.prior, tau=1).explain(sampler=sr.MALA())
    assert tilted.states.c0.mean() == pytest.approx(1 / np.tanh(3) - 1 / 3, abs=0.05)
    narrow = firm.prior.given(c0=1).within(c1=(0, None)).sample(100)
    assert (narrow.c0 == 1).all() and narrow.c1.between(0, 1).all()


def test_a_firm_with_as_many_characteristics_as_the_papers_is_explained(problem):
    panel = sr.datasets.simulate_market(firms=200, months=80, characteristics=140).panel
    policy = sr.Pipeline(sr.MLP(epochs=1), problem).fit(panel).at(panel, panel.months[-1])
    firm = policy.of_firm(policy(policy.state).idxmax())
    held = firm.weight(firm.firm)
    level = held(firm.prior.sample(4000)).quantile(0.95)
    assert level > 0 and sr.Probe(held >= level, firm.prior).explain().probability == pytest.approx(
        0.05, abs=0.015
    )


def test_a_firms_prior_follows_the_ranks_that_stay_fixed(market, problem, panel_of):
    panel = panel_of(market.firms.assign(c2=market.firms.c0 + 0.1 * market.firms.c2))
    policy = sr.Pipeline(sr.MLP(epochs=1), problem).fit(panel[:"1990"]).at(panel, MONTH)
    firm = policy.of_firm(policy.ranks.c0.idxmax(), "c2")
    assert firm.prior.sample(500).c2.mean() > 0.7
    assert policy.of_firm("F00").prior.sample(500).corr().loc["c0", "c2"] > 0.8
    for call, message in [
        (lambda: firm(pd.Series({"c2": 3.0})), "ranks in"),
        (lambda: policy.of_firm("XYZ"), "cannot be held"),
        (lambda: policy.of_firm("F00", ["size"]), "unknown labels 'size'"),
    ]:
        with pytest.raises(sr.InputError, match=message):
            call()


@pytest.mark.parametrize(("predictor", "sampler"), [(sr.MLP(), "mala"), (sr.BoostedTrees(), "ensemble")])
def test_pipelines_on_the_real_panel_are_explained_with_the_gates_passed(
    predictor, sampler, problem, data_folder
):
    file = data_folder / "goyal_welch/PredictorData2024.csv"
    macro, rates = sr.read_goyal_welch(file), sr.read_goyal_welch(file, "risk_free")
    firms = pd.read_parquet(data_folder / "firm_panel/sp500_price_characteristics.parquet")
    panel = sr.Panel(firms, macro, date="date", asset="ticker", target="ret_next", risk_free=rates)
    pipeline = sr.Pipeline(predictor, problem).fit(panel[:"2005"], validation=panel["2006":"2015"])
    policy, prior = pipeline.at(panel, "2020-04"), sr.VARPrior().fit(macro.loc["1985":]).anchored("2020-04")

    states = prior.sample(200)
    assert policy.distance(policy(policy.state))(states).median() > 0.1  # there is something to explain
    explanation = sr.Probe(policy.entropy.high(), prior).explain()
    assert explanation.diagnostics.passed and explanation.sampler == sampler
    assert explanation.values.median().item() > policy.entropy(states).quantile(0.75)


def test_a_firms_prior_keeps_the_share_of_a_rare_flag(market, problem, panel_of):
    panel = panel_of(market.firms.assign(flag=market.firms.asset.isin(["F01", "F02", "F03"])))
    policy = sr.Pipeline(sr.MLP(epochs=1), problem).fit(panel[:"1990"]).at(panel, MONTH)
    flags, (no, yes) = policy.of_firm("F00").prior.sample(4000).flag, np.unique(policy.ranks.flag)
    assert (flags > (no + yes) / 2).mean() == pytest.approx(0.1, abs=0.02)
    assert flags.between(no + 0.1, yes - 0.1).mean() < 0.06


def test_firms_that_cannot_be_held_count_as_zero(fitted, market, panel_of):
    firms = market.firms
    panel = panel_of(firms[(firms.asset != "F00") | (firms.index < len(firms) // 4)])
    policy = fitted("ridge").at(panel, MONTH)
    weights, held, returns = policy(policy.state), {"F00": 0.4, "F01": 0.6}, panel.returns.loc[MONTH]
    assert "F00" not in weights
    assert policy.weight(held)(policy.state) == pytest.approx(weights["F01"])
    assert policy.distance(held)(policy.state) == pytest.approx(
        weights.sub(pd.Series(held), fill_value=0).abs().sum()
    )
    assert policy.return_under(returns)(policy.state) == pytest.approx((weights * returns).sum())
    with pytest.raises(sr.InputError, match="'F00' cannot be held"):
        policy.weight("F00")
