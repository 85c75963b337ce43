import dataclasses

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import sroml as sr
from sroml.backtests import Choice, Rule, walk_forward


class Spy(Rule):
    """Tilts by everything that it is shown, and keeps a record of it."""

    stepwise: bool = False
    tilt: float = 0.0
    batches: list = dataclasses.field(default_factory=list)

    @property
    def needs_holdings(self):
        return self.stepwise

    def refitted(self, situation):
        return self._with(tilt=situation.history.mean().sum())

    def decide(self, situations):
        self.batches.append(situations)
        for now in situations:
            signal = self.tilt + (0 if now.covariates is None else now.covariates["x"].sum())
            scores = np.exp(now.history[now.assets].sum() * signal)
            if now.holdings is not None:
                scores += now.holdings[now.assets]
            yield Choice(scores / scores.sum(), solution=now.date)


def share_ledger(prices, targets, rates, shares, cash):
    """Wealth at each date, from counts of shares. Fees are paid after the day, by selling a slice of all."""
    wealth = [cash + sum(shares[asset] * prices[asset].iloc[0] for asset in shares if shares[asset])]
    for day in range(1, len(prices)):
        fees, before, after = 0, prices.iloc[day - 1], prices.iloc[day]
        for asset, weight in targets.get(prices.index[day], {}).items():
            bought = weight * wealth[-1] / before[asset] - shares[asset] if weight or shares[asset] else 0
            if bought:
                shares[asset] += bought
                cash -= bought * before[asset]
                fees += rates[asset] * abs(bought) * before[asset]
        for asset in shares:
            if shares[asset] and np.isnan(after[asset]):
                cash += shares[asset] * before[asset]
                shares[asset] = 0
        value = cash + sum(count * after[asset] for asset, count in shares.items() if count)
        kept = 1 - fees / value
        shares, cash = {asset: count * kept for asset, count in shares.items()}, cash * kept
        wealth.append(value - fees)
    return np.array(wealth)


@pytest.mark.parametrize("rebalance", [1, 7, "month"])
def test_books_match_a_ledger_of_shares(returns, rebalance):
    prices = 50 * (1 + returns).cumprod()
    prices.iloc[:44, 2] = prices.iloc[58:, 3] = np.nan
    rates, targets = {"D": 0.01, "C": 0.003, "B": 0.002, "A": 0.0}, {}

    def long_short(history, date):
        weights = 0.2 + 10 * history.tail(5).mean() - 0.5 * (history.columns == "B")
        targets[date] = weights.reindex(prices.columns, fill_value=0).to_dict()
        return weights

    result = sr.Strategy(long_short).backtest(
        sr.to_returns(prices), start=prices.index[30], rebalance=rebalance, costs=rates, holdings={"B": 0.6}
    )
    shares = {"A": 0, "B": 600 / prices["B"].iloc[29], "C": 0, "D": 0}
    wealth = share_ledger(prices.iloc[29:], targets, rates, shares, cash=400)
    np.testing.assert_allclose(result.returns, wealth[1:] / wealth[:-1] - 1, atol=1e-13)
    assert list(result.decided) == list(targets)
    assert result.costs.sum() > 0 and result.losses.equals(-result.returns)


def test_buying_and_holding_trades_once(returns):
    result = sr.EqualWeight().backtest(returns, start=returns.index[0], rebalance=1000)
    np.testing.assert_allclose((1 + result.returns).cumprod(), (1 + returns).cumprod().mean(axis=1))
    np.testing.assert_allclose(result.decisions.sum(axis=1), 1)
    assert result.turnover.tolist() == [1] + [0] * 79


