"""States of the world in which a decision must also hold up."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sroml.core.declaration import Declaration
from sroml.core.errors import check_count, check_number
from sroml.core.labels import as_table
from sroml.generators.generator import Generator
from sroml.probing import Explanation

MOST_STATES = 2000
_OF_AN_EXPLANATION = 64


class Stress(Declaration):
    """Each of `states` has a share of the loss, its `weight`, and today's state has the rest."""

    states: pd.DataFrame
    weights: np.ndarray

    @classmethod
    def added(cls, earlier: Stress | None, source: Any, weight: float) -> Stress:
        """`weight` goes to the states of an explanation or a table, and the rest to what came before."""
        weight = check_number(weight, "The weight of a stress", least=0, most=1)
        if isinstance(source, Explanation):
            source = source.states.iloc[
                np.linspace(0, len(source.states) - 1, _OF_AN_EXPLANATION).astype(int)
            ]
        one_state = isinstance(source, Mapping | pd.Series)
        columns = None if earlier is None else earlier.states.columns
        name = (
            "The stress" if earlier is None else "The second stress, which needs the first one's variables,"
        )
        states = as_table(pd.DataFrame([dict(source)]) if one_state else source, name, columns)
        weights = np.full(len(states), weight / len(states))
        if earlier is not None:
            states = pd.concat([earlier.states, states])
            weights = np.append((1 - weight) * earlier.weights, weights)
        check_count(len(states), "The number of stress states", most=MOST_STATES)
        return cls(states, weights)

    @property
    def mix(self) -> list[float]:
        return [max(1 - self.weights.sum(), 0.0), *self.weights]

    def __repr__(self) -> str:
        return f"<{len(self.states)} states>, weight={self.weights.sum():g}"


def with_stress(
    stress: Stress | None, own: Tensor, model: Generator, history: Any, covariates: Any, horizon: int
) -> Tensor:
    """For each of the contexts `own` (rows, ...), a row of it and then of those in the stress states."""
    if stress is None:
        return own[:, None]
    states = torch.tensor(stress.states.to_numpy())
    stressed = model.condition_on(history, states, stress.states.columns, covariates, horizon)
    return torch.cat([own[:, None], stressed.expand(len(own), -1, -1)], 1)
