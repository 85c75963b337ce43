"""Drives the compiled solver: where each row starts, and what happens if one fails its check."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sroml.core.seeds import numpy_stream
from sroml.decisions.allocation import active_set
from sroml.decisions.allocation.conic import exact_optimum
from sroml.decisions.allocation.program import Program, has_one_optimum, with_dense_risk
from sroml.decisions.allocation.state import workspace
from sroml.decisions.region import Region

SKETCH = 8  # forecasts are compared through this many random sums
MEMORY = 1024  # the most solutions kept as starts
DENSE_ROWS, DENSE_ASSETS = 8, 2000  # Q is written out for batches this long, unless it is larger than this


class NativeSolver:
    """Solves batches of forecasts, each from the solution of the most similar forecast seen lately."""

    def __init__(self, program: Program, region: Region) -> None:
        self.program, self.region = program, region
        # Where optima can tie, the one found would depend on the start, so every row gets the same.
        self.warm = has_one_optimum(program)
        self.factorisations = self.fallbacks = 0
        # Replaced whole and never changed, so that threads can share it. The first row is the cold start.
        self._memory = (np.full((SKETCH, 1), np.inf), feasible_point(program)[None])

    def __call__(self, forecasts: Tensor) -> Tensor:
        if forecasts.requires_grad and torch.is_grad_enabled():
            return _Differentiable.apply(forecasts, self)
        return torch.from_numpy(self.weights(forecasts.detach().numpy()))

    def weights(self, forecasts: np.ndarray) -> np.ndarray:
        batch, count = forecasts.shape
        if batch >= DENSE_ROWS and count <= DENSE_ASSETS and self.warm:
            self.program = with_dense_risk(self.program)
        chunk = max(1, min(MEMORY // 2, 10**8 // count**2))  # Ctrl-C is heard between chunks
        keep = min(MEMORY, max(64, 4 * batch))
        weights = np.empty((batch, count))
        for first in range(0, batch, chunk):
            weights[first : first + chunk] = self._solve(forecasts[first : first + chunk], keep)
        return weights

    def _solve(self, forecasts: np.ndarray, keep: int) -> np.ndarray:
        batch, (sketches, known) = len(forecasts), self._memory
        oldest = max(1, len(known) - keep)
        weights = np.concatenate([known[:1], known[oldest:], forecasts])
        first, (starts, work) = len(weights) - batch, np.zeros((2, batch), np.int64)
        if self.warm:
            sketches = np.hstack([sketches[:, :1], sketches[:, oldest:], self._sketcher @ forecasts.T])
            active_set.nearest_earlier(sketches, first, np.empty(len(weights)), starts)
        active_set.minimise((self.program, *workspace(self.program)), forecasts, weights, starts, work)
        if work.min() == active_set.FAILED:
            for row in np.flatnonzero(work == active_set.FAILED):
                weights[first + row] = self._rescue(forecasts[row])
        elif self.warm:
            self._memory = (sketches, weights)
        self.factorisations += int(work.sum())
        return weights[first:]

    def _rescue(self, forecast: np.ndarray) -> np.ndarray:
        """The outside solver's optimum, polished to exact zeros and bounds where that passes the check."""
        self.fallbacks += 1
        optimum = exact_optimum(self.program, self.region, forecast)
        return solve_from(self.program, forecast, optimum)

    @cached_property
    def _sketcher(self) -> np.ndarray:
        sums = numpy_stream(0, "sketch").standard_normal((SKETCH, len(self.program.lower)))
        return sums - sums.mean(1, keepdims=True)  # under a budget, a common shift changes nothing


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx, forecasts: Tensor, solver: NativeSolver) -> Tensor:  # type: ignore[no-untyped-def]  # noqa: ANN001
        weights = torch.from_numpy(solver.weights(forecasts.detach().numpy()))
        ctx.program = solver.program
        ctx.save_for_backward(weights)
        return weights

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, gradients: Tensor) -> tuple[Tensor, None]:  # type: ignore[no-untyped-def]  # noqa: ANN001
        weights = ctx.saved_tensors[0].numpy()
        out = np.empty_like(weights)
        active_set.pull_back(
            (ctx.program, *workspace(ctx.program)), weights, gradients.contiguous().numpy(), out
        )
        return torch.from_numpy(out), None


def solve_from(program: Program, forecast: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The optimum for one forecast, or `start` itself if the solver fails."""
    weights = np.stack([start, start])
    active_set.minimise(
        (program, *workspace(program)), forecast[None], weights, np.zeros(1, np.int64), np.zeros(1, np.int64)
    )
    return weights[1]


def feasible_point(program: Program) -> np.ndarray:
    """A point of the region with few positions, found by the solver itself.

    Each row that today's holdings (or none) break gets a variable that makes up the difference, and the
    sum of these is minimised.
    """
    count, linear = len(program.lower), len(program.rows) - len(program.centres)
    start = np.clip(program.centres[-1] if len(program.centres) else 0.0, program.lower, program.upper)
    distances = (program.rows[linear:] * np.abs(start - program.centres)).sum(1)
    values = np.append(program.rows[:linear] @ start, distances)
    gaps = np.clip(values, program.row_lower, program.row_upper) - values
    broken = np.flatnonzero(gaps)
    if not len(broken):
        return start
    extra, zeros = np.zeros(len(broken)), np.zeros(count + len(broken))
    relaxed = program._replace(
        dense=np.empty((0, 0)),
        loadings=np.empty((0, 0)),
        omega=np.empty((0, 0)),
        diagonal=zeros,
        spread=zeros,
        omega_diagonal=zeros,
        kappa=0.0,
        lower=np.append(program.lower, extra),
        upper=np.append(program.upper, extra + np.inf),
        rows=np.hstack([program.rows, np.diag(np.sign(gaps))[:, broken]]),
        centres=np.hstack([program.centres, np.zeros((len(program.centres), len(broken)))]),
        prices=np.zeros(len(gaps)),
    )
    forecast = np.append(np.zeros(count), extra - 1)
    return solve_from(relaxed, forecast, np.append(start, np.abs(gaps[broken])))[:count]
