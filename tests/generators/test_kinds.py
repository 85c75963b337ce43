"""What each kind of outcome does, and when a generator asks for it."""

import numpy as np
import pandas as pd
import pytest
import torch

import sroml as sr

BUILT_IN = [sr.Gaussian(), sr.FilteredBootstrap()]


class Line(torch.nn.Module):
    def __init__(self, mean, spread):
        super().__init__()
        self.mean, self.spread = torch.nn.Parameter(torch.tensor(mean)), spread

    def forward(self, z, x):
        return self.mean + self.spread * z


@pytest.fixture(scope="module")
def bills():
    rates = np.random.default_rng(0).uniform(0.004, 0.008, (240, 2))
    return pd.DataFrame(rates, pd.period_range("1980-01", periods=240, freq="M"), ["bill", "deposit"])


@pytest.mark.parametrize("generator", BUILT_IN, ids=repr)
def test_each_column_adds_or_compounds_by_its_own_kind(generator, bills):
    model = generator.fit(bills, kind={"bill": "returns", "deposit": "amounts"})
    expected = [(1 + bills.bill.mean()) ** 120 - 1, 120 * bills.deposit.mean()]
    np.testing.assert_allclose(model.sample(horizon=120).mean(), expected, rtol=0.005)
    assert model.fit(bills[:100]).kinds == model.kinds
    undeclared = generator.fit(bills)
    with pytest.raises(sr.InputError, match=r"'bill', 'deposit'.*kind="):
        undeclared.sample(horizon=120)
    assert undeclared.sample().mean().bill == pytest.approx(0.006, rel=0.03)
    assert undeclared.sample(horizon=120, compound=True).mean().bill == pytest.approx(expected[0], rel=0.005)


def test_a_table_declares_for_one_fit_and_an_explicit_kind_wins(returns):
    declared = sr.to_returns((1 + returns).cumprod())
    model = sr.Gaussian().fit(declared[:300])
    assert set(model.kinds.values()) == {"returns"}
    assert not model.fit(np.log1p(declared)).kinds
    assert set(sr.Gaussian(kind="values").fit(declared).kinds.values()) == {"values"}
    later = sr.Gaussian().fit(returns[1:300] * 1.0).sample(declared, horizon=5)
    np.testing.assert_allclose(later.mean(), model.sample(declared, horizon=5).mean(), atol=1e-3)


def test_data_can_refuse_a_declaration(returns, shop):
    for call, message in [
        (lambda: sr.Gaussian(kind="prices"), "must be one of 'returns'"),
        (lambda: sr.Gaussian().fit(returns, kind={"Z": "values"}), "unknown labels 'Z'"),
        (lambda: sr.Gaussian().fit(returns, kind="amounts"), "have negative values"),
        (lambda: sr.Gaussian().fit(shop[0], kind="returns"), "prices or percentages"),
        (lambda: sr.Gaussian().fit(shop[0]).as_returns(), "prices or percentages"),
        (lambda: sr.Gaussian().fit(returns, kind={"A": "values"}).as_returns(), "of the kind 'values'"),
        (lambda: sr.GenerativeModel(Line([5.0], 1), 1, kind="returns").sample(), "prices or percentages"),
        (lambda: sr.GenerativeModel(Line([0.1], 0.1), 1).sample(horizon=2), "kind="),
    ]:
        with pytest.raises(sr.InputError, match=message):
            call()


def test_only_amounts_are_kept_from_zero():
    stream = np.random.default_rng(0)
    forecast = pd.DataFrame({"forecast": stream.uniform(8, 30, 200)})
    summer = forecast.set_axis(["temperature"], axis=1) + stream.normal(0, 2, (200, 1))

    def winter(**kind):
        return sr.Gaussian(**kind).fit(summer, forecast).sample(covariates={"forecast": -5}).temperature

    assert winter(kind="values").mean() == pytest.approx(-5, abs=1)
    assert winter(nonnegative=False).equals(winter(kind="values"))
    assert winter(kind="amounts").eq(0).all() and winter(nonnegative=True).eq(0).all()
    with pytest.raises(sr.InputError, match=r"never negative.*kind="):
        winter()
    mild = [sr.Gaussian(kind=kind).fit(summer, forecast) for kind in (None, "amounts", "values")]
    draws = [model.sample(covariates={"forecast": 20}) for model in mild]
    np.testing.assert_allclose(draws[0], draws[1], rtol=1e-7)
    np.testing.assert_allclose(draws[0], draws[2])


