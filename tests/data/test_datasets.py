import numpy as np
import pandas as pd
import pytest

from sroml.core.errors import InputError
from sroml.data import datasets


def test_the_real_tables_agree_with_their_packages_own_loaders():
    french = pytest.importorskip("linearmodels.datasets.french").load()
    yields = pytest.importorskip("arch.data.default").load().loc["2008-12-01"]
    returns = datasets.load_returns()
    np.testing.assert_array_equal(returns, french[returns.columns])
    np.testing.assert_array_equal(datasets.load_risk_free(), french["RF"])
    assert returns.shape == (819, 30) and datasets.load_returns("industries").shape == (819, 12)
    assert datasets.load_macro().loc["2008-12", "dfy"] == pytest.approx((yields.BAA - yields.AAA) / 100)


def test_characteristics_come_from_the_past_and_the_target_from_the_next_month():
    returns = datasets.load_returns()["Enrgy"]
    row = datasets.load_firms().set_index(["date", "asset"]).loc[(pd.Period("2000-06"), "Enrgy")]
    assert row.ret_next == returns["2000-07"]
    assert row.mom12m == pytest.approx((1 + returns["1999-07":"2000-05"]).prod() - 1)
    assert row.mom36m == pytest.approx((1 + returns["1997-07":"1999-06"]).prod() - 1)
    assert row.retvol == pytest.approx(returns["1999-07":"2000-06"].std())
    earned = datasets.load_panel().returns.loc["2000-07", "Enrgy"]
    assert earned == pytest.approx(returns["2000-07"] - datasets.load_risk_free()["2000-07"])


def test_a_months_row_needs_nothing_that_came_out_later(monkeypatch):
    macro, ranks, read = datasets.load_macro(), datasets.load_panel().cross_section("2008-10"), datasets._read
    monkeypatch.setattr(datasets, "_read", lambda package, file: as_of(read(package, file), file))

    def as_of(table, file):
        later = table.index > ("2008-09" if "cpi" in file else "2008-10")
        return table.mul(np.where(later, 0.5, 1), axis=0)

    assert datasets.load_macro()[:"2008-10"].equals(macro[:"2008-10"])
    assert not datasets.load_macro()[:"2008-11"].equals(macro[:"2008-11"])
    assert datasets.load_panel().cross_section("2008-10").equals(ranks)


def test_the_simulated_market_follows_its_stated_truth():
    market = datasets.simulate_market(40, 1500, driver="tbl", seed=3)
    assert market == datasets.simulate_market(40, 1500, driver="tbl", seed=3)
    noise = market.returns.to_numpy() - market.expected.to_numpy()
    np.testing.assert_allclose(np.cov(noise.T), market.covariance, atol=8e-4)

    ranks = np.array([market.panel.cross_section(month).c0 for month in market.panel.months[:400]])
    rewards = (ranks * market.returns.to_numpy()[:400]).sum(1) / (ranks**2).sum(1)
    correlations = market.macro.iloc[:400].apply(lambda variable: np.corrcoef(variable, rewards)[0, 1])
    assert correlations["tbl"] > 0.7 > 0.25 > correlations.drop("tbl").abs().max()


def test_a_market_too_large_for_memory_is_refused():
    with pytest.raises(InputError, match="characteristics must be at most"):
        datasets.simulate_market(20_000, 12_000, 100)