@pytest.mark.parametrize(
    "rule", [Spy(), Spy(stepwise=True), sr.EqualWeight(), sr.MinimumVariance(window=20)], ids=repr
)
@pytest.mark.parametrize(("rebalance", "refit"), [(1, None), (5, 12), ("week", "month")])
def test_later_data_changes_no_decision(changing, rule, rebalance, refit):
    covariates = pd.DataFrame({"x": np.sin(np.arange(80))}, changing.index)
    other, other_covariates = changing.copy(), covariates.copy()
    other.iloc[50:] *= -2
    other.iloc[50:, 1] = np.nan  # even a delisting must come as a surprise
    other_covariates.iloc[51:] += 1

    def decisions(outcomes, covariates):
        options = {"rebalance": rebalance, "refit": refit, "covariates": covariates, "costs": 0.01}
        return rule.backtest(outcomes, start=changing.index[40], **options).decisions

    original, changed = decisions(changing, covariates), decisions(other, other_covariates)
    assert_frame_equal(changed.iloc[:11], original.iloc[:11], check_exact=True)
    assert_frame_equal(decisions(changing.iloc[:51], covariates), original.iloc[:11], check_exact=True)
    assert not np.allclose(changed.iloc[11], original.iloc[11])


def test_a_rule_sees_the_past_and_the_covariates_of_its_own_row(returns):
    covariates = pd.DataFrame({"x": 1.0, "day": returns.index.day_name()}, returns.index)
    spy = Spy()
    spy.backtest(returns, start=returns.index[70], rebalance=4, covariates=covariates.iloc[::-1])
    for now, row in zip(spy.batches[0], (70, 74, 78), strict=True):
        assert_frame_equal(now.history, returns.iloc[:row])
        assert_frame_equal(now.covariates, covariates.iloc[: row + 1])
        assert (now.date, now.horizon, now.holdings) == (returns.index[row], 4, None)


@pytest.mark.parametrize(
    ("stepwise", "refit", "sizes"),
    [(False, None, [7]), (False, 7, [3, 2, 2]), (False, 1, [1] * 7), (True, None, [1] * 7)],
)
def test_dates_between_refits_are_one_batch(returns, stepwise, refit, sizes):
    spy = Spy(stepwise)
    result = spy.backtest(returns, start=returns.index[60], rebalance=3, refit=refit)
    assert list(map(len, spy.batches)) == sizes
    assert result.solutions == tuple(returns.index[60::3])


def test_a_rule_sees_later_rows_only_of_what_is_known_ahead(returns):
    covariates = pd.DataFrame({"x": 1.0, "day": returns.index.day_name()}, returns.index)
    spy = Spy()
    spy.backtest(returns, start=returns.index[70], rebalance=4, covariates=covariates, known_ahead=["day"])
    for now, row, horizon in zip(spy.batches[0], (70, 74, 78), (4, 4, 2), strict=True):
        assert now.horizon == horizon and now.covariates.day.equals(covariates.day[: row + horizon])
        assert now.covariates.x.last_valid_index() == now.date


def test_a_rule_is_given_drifted_holdings(returns):
    spy = Spy(stepwise=True)
    spy.backtest(returns, start=returns.index[-2], holdings={"A": 0.5})
    assert spy.batches[0][0].holdings.tolist() == [0.5, 0, 0, 0]
    grown = np.array([1.5, 1, 1, 1]) * (1 + returns.iloc[-2])
    np.testing.assert_allclose(spy.batches[1][0].holdings, grown / grown.sum())


def test_listing_and_delisting(changing):
    result = sr.EqualWeight().backtest(changing, start=changing.index[1])
    held = result.decisions > 0
    assert held["C"].idxmax() == changing.index[46]
    assert held["D"][::-1].idxmax() == changing.index[58]
    assert result.returns[changing.index[58]] == pytest.approx(changing.iloc[58].sum() / 4)


def test_a_stated_universe_allows_gaps_and_a_last_row_that_is_not_scored():
    months = pd.period_range("2020-01", periods=4, freq="M")
    outcomes = pd.DataFrame({"A": [0.1, np.nan, 0.3, np.nan], "B": [0.0, 0.2, 0.1, np.nan]}, months)
    tradable = pd.DataFrame({"B": [True, True, False, True], "A": True}, months)
    result = walk_forward(sr.EqualWeight(), outcomes, start="2020-01", tradable=tradable.iloc[::-1])
    assert result.returns.tolist() == pytest.approx([0.05, 0.1, 0.3])
    assert result.decisions.index.equals(months)


