"""Filtered historical simulation."""

from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from sroml.core.errors import check_choice, check_kind, check_number
from sroml.core.latent import check_size, is_matched, whitened
from sroml.core.seeds import numpy_stream
from sroml.decisions.outcomes import Latent
from sroml.generators.fitted import FittedModel, Prepared
from sroml.generators.generator import Tensors
from sroml.generators.moments import correlation_shrinkage, covariance_root, shrunk_means
from sroml.generators.rectifier import Rectifier
from sroml.generators.rollout import RowDistribution
from sroml.generators.volatility import Filter, ewma, garch, surprises


class FilteredBootstrap(FittedModel):
    """Past rows, each cleared of its own volatility and scaled to the volatility forecast for the next row.

    It keeps the data's own tails and joint crashes. A draw is `mean + volatility * (drift + factor @ shock)`,
    where the shock is a past row, whitened. The parameters "drift" and "factor" are thus in units of each
    outcome's volatility.

    Args:
        volatility: "garch", fitted to each outcome, or "ewma".
        decay: The weight that "ewma" keeps on the last variance.
        shrink_means: Whether the means of returns are James-Stein estimates. Differences between their sample
            means are mostly noise, which a portfolio would chase. Other outcomes keep their sample means.
        kind, nonnegative: As for `Gaussian`.
    """

    volatility: str = "garch"
    decay: float = 0.94
    shrink_means: bool = True

    theorem_caveat: ClassVar[str] = "jumps between past rows, so it is not Lipschitz in its latent draws"

    def _check(self) -> None:
        super()._check()
        check_choice(self.volatility, "FilteredBootstrap's volatility", ("garch", "ewma"))
        check_number(self.decay, "FilteredBootstrap's decay", least=0.1, most=0.999)
        check_kind(self.shrink_means, "FilteredBootstrap's shrink_means", bool, "True or False")

    @property
    def _least_training(self) -> int:
        return 20

    @property
    def _memory(self) -> int:
        return len(self._weights)

    def _estimate(self, data: Prepared, seed: int, progress: bool) -> Self:
        inputs, residuals = data.inputs, data.targets - data.targets.mean(0)
        fitted = garch(inputs, residuals) if self.volatility == "garch" else ewma(self.decay, inputs.shape[1])
        order = self._label_order
        pool = _pool((residuals / np.sqrt(fitted.variances(inputs)))[:, order], seed)
        factor = covariance_root(pool, 0, ddof=0)
        own_order, spread = np.argsort(order), self.constants["spread"].cpu().numpy()
        constants = {
            "mean": self.constants["centre"].cpu().numpy() + spread * data.targets.mean(0),
            "shocks": pool @ np.linalg.pinv(factor, rcond=1e-8).T,
            **({"residuals": pool[:, own_order]} if self._amounts.any() else {}),
            **fitted._asdict(),
        }
        model = self._learned(1, {"drift": np.zeros(len(order)), "factor": factor[own_order]}, constants)
        return model._learned(1, {}, model._constants_of_returns())

    def _constants_of_returns(self) -> dict[str, np.ndarray]:
        mean, returns = self.constants["mean"].cpu().numpy().copy(), self._kinds == "returns"
        if self.shrink_means and returns.any():
            mean[returns] = shrunk_means(self._traded(self._table.to_numpy())[:, returns])
        return {"mean": mean}

    @cached_property
    def _rectifier(self) -> Rectifier:
        return Rectifier.of(self.constants["residuals"].cpu().numpy())

    @cached_property
    def _filter(self) -> Filter:
        return Filter(*(self.constants[name].cpu().numpy() for name in Filter._fields))

    @cached_property
    def _weights(self) -> np.ndarray:
        return self._filter.weights()

    def _state(self, recent: np.ndarray) -> np.ndarray:
        """The variances forecast for the next row."""
        weights = self._weights[len(self._weights) - len(recent) :]
        return 1 + np.einsum("ti,ti->i", weights, surprises(recent, self._filter.common))

    def _advance(self, state: Tensor, row: Tensor) -> Tensor:
        reaction, decay, common = (self.constants[name] for name in Filter._fields)
        return (1 + decay * (state - 1)).addcmul(reaction, surprises(row, common))

    def _next_row(self, parameters: Tensors, state: Tensor, gains: Tensor | None) -> RowDistribution:
        scale = self.constants["spread"] * state.sqrt()
        scale = scale if gains is None else scale * gains
        location = self.constants["mean"].addcmul(scale, parameters["drift"].unsqueeze(1))
        return RowDistribution(location, scale, parameters["factor"])

    @cached_property
    def _known_shocks(self) -> WeakIdKeyDictionary:
        return WeakIdKeyDictionary()

    def _shocks(self, latent: Latent) -> Latent:
        """A solve asks many times for the same draws, so the answer is kept while they live."""
        shocks = self._known_shocks.get(latent)
        if shocks is None:
            # Mixing the steps would blur the zeros of an intermittent amount.
            values = _resampled(self.constants["shocks"], latent.values, mix="amounts" not in self.constants)
            shocks = self._known_shocks[latent] = Latent(values, latent.weights)
        return shocks


def _pool(residuals: np.ndarray, seed: int) -> np.ndarray:
    """Centred rows to resample, sorted by their mean so that evenly spaced ones are a fair sample.

    With few rows an outcome, some mixes of outcomes would seem riskless. Each row is then blended with
    independently shuffled residuals, which shrinks the correlations as `Gaussian` does.
    """
    rows, columns = residuals.shape
    if shrinkage := correlation_shrinkage(residuals):
        repeated = np.tile(residuals, (-(-2 * columns // rows), 1))
        shuffled = numpy_stream(seed, "bootstrap").permuted(repeated, axis=0)
        residuals = np.sqrt(1 - shrinkage) * repeated + np.sqrt(shrinkage) * shuffled
    return residuals[np.argsort(residuals.mean(1), kind="stable")] - residuals.mean(0)


def _resampled(pool: Tensor, z: Tensor, mix: bool) -> Tensor:
    """The row of the pool at each z's quantile: (N, steps) to (N, steps * n).

    Moment-matched z ask for matched shocks: they take evenly spaced rows, set to the pool's own moments.
    For one step these are the same rows whatever the seed.
    """
    count, steps = z.shape
    check_size(z.numel() * pool.shape[1], f"{count:,} draws of {steps:,} rows")
    matched = is_matched(z)
    quantiles = (z.argsort(0).argsort(0).double() + 0.5) / count if matched else torch.special.ndtr(z)
    shocks = pool[(quantiles * len(pool)).long().clamp(max=len(pool) - 1)]
    if not matched:
        return shocks.flatten(1)
    shocks = shocks - shocks.mean(0)
    if mix and count > 2 * steps * pool.shape[1]:  # enough draws to make the steps uncorrelated as well
        return whitened(shocks.flatten(1))
    return torch.cat([whitened(step) for step in shocks.unbind(1)], 1)
