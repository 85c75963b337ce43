import numpy as np
import pandas as pd
import pytest

from sroml.core.latent import latent_draws
from sroml.generators import FilteredBootstrap, Gaussian


def spread_after(model, history):
    return model.sample(history, latent_draws(200, 1, 0)).std(ddof=0)


def test_garch_tracks_a_planted_variance_and_finds_none_in_noise():
    shocks, variances, values = np.random.default_rng(0).standard_normal(2500), [1.0], []
    for shock in shocks:
        values.append(shock * variances[-1] ** 0.5)
        variances.append(0.03 + 0.1 * values[-1] ** 2 + 0.87 * variances[-1])
    table, ends = pd.Series(values) / 100, range(2000, 2500, 10)
    model = FilteredBootstrap().fit(table[:2000])
    forecasts = np.array([100 * spread_after(model, table[:end]).item() for end in ends])
    truth = np.sqrt(variances)[ends]
    assert np.abs(np.log(forecasts / truth)).mean() < 0.05 < 0.15 < np.abs(np.log(truth)).mean()
    assert FilteredBootstrap().fit(shocks / 100).constants["reaction"] == 0


def test_ewma_is_the_usual_recursion(returns):
    model = FilteredBootstrap("ewma", decay=0.9).fit(returns)
    expected = ((returns - returns.mean()) ** 2).ewm(alpha=0.1, adjust=False).mean() ** 0.5
    ratio = spread_after(model, returns) / spread_after(model, returns[:300])
    np.testing.assert_allclose(ratio, expected.iloc[-1] / expected.iloc[299], rtol=1e-3)


def test_it_keeps_joint_crashes_that_a_gaussian_loses():
    stream = np.random.default_rng(0)
    table = stream.normal(0, 0.01, (1000, 3)) - 0.08 * (stream.random((1000, 1)) < 0.02)
    own, plain = (
        (kind.fit(table).sample(draws=20_000).max(axis=1) < -0.05).mean()
        for kind in (FilteredBootstrap(), Gaussian())
    )
    assert own == pytest.approx((table.max(1) < -0.05).mean(), rel=0.2) and plain < 0.001


def test_matched_draws_are_the_same_for_every_seed_and_have_the_exact_moments(returns):
    model = FilteredBootstrap().fit(returns)
    one, other = (model.sample(draws=latent_draws(200, 1, seed)).sort_values("A") for seed in (0, 1))
    np.testing.assert_allclose(one, other, atol=1e-14)
    every_row = model.sample(draws=latent_draws(len(returns), 1, 0))
    np.testing.assert_allclose(one.cov(ddof=0), every_row.cov(ddof=0))
    np.testing.assert_allclose(model.sample(draws=100_000).cov(), every_row.cov(), rtol=0.03)


def means(table, **options):
    model = FilteredBootstrap(**{"kind": "returns"} | options).fit(table)
    return model.sample(draws=latent_draws(400, 1, 0)).mean()


@pytest.fixture(scope="module")
def stocks():
    stream = np.random.default_rng(0)
    market = stream.normal(5e-4, 0.01, (1000, 1)) * np.linspace(0.5, 1.5, 8)
    return pd.DataFrame(market + stream.normal(np.linspace(0, 0.002, 8), 0.01, (1000, 8)))


def test_means_of_returns_are_james_steins(stocks):
    sample, precision = stocks.mean().to_numpy(), np.linalg.inv(stocks.cov())
    target = precision.sum(0) @ sample / precision.sum()
    share = 1 - 5 / (995 * (sample - target) @ precision @ (sample - target))
    assert 0.3 < share < 0.95
    np.testing.assert_allclose(means(stocks), target + share * (sample - target))
    np.testing.assert_allclose(means(stocks.assign(cash=1e-5)), [*means(stocks), 1e-5])
    np.testing.assert_allclose(means(stocks.assign(twin=stocks[0]))[:8], means(stocks), rtol=1e-4)
    for table, options in [
        (stocks, {"shrink_means": False}),
        (stocks, {"kind": "values"}),
        (stocks[[0, 7]], {}),
    ]:
        np.testing.assert_allclose(means(table, **options), table.mean())


def test_shrunk_means_offer_no_riskless_profit(stocks):
    shrunk = means(stocks.assign(short=-stocks[7], mix=(stocks[0] + stocks[6]) / 2))
    assert shrunk[7] > 1e-3 and shrunk[7] + shrunk["short"] == pytest.approx(0, abs=1e-9)
    assert shrunk["mix"] == pytest.approx((shrunk[0] + shrunk[6]) / 2)


@pytest.mark.parametrize("rows", [20, 39, 40, 41, 100])
def test_few_rows_of_equal_assets_give_nearly_equal_means(rows):
    table = pd.DataFrame(np.random.default_rng(rows).normal(0.002, 0.01, (rows, 40)))
    assert (means(table) - 0.002).abs().mean() < 0.5 * (table.mean() - 0.002).abs().mean()
