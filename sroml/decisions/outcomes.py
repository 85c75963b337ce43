"""Generated outcomes, in the forms that losses ask for.

Batch axes lead and broadcast: `...` below is any batch shape, N counts draws and n outcomes.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

type Index = Tensor | slice | tuple[slice | None, ...]


def _apply(matrix: Tensor, vector: Tensor) -> Tensor:
    # einsum, unlike matmul, does not copy a matrix that several vectors share.
    return torch.einsum("...ij,...j->...i", matrix, vector)


@dataclass(frozen=True)
class Latent:
    """Latent draws (N, k), with their moments worked out once. Without `weights` (N,) they count equally."""

    values: Tensor
    weights: Tensor | None = None

    @cached_property
    def mean(self) -> Tensor:
        return self.values.mean(0) if self.weights is None else self.weights @ self.values

    @cached_property
    def root(self) -> Tensor | None:
        """R with RᵀR the draws' covariance, or None if that is the identity."""
        shares = 1 / len(self.values) if self.weights is None else self.weights[:, None]
        root = torch.linalg.qr((self.values - self.mean) * shares**0.5, mode="r").R
        identity = torch.eye(root.shape[1], dtype=root.dtype, device=root.device)
        return None if torch.allclose(root.T @ root, identity, rtol=0, atol=1e-12) else root


class Outcomes:
    """Draws of outcomes over a horizon. Moments are those of the draws themselves (ddof 0).

    Attributes:
        weights: Each draw's probability, (..., N), or None if all count equally.
        paths: Every row of the horizon, (..., N, horizon, n), or None if they were not asked for.
    """

    def __init__(self, values: Tensor, weights: Tensor | None = None, paths: Tensor | None = None) -> None:
        self._values, self.weights, self.paths = values, weights, paths

    @property
    def values(self) -> Tensor:
        """Each outcome over the whole horizon, (..., N, n)."""
        return self._values

    def expectation(self, in_each_draw: Tensor) -> Tensor:
        """The mean over the draws of a quantity (..., N)."""
        return in_each_draw.mean(-1) if self.weights is None else (in_each_draw * self.weights).sum(-1)

    def column_means(self, in_each_draw: Tensor) -> Tensor:
        """The same for several quantities at once, (..., N, m)."""
        return in_each_draw.mean(-2) if self.weights is None else _apply(in_each_draw.mT, self.weights)

    @property
    def mean(self) -> Tensor:
        """(..., n)"""
        return self.column_means(self.values)

    @property
    def variances(self) -> Tensor:
        """(..., n)"""
        return self.column_means((self.values - self.mean.unsqueeze(-2)).square())

    def mean_square(self, scales: Tensor) -> Tensor:
        """The mean of Σ scales·y², (...)."""
        return self.expectation(_apply(self.values.square(), scales))

    def portfolio(self, weights: Tensor) -> Tensor:
        """The weighted sum of the outcomes in each draw, (..., N)."""
        return _apply(self.values, weights)

    def portfolio_moments(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """That sum's mean and variance, each (...)."""
        returns = self.portfolio(weights)
        mean = self.expectation(returns)
        return mean, self.expectation((returns - mean.unsqueeze(-1)).square())

    def columns(self, order: Tensor) -> Outcomes:
        """The same draws with their outcomes in another order."""
        paths = None if self.paths is None else self.paths[..., order]
        return Outcomes(self.values[..., order], self.weights, paths)

    def __getitem__(self, index: Index) -> Outcomes:
        """Index the batch axes."""
        weights = self.weights if self.weights is None or self.weights.ndim == 1 else self.weights[index]
        return Outcomes(self.values[index], weights, None if self.paths is None else self.paths[index])

    def __sub__(self, other: Outcomes) -> Outcomes:
        """The change in each draw."""
        return Outcomes(self.values - other.values, other.weights)


class AffineOutcomes(Outcomes):
    """offset + loading · z, for offset (..., n) and loading (..., n, k).

    The draws are never formed unless a loss asks for them. A loss of the first two moments then costs
    the same for any N, and any other portfolio loss costs N·k in place of N·k·n.
    """

    def __init__(self, offset: Tensor, loading: Tensor, latent: Latent) -> None:
        self.offset, self.loading, self.latent = offset, loading, latent
        self.weights, self.paths = latent.weights, None

    @cached_property
    def values(self) -> Tensor:
        return self.offset.unsqueeze(-2) + self.latent.values @ self.loading.mT

    @property
    def mean(self) -> Tensor:
        return self.offset + self.loading @ self.latent.mean

    @property
    def variances(self) -> Tensor:
        return self._variance(self.loading)

    def mean_square(self, scales: Tensor) -> Tensor:
        return ((self.mean.square() + self.variances) * scales).sum(-1)

    def portfolio(self, weights: Tensor) -> Tensor:
        centre = (self.offset * weights).sum(-1, keepdim=True)
        return centre + _apply(self.loading.mT, weights) @ self.latent.values.T

    def portfolio_moments(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        exposure = _apply(self.loading.mT, weights)
        return (self.offset * weights).sum(-1) + exposure @ self.latent.mean, self._variance(exposure)

    def _variance(self, exposure: Tensor) -> Tensor:
        root = self.latent.root
        return (exposure if root is None else exposure @ root.T).square().sum(-1)

    def __getitem__(self, index: Index) -> Outcomes:
        return AffineOutcomes(self.offset[index], self.loading[index], self.latent)

    def __sub__(self, other: Outcomes) -> Outcomes:
        if isinstance(other, AffineOutcomes):
            return AffineOutcomes(self.offset - other.offset, self.loading - other.loading, self.latent)
        return super().__sub__(other)
