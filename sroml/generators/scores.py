"""The energy score, a proper scoring rule for draws of several outcomes."""

from typing import Any

import pandas as pd
import torch
from torch import Tensor

from sroml.core.errors import InputError
from sroml.core.frames import takes_polars
from sroml.core.labels import as_table, as_vector

_PARTNERS = 8


def energy_scores(draws: Tensor, observed: Tensor, partners: int = _PARTNERS) -> Tensor:
    """E|X - y| - E|X - X'| / 2 for independent draws (..., N, n) and what was observed (..., n).

    Each draw is paired with the next few only. That is unbiased, and linear in N.
    """
    lags = range(1, min(partners, draws.shape[-2] - 1) + 1)
    apart = torch.stack([(draws - draws.roll(lag, -2)).norm(dim=-1).mean(-1) for lag in lags]).mean(0)
    return (draws - observed.unsqueeze(-2)).norm(dim=-1).mean(-1) - apart / 2


@takes_polars
def energy_score(draws: Any, observed: Any) -> float:
    """How far independent draws, such as those of `model.sample`, lie from one observed row.

    It is E|X - y| - E|X - X'| / 2 in the outcomes' units, and lowest on average for the true law.
    """
    table = as_table(draws, "The table of draws")
    if len(table) < 2:
        raise InputError("The energy score needs at least 2 draws, not 1.")
    labels = (
        observed.index if isinstance(observed, pd.Series) and not isinstance(draws, pd.DataFrame) else None
    )
    row = as_vector(observed, "The observed row", table.columns if labels is None else labels)
    shuffled = table.sample(frac=1, random_state=0).to_numpy()  # neighbours in a sorted table are too close
    return float(energy_scores(torch.tensor(shuffled), torch.tensor(row)))
