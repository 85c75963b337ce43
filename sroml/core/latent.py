"""Standard normal draws to feed a generator."""

import numpy as np
import torch
from torch import Tensor

from sroml.core.errors import InputError, check_count
from sroml.core.seeds import numpy_stream

MOST_VALUES = 250_000_000  # 2 GB of float64


def check_size(values: int, name: str) -> None:
    if values > MOST_VALUES:
        raise InputError(
            f"{name} would hold {values:,} numbers, and the limit is {MOST_VALUES:,}. Ask for fewer."
        )


def latent_draws(
    count: int, dim: int, seed: int, *, purpose: str = "solve", independent: bool = False
) -> Tensor:
    """Standard normal draws, (count, dim) float64.

    Unless `independent`, each coordinate is stratified, the draws come in antithetic pairs (an odd count
    adds a row of zeros), and their covariance is the identity. With fewer pairs than coordinates no
    such draws exist, and only the means and variances are exact.
    """
    count, dim = check_count(count, "draws"), check_count(dim, "latent_dim")
    check_size(count * dim, f"{count:,} draws of {dim:,} latent coordinates")
    stream = numpy_stream(seed, "latent", purpose)
    if independent:
        return torch.from_numpy(stream.standard_normal((count, dim)))
    pairs = count // 2
    quantiles = torch.special.ndtri((torch.arange(pairs, dtype=torch.float64) + 0.5) / count).numpy()
    signs = stream.choice(np.array([-1, 1], np.int8), (pairs, dim))
    half = torch.from_numpy(stream.permuted(np.tile(quantiles[:, None], dim), axis=0) * signs)
    if dim > 1 and pairs < 50:  # so few quantiles could fall into dependent columns
        half += torch.from_numpy(stream.normal(0, 0.1, half.shape))
    half = whitened(half) * (count / max(2 * pairs, 1)) ** 0.5
    return torch.cat([half, -half, half.new_zeros(count % 2, dim)])


def is_matched(z: Tensor) -> bool:
    """Whether the draws have exactly the mean and the variance of their distribution."""
    return bool(z.mean(0).abs().max() < 1e-12 and (z.square().mean(0) - 1).abs().max() < 1e-9)


def whitened(values: Tensor) -> Tensor:
    """The nearest rows whose second moments are the identity, in every direction in which they vary.

    With fewer rows than columns, each column is only scaled.
    """
    rows, columns = values.shape
    if rows < columns:
        return values / values.square().mean(0).sqrt().clamp(min=1e-150)
    variances, axes = torch.linalg.eigh(values.T @ values / rows)
    return values @ (axes * torch.where(variances > 1e-13 * variances[-1], variances.rsqrt(), 0) @ axes.T)
