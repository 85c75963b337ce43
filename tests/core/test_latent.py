import pytest
import torch
from scipy.stats import kstest

from sroml.core.latent import latent_draws


@pytest.mark.parametrize(("count", "dim"), [(1000, 8), (1001, 8), (4, 2), (16, 8), (2, 1)])
def test_matched_draws_have_exact_moments(count, dim):
    for seed in range(10):
        z = latent_draws(count, dim, seed)
        assert (
            z.shape == (count, dim) and z.mean(0).abs().max() < 1e-14 and (z**3).mean(0).abs().max() < 1e-13
        )
        torch.testing.assert_close(z.T @ z / count, torch.eye(dim, dtype=torch.float64), atol=1e-9, rtol=0)


def test_too_few_draws_keep_means_and_variances():
    z = latent_draws(11, 20, 0)
    torch.testing.assert_close(z.var(0, correction=0), torch.ones(20, dtype=torch.float64))
    assert z.mean(0).abs().max() < 1e-14
    assert latent_draws(1, 3, 0).tolist() == [[0, 0, 0]]


def test_draws_are_normal_in_any_direction_and_only_independent_ones_have_sampling_error():
    direction = torch.ones(4, dtype=torch.float64) / 2
    plain = latent_draws(4000, 4, 0, independent=True)
    assert kstest(plain @ direction, "norm").pvalue > 0.01 > kstest(1.2 * plain @ direction, "norm").pvalue
    assert kstest(latent_draws(4000, 4, 0) @ direction, "norm").pvalue > 0.01
    assert plain.mean(0).abs().max() > 1e-3


def test_purposes_have_their_own_draws():
    assert torch.equal(latent_draws(10, 2, 0), latent_draws(10, 2, 0))
    assert not torch.equal(latent_draws(10, 2, 0), latent_draws(10, 2, 0, purpose="fresh"))
