import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import sroml as sr
from sroml.data import datasets

NAMES = ["growth", "<b>A&B</b>", "$x_1$"]
MONTHS = pd.period_range("1990-01", periods=300, freq="M")
HISTORY = pd.DataFrame(np.random.default_rng(0).standard_normal((300, 3)) * [1, 100, 0.01], MONTHS, NAMES)
PRIOR = sr.VARPrior(bounds=None).fit(HISTORY)
GROWTH = sr.Policy(torch.clone, variables=["growth"]).weight(0).named("growth")


def tilt(states):
    return torch.stack([states[:, 0], -states[:, 0] / 4, 0 * states[:, 0]], 1).softmax(1)


POLICY = sr.Policy(tilt, outcome=pd.Series([0.05, -0.02, 0.0], ["stocks", "bonds", "cash"]))


@pytest.fixture(scope="module")
def explanation():
    return sr.Probe(POLICY.realized_return >= 0.03, PRIOR.anchored("2000-06")).explain()


@pytest.fixture(scope="module")
def classifier():
    weeks = pd.date_range("1989-01-06", "2015-12-31", freq="W-FRI")
    nfci = pd.Series(HISTORY["$x_1$"].reindex(weeks.to_period("M")).to_numpy() * 50, weeks)
    return sr.RegimeClassifier().fit(HISTORY, (HISTORY.growth < -0.8).astype(int).to_timestamp(), nfci)


def test_shift_is_in_historical_deviations(explanation):
    shift, mean, prior = explanation.shift.loc[NAMES], explanation.states.mean(), explanation.probe.prior
    assert np.allclose(shift.from_anchor, (mean - HISTORY.loc["2000-06"]) / HISTORY.std())
    assert np.allclose(shift.from_prior, (mean - prior.mean) / HISTORY.std(), atol=0.02)


def test_a_constant_g_shows_no_shift_from_the_prior():
    prior = sr.VARPrior().fit(HISTORY).anchored([3, 0, 0])
    explanation = sr.Probe(lambda states: torch.ones(len(states)), prior).explain()
    assert explanation.shift.from_prior.abs().max() < 0.12 and explanation.shift.from_anchor.growth < -1
    assert "no variable differs" in explanation.summary()


@pytest.mark.parametrize(("predictor", "sampler"), [("MLP", "mala"), ("BoostedTrees", "ensemble")])
def test_the_planted_driver_is_ranked_first(predictor, sampler):
    market = datasets.simulate_market(firms=40, months=240, characteristics=2, driver="tms", strength=0.04)
    problem = sr.DecisionProblem(sr.MeanVariance(risk_aversion=10), sr.Simplex())
    pipeline = sr.Pipeline(getattr(sr, predictor)(), problem)
    policy = pipeline.fit(market.panel[:"1995"], validation=market.panel["1996":"1998"]).at(
        market.panel, "1999-06"
    )
    prior = sr.VARPrior().fit(market.macro).anchored("1999-06")
    explanation = sr.Probe(policy.expected_return.high(), prior).explain()
    assert explanation.sampler == sampler and explanation.shift.index[0] == "tms"


def test_analogues_are_distinct_episodes_and_flag_a_lack(explanation):
    found = explanation.analogues(4, apart=24)
    gaps = ((HISTORY - explanation.representatives.iloc[0]) / HISTORY.std()).pow(2).mean(axis=1) ** 0.5
    assert found.index[0] == gaps.idxmin() and np.allclose(found.distance, gaps[found.index])
    assert np.diff(np.sort(found.index.asi8)).min() >= 24 and found.near.iloc[0]
    remote = sr.Probe(GROWTH >= 5, PRIOR).explain()
    assert not remote.analogues().near.any() and "Nothing in history is near" in remote.summary()


def test_holdings_that_change_most(explanation):
    table = explanation.holdings(2)
    assert list(table.index) == ["stocks", "bonds"]
    assert table.explanation.stocks == pytest.approx(POLICY(explanation.states).stocks.mean(), abs=0.02)
    assert table.anchor.stocks == pytest.approx(POLICY(HISTORY.loc["2000-06"]).stocks)


