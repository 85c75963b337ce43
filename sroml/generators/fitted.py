"""What the built-in generators share: fitting, covariates, floors and rolling forward.

Each draws a row as `location + scale * (factor @ shock)`. A new generator supplies `_estimate` and
`_law`, and `_state` and `_advance` too if it reads the history.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sroml.core.errors import InputError, check_count, listing, warn
from sroml.core.labels import as_history, label_order
from sroml.core.latent import latent_draws
from sroml.core.timeline import check_order, check_positional, following_labels
from sroml.decisions.outcomes import AffineOutcomes, Latent, Outcomes
from sroml.generators.covariates import Covariates, as_covariates, rows_at
from sroml.generators.floors import checked_choice, floored_outcomes
from sroml.generators.history import as_ordered, last_rows
from sroml.generators.model import GenerativeModel, accumulate, as_device
from sroml.generators.regression import gain, regress
from sroml.generators.screen import Screen, draws_to_screen, judge, rows_to_screen

MOST_OUTCOMES = 5_000
Tensors = dict[str, Tensor]


class Law(NamedTuple):
    """One row's law for B rows of parameters, each in M states. M is 1 until a rollout's draws part."""

    location: Tensor  # (B, M, n)
    scale: Tensor | None  # broadcasts to (B, M, n)
    factor: Tensor  # (B, n, k)
    floor: Tensor | None = None


class Prepared(NamedTuple):
    """Training data, with the outcomes in their standard deviations."""

    inputs: np.ndarray  # the outcomes, (T, n)
    targets: np.ndarray  # the same, cleared of what the covariates explain


class FittedModel(GenerativeModel):
    """The base of the generators that learn from a table of outcomes."""

    module: Any = field(default=None, init=False, repr=False)
    latent_dim: int = field(default=0, init=False, repr=False)
    outcomes: Any = field(default=None, init=False, repr=False)
    context: Any = field(default=None, init=False, repr=False)
    nonnegative: Any = field(default=None, kw_only=True)
    device: str = field(default="cpu", init=False)
    parameters: Tensors = field(default_factory=dict, init=False, repr=False)
    constants: Tensors = field(default_factory=dict, init=False, repr=False)
    covariates: Covariates | None = field(default=None, init=False, repr=False)

    def _check(self) -> None:
        self._set(nonnegative=checked_choice(self.nonnegative, self._name))

    def __repr__(self) -> str:
        if self.training is None:
            return super().__repr__()
        given = f", given {listing(self.covariate_names, 4)}" if self.covariates else ""
        rows, columns = self.training.shape
        return f"{super().__repr__()} fitted to {rows:,} rows of {columns:,} outcomes{given}"

    # What a generator supplies.

    @property
    def _memory(self) -> int:
        """How many of the history's last rows it reads."""
        return 0

    @property
    def _least_history(self) -> int:
        return 1

    @property
    def _least_training(self) -> int:
        return 2

    def _estimate(self, data: Prepared, seed: int, progress: bool) -> Self:
        """The model with its own parameters, set through `_learned`."""
        raise NotImplementedError

    def _state(self, recent: np.ndarray) -> np.ndarray:
        """What it keeps of the standardised last rows, as a vector of fixed length."""
        return np.zeros(0)

    def _law(self, parameters: Tensors, state: Tensor, gains: Tensor | None) -> Law:
        """The next row's law in each state (B, M, S), with its spread multiplied by `gains`."""
        raise NotImplementedError

    def _advance(self, state: Any, row: Tensor) -> Any:
        """The state after one more standardised row (B, N, n)."""
        return state

    def _shocks(self, latent: Latent) -> Latent:
        """The shocks of zero mean and unit covariance that the latent draws stand for."""
        return latent

    def _modelled(self, outcomes: Tensor) -> Tensor:
        """Outcomes in the form that is modelled, such as log returns."""
        return outcomes

    def _natural(self, modelled: Tensor) -> Tensor:
        return modelled

    def _scaling_rows(self, values: np.ndarray) -> np.ndarray:
        return values

    @property
    def _affine(self) -> bool:
        return "floor" not in self.constants

    # Fitting.

    def fit(self, outcomes: Any, covariates: Any = None, seed: int = 0, *, progress: bool = True) -> Self:
        """A new model fitted to a table of outcomes, oldest row first. It warns if it fails `screen`.

        Args:
            outcomes: Rows in time by outcomes, such as simple returns or demands.
            covariates: A table with a row for each row of the outcomes, known before that row. Columns that
                are not numeric are categories.
            seed: Sets the starting weights and the order of training, where there are any.
            progress: Whether long training shows a progress bar.
        """
        check_count(seed, "seed", least=0)
        model, data = self._prepare(outcomes, covariates)
        return model._estimate(data, seed, progress)._screened(covariates)

    def _prepare(self, outcomes: Any, covariates: Any) -> tuple[Self, Prepared]:
        """The model with all that does not depend on its kind, and the data for the rest."""
        table = self._training_table(outcomes)
        values = self._modelled(torch.tensor(table.to_numpy())).numpy()
        spread = self._scaling_rows(values).std(0) * (np.ptp(self._scaling_rows(values), axis=0) > 0)
        constants = {"centre": self._scaling_rows(values).mean(0), "spread": spread}
        if (floored := floored_outcomes(table, self.nonnegative, self._name)).any():
            constants["floor"] = np.where(floored, 0, -np.inf)
        model = self._with(
            training=table, outcomes=table.columns, parameters={}, constants={}, covariates=None
        )
        model = model._learned(0, {}, constants)
        inputs = model._standardised(table.to_numpy())
        if covariates is None:
            return model, Prepared(inputs, inputs)
        check_positional(covariates, outcomes)
        rows = rows_at(covariates, table.index).set_axis(table.index)
        encoding = Covariates.learn(as_covariates(covariates), rows)
        slopes, spread_slopes, targets = regress(encoding.features(rows), encoding.sources, inputs)
        model = model._learned(0, {"slopes": slopes, "spread_slopes": spread_slopes}, {})
        return model._with(covariates=encoding), Prepared(inputs, targets)

    def _training_table(self, outcomes: Any) -> pd.DataFrame:
        table = as_history(outcomes, "The table of outcomes")
        check_order(table.index, "The table of outcomes")
        check_count(table.shape[1], "The number of outcomes", most=MOST_OUTCOMES)
        if len(table) < self._least_training:
            raise InputError(
                f"{self._name} needs at least {self._least_training} rows of history, not {len(table)}."
            )
        return table

    def _learned(self, latent_dim: int, parameters: Mapping[str, Any], constants: Mapping[str, Any]) -> Self:
        def tensors(arrays: Mapping[str, Any]) -> Tensors:
            return {
                name: torch.as_tensor(values).detach().to(self.device, torch.float64, copy=True).contiguous()
                for name, values in arrays.items()
            }

        return self._with(
            latent_dim=latent_dim,
            parameters=tensors(parameters) | self.parameters,
            constants=self.constants | tensors(constants),
        )

    @cached_property
    def _label_order(self) -> np.ndarray:
        return label_order(self.outcomes)

    def _standardised(self, outcomes: np.ndarray) -> np.ndarray:
        centre, spread = self._scaling
        return (self._modelled(torch.from_numpy(outcomes.copy())).numpy() - centre) / spread

    @cached_property
    def _scaling(self) -> tuple[np.ndarray, np.ndarray]:
        centre, spread = (self.constants[name].cpu().numpy() for name in ("centre", "spread"))
        return centre, np.where(spread > 0, spread, np.inf)  # an outcome that never moved is always 0

    # Screening.

    def screen(self, outcomes: Any = None, covariates: Any = None, seed: int = 0) -> Screen:
        """Compare the model's draws with observed outcomes, by default its training data.

        Rows after the training data are judged if there are any, and the rest are only their history.
        Held-out rows may also come alone, if they follow the training data directly.
        """
        training = self._history(None)
        table = training if outcomes is None else as_history(outcomes, "The table of outcomes", self.labels)
        values, rows, held_out = rows_to_screen(table, training, self._least_history)
        features = np.zeros((len(rows), 0))
        if self._takes(covariates):
            assert self.covariates is not None
            if covariates is None:
                raise InputError(f"{self._name} was fitted with covariates; pass covariates= to screen it.")
            matched = rows_at(covariates, table.index, self.covariate_names)
            features = self.covariates.features(matched.iloc[rows - len(values)])
        standardised = self._standardised(values)
        states = np.array([self._state(standardised[max(row - self._memory, 0) : row]) for row in rows])
        draws = self._draws_in(states, features, draws_to_screen(len(rows), values.shape[1], held_out), seed)
        return judge(
            draws, pd.DataFrame(values[rows], columns=self.labels), training.to_numpy(), held_out, seed
        )

    def _draws_in(self, states: np.ndarray, features: np.ndarray, count: int, seed: int) -> np.ndarray:
        """(rows, count, n): independent draws for each row of states and features."""
        z = latent_draws(count * len(states), self.latent_dim, seed, purpose="screen", independent=True)
        shocks = self._shocks(Latent(z.to(self._device))).values.view(count, 1, len(states), -1)
        state, given = (shocks.new_tensor(values[None]) for values in (states, features))
        draws = next(self._roll(self._split(self.theta[None]), state, (given,), (shocks,)))
        return draws[:, 0].transpose(0, 1).cpu().numpy()

    def _screened(self, covariates: Any, which: str = "") -> Self:
        screen = self.screen(covariates=covariates)
        if not screen.passed:
            warn(
                f"{self._name}{which} fails the validity screen on its training data: {screen.faults}. "
                "See model.screen(), and try another seed or generator before you decide with it."
            )
        return self

    # The generator's interface.

    @property
    def covariate_names(self) -> tuple[Any, ...]:
        return self.covariates.names if self.covariates else ()

    @property
    def reads_history(self) -> bool:
        return True

    def to(self, device: str | torch.device) -> Self:
        place = as_device(device)
        return self._with(
            device=str(place),
            parameters={name: values.to(place) for name, values in self.parameters.items()},
            constants={name: values.to(place) for name, values in self.constants.items()},
        )

    def condition(self, context: Any = None, covariates: Any = None, horizon: int = 1) -> Tensor | None:
        """The state that the history leaves, followed by the covariates' features for each row ahead.

        If the covariates end before the horizon does, their last row is held, but the weekdays go on.
        """
        history = self._history(context)
        x = self._state_after(history)
        if self._takes(covariates):
            assert self.covariates is not None
            features = self.covariates.features(
                self.covariates.rows_ahead(covariates, history.index, horizon)
            )
            x = np.concatenate([x, features[np.arange(horizon).clip(max=len(features) - 1)].ravel()])
        return torch.from_numpy(x).to(self._device) if len(x) else None

    def condition_on(
        self,
        history: Any,
        states: Tensor,
        variables: pd.Index | None,
        covariates: Any = None,
        horizon: int = 1,
    ) -> Tensor:
        table = self._history(history)
        if self.covariates is None:
            return super().condition_on(history, states, variables)
        variables = self.covariates.varied_by(variables, states.shape[1])
        others = pd.DataFrame(index=[0])
        if held := [name for name in self.covariate_names if name not in variables]:
            if covariates is None:
                raise InputError(
                    f"The states lack the covariates {listing(held)}; give their values in covariates=."
                )
            others = self.covariates.rows_ahead(covariates, table.index, horizon)
        features = self.covariates.features_of_states(
            states.to(self._device, torch.float64), variables, others
        )
        ahead = features[:, np.arange(horizon).clip(max=len(others) - 1)].flatten(1)
        return torch.cat([ahead.new_tensor(self._state_after(table)).expand(len(states), -1), ahead], 1)

    def generate(
        self, theta: Tensor, latent: Latent, x: Tensor | None, horizon: int = 1, compound: bool = True
    ) -> Outcomes:
        parameters, shocks = self._split(theta), self._shocks(latent)
        state, features = self._unpack(theta.new_zeros(len(theta), 0) if x is None else x, horizon)
        if horizon == 1 and self._affine:
            law = self._law_given(parameters, state, features[0])
            loading = law.factor if law.scale is None else law.scale.mT * law.factor
            return AffineOutcomes(law.location.squeeze(1), loading, shocks)
        rows = self._roll(parameters, state, features, shocks.values.chunk(horizon, 1))
        return Outcomes(accumulate(rows, compound and horizon > 1))

    def _state_after(self, history: pd.DataFrame) -> np.ndarray:
        return self._state(self._standardised(last_rows(history, self._memory, self._least_history)))

    def _unpack(self, x: Tensor, horizon: int) -> tuple[Tensor, tuple[Tensor, ...]]:
        width = self.covariates.width if self.covariates else 0
        state, *features = x[:, None].split([x.shape[1] - horizon * width, *[width] * horizon], 2)
        return state, tuple(features)

    def _law_given(self, parameters: Tensors, state: Tensor, features: Tensor) -> Law:
        if self.covariates is None:
            return self._law(parameters, state, None)
        law = self._law(parameters, state, gain(features @ parameters["spread_slopes"].mT))
        effect = self.constants["spread"] * (features @ parameters["slopes"].mT)
        return law._replace(
            location=law.location + effect, floor=law.floor if law.floor is None else law.floor + effect
        )

    def _roll(
        self, parameters: Tensors, state: Tensor, features: tuple[Tensor, ...], shocks: tuple[Tensor, ...]
    ) -> Iterator[Tensor]:
        """Each row ahead, (B, N, n). Every draw is fed back to make its own next state."""
        centre, spread = (state.new_tensor(values) for values in self._scaling)
        for step, shock in enumerate(shocks):
            law = self._law_given(parameters, state, features[step])
            noise = shock @ law.factor.mT
            row = law.location + noise if law.scale is None else law.location.addcmul(law.scale, noise)
            row = self._natural(row if law.floor is None else row.maximum(law.floor))
            row = row.clamp(min=self.constants["floor"]) if "floor" in self.constants else row
            yield row
            if self._memory and step + 1 < len(shocks):
                state = self._advance(state, (self._modelled(row) - centre) / spread)

    def _path(self, history: Any, covariates: Any, z: Tensor, index: pd.Index) -> Iterable[Tensor]:
        x = self.condition(history, covariates, len(z))
        state, features = self._unpack(z.new_zeros(1, 0) if x is None else x[None], len(z))
        shocks = self._shocks(Latent(z)).values.split(1)
        return (row[0, 0] for row in self._roll(self._split(self.theta[None]), state, features, shocks))

    def _future(self, history: Any, covariates: Any, steps: int) -> pd.Index:
        if self.covariates is not None and isinstance(covariates, pd.DataFrame) and len(covariates) > 1:
            rows = self.covariates.rows_after(covariates, history.index, steps)
            if len(rows) < steps:
                raise InputError(
                    f"The covariates have {len(rows)} rows after the history, too few for {steps} steps. "
                    "Add rows, or pass one dict to hold throughout."
                )
            return rows.index
        return following_labels(history.index, steps)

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

    def _takes(self, covariates: Any) -> bool:
        if self.covariates is None and covariates is not None:
            raise InputError(
                f"{self._name} was fitted without covariates. Leave them out, or pass them to fit."
            )
        return self.covariates is not None

    def _parameters(self) -> Tensors:
        if self.training is None:
            raise InputError(f"{self._name} is not fitted yet; call fit(outcomes) and use what it returns.")
        return self.parameters

    def _holding(self, parameters: Tensors) -> Self:
        return self._with(parameters=parameters)

    @cached_property
    def _device(self) -> torch.device:
        return torch.device(self.device)

    @property
    def _name(self) -> str:
        return type(self).__name__
