import numpy as np
import pytest

from sroml.core.errors import InputError
from sroml.core.latent import latent_draws
from sroml.generators import FilteredBootstrap, Gaussian


def test_it_has_the_sample_moments_in_natural_units(returns):
    model = Gaussian().fit(returns)
    assert model.parameter_names == ("mean", "factor")
    np.testing.assert_allclose(model.theta[:4], returns.mean())
    draws = model.sample(draws=latent_draws(100, 4, 0))
    np.testing.assert_allclose(draws.mean(), returns.mean())
    np.testing.assert_allclose(draws.cov(ddof=0), returns.cov())


@pytest.mark.parametrize("kind", [Gaussian(), FilteredBootstrap()])
def test_more_assets_than_dates_leaves_no_riskless_mix(kind):
    table = np.random.default_rng(0).normal(0, 0.01, (40, 60))

    def least_variance(model):
        return np.linalg.eigvalsh(model.fit(table).sample(draws=5000).cov())[0]

    assert least_variance(kind) > 2e-6 and least_variance(Gaussian(shrinkage=0)) < 1e-15


def test_nonnegative_declares_the_sign_alone(returns, shop):
    table = returns.assign(bill=np.random.default_rng(0).exponential(1e-4, len(returns)))
    assert Gaussian(kind="returns").fit(table).sample()["bill"].min() < 0
    model = Gaussian(nonnegative=["bill"]).fit(table).as_returns()
    assert model.sample().min().eq(0).tolist() == [0, 0, 0, 0, 1]
    with pytest.raises(InputError, match="have negative values"):
        Gaussian(nonnegative=True).fit(returns)
    with pytest.raises(InputError, match="unknown labels 'cake'"):
        Gaussian(nonnegative=["cake"]).fit(shop[0])
