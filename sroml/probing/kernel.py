"""The frozen moves as one batched Pyro kernel. Import it late: Pyro is slow to load."""

import threading
from typing import Any

import numpy as np
import torch
from pyro.infer import MCMC
from pyro.infer.mcmc.mcmc_kernel import MCMCKernel

from sroml.probing.crowd import Crowd
from sroml.probing.moves import LOCAL, Moves, Outcome

_DRIVER = threading.RLock()  # Pyro's driver works on a global stack, which two threads would corrupt


class CrowdKernel(MCMCKernel):
    """Moves all walkers at once, so the driver sees one chain. A sample is `thin` turns after the last."""

    def __init__(self, crowd: Crowd, moves: Moves, thin: int, rng: np.random.Generator) -> None:
        self.crowd, self.moves, self.thin, self.rng = crowd, moves, thin, rng
        self.acceptances: list[float] = []
        self.outcomes: list[Outcome] = []
        self._initial = self._state()

    @property
    def initial_params(self) -> dict[str, torch.Tensor]:
        return self._initial

    @initial_params.setter
    def initial_params(self, params: dict[str, torch.Tensor]) -> None:
        self._initial = params

    def _state(self) -> dict[str, torch.Tensor]:
        return {name: torch.from_numpy(getattr(self.crowd, name).copy()) for name in ("positions", "values")}

    def sample(self, params: Any) -> dict[str, torch.Tensor]:
        for _ in range(self.thin):
            for move, walkers in self.moves.turn(self.crowd, self.rng):
                self.outcomes.append(self.moves.make(move, walkers, self.rng))
                if move == LOCAL:
                    self.acceptances.append(self.outcomes[-1].acceptance)
        return self._state()

    def run(self, samples: int) -> tuple[np.ndarray, np.ndarray]:
        """Positions (samples, walkers, d) and values (samples, walkers, terms)."""
        with _DRIVER:
            driver = MCMC(self, samples, 0, transforms={}, disable_progbar=True, disable_validation=None)
            driver.run()
        drawn = driver.get_samples()
        return drawn["positions"].numpy(), drawn["values"].numpy()
