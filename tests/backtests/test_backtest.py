import pickle

import numpy as np
import pandas as pd
import pytest

import sroml as sr
from sroml.backtests.metrics import cvar


def holding(values, index=None, **options):
    table = pd.Series(values, index, name="A")
    return sr.EqualWeight().backtest(table, start=table.index[0], **options)


def test_summary_by_hand():
    result = holding([-0.09, 0.05, -0.2, 0.5], pd.period_range("2020Q1", periods=4, freq="Q"), costs=0.01)
    volatility = 2 * np.std([-0.1, 0.05, -0.2, 0.5], ddof=1)
    expected = {"mean": 0.25, "volatility": volatility, "sharpe": 0.25 / volatility, "cvar": 0.2}
    expected |= {"drawdown": 1 - 0.9 * 1.05 * 0.8, "turnover": 1, "costs": 0.01}
    assert result.summary().to_dict() == pytest.approx(expected | {"periods": 4, "periods_per_year": 4})
    assert result.summary(periods_per_year=1)["sharpe"] == pytest.approx(0.125 / volatility)


def test_undated_constant_and_single_rows():
    summary = holding([0.1] * 7).summary()
    assert summary["mean"] == pytest.approx(0.1)
    assert summary[["sharpe", "periods_per_year"]].isna().all()
    assert "1 period from" in repr(holding([0.1]))


@pytest.mark.parametrize("count", [1, 7, 20, 130])
def test_cvar_is_rockafellar_and_uryasevs_minimum(count):
    losses = pd.Series(np.random.default_rng(count).normal(size=count))
    assert cvar(losses) == pytest.approx(min(t + (losses - t).clip(lower=0).mean() / 0.05 for t in losses))


def test_compare(returns):
    plain = sr.EqualWeight().backtest(returns, start="2024-03")
    richer = plain.annotated(statistics={"r2": 0.02})
    table = sr.compare({"plain": plain, "richer": richer})
    pd.testing.assert_series_equal(table["richer"], richer.summary(), check_names=False)
    assert np.isnan(table.loc["r2", "plain"])
    with pytest.warns(sr.SromlWarning, match="different periods"):
        sr.compare({"a": plain, "b": sr.EqualWeight().backtest(returns, start="2024-02")})
    for wrong in ([plain], {}, {"a": plain, "b": 3}, {"a": returns}):
        with pytest.raises(sr.InputError, match="compare"):
            sr.compare(wrong)


def test_a_backtest_survives_pickling(changing):
    result = sr.EqualWeight().backtest(changing, start="2024-02")
    assert pickle.loads(pickle.dumps(result)) == result


def test_panels_show_the_results_own_numbers(returns):
    result = sr.EqualWeight().backtest(returns.tz_localize("Asia/Tokyo"), start="2024-03")
    wealth, drawdown, _ = result.plot().axes
    np.testing.assert_allclose(wealth.lines[0].get_ydata(), (1 + result.returns).cumprod())
    assert -min(drawdown.lines[0].get_ydata()) == result.summary()["drawdown"]
    assert len(result.plot("weights").axes) == 1
    with pytest.raises(sr.InputError, match="'wealth'"):
        result.plot("losses")


def test_reports(tmp_path):
    page = holding([0.1]).annotated(notes=("A caveat.",), settings={"seed": 7}).report(tmp_path / "a.html")
    assert all(
        text in page.read_text("utf-8") for text in ("became 1.100", "A caveat.", "<dt>seed</dt><dd>7")
    )
    orders = sr.Strategy(lambda history: history.iloc[-1], loss=sr.Newsvendor(3, 1)).backtest(
        [4, 6, 5], start=1
    )
    assert "averaged 3.5 a period" in orders.report(tmp_path / "b.html").read_text("utf-8")
