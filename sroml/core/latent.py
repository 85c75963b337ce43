"""Standard normal draws to feed a generator."""

import numpy as np
import torch
from torch import Tensor

from sroml.core.errors import InputError, check_count
from sroml.core.seeds import numpy_stream

MOST_VALUES = 250_000_000  # 2 GB of float64
_SOBOL_COORDINATES = 32  # beyond these the sequence gains little
_IMPOSSIBLE = 6.0  # standard errors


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


def tail_draws(count: int, dim: int, purpose: str) -> tuple[Tensor, Tensor]:
    """Standard normal draws and their weights, for means that the far tails can sway.

    They come from a wider normal, at the price of half their effective number. The leading coordinates
    follow a Sobol sequence, and the weighted mean and covariance are exact.
    """
    check_size(count * dim, f"{count:,} draws of {dim:,} latent coordinates")
    stream = numpy_stream(0, "tails", purpose)
    half = torch.from_numpy(stream.standard_normal((count // 2, dim)))
    sobol = torch.quasirandom.SobolEngine(min(dim, _SOBOL_COORDINATES), True, int(stream.integers(2**31)))
    half[:, :_SOBOL_COORDINATES] = torch.special.ndtri(sobol.draw(len(half), dtype=torch.float64) + 2.0**-31)
    ratio = 4 ** (1 / dim)
    variance = ratio + (ratio**2 - ratio) ** 0.5  # at which the weights' mean square is 2
    weights = ((1 - variance) / 2 * half.square().sum(1)).softmax(0)
    roots = (weights * len(half)).sqrt()[:, None]
    half = whitened(half * roots) / roots
    return torch.cat([half, -half]), weights.repeat(2) / 2


def check_standard_normal(draws: Tensor) -> None:
    """Refuse draws that chance could not have given: their means and variances are far from 0 and 1."""
    count, variances = len(draws), draws.var(0, correction=0)
    # The cube root of a mean square is close to normal (Wilson and Hilferty).
    squares = (draws.square().mean(0) ** (1 / 3) - 1 + 2 / (9 * count)) / (2 / (9 * count)) ** 0.5
    if (wrong := (draws.mean(0).abs() * count**0.5 > _IMPOSSIBLE) | (squares.abs() > _IMPOSSIBLE)).any():
        column = int(wrong.nonzero()[0])
        raise InputError(
            f"draws must be standard normal noise for the generator, but column {column} has the mean "
            f"{draws[:, column].mean():.3g} and the standard deviation {variances[column].sqrt():.3g}. "
            "Give a count in their place. Scenarios of the outcomes belong in the generator."
        )


def whitened(values: Tensor) -> Tensor:
    """The nearest rows whose second moments are the identity, in every direction in which they vary.

    With fewer rows than columns, each column is only scaled.
    """
    rows, columns = values.shape
    if rows < columns:
        return values / values.square().mean(0).sqrt().clamp(min=1e-150)
    variances, axes = torch.linalg.eigh(values.T @ values / rows)
    return values @ (axes * torch.where(variances > 1e-13 * variances[-1], variances.rsqrt(), 0) @ axes.T)