def test_orders_neither_drift_nor_earn():
    class Staff(Rule):
        portfolio = False

        def labels(self, columns):
            return pd.Index(["cooks"])

        def decide(self, situations):
            return [Choice([now.history.iloc[-1].sum()]) for now in situations]

        def score(self, decisions, outcomes, holdings):
            return (decisions["cooks"] - outcomes.sum(axis=1)).abs() + (decisions - holdings)[
                "cooks"
            ].abs() / 10

    result = Staff().backtest(np.array([[5, 5], [10, 2], [3, 4], [20, 0]]), start=1, rebalance=2)
    assert result.decisions["cooks"].tolist() == [10, 10, 7]
    whole, cut_short = abs(10 - (12 + 7)) + 1, abs(7 - 2 * 20) + 0.3  # each is for two rows
    assert result.losses.tolist() == pytest.approx([whole / 2, whole / 2, cut_short / 2])
    assert result.returns is None and "sharpe" not in result.summary()


def test_ruin_ends_the_backtest(returns):
    returns.iloc[50, 0] = -0.6
    with pytest.warns(sr.SromlWarning, match="All wealth was lost at 2024-03-11"):
        result = sr.Strategy(lambda history: {"A": 2}).backtest(returns, start="2024-02")
    assert result.returns.iloc[-1] == pytest.approx(-1.2)
    assert result.summary()["drawdown"] == 1
    assert result.decided[-1] == result.decisions.index[-1] == returns.index[50]


def test_inputs_are_left_alone_and_may_be_in_any_order(returns):
    def scribble(history, holdings):
        history.iloc[:], holdings.iloc[:] = 9.0, 9.0
        return np.full(4, 0.25)

    given = returns.sample(frac=1, random_state=0)
    copy = given.copy()
    result = sr.Strategy(scribble).backtest(given, start="2024-03", costs=0.01)
    assert_frame_equal(given, copy)
    np.testing.assert_array_equal(
        result.returns, sr.EqualWeight().backtest(returns, start="2024-03", costs=0.01).returns
    )


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda r: r.mask(r == r.iloc[9, 1]), {}, "NaN in column 'B' at 2024-01-12"),
        (lambda r: r.mask(r == r.iloc[9, 1], np.inf), {}, "infinity in column 'B'"),
        (lambda r: r * 100, {}, "fractions"),
        (lambda r: (1 + r).cumprod(), {}, "prices"),
        (lambda r: pd.concat([r, r.tail(1)]), {}, "duplicates"),
        (lambda r: r.set_axis(r.index.strftime("%m/%d/%Y")), {"start": "03/01/2024"}, "oldest first"),
        (None, {"start": "2024-01-01"}, "Start later"),
        (None, {"rebalance": 0}, "rebalance"),
        (None, {"refit": "fortnight"}, "'month'"),
        (None, {"costs": 10}, "fractions"),
        (None, {"costs": {"A": 0.01}}, "lacks 'B'"),
        (None, {"holdings": {"Z": 1}}, "unknown labels 'Z'"),
        (None, {"covariates": np.zeros(5)}, "a row for each"),
        (None, {"covariates": pd.DataFrame({"x": [1]}, pd.to_datetime(["2024-01-01"]))}, "2024-01-02"),
    ],
)
def test_bad_input_stops_before_any_decision(returns, change, options, message):
    spy = Spy()
    with pytest.raises(sr.InputError, match=message):
        spy.backtest(change(returns) if change else returns, **{"start": "2024-03"} | options)
    assert not spy.batches


@pytest.mark.parametrize(
    ("decision", "message"),
    [
        (None, "is None"),
        ({"C": 1}, "'C', which cannot be held"),
        ({"A": np.nan}, "NaN for 'A'"),
        ({"A": np.inf}, "infinite"),
        ([0.25] * 4, "3 labels"),
    ],
)
def test_bad_decisions_name_their_date(changing, decision, message):
    with pytest.raises(sr.InputError, match=f"2024-02-01.*{message}"):
        sr.Strategy(lambda history: decision).backtest(changing, start="2024-02")
