"""The allocation through outside solvers: for users' own constraints, and for a row that fails its check."""

import threading
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sroml.core.errors import InputError
from sroml.decisions.allocation.conditioning import largest_positions, vast_weight
from sroml.decisions.allocation.program import Program
from sroml.decisions.clarabel import solve_tightly
from sroml.decisions.region import Region


def exact_optimum(program: Program, region: Region, forecast: np.ndarray) -> np.ndarray:
    """Clarabel's optimum for one forecast, or an error."""
    import cvxpy as cp

    unit = _unit(program) + np.abs(forecast).max() or 1.0
    problem, shares = _problem(program, region, forecast / unit, unit)
    if solve_tightly(problem) == cp.OPTIMAL:
        return np.clip(program.size * shares.value, region.lower, region.upper)
    if problem.status in (cp.UNBOUNDED, cp.UNBOUNDED_INACCURATE):
        cap = cp.abs(shares) <= vast_weight(program) / program.size
        solve_tightly(cp.Problem(problem.objective, [*problem.constraints, cap]))
        assets = "some assets" if shares.value is None else largest_positions(region.labels, shares.value)
        raise InputError(
            f"The allocation has no optimum for these forecasts: a position in {assets} gains without limit. "
            "Bound the weights, with sr.Box or sr.Leverage, or give that position some risk: raise a risk "
            "aversion of zero, or shrink a singular covariance towards its diagonal."
        )
    raise InputError(
        f"No solver could certify an optimal allocation (Clarabel's status: {problem.status}). "
        "Check the scale of the forecasts and the covariance, or shrink the covariance to its diagonal."
    )


def _unit(program: Program) -> float:
    """The usual size of the gradient, forecasts aside."""
    doubt = program.kappa * np.sqrt(program.omega_diagonal.mean())
    return float(np.mean(program.spread**2) * program.size + doubt + program.prices.sum())


def _problem(program: Program, region: Region, forecast: Any, unit: float) -> tuple[Any, Any]:
    """The problem in cvxpy and its variable: the weights over `program.size`. Gradients are in `unit`s.

    Users' parameters count by their values.
    """
    import cvxpy as cp
    from cvxpy.reductions import EvalParams

    shares = cp.Variable(len(program.lower))
    risk: Any = 0.0
    if program.loadings.size:
        risk = cp.sum_squares(program.loadings.T / unit**0.5 @ shares)
        risk += cp.sum_squares(cp.multiply(np.sqrt(program.diagonal / unit), shares))
    elif program.dense.any():
        risk = cp.quad_form(shares, cp.psd_wrap(program.dense / unit))
    loss = program.size * risk / 2 - forecast @ shares
    if program.kappa and program.omega.size:
        values, vectors = np.linalg.eigh(program.omega)
        real = values > 1e-15 * len(values) * values[-1]
        loss += cp.norm(program.kappa / unit * (vectors[:, real] * np.sqrt(values[real])).T @ shares)
    elif program.kappa:
        loss += cp.norm(cp.multiply(program.kappa / unit * np.sqrt(program.omega_diagonal), shares))
    if program.prices.any():
        loss += (
            program.prices[-1] / unit * program.rows[-1] @ cp.abs(shares - program.centres[-1] / program.size)
        )
    limits, _ = EvalParams().apply(cp.Problem(cp.Minimize(0), region.constraints(program.size * shares)))
    return cp.Problem(cp.Minimize(loss), limits.constraints), shares


