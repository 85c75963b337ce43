"""How the built-in generators draw: row by row, each as `location + scale * (factor @ shock)`."""

from collections.abc import Iterable, Iterator
from dataclasses import field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sroml.core.errors import InputError, listing
from sroml.core.halts import without_halts
from sroml.core.kinds import kind_needed
from sroml.core.latent import is_matched
from sroml.core.timeline import following_labels
from sroml.decisions.outcomes import AffineOutcomes, Latent, Outcomes
from sroml.generators.covariates import Covariates
from sroml.generators.generator import Generator, Tensors, as_device, batch_of_one
from sroml.generators.history import as_ordered, last_rows
from sroml.generators.rectifier import Rectifier
from sroml.generators.regression import gain

# A sign is worth asking about if this share of the draws is below zero by this much of their deviation.
_NOTABLE_SHARE, _NOTABLE_DEPTH = 0.01, 0.05
_SIGN_DRAWS, _CONTEXTS_AT_ONCE = 500, 64
_SPARE_DIGITS = 1e4  # what is left of a normal draw times this is uniform, and independent of the draw


class RowDistribution(NamedTuple):
    """The next row for B rows of parameters, each in M states. M is 1 until a rollout's draws part."""

    location: Tensor  # (B, M, n)
    scale: Tensor | None  # broadcasts to (B, M, n)
    factor: Tensor  # (B, n, k)
    floor: Tensor | None = None


