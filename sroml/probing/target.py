"""The density that a probe samples, and the count of what it has cost."""

import contextlib
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from sroml.core.declaration import Declaration
from sroml.probing.batch import Batch
from sroml.probing.behaviours import Extreme, Term
from sroml.probing.transform import PriorTransform

_RECENT = 4000  # global proposals that are kept to fit a sieve to


class BudgetSpent(Exception):
    """The next batch would go over the budget of evaluations."""


class Found(Declaration):
    """The plausible position that came closest to the behaviour."""

    gap: float
    position: np.ndarray
    values: np.ndarray


class Target:
    """prior · exp(−Σ βᵢ·termᵢ), over the prior's positions. `values` (batch, terms) are the quantities."""

    def __init__(
        self, terms: tuple[Term, ...], transform: PriorTransform, budget: int, bar: Any = None
    ) -> None:
        self.terms, self.transform, self.budget, self.bar = terms, transform, budget, bar
        self.is_event = np.array([term.interval is not None for term in terms])
        self.evaluations = 0
        self.spreads: np.ndarray | None = None
        self.best: Found | None = None
        self.recent: deque[tuple[np.ndarray, np.ndarray]] = deque()

    @property
    def left(self) -> int:
        return self.budget - self.evaluations

    @contextlib.contextmanager
    def limited(self, share: float) -> Iterator[None]:
        """Let one phase spend only this share of the evaluations that are left."""
        whole, self.budget = self.budget, self.evaluations + int(share * self.left)
        try:
            yield
        finally:
            self.budget = whole

    def remember(self, positions: np.ndarray, values: np.ndarray) -> None:
        self.recent.append((positions, values))
        while sum(len(batch) for batch, _ in self.recent) - len(self.recent[0][0]) > _RECENT:
            self.recent.popleft()

    def evaluate(self, positions: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            values = self.quantities(torch.from_numpy(self.transform.states(positions)))
        return self._noted(positions, values)

    def differentiate(self, positions: np.ndarray, betas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values, and the gradient of the log density."""
        states = self.transform.states(positions)
        with torch.inference_mode(False), torch.enable_grad():
            leaf = torch.from_numpy(states).requires_grad_()
            values = self.quantities(leaf)
            parts = zip(betas.tolist(), self.terms, values, strict=True)
            energy = torch.stack([beta * term._penalty(value) for beta, term, value in parts]).sum()
            slope = torch.autograd.grad(energy, leaf)[0].numpy()
        # Any function of the position is a valid drift, so a kink with no slope may as well have none.
        slope = self.transform.pull_back(np.where(np.isfinite(slope), slope, 0), positions)
        return self._noted(positions, values), -positions - slope

    def quantities(self, states: torch.Tensor) -> list[torch.Tensor]:
        if len(states) > self.left:
            raise BudgetSpent
        self.evaluations += len(states)
        if self.bar is not None:
            self.bar.update(len(states))
        batch = Batch(states, self.transform.variables)
        return [term.quantity._value(batch) for term in self.terms]

    def _noted(self, positions: np.ndarray, tensors: list[torch.Tensor]) -> np.ndarray:
        values = np.stack([tensor.detach().numpy() for tensor in tensors], axis=1)
        if self.spreads is not None:
            self.keep_best(positions, values)
        return values

    def keep_best(self, positions: np.ndarray, values: np.ndarray) -> None:
        gaps = np.where((positions**2).sum(1) <= self.transform.reach, self.gaps(values), np.inf)
        row = gaps.argmin()
        if self.best is None or gaps[row] < self.best.gap:
            self.best = Found(float(gaps[row]), positions[row].copy(), values[row].copy())

    def calibrate(self, positions: np.ndarray, values: np.ndarray) -> None:
        """Take each quantity's spread from prior draws, and with it the tolerances left open."""
        spreads, sizes = values.std(0), np.abs(values).max(0)
        self.spreads = np.where(spreads > 1e-12 * sizes, spreads, np.where(sizes > 0, sizes, 1))
        self.terms = tuple(term._calibrated(x) for term, x in zip(self.terms, values.T, strict=True))
        self.keep_best(positions, values)

    def level_off(self, least: np.ndarray) -> None:
        """Let each term that is no event fall no further than this."""
        self.terms = tuple(
            term._with(least=float(floor)) if isinstance(term, Extreme) else term
            for term, floor in zip(self.terms, least, strict=True)
        )

    @property
    def scales(self) -> np.ndarray:
        """Weights that free each term of its units."""
        assert self.spreads is not None
        return self.spreads ** np.where(self.is_event, -2.0, -1.0)

    def penalties(self, values: np.ndarray) -> np.ndarray:
        return np.stack([term._penalty(values[..., i]) for i, term in enumerate(self.terms)], axis=-1)

    def misses(self, values: np.ndarray) -> np.ndarray:
        return misses(self.terms, values)

    def gaps(self, values: np.ndarray) -> np.ndarray:
        """How far each state is from the behaviour, in the quantities' spreads. Zero inside an event."""
        if not self.is_event.any():
            return values * [getattr(term, "sign", 0) for term in self.terms] @ self.scales
        return np.sqrt(((self.misses(values) / self.spreads) ** 2).sum(-1))

    def log_density(self, positions: np.ndarray, values: np.ndarray, betas: np.ndarray) -> np.ndarray:
        return -(positions**2).sum(-1) / 2 - self.penalties(values) @ betas


def misses(terms: tuple[Term, ...], values: np.ndarray) -> np.ndarray:
    """The distance from each value (..., terms) to its term's event; zero for a term that is no event."""
    lower, upper = np.array([term.interval or (-np.inf, np.inf) for term in terms]).T
    return np.abs(values - values.clip(lower, upper))
