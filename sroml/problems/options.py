"""The keywords of `solve` that all dates of a batch share."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sroml.core.errors import check_count, check_kind
from sroml.core.labels import as_table
from sroml.problems.algorithm import Algorithm


@dataclass(frozen=True, eq=False)
class Options:
    draws: Any = 1000
    horizon: int = 1
    algorithm: Algorithm | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        check_count(self.horizon, "horizon", most=10_000)
        check_count(self.seed, "seed", least=0)
        if isinstance(self.draws, Tensor | np.ndarray):
            object.__setattr__(self, "draws", torch.tensor(as_table(self.draws, "draws").to_numpy()))
        else:
            check_count(self.draws, "draws", least=2)
        if self.algorithm is not None:
            check_kind(self.algorithm, "algorithm", Algorithm, "sr.Minimax()")

    @property
    def count(self) -> int:
        return len(self.draws) if isinstance(self.draws, Tensor) else self.draws
