"""How the built-in generators are fitted to a table, and screened against one."""

import copy
from collections.abc import Mapping
from dataclasses import field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch

from sroml.core.errors import InputError, check_count, listing, warn
from sroml.core.halts import halted
from sroml.core.kinds import (
    checked_kind,
    could_be_returns,
    kind_needed,
    kinds_by_label,
    marked_returns,
    warn_of_percentages,
)
from sroml.core.labels import as_history, check_labels, check_returns, label_order
from sroml.core.timeline import check_order, check_positional
from sroml.generators.covariates import Covariates, as_covariates, rows_at
from sroml.generators.generator import Generator, Tensors
from sroml.generators.regression import regress
from sroml.generators.rollout import Rollout
from sroml.generators.screen import Screen, draws_to_screen, judge, rows_to_screen

MOST_OUTCOMES = 5_000
_NOTABLE_SHORTFALL = 0.01  # of a regression below zero, on average, in standard deviations


class Prepared(NamedTuple):
    """Training data, with the outcomes in their standard deviations."""

    inputs: np.ndarray  # the outcomes, (T, n)
    targets: np.ndarray  # the same, cleared of what the covariates explain


class FittedModel(Rollout):
    """The base of the generators that learn from a table of outcomes. A subclass supplies `_estimate`."""

    nonnegative: Any = field(default=None, kw_only=True)
    # The seed and covariates of a fit that must be repeated if its outcomes turn out to be returns.
    repeat: dict[str, Any] | None = field(default=None, init=False, repr=False)

    def _check(self) -> None:
        super()._check()
        if pd.api.types.is_list_like(self.nonnegative):
            self._set(nonnegative=tuple(self.nonnegative))
        elif not isinstance(self.nonnegative, bool | None):
            raise InputError(
                f"{self._name}'s nonnegative must be True, False or a list of outcomes, "
                f"not {self.nonnegative!r}."
            )

    def __repr__(self) -> str:
        if self.training is None:
            return super().__repr__()
        given = f", given {listing(self.covariate_names, 4)}" if self.covariates else ""
        rows, columns = self.training.shape
        return f"{super().__repr__()} fitted to {rows:,} rows of {columns:,} outcomes{given}"

    # What a subclass supplies.

    @property
    def _least_training(self) -> int:
        return 2

    def _estimate(self, data: Prepared, seed: int, progress: bool) -> Self:
        """The model with its own parameters, set through `_learned`."""
        raise NotImplementedError

    def _scaling_rows(self, values: np.ndarray) -> np.ndarray:
        return values

    def _constants_of_returns(self) -> dict[str, np.ndarray]:
        """The constants that depend on which outcomes are returns."""
        return {}

    # Fitting.

    def fit(
        self, outcomes: Any, covariates: Any = None, seed: int = 0, *, kind: Any = None, progress: bool = True
    ) -> Self:
        """A new model fitted to a table of outcomes, oldest row first. It warns if it fails `screen`.

        Args:
            outcomes: Rows in time by outcomes, such as simple returns or demands.
            covariates: A table with a row for each row of the outcomes, known before that row. Columns that
                are not numeric are categories.
            seed: Sets the starting weights and the order of training, where there are any.
            kind: What the outcomes are: "returns", "amounts" or "values", or a dict by outcome. By default
                it is the model's own `kind`, or else what the table declares.
            progress: Whether long training shows a progress bar.
        """
        model, data = self._prepare(outcomes, covariates, check_count(seed, "seed", least=0), kind)
        return model._estimate(data, seed, progress)._screened(covariates)

    def _prepare(self, outcomes: Any, covariates: Any, seed: int, kind: Any) -> tuple[Self, Prepared]:
        """The model with all that the built-in generators share, and the data for the rest."""
        table = self._training_table(outcomes)
        kind = self.kind if kind is None else checked_kind(kind, "kind")
        kinds = (marked := marked_returns(outcomes)) | kinds_by_label(kind, table.columns)
        model = self._with(
            training=table, kind=kind, kinds=kinds, parameters={}, constants={}, covariates=None, repeat=None
        )._with_marks()
        stated = [label for label, each in kinds.items() if each == "returns" and label not in marked]
        warn_of_percentages(table[stated], "The table of outcomes")
        if halted(table.to_numpy())[:, model._unsure_returns].any():
            model = model._with(repeat={"seed": seed, "covariates": copy.deepcopy(covariates)})
        traded = model._traded(table.to_numpy())
        values = self._scaling_rows(self._modelled(torch.tensor(traded)).numpy())
        spread = values.std(0) * (np.ptp(values, axis=0) > 0)
        model = model._learned(0, {}, {"centre": values.mean(0), "spread": spread})
        inputs = model._standardised(traded)
        if covariates is None:
            return model, Prepared(inputs, inputs)
        check_positional(covariates, outcomes)
        rows = rows_at(covariates, table.index).set_axis(table.index)
        known = Covariates.learn(as_covariates(covariates), rows)
        features, zero = known.features(rows), np.where(spread > 0, model._standardised(0 * spread), -np.inf)
        floors = np.where(model._amounts, zero, -np.inf)
        slopes, spread_slopes, targets = regress(features, known.sources, inputs, floors)
        sinking = model._unsigned & ((zero - features @ slopes.T).clip(0).mean(0) > _NOTABLE_SHORTFALL)
        marks = {"sinking": sinking} if sinking.any() else {}
        model = model._learned(0, {"slopes": slopes, "spread_slopes": spread_slopes}, marks)
        return model._with(covariates=known), Prepared(inputs, targets)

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

    def _holding(self, parameters: Tensors) -> Self:
        return self._with(parameters=parameters, repeat=None)

    @cached_property
    def _label_order(self) -> np.ndarray:
        return label_order(self._table.columns)

    @property
    def _table(self) -> pd.DataFrame:
        assert self.training is not None
        return self.training

    # Kinds.

    @cached_property
    def _kinds(self) -> np.ndarray:
        return self.kinds_of(self._table.columns)

    @cached_property
    def _unsure_returns(self) -> np.ndarray:
        return (self._kinds == "") & could_be_returns(self._table.to_numpy())

    @cached_property
    def _amounts(self) -> np.ndarray:
        """Which outcomes are declared never to be negative, by their kind or by `nonnegative`."""
        labels, amounts = self._table.columns, self._kinds == "amounts"
        if not isinstance(self.nonnegative, tuple):
            return amounts | bool(self.nonnegative)
        check_labels(pd.Index(self.nonnegative), labels, "nonnegative", partial=True)
        return amounts | labels.isin(self.nonnegative)

    @cached_property
    def _unsigned(self) -> np.ndarray:
        return (self._kinds == "") & (self._table.to_numpy() >= 0).all(0) & (self.nonnegative is None)

    def _with_marks(self) -> Self:
        """The model with the constants that mark its outcomes' kinds, once the data have borne those out."""
        table, returns = self._table, self._kinds == "returns"
        negative = (table.to_numpy() < 0).any(0)
        if (wrong := self._amounts & negative).any():
            raise InputError(
                f"The outcomes {listing(table.columns[wrong])} have negative values, but are declared to be "
                "amounts, or nonnegative. Correct the data, or declare them with kind='values'."
            )
        check_returns(table.loc[:, returns], "The training data, which is declared to be returns,")
        marks = {"returns": returns, "amounts": self._amounts, "unsigned": self._unsigned}
        model = self._with(constants={name: x for name, x in self.constants.items() if name not in marks})
        return model._learned(self.latent_dim, {}, {name: x for name, x in marks.items() if x.any()})

    def _declared(self, returns: pd.Index) -> Self:
        model = super()._declared(returns)._with_marks()
        warn_of_percentages(self._table[returns], "The training data")
        if self.repeat is not None:
            return self.fit(self.training, kind=model.kinds, progress=False, **self.repeat)._with(
                kind=self.kind
            )
        return model._learned(self.latent_dim, {}, model._constants_of_returns())

    def check_estimates(self) -> None:
        labels = self._history(None).columns
        if (
            "sinking" in self.constants
            and (sinking := self.constants["sinking"].cpu().numpy() * self._unsigned).any()
        ):
            raise kind_needed(
                labels[sinking > 0], "they were never negative, but their covariates predict it"
            )
        if not len(unsure := labels[self._unsure_returns]):
            return
        if self.repeat is not None:
            raise kind_needed(unsure, "some stood still for a while, as the returns of a halted asset do")
        theirs = Generator._declared(self, unsure)._constants_of_returns()
        if any(not np.allclose(theirs[name], self.constants[name].cpu(), atol=0) for name in theirs):
            raise kind_needed(unsure, f"{self._name} shrinks the means of returns, and of no other outcomes")

    # Screening.

    def screen(self, outcomes: Any = None, covariates: Any = None, seed: int = 0) -> Screen:
        """Compare the model's draws with observed outcomes, by default its training data.

        Rows after the training data are judged if there are any, and the rest are only their history.
        Held-out rows may also come alone, if they follow the training data directly.
        """
        training = self._history(None)
        table = training if outcomes is None else as_history(outcomes, "The table of outcomes", self.labels)
        values, rows, held_out = rows_to_screen(table, training, self._least_history)
        values, features = self._traded(values), np.zeros((len(rows), 0))
        if known := self._takes(covariates):
            if covariates is None:
                raise InputError(f"{self._name} was fitted with covariates; pass covariates= to screen it.")
            features = known.features(rows_at(covariates, table.index, known.names).iloc[rows - len(values)])
        standardised = self._standardised(values)
        states = np.array([self._state(standardised[max(row - self._memory, 0) : row]) for row in rows])
        draws = self._draws_in(states, features, draws_to_screen(len(rows), values.shape[1], held_out), seed)
        return judge(
            draws, pd.DataFrame(values[rows], columns=self.labels), training.to_numpy(), held_out, seed
        )

    def _draws_in(self, states: np.ndarray, features: np.ndarray, count: int, seed: int) -> np.ndarray:
        """(rows, count, n): independent draws for each row of states and features."""
        latent = self.noise(count * len(states), 1, seed, "screen", independent=True)
        shocks = self._shocks(latent).values.view(count, 1, len(states), -1)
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
