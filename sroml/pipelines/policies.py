"""A fitted pipeline frozen at one month: a policy of the macro state, or of one firm's characteristics."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sroml.core.errors import InputError, listing
from sroml.core.labels import as_vector, check_labels, check_unique
from sroml.decisions.allocation import AllocationLayer
from sroml.pipelines.examples import Inputs, interact
from sroml.pipelines.firm_prior import FirmPrior
from sroml.pipelines.predictors import Predictor, StateForecast
from sroml.probing.batch import Batch, on_states
from sroml.probing.behaviours import Quantity
from sroml.probing.policy import Policy
from sroml.probing.priors import Prior


class PipelinePolicy(Policy):
    """Macro states, in their natural units, to one month's portfolio. `pipeline.at` makes one.

    Attributes:
        state: The month's actual state, so `policy(policy.state)` is the portfolio that was chosen.
        ranks: The firms that can be held, and their characteristics.
        covariance: The risk model's estimate.
        outcome: The excess returns that followed, or None if there are none yet.
    """

    _: KW_ONLY
    model: Predictor
    inputs: Inputs
    layer: AllocationLayer
    ranks: pd.DataFrame
    state: pd.Series
    absent: pd.Index  # the panel's other firms

    has_forecasts: ClassVar[bool] = True

    def decide(self, states: Tensor) -> tuple[Tensor, Tensor]:
        forecasts = self._forecasts(states)
        Batch(states, self.variables).check_finite(forecasts, "The predictor")
        return self.layer(forecasts), forecasts

    def forecast(self, states: Any) -> Any:
        """Each firm's forecast excess return in these states, in the form that the states came in."""

        def work(batch: Batch) -> tuple[Tensor, pd.Index]:
            return self._forecasts(batch.columns(self.variables, "The policy")), self.labels

        return on_states(states, work)

    def weight(self, labels: Any) -> Quantity:
        labels = list(labels) if pd.api.types.is_list_like(labels) else [labels]
        present = [label for label in labels if label not in self.absent]
        if labels and not present:
            raise InputError(f"{listing(labels)} cannot be held in {self.state.name}, whatever the state.")
        return super().weight(present)

    def distance(self, other: Any) -> Quantity:
        if not isinstance(other, pd.Series | Mapping):
            return super().distance(other)
        fixed = pd.Series(other)
        gone = fixed.index.isin(self.absent)
        sold = np.abs(as_vector(fixed[gone], "The fixed decision", fixed.index[gone])).sum()
        return (super().distance(fixed[~gone]) + sold).named("distance")

    def of_firm(
        self, firm: Hashable, characteristics: Sequence[Hashable] | None = None, *, macro: bool = False
    ) -> FirmPolicy:
        """The portfolio as a function of one firm's ranks, while the other firms keep theirs.

        Args:
            characteristics: Those that may move; by default, all.
            macro: Whether the macro state moves too. Probe with `firm.prior & macro_prior` if so.
        """
        if firm not in self.labels:
            raise InputError(f"{firm!r} cannot be held in this month. Choose one of {listing(self.labels)}.")
        given = [characteristics] if isinstance(characteristics, str) else characteristics
        moving = self.ranks.columns if given is None else pd.Index(given)
        check_labels(moving, self.ranks.columns, "characteristics", partial=True)
        if moving.empty:
            raise InputError("of_firm needs a characteristic that may move, not an empty list.")
        actual = self.state[self.inputs.variables]
        state = pd.concat([self.ranks.loc[firm, moving], *([actual] if macro else [])]).rename(actual.name)
        check_unique(state.index, "the characteristics and macro variables")
        fields = self.__getstate__() | {"variables": state.index, "state": state}
        return FirmPolicy(**fields, firm=firm, moving=moving, macro_state=actual)

    def __repr__(self) -> str:
        mapping = f"{listing(self.variables, 9)} to {len(self.labels)} firms"
        return f"Policy of {self.model!r} at {self.state.name}: {mapping}"

    def _forecasts(self, states: Tensor) -> Tensor:
        return self._forecaster(self._standardised(states))

    def _standardised(self, macro: Tensor) -> Tensor:
        centre, spread = self._scaling
        return (macro - centre) / spread

    @cached_property
    def _scaling(self) -> tuple[Tensor, Tensor]:
        return _tensor(self.inputs.centre), _tensor(self.inputs.spread)

    @cached_property
    def _forecaster(self) -> StateForecast:
        return self.model.forecaster(_tensor(self.ranks))


class FirmPolicy(PipelinePolicy):
    """One firm's ranks, and perhaps the macro state, to the month's portfolio. `policy.of_firm` makes one."""

    _: KW_ONLY
    firm: Hashable
    moving: pd.Index
    macro_state: pd.Series

    @cached_property
    def prior(self) -> Prior:
        """What a firm of this month might look like, given this firm's ranks that do not move.

        It is a Gaussian copula fitted to the cross-section. Its anchor is the firm as it is.
        """
        return FirmPrior(self.ranks, self.ranks.loc[self.firm], self.moving)

    def of_firm(
        self, firm: Hashable, characteristics: Sequence[Hashable] | None = None, *, macro: bool = False
    ) -> FirmPolicy:
        raise InputError(
            f"This policy already moves {self.firm!r}. Call of_firm on the one from pipeline.at."
        )

    def __repr__(self) -> str:
        return f"{super().__repr__()}, moving {self.firm!r}"

    def _forecasts(self, states: Tensor) -> Tensor:
        place, columns, ranks, actual, others = self._frozen
        own, macro = states.split([len(columns), states.shape[1] - len(columns)], dim=1)
        if (own.abs() > 1 + 1e-3).any():
            raise InputError(
                f"A firm's characteristics are ranks in [−1, 1], not {own.flatten()[own.abs().argmax()]:g}. "
                "Use this policy's prior, or one with lower=-1 and upper=1."
            )
        if macro.shape[1]:
            actual = self._standardised(macro)
            others = self._forecaster(actual)
        forecast = self.model.predict(
            interact(ranks.expand(len(own), -1).index_copy(1, columns, own), actual)
        )
        return others.expand(len(own), -1).index_copy(1, place, forecast[:, None])

    @cached_property
    def _frozen(self) -> tuple[Tensor, ...]:
        """The firm's place, its moving columns and its ranks; the actual state and the forecasts in it."""
        place, columns = self.labels.get_indexer([self.firm]), self.ranks.columns.get_indexer(self.moving)
        actual = self._standardised(_tensor(self.macro_state)[None])
        ranks = _tensor(self.ranks.iloc[place])
        return torch.from_numpy(place), torch.from_numpy(columns), ranks, actual, self._forecaster(actual)


def _tensor(table: pd.Series | pd.DataFrame) -> Tensor:
    return torch.from_numpy(np.array(table, dtype=np.float64, order="C"))