class ConicSolver:
    """cvxpylayers with Moreau, for any convex set. A row that it does not certify is solved by Clarabel."""

    def __init__(self, program: Program, region: Region) -> None:
        import cvxpy as cp
        from cvxpylayers.torch import CvxpyLayer

        self.program, self.region, self.unit = program, region, _unit(program) or 1.0
        self.fallbacks = 0
        forecast = cp.Parameter(len(program.lower))
        problem, shares = _problem(program, region, forecast, self.unit)
        tolerances = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-12)
        tolerances |= dict.fromkeys(("reduced_tol_gap_abs", "reduced_tol_gap_rel", "reduced_tol_feas"), 1e-9)
        settings = {"solver": "ipm", "ipm_settings": tolerances}
        with torch.inference_mode(False):
            self._layer: Any = CvxpyLayer(
                problem, [forecast], [shares], solver="MOREAU", solver_args=settings
            )
        self.lock = threading.Lock()  # Moreau's solver serves one thread at a time, in both directions

    def __call__(self, forecasts: Tensor) -> Tensor:
        return _Checked.apply(forecasts, self) if len(forecasts) else forecasts.clone()

    def solve(self, forecasts: Tensor) -> tuple[Tensor, np.ndarray]:
        """Moreau's weights, with their graph, and the same after checking."""
        with self.lock, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Batch size has changed")
            raw = self.program.size * self._layer(forecasts / self.unit)[0]
            status = self._layer.ctx.solver_ctx.get_torch_solver("cpu").info.status
        solved = [state.name in ("Solved", "AlmostSolved") for state in status]
        weights, region, slack = raw.detach().numpy().copy(), self.region, 1e-8 * self.program.size
        inside = ((weights >= region.lower - slack) & (weights <= region.upper + slack)).all(1)
        for row in np.flatnonzero(~(inside & solved)):
            self.fallbacks += 1
            weights[row] = exact_optimum(self.program, region, forecasts[row].detach().numpy())
        weights[np.abs(weights) < slack / 10] = 0
        for bound in (region.lower, region.upper):
            weights = np.where(np.abs(weights - bound) < slack / 10, bound, weights)
        return raw, weights.clip(region.lower, region.upper)


class _Checked(torch.autograd.Function):
    """The checked weights, with Moreau's derivative."""

    @staticmethod
    def forward(ctx: Any, forecasts: Tensor, solver: ConicSolver) -> Tensor:
        with torch.inference_mode(False), torch.enable_grad():
            ctx.lock, ctx.forecasts = solver.lock, forecasts.detach().clone().requires_grad_()
            ctx.raw, weights = solver.solve(ctx.forecasts)
        return torch.from_numpy(weights)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradients: Tensor) -> tuple[Tensor, None]:
        with ctx.lock:
            return torch.autograd.grad(ctx.raw, ctx.forecasts, gradients, retain_graph=True)[0], None


def own_constraints(region: Region) -> tuple[Any, list[Any]]:
    """A cvxpy variable for the weights, set to zero, and users' constraints on it."""
    import cvxpy as cp

    weights = cp.Variable(len(region.labels), value=np.zeros(len(region.labels)))
    return weights, replace(Region.everything(region.labels), custom=region.custom).constraints(weights)


def with_linear_rows(region: Region) -> Region:
    """The region with users' constraints as plain rows, if they are all linear in the weights."""
    import cvxpy as cp

    weights, own = own_constraints(region)
    plain = replace(region, custom=())
    for limit in own:
        linear = (
            isinstance(limit, cp.constraints.Inequality | cp.constraints.Equality) and limit.expr.is_affine()
        )
        if not linear or [variable.id for variable in limit.variables()] != [weights.id]:
            return region
        slopes, upper = limit.expr.grad[weights], -np.ravel(limit.expr.value, order="F")
        rows = np.asarray(slopes if np.isscalar(slopes) else slopes.toarray()).reshape(weights.size, -1).T
        lower = upper if isinstance(limit, cp.constraints.Equality) else np.full(len(upper), -np.inf)
        single = np.count_nonzero(rows, axis=1) == 1  # these are bounds, which hold exactly
        for row, *ends in zip(rows[single], lower[single], upper[single], strict=True):
            low, high = sorted(np.divide(ends, row.sum()) + 0.0)
            plain = plain.bounded(np.where(row, low, -np.inf), np.where(row, high, np.inf))
        plain = plain.with_rows(rows[~single], lower[~single], upper[~single])
    return plain