def test_regimes_follow_their_rule(classifier):
    stress, recession = HISTORY["$x_1$"] > 0.01, HISTORY.growth < -0.8
    expected = np.where(stress, "financial stress", np.where(recession, "contraction", "expansion"))
    assert list(classifier.labels) == list(expected)
    scores = (HISTORY - HISTORY.mean()) / HISTORY.std()
    cells = LogisticRegression().fit(scores, 2 * stress + recession).predict_proba(scores)
    found = classifier.probabilities(HISTORY)
    assert np.allclose(found["financial stress"], cells[:, 2:].sum(1), atol=1e-3)
    assert np.allclose(found.recession, cells[:, 1::2].sum(1), atol=1e-3)
    slump = sr.Probe(GROWTH <= -1.5, PRIOR).explain()
    table = slump.regimes(classifier)
    assert table.explanation.recession > 0.9 > 0.3 > table.prior.recession
    assert np.allclose(table.drop("recession").sum(), 1)
    assert slump.regimes(LogisticRegression().fit(HISTORY, recession)).explanation[True] > 0.9


def test_regimes_on_real_data(data_folder):
    macro = sr.read_goyal_welch(data_folder / "goyal_welch/PredictorData2024.csv").loc["1985":]
    recessions, nfci = (sr.read_fred(data_folder / "macro" / name) for name in ("USREC.csv", "NFCI.csv"))
    found = sr.RegimeClassifier().fit(macro, recessions, nfci).probabilities(macro)
    assert found.loc["2008-11", ["financial stress", "recession"]].min() > 0.9
    assert found.expansion["2017-06"] > 0.9


def test_the_summary_tells_the_story(explanation):
    text = explanation.summary()
    assert all(part in text for part in ("Reached", "growth is higher", "hindsight", "passed its gates"))
    assert repr(explanation) == text


def test_side_by_side_shows_opposite_stories(explanation):
    opposite = sr.Probe(POLICY.realized_return.low(), explanation.probe.prior).explain()
    table = sr.compare({"up": explanation, "down": opposite})
    assert table.loc["agreement", "down"] < -0.95 and list(table.loc["driver"]) == ["growth", "growth"]
    assert table.loc["growth", "up"] == explanation.shift.from_prior.growth


def test_plots_and_the_report(explanation, classifier, tmp_path):
    assert len(explanation.plot().axes) == 9 and len(explanation.plot("states").axes) == 3
    heights = [bar.get_height() for bar in explanation.plot("shift").axes[0].patches]
    assert np.allclose(heights[:3], explanation.shift.from_prior)
    page = explanation.report(tmp_path / "page.html", classifier=classifier).read_text()
    assert page.count("data:image/png") == 6 and "hindsight" in page and "Holdings that change most" in page
    assert "&lt;b&gt;A&amp;B" in page and "<b>A&B" not in page


def test_a_bare_question_reports_too(tmp_path):
    explanation = sr.Probe(lambda states: 0 * states[:, 0], sr.GaussianPrior([0], [[1]])).explain()
    assert explanation.report(tmp_path / "page.html").read_text().count("data:image/png") == 4
    for mistake in (
        explanation.analogues,
        explanation.holdings,
        lambda: explanation.regimes(None),
        lambda: explanation.plot("x"),
    ):
        with pytest.raises(sr.InputError):
            mistake()


def test_a_saved_explanation_loads_and_continues(tmp_path):
    explanation = sr.Probe(POLICY.entropy <= 0.6, PRIOR.anchored("2000-06").given({"$x_1$": 0})).explain()
    sr.save(explanation, tmp_path / "found")
    loaded = sr.load(tmp_path / "found", tilt)
    assert loaded.summary() == explanation.summary()
    assert loaded.extend().states.equals(explanation.extend().states)


def test_the_driver_of_a_forecast_is_the_variable_that_the_rule_reads():
    stream, history = np.random.default_rng(0), np.zeros((2000, 2))
    for row, shock in enumerate(stream.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 1999)):
        history[row + 1] = [0.98, 0] * history[row] + shock
    prior = sr.VARPrior().fit(pd.DataFrame(history, columns=["slow", "fast"])).ahead([0.0, 0.0])
    slow = sr.Policy(lambda states: states, variables=["slow"]).weight(0)
    rare, certain = (sr.Probe(slow >= level, prior).explain() for level in (2, -9))
    assert (rare.shift.index[0], rare.driver, certain.driver) == ("fast", "slow", None)
