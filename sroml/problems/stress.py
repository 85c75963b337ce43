"""States of the world in which a decision must also hold up."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sroml.core.declaration import Declaration
from sroml.core.errors import InputError, check_number, listing
from sroml.core.labels import as_table
from sroml.generators.fitted import FittedModel
from sroml.generators.model import GenerativeModel

MOST_STATES = 64


class Stress(Declaration):
    """The loss is 1 − `weight` times that in today's state, plus `weight` times its mean over `states`."""

    states: pd.DataFrame
    weight: float

    def _check(self) -> None:
        check_number(self.weight, "The weight of a stress", least=0, most=1)
        states = as_table(self.states, "The stress states")
        rows = np.linspace(0, len(states) - 1, min(len(states), MOST_STATES)).round().astype(int)
        self._set(states=states.iloc[rows])

    @property
    def mix(self) -> list[float]:
        return [1 - self.weight, *[self.weight / len(self.states)] * len(self.states)]


def with_stress(
    stress: Stress | None, own: Tensor, model: GenerativeModel, history: Any, covariates: Any, horizon: int
) -> Tensor:
    """For each of the contexts `own` (rows, ...), a row of it and then of those in the stress states."""
    if stress is None:
        return own[:, None]
    states = torch.tensor(stress.states.to_numpy())
    stressed = contexts_in(model, history, covariates, states, stress.states.columns, horizon)
    return torch.cat([own[:, None], stressed.expand(len(own), -1, -1)], 1)


def contexts_in(
    model: GenerativeModel, history: Any, covariates: Any, states: Tensor, variables: pd.Index, horizon: int
) -> Tensor:
    """The generator's x in each state. Covariates that a state lacks keep their value after the history."""
    varied, fixed = [name for name in model.covariate_names if name in variables], {}
    if not (varied and isinstance(model, FittedModel) and model.covariates and model.training is not None):
        raise InputError(
            f"The states ({listing(variables)}) cannot move {model!r}. "
            "Fit the generator with some of them as covariates."
        )
    if others := [name for name in model.covariate_names if name not in varied]:
        if covariates is None:
            raise InputError(
                f"The states lack the covariates {listing(others)}; give their values in covariates=."
            )
        index = (model.training if history is None else history).index
        fixed = model.covariates.rows_after(covariates, index, 1).iloc[0][others].to_dict()
    return model.condition_on(history, states[:, variables.get_indexer(varied)], fixed, horizon)