@pytest.mark.parametrize("generator", [*BUILT_IN, sr.EnergyLSTM(window=2, epochs=1)], ids=repr)
@pytest.mark.parametrize("horizon", [1, 30])
def test_intermittent_amounts_keep_their_mean_and_spread(generator, horizon):
    sales = pd.DataFrame(np.random.default_rng(1).poisson([0.1, 0.3, 2, 40], (1500, 4)))
    model = generator.fit(sales, kind="amounts")
    free = generator.fit(sales, kind="values").sample(draws=60_000 // horizon, horizon=horizon)
    draws = model.sample(draws=60_000 // horizon, horizon=horizon)
    assert draws.min().min() >= 0
    np.testing.assert_allclose(draws.mean(), free.mean(), rtol=0.05)
    np.testing.assert_allclose(draws.std(), free.std(), rtol=0.1)
    if not isinstance(generator, sr.EnergyLSTM):  # whose mean follows its last rows
        matched = model.sample(draws=model.noise(300, horizon).values, horizon=horizon)
        np.testing.assert_allclose(matched.mean(), horizon * sales.mean(), rtol=1e-9)


@pytest.mark.parametrize("generator", BUILT_IN, ids=repr)
def test_amounts_keep_their_mean_where_a_line_in_the_covariates_would_be_negative(generator):
    stream = np.random.default_rng(2)
    heat = pd.DataFrame({"heat": stream.normal(size=600)})
    sales = pd.DataFrame({"fans": stream.poisson(np.exp(1.5 * heat.heat - 2))})
    model = generator.fit(sales, heat, kind="amounts")
    x = model.condition_on(None, torch.tensor(heat.to_numpy()), None)
    draws = model.generate(model.theta.expand(600, -1), model.noise(2000), x).values
    assert draws.min() == 0 and draws.mean() == pytest.approx(sales.fans.mean(), rel=0.04)


@pytest.mark.parametrize("generator", BUILT_IN, ids=repr)
@pytest.mark.parametrize("independent", [False, True])
def test_amounts_have_true_gradients(generator, independent):
    sales = pd.DataFrame(np.random.default_rng(3).gamma([0.3, 2, 50], size=(200, 3))).assign(shut=0, rent=5)
    model = generator.fit(sales, kind="amounts")
    latent, x = model.noise(40, 2, independent=independent), model.condition(horizon=2)

    def draws(theta):
        return model.generate(theta, latent, x if x is None else x[None], 2).values

    values = draws(theta := model.theta[None].requires_grad_())
    np.testing.assert_allclose(values[0, :, 3:].detach(), [[0, 10]] * 40)
    assert torch.autograd.grad(values.square().sum(), theta)[0].isfinite().all()
    moved = (model.theta[None] + 0.01).requires_grad_()
    assert torch.autograd.gradcheck(draws, moved, eps=1e-7, atol=1e-6, fast_mode=True)


def test_a_modules_amounts_keep_their_mean():
    model = sr.GenerativeModel(Line([0.5, 0.5], 1), 2, ["a", "b"], kind={"a": "amounts", "b": "values"})
    draws = model.sample(draws=50_000)
    assert draws.a.min() == 0 > draws.b.min()
    np.testing.assert_allclose(draws.mean(), 0.5, rtol=0.03)


def halted(returns, rows):
    table = returns.copy()
    table.iloc[rows, 3] = 0.0  # the riskiest
    return table


@pytest.mark.parametrize("generator", [*BUILT_IN, sr.EnergyLSTM(window=2, epochs=1)], ids=repr)
def test_a_halted_asset_keeps_its_risk(generator, returns):
    table = halted(returns, slice(-300, None))
    due = generator.fit(returns, kind="returns").sample(draws=4000)
    for model in (generator.fit(table, kind="returns"), generator.fit(table).as_returns()):
        draws = model.sample(draws=4000)
        assert draws.C.std() == pytest.approx(due.C.std(), rel=0.25)
        assert pytest.approx(due.corr().C.A, abs=0.15) == draws.corr().C.A
    with pytest.raises(sr.InputError, match=r"halted.*kind="):
        generator.fit(table).check_estimates()


def test_an_asset_that_has_hardly_traded_is_like_the_riskiest(returns):
    table = halted(returns, slice(4, None))
    spreads = sr.Gaussian(kind="returns").fit(table).sample(draws=4000).std()
    assert pytest.approx(spreads.B, rel=0.2) == spreads.C


def test_a_halt_after_the_fit_is_no_calm_but_zero_rates_and_sales_are_real(returns):
    model = sr.FilteredBootstrap("ewma", kind="returns").fit(returns[:300])
    assert model.sample(halted(returns, slice(300, None))).C.std() > 0.6 * model.sample(returns).C.std()
    rates = returns.assign(bill=np.linspace(1e-4, -1e-4, 600).clip(0))
    assert sr.Gaussian(kind="returns").fit(rates).theta[4] == pytest.approx(rates.bill.mean())
    flows = halted(returns, slice(300, None))
    assert sr.Gaussian(kind="values").fit(flows).sample().C.std() == pytest.approx(flows.C.std(), rel=0.1)
