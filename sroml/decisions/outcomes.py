"""Generated outcomes, in the forms that losses ask for.

Batch axes lead and broadcast: `...` below is any batch shape, N counts draws and n outcomes.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor


def _apply(matrix: Tensor, vector: Tensor) -> Tensor:
    # einsum, unlike matmul, does not copy a matrix that several vectors share.
    return torch.einsum("...ij,...j->...i", matrix, vector)


@dataclass(frozen=True)
class Latent:
    """Latent draws (N, k), with their moments worked out once."""

    values: Tensor

    @cached_property
    def mean(self) -> Tensor:
        return self.values.mean(0)

    @cached_property
    def root(self) -> Tensor | None:
        """R with RᵀR the draws' covariance, or None if that is the identity."""
        root = torch.linalg.qr((self.values - self.mean) / len(self.values) ** 0.5, mode="r").R
        identity = torch.eye(root.shape[1], dtype=root.dtype, device=root.device)
        return None if torch.allclose(root.T @ root, identity, rtol=0, atol=1e-12) else root


class Outcomes:
    """Draws of outcomes. Moments are those of the draws themselves (ddof 0)."""

    def __init__(self, values: Tensor) -> None:
        self._values = values

    @property
    def values(self) -> Tensor:
        """(..., N, n)"""
        return self._values

    @property
    def mean(self) -> Tensor:
        """(..., n)"""
        return self.values.mean(-2)

    @property
    def variances(self) -> Tensor:
        """(..., n)"""
        return (self.values - self.mean.unsqueeze(-2)).square().mean(-2)

    def portfolio(self, weights: Tensor) -> Tensor:
        """The weighted sum in each draw, (..., N)."""
        return _apply(self.values, weights)

    def portfolio_moments(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The weighted sum's mean and variance, each (...)."""
        returns = self.portfolio(weights)
        mean = returns.mean(-1)
        return mean, (returns - mean.unsqueeze(-1)).square().mean(-1)

    def __getitem__(self, index: Tensor | slice | tuple[slice | None, ...]) -> "Outcomes":
        """Index the batch axes."""
        return Outcomes(self.values[index])

    def __sub__(self, other: "Outcomes") -> "Outcomes":
        """The change in each draw."""
        return Outcomes(self.values - other.values)


class AffineOutcomes(Outcomes):
    """offset + loading · z, for offset (..., n) and loading (..., n, k).

    The draws are never formed unless a loss asks for them. A loss of the first two moments then costs
    the same for any N, and any other portfolio loss costs N·k in place of N·k·n.
    """

    def __init__(self, offset: Tensor, loading: Tensor, latent: Latent) -> None:
        self.offset, self.loading, self.latent = offset, loading, latent

    @cached_property
    def values(self) -> Tensor:
        return self.offset.unsqueeze(-2) + self.latent.values @ self.loading.mT

    @property
    def mean(self) -> Tensor:
        return self.offset + self.loading @ self.latent.mean

    @property
    def variances(self) -> Tensor:
        return self._variance(self.loading)

    def portfolio(self, weights: Tensor) -> Tensor:
        centre = (self.offset * weights).sum(-1, keepdim=True)
        return centre + _apply(self.loading.mT, weights) @ self.latent.values.T

    def portfolio_moments(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        exposure = _apply(self.loading.mT, weights)
        return (self.offset * weights).sum(-1) + exposure @ self.latent.mean, self._variance(exposure)

    def _variance(self, exposure: Tensor) -> Tensor:
        root = self.latent.root
        return (exposure if root is None else exposure @ root.T).square().sum(-1)

    def __getitem__(self, index: Tensor | slice | tuple[slice | None, ...]) -> Outcomes:
        return AffineOutcomes(self.offset[index], self.loading[index], self.latent)

    def __sub__(self, other: Outcomes) -> Outcomes:
        if isinstance(other, AffineOutcomes):
            return AffineOutcomes(self.offset - other.offset, self.loading - other.loading, self.latent)
        return super().__sub__(other)
