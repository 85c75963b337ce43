"""Running Clarabel as exactly as it will go."""

import warnings
from typing import Any


def solve_tightly(problem: Any) -> str | None:
    """Solve a cvxpy problem at the tightest tolerance that gives a clear answer, and return its status."""
    import cvxpy as cp

    for tolerance in (1e-12, 1e-10, 1e-8):
        try:
            with warnings.catch_warnings(action="ignore"):
                problem.solve(cp.CLARABEL, tol_gap_abs=tolerance, tol_gap_rel=tolerance, tol_feas=tolerance)
        except cp.SolverError:
            continue
        if problem.status in (cp.OPTIMAL, cp.INFEASIBLE, cp.UNBOUNDED):
            break
    return problem.status