class Rollout(Generator):
    """A generator that knows the next row's distribution, and feeds each draw back into its own history.

    A subclass supplies `_next_row`, and `_memory`, `_state` and `_advance` too if it reads the history.
    """

    latent_dim: int = field(default=0, init=False, repr=False)
    device: str = field(default="cpu", init=False)
    parameters: Tensors = field(default_factory=dict, init=False, repr=False)
    # "centre" and "spread" standardise. Where there are any, "returns" marks the outcomes that can be halted,
    # "amounts" those that are rectified, "unsigned" those that may or may not be amounts, and "sinking" those
    # of them that were regressed below zero. "floor" has the values at which outcomes are simply cut off.
    # "covariate_memory" and "covariate_shocks" are set by `with_forecast_errors`.
    constants: Tensors = field(default_factory=dict, init=False, repr=False)
    covariates: Covariates | None = field(default=None, init=False, repr=False)

    # What a subclass supplies.

    @property
    def _memory(self) -> int:
        """How many of the history's last rows it reads."""
        return 0

    @property
    def _least_history(self) -> int:
        return 1

    def _state(self, recent: np.ndarray) -> np.ndarray:
        """What it keeps of the standardised last rows, as a vector of fixed length."""
        return np.zeros(0)

    def _next_row(self, parameters: Tensors, state: Tensor, gains: Tensor | None) -> RowDistribution:
        """The distribution in each state (B, M, S), with its spread multiplied by `gains`."""
        raise NotImplementedError

    def _advance(self, state: Any, row: Tensor) -> Any:
        """The state after one more standardised row (B, N, n)."""
        return state

    def _shocks(self, latent: Latent) -> Latent:
        """The shocks of zero mean and unit covariance that the latent draws stand for."""
        return latent

    @property
    def _rectifier(self) -> Rectifier:
        """It must fit the distribution of each outcome's noise."""
        return Rectifier.normal()

    def _modelled(self, outcomes: Tensor) -> Tensor:
        """Outcomes in the form that is modelled, such as log returns."""
        return outcomes

    def _natural(self, modelled: Tensor) -> Tensor:
        return modelled

    @property
    def _affine(self) -> bool:
        return self.constants.keys().isdisjoint({"amounts", "floor"})

    # The generator's interface.

    @property
    def labels(self) -> pd.Index | None:
        return None if self.training is None else self.training.columns

    @property
    def reads_history(self) -> bool:
        return True

    @property
    def covariate_names(self) -> tuple[Any, ...]:
        return self.covariates.names if self.covariates else ()

    def to(self, device: str | torch.device) -> Self:
        place = as_device(device)
        return self._with(
            device=str(place),
            parameters={name: values.to(place) for name, values in self.parameters.items()},
            constants={name: values.to(place) for name, values in self.constants.items()},
        )

    @cached_property
    def _device(self) -> torch.device:
        return torch.device(self.device)

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _parameters(self) -> Tensors:
        if self.training is None:
            raise InputError(f"{self._name} is not fitted yet; call fit(outcomes) and use what it returns.")
        return self.parameters

    # Contexts.

    def _context(self, context: Any, covariates: Any, horizon: int) -> Tensor | None:
        """The state that the history leaves, followed by the covariates' features for each row ahead."""
        history = self._history(context)
        x = self._state_after(history)
        if known := self._takes(covariates):
            x = np.append(x, known.features(known.rows_ahead(covariates, history.index, horizon)))
        return torch.from_numpy(x).to(self._device) if len(x) else None

    def condition_on(
        self,
        history: Any,
        states: Tensor,
        variables: pd.Index | None,
        covariates: Any = None,
        horizon: int = 1,
    ) -> Tensor:
        table, known = self._history(history), self.covariates
        if known is None:
            return super().condition_on(history, states, variables)
        variables = known.varied_by(variables, states.shape[1])
        others = pd.DataFrame(index=range(horizon))
        if rest := [name for name in known.names if name not in variables]:
            if covariates is None:
                raise InputError(
                    f"The states lack the covariates {listing(rest)}; give their values in covariates=."
                )
            others = known.rows_ahead(covariates, table.index, horizon, rest)
        ahead = known.features_of_states(states.to(self._device, torch.float64), variables, others).flatten(1)
        x = torch.cat([ahead.new_tensor(self._state_after(table)).expand(len(states), -1), ahead], 1)
        self.check_kinds(x, horizon)
        return x

    def _history(self, history: Any) -> pd.DataFrame:
        self._parameters()
        table = self.training if history is None else as_ordered(history, "The history", self.labels)
        assert table is not None
        if len(table) < self._least_history:
            raise InputError(
                f"{self._name} reads the last {self._least_history} rows, but the history has only "
                f"{len(table)}. Pass a longer one."
            )
        return table

    def _takes(self, covariates: Any) -> Covariates | None:
        if self.covariates is None and covariates is not None:
            raise InputError(
                f"{self._name} was fitted without covariates. Leave them out, or pass them to fit."
            )
        return self.covariates

    def _state_after(self, history: pd.DataFrame) -> np.ndarray:
        recent = last_rows(history, self._memory, self._least_history)
        return self._state(self._standardised(self._traded(recent)))

    def _traded(self, rows: np.ndarray) -> np.ndarray:
        """The rows as they might have been if no asset had been halted."""
        if "returns" not in self.constants:
            return rows
        return without_halts(rows, self._typical_rows(None), self.constants["returns"].cpu().numpy() > 0)

    def _standardised(self, outcomes: np.ndarray) -> np.ndarray:
        centre, spread = self._scaling
        return (self._modelled(torch.from_numpy(outcomes.copy())).numpy() - centre) / spread

    @cached_property
    def _scaling(self) -> tuple[np.ndarray, np.ndarray]:
        centre, spread = (self.constants[name].cpu().numpy() for name in ("centre", "spread"))
        return centre, np.where(spread > 0, spread, np.inf)  # an outcome that never moved is always 0

    # Kinds.

    @property
    def may_have_amounts(self) -> bool:
        return "unsigned" in self.constants

    def _typical_rows(self, x: Tensor | None) -> np.ndarray:
        return self._history(None).to_numpy()

    @torch.no_grad()
    def check_kinds(self, x: Tensor | None, horizon: int, compound: bool | None = None) -> None:
        super().check_kinds(x, horizon, compound)
        if self.may_have_amounts:
            latent = self.noise(_SIGN_DRAWS, horizon, purpose="sign", independent=True)
            for part in [None] if x is None else x.split(_CONTEXTS_AT_ONCE):
                theta = self.theta.expand(1 if part is None else len(part), -1)
                self._check_sign(self.generate(theta, latent, part, horizon).values)

    def _check_sign(self, draws: Tensor) -> None:
        if self.may_have_amounts:
            below = draws < -_NOTABLE_DEPTH * draws.std(-2, correction=0, keepdim=True)
            shares = below.double().mean(-2).view(-1, draws.shape[-1]).amax(0) * self.constants["unsigned"]
            if shares.max() > _NOTABLE_SHARE:
                raise kind_needed(
                    self._labels(len(shares))[(shares > _NOTABLE_SHARE).cpu().numpy()],
                    f"they were never negative, but up to {shares.max():.0%} of these draws are",
                )

    # Rolling forward.

    def generate(
        self, theta: Tensor, latent: Latent, x: Tensor | None, horizon: int = 1, paths: bool = False
    ) -> Outcomes:
        if horizon > 1 or paths or not self._affine:
            return super().generate(theta, latent, x, horizon, paths)
        state, (features,) = self._unpack(theta, x, 1)
        row = self._next_row_given(self._split(theta), state, features)
        loading = row.factor if row.scale is None else row.scale.mT * row.factor
        return AffineOutcomes(row.location.squeeze(1), loading, self._shocks(latent))

    def _rows(self, theta: Tensor, latent: Latent, x: Tensor | None, horizon: int) -> Iterator[Tensor]:
        shocks = self._shocks(latent).values.chunk(horizon, 1)
        matched = "amounts" in self.constants and is_matched(latent.values)
        state, features = self._unpack(theta, x, horizon)
        if "covariate_shocks" in self.constants:
            features = tuple(map(torch.add, features, self._forecast_errors(latent.values), strict=True))
        return self._roll(self._split(theta), state, features, shocks, matched)

    def with_forecast_errors(self, past: pd.DataFrame) -> Self:
        """The same model where, after the first row, these covariates are given only as their `forecast`.

        Each draw adds a path of that forecast's errors, made from whole rows of their past shocks.
        """
        assert self.covariates is not None
        memory, shocks = (torch.from_numpy(x).to(self._device) for x in self.covariates.surprises(past))
        return self._with(constants=self.constants | {"covariate_memory": memory, "covariate_shocks": shocks})

    def _forecast_errors(self, z: Tensor) -> Iterator[Tensor]:
        """The features' errors in each row ahead, (N, width). A draw's own noise picks its shocks."""
        pool, matched = self.constants["covariate_shocks"], is_matched(z)
        picks = (z[:, self.latent_dim :: self.latent_dim] * _SPARE_DIGITS).remainder(1) * len(pool)
        yield (error := pool.new_zeros(1, pool.shape[1]))
        for rows in picks.long().clamp(max=len(pool) - 1).T:
            shocks = pool[rows] - pool[rows].mean(0) if matched else pool[rows]
            yield (error := self.constants["covariate_memory"] * error + shocks)

    def _path(self, history: Any, covariates: Any, z: Tensor) -> tuple[pd.Index, Iterable[Tensor]]:
        table, theta, steps = self._history(history), self.theta[None], len(z)
        state, features = self._unpack(theta, batch_of_one(self._context(table, covariates, steps)), steps)
        rows = self._roll(self._split(theta), state, features, self._shocks(Latent(z)).values.split(1))
        index = following_labels(table.index, steps)
        if self.covariates is not None and isinstance(covariates, pd.DataFrame) and len(covariates) > 1:
            given = self.covariates.rows_after(covariates, table.index, steps).index
            index = given if len(given) == steps else index
        return index, (row[0, 0] for row in rows)

    def _unpack(self, theta: Tensor, x: Tensor | None, horizon: int) -> tuple[Tensor, tuple[Tensor, ...]]:
        """The state, and the features of each row ahead."""
        x = theta.new_zeros(len(theta), 0) if x is None else x
        width = self.covariates.width if self.covariates else 0
        state, *features = x[:, None].split([x.shape[1] - horizon * width, *[width] * horizon], 2)
        return state, tuple(features)

    def _next_row_given(self, parameters: Tensors, state: Tensor, features: Tensor) -> RowDistribution:
        if self.covariates is None:
            return self._next_row(parameters, state, None)
        row = self._next_row(parameters, state, gain(features @ parameters["spread_slopes"].mT))
        effect = self.constants["spread"] * (features @ parameters["slopes"].mT)
        return row._replace(
            location=row.location + effect, floor=row.floor if row.floor is None else row.floor + effect
        )

    def _roll(
        self,
        parameters: Tensors,
        state: Tensor,
        features: tuple[Tensor, ...],
        shocks: tuple[Tensor, ...],
        matched: bool = False,
    ) -> Iterator[Tensor]:
        """Each row ahead, (B, N, n). Every draw is fed back to make its own next state."""
        centre, spread = (state.new_tensor(values) for values in self._scaling)
        for step, shock in enumerate(shocks):
            row = self._drawn(self._next_row_given(parameters, state, features[step]), shock, matched)
            yield row
            if self._memory and step + 1 < len(shocks):
                state = self._advance(state, (self._modelled(row) - centre) / spread)

    def _drawn(self, row: RowDistribution, shock: Tensor, matched: bool) -> Tensor:
        noise = shock @ row.factor.mT
        values = self._rectified(row, noise, matched) if "amounts" in self.constants else None
        if values is None or not self._all_amounts:
            free = row.location + noise if row.scale is None else row.location.addcmul(row.scale, noise)
            values = free if values is None else values.where(self.constants["amounts"] > 0, free)
        values = self._natural(values if row.floor is None else values.maximum(row.floor))
        return values.clamp(min=self.constants["floor"]) if "floor" in self.constants else values

    def _rectified(self, row: RowDistribution, noise: Tensor, matched: bool) -> Tensor:
        """Draws that are `matched` to the moments of the noise get the exact mean of the amounts too."""
        tiny = 1e-40  # lets an outcome with no noise keep its mean and a gradient
        size = (row.factor.square().sum(-1).unsqueeze(1) + tiny).sqrt()
        offset, slope = self._rectifier(row.location, size if row.scale is None else row.scale * size + tiny)
        amounts = offset.addcmul(slope / size, noise).relu_()
        if not matched:
            return amounts
        due, drawn = row.location.relu().mean(1, keepdim=True), amounts.mean(1, keepdim=True)
        return amounts * (due / drawn.where(drawn > 0, 1))

    @cached_property
    def _all_amounts(self) -> bool:
        return bool(self.constants["amounts"].all())
