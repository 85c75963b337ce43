"""Drives the compiled solver: where each row starts, and what happens if one fails its check."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sroml.core.seeds import numpy_stream
from sroml.core.threads import MOST_LANES, in_lanes
from sroml.core.warm_starts import warm_starts
from sroml.decisions.allocation import active_set
from sroml.decisions.allocation.conic import exact_optimum
from sroml.decisions.allocation.program import Program, has_one_optimum, with_dense_risk
from sroml.decisions.allocation.state import Memory, workspace
from sroml.decisions.region import Region

SUMS = 8  # that a forecast is sketched by
FEWEST_KEPT, MOST_KEPT = 64, 1024  # solutions, as starts
DENSE_ROWS, DENSE_ASSETS = 8, 2000  # Q is written out for batches this long, unless it is larger than this


class NativeSolver:
    """Solves batches of forecasts, each from the solution of the most similar forecast seen lately."""

    def __init__(self, program: Program, region: Region) -> None:
        self.program, self.region, self.cold_start = program, region, feasible_point(program)
        # Where optima can tie, the one found would depend on the start, so every row gets the same.
        self.warm = has_one_optimum(program)
        self.factorisations = self.fallbacks = 0

    def __call__(self, forecasts: Tensor) -> Tensor:
        if forecasts.requires_grad and torch.is_grad_enabled():
            return _Differentiable.apply(forecasts, self)
        return torch.from_numpy(self.weights(forecasts.detach().numpy()))

    def weights(self, forecasts: np.ndarray) -> np.ndarray:
        weights, work = np.empty(forecasts.shape), np.empty(len(forecasts), np.int64)
        memories = warm_starts().pop(self, {})  # taken out, so that no other caller can have them

        def solve(lane: int, parts: active_set.Parts, rows: slice) -> None:
            memories[lane] = self._memory_for(len(work[rows]), memories.get(lane))
            active_set.minimise(parts, memories[lane], forecasts[rows], weights[rows], work[rows])

        self.in_lanes(solve, len(forecasts))
        warm_starts()[self] = memories
        self.factorisations += sum(counts := work.tolist())
        if active_set.FAILED in counts:
            for row in np.flatnonzero(work == active_set.FAILED):
                weights[row] = self._rescue(forecasts[row])
        return weights

    def in_lanes(self, work: Callable[[int, active_set.Parts, slice], None], batch: int) -> None:
        count = len(self.cold_start)
        small = count <= DENSE_ASSETS  # each lane has square matrices of its own
        program = self._dense_program if batch >= DENSE_ROWS and small and self.warm else self.program
        in_lanes(
            lambda lane, rows: work(lane, (program, *workspace(program)), rows),
            batch,
            count,
            lanes=MOST_LANES if small else 1,
            length=10**8 // count**2,
        )

    @functools.cached_property
    def _dense_program(self) -> Program:
        return with_dense_risk(self.program)

    def _memory_for(self, batch: int, memory: Memory | None) -> Memory:
        if memory is not None and not (self.warm and len(memory.solutions) < min(2 * batch, MOST_KEPT)):
            return memory
        capacity = min(max(4 * batch, FEWEST_KEPT), MOST_KEPT) if self.warm else 0
        return _blank_memory(self.cold_start, capacity)

    def _rescue(self, forecast: np.ndarray) -> np.ndarray:
        """The outside solver's optimum, polished to exact zeros and bounds where that passes the check."""
        self.fallbacks += 1
        return solve_from(self.program, forecast, exact_optimum(self.program, self.region, forecast))


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, forecasts: Tensor, solver: NativeSolver) -> Tensor:
        weights = torch.from_numpy(solver.weights(forecasts.detach().numpy()))
        ctx.solver = solver
        ctx.save_for_backward(weights)
        return weights

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradients: Tensor) -> tuple[Tensor, None]:
        weights, incoming = ctx.saved_tensors[0].numpy(), gradients.contiguous().numpy()
        out = np.empty_like(weights)
        ctx.solver.in_lanes(
            lambda _, parts, rows: active_set.pull_back(parts, weights[rows], incoming[rows], out[rows]),
            len(out),
        )
        return torch.from_numpy(out), None


def _blank_memory(start: np.ndarray, capacity: int) -> Memory:
    sketches, solutions = np.empty((SUMS, capacity)), np.empty((capacity, len(start)))
    return Memory(
        start, _sketcher(len(start)), sketches, solutions, np.empty(capacity), np.zeros(1, np.int64)
    )


@functools.lru_cache(512)
def _sketcher(count: int) -> np.ndarray:
    sums = numpy_stream(0, "sketch").standard_normal((SUMS, count))
    return sums - sums.mean(1, keepdims=True)  # under a budget, a common shift changes nothing


def solve_from(program: Program, forecast: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The optimum for one forecast, or `start` itself if the solver fails."""
    parts, weights = (program, *workspace(program)), np.empty((1, len(start)))
    active_set.minimise(parts, _blank_memory(start, 0), forecast[None], weights, np.empty(1, np.int64))
    return weights[0]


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
        rows=np.ascontiguousarray(np.hstack([program.rows, np.diag(np.sign(gaps))[:, broken]])),
        centres=np.hstack([program.centres, np.zeros((len(program.centres), len(broken)))]),
        prices=np.zeros(len(gaps)),
    )
    forecast = np.append(np.zeros(count), extra - 1)
    return solve_from(relaxed, forecast, np.append(start, np.abs(gaps[broken])))[:count]
