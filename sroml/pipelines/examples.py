"""What a predictor learns from: ranks, macro states and targets. Features are made only when asked for."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sroml.core.declaration import Declaration
from sroml.core.errors import InputError, listing
from sroml.data.panel import Panel

CHUNK = 2_000_000  # the most feature values made at a time
_FLOOR, _UPPER_QUANTILE = -0.99, 0.995


def interact(ranks: Tensor, states: Tensor) -> Tensor:
    """(c, c ⊗ m), for ranks (..., C) and standardised states (..., k) whose batch axes broadcast."""
    products = (ranks.unsqueeze(-1) * states.unsqueeze(-2)).flatten(-2)
    return torch.cat([ranks.expand(*products.shape[:-1], -1), products], -1)


@dataclass(frozen=True)
class Examples:
    """Rows that have a target."""

    ranks: Tensor  # (rows, C), float32
    states: Tensor  # (months, k), standardised
    month: Tensor  # each row's place in `states`
    target: Tensor  # (rows,)

    def __len__(self) -> int:
        return len(self.target)

    @property
    def width(self) -> int:
        """The number of features."""
        return self.ranks.shape[1] * (1 + self.states.shape[1])

    def features(self, rows: Tensor | slice, dtype: torch.dtype = torch.float64) -> Tensor:
        return interact(self.ranks[rows].to(dtype), self.states[self.month[rows]].to(dtype))

    def chunks(self) -> Iterator[slice]:
        size = max(1, CHUNK // self.width)
        return (slice(start, start + size) for start in range(0, len(self), size))

    def matrix(self) -> np.ndarray:
        """Every row's features at once, for predictors that cannot learn from batches."""
        matrix = np.empty((len(self), self.width))
        for rows in self.chunks():
            matrix[rows] = self.features(rows).numpy()
        return matrix

    def relative(self, level: float) -> Self:
        """The same rows, with each month's targets shifted to average `level`."""
        means = torch.bincount(self.month, self.target) / torch.bincount(self.month)
        return replace(self, target=self.target - means[self.month] + level)


class Inputs(Declaration):
    """How a panel becomes a predictor's input. All of it is learned from the training months."""

    characteristics: tuple[Hashable, ...]
    centre: pd.Series
    spread: pd.Series  # infinite for a variable that never moved, about which nothing can be learned
    ceiling: float  # for training targets
    mean_return: float

    @classmethod
    def learn(cls, panel: Panel, months: np.ndarray) -> Self:
        """From the given places in `panel.rows.months`."""
        if not panel.characteristics:
            raise InputError(f"Every characteristic is over 70% missing in {panel!r}. Train on later months.")
        macro, returns = panel.macro.loc[panel.rows.months[months]], panel.rows.returns[months]
        spread = macro.std(ddof=0).where(macro.max() - macro.min() > 1e-9 * macro.abs().max(), np.inf)
        ceiling = float(np.nanquantile(returns, _UPPER_QUANTILE))
        return cls(tuple(panel.characteristics), macro.mean(), spread, ceiling, float(np.nanmean(returns)))

    @property
    def variables(self) -> pd.Index:
        return self.centre.index

    def check(self, panel: Panel) -> None:
        absent = [name for name in self.characteristics if name not in panel.columns]
        absent += [name for name in self.variables if name not in panel.macro]
        if absent:
            raise InputError(f"The pipeline was trained with {listing(absent)}. Add them to this panel.")

    def ranks(self, panel: Panel, rows: np.ndarray) -> Tensor:
        columns = [panel.columns.index(name) for name in self.characteristics]
        return torch.from_numpy(panel.rows.ranks[rows].take(columns, axis=1))

    def states(self, panel: Panel) -> Tensor:
        """The standardised state of each of `panel.rows.months`, up to the panel's last."""
        macro = panel.macro.loc[panel.rows.months[: panel.window[1]], self.variables]
        return torch.tensor(((macro - self.centre) / self.spread).to_numpy())

    def examples(self, panel: Panel, months: np.ndarray) -> Examples:
        target = panel.rows.returns[panel.rows.month, panel.rows.asset]
        rows = np.flatnonzero(np.isin(panel.rows.month, months) & ~np.isnan(target))
        return Examples(
            self.ranks(panel, rows),
            self.states(panel),
            torch.from_numpy(panel.rows.month[rows]),
            torch.from_numpy(target[rows].clip(_FLOOR, self.ceiling)),
        )
