"""The allocation through outside solvers: for users' own constraints, and for a row that fails its check."""

import threading
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sroml.core.errors import InputError
from sroml.decisions.allocation.program import Program
from sroml.decisions.region import Region


def exact_optimum(program: Program, region: Region, forecast: np.ndarray) -> np.ndarray:
    """Clarabel's optimum for one forecast, or an error."""
    import cvxpy as cp

    unit = _unit(program) + np.abs(forecast).max() or 1.0
    problem, weights = _problem(program, region, forecast / unit, unit)
    for tolerance in (1e-12, 1e-10, 1e-8):
        with warnings.catch_warnings(action="ignore"):
            try:
                problem.solve(cp.CLARABEL, tol_gap_abs=tolerance, tol_gap_rel=tolerance, tol_feas=tolerance)
            except cp.SolverError:
                continue
        if problem.status == cp.OPTIMAL:
            return np.clip(weights.value, region.lower, region.upper)
        if problem.status == cp.UNBOUNDED:
            raise InputError(
                "The allocation has no optimum for these forecasts: some position gains without limit. "
                "Bound the weights, with sr.Box or sr.Leverage, or raise the risk aversion."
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
    """The problem in cvxpy, with its loss divided by `unit`."""
    import cvxpy as cp

    weights = cp.Variable(len(program.lower))
    risk = 0.0
    if program.loadings.size:
        risk = cp.sum_squares(program.loadings.T / unit**0.5 @ weights)
        risk += cp.sum_squares(cp.multiply(np.sqrt(program.diagonal / unit), weights))
    elif program.dense.any():
        risk = cp.quad_form(weights, cp.psd_wrap(program.dense / unit))
    loss = risk / 2 - forecast @ weights
    if program.kappa and program.omega.size:
        values, vectors = np.linalg.eigh(program.omega)
        loss += cp.norm(program.kappa / unit * (vectors * np.sqrt(values.clip(0))).T @ weights)
    elif program.kappa:
        loss += cp.norm(cp.multiply(program.kappa / unit * np.sqrt(program.omega_diagonal), weights))
    if program.prices.any():
        loss += program.prices[-1] / unit * program.rows[-1] @ cp.abs(weights - program.centres[-1])
    return cp.Problem(cp.Minimize(loss), region.constraints(weights)), weights


class ConicSolver:
    """cvxpylayers with Moreau, for any convex set."""

    def __init__(self, program: Program, region: Region) -> None:
        import cvxpy as cp
        from cvxpylayers.torch import CvxpyLayer

        self.program, self.region, self.unit = program, region, _unit(program) or 1.0
        forecast = cp.Parameter(len(program.lower))
        problem, weights = _problem(program, region, forecast, self.unit)
        self._layer = CvxpyLayer(problem, [forecast], [weights], solver="MOREAU")
        self._lock = threading.Lock()

    def __call__(self, forecasts: Tensor) -> Tensor:
        with self._lock:
            (weights,) = self._layer(forecasts / self.unit)
        return torch.as_tensor(weights)
