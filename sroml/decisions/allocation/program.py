"""The allocation problem as the plain arrays that the compiled solver reads."""

from typing import NamedTuple

import numpy as np

from sroml.decisions.allocation.covariance import FactorCovariance
from sroml.decisions.region import Distance, Region

ABSENT = np.empty((0, 0))
WELL_POSED = 1e-6  # the least curvature, as a share of the variances, that counts as definite
APEX = 1e-12  # √(wᵀΩw) is rounded off within this share of its usual size, where it has no derivative


class Program(NamedTuple):
    """Minimise −μᵀw + ½wᵀQw + kappa·√(wᵀΩw) + prices·values, within limits on w and on the rows' values.

    The fields from `lower` to `row_upper` are those of `Region`.
    """

    dense: np.ndarray  # Q, unless it is given only as the next two
    diagonal: np.ndarray
    loadings: np.ndarray  # (assets, rank), with Q = diag(diagonal) + loadings·loadingsᵀ; or ABSENT
    spread: np.ndarray  # the root of Q's diagonal
    kappa: float
    omega: np.ndarray  # ABSENT if Ω is diagonal
    omega_diagonal: np.ndarray
    apex: float
    lower: np.ndarray
    upper: np.ndarray
    rows: np.ndarray
    centres: np.ndarray
    row_lower: np.ndarray
    row_upper: np.ndarray
    prices: np.ndarray
    size: float  # how large a weight can be expected to get


def linear_program(region: Region, costs: tuple[Distance, ...]) -> Program:
    """The region and the costs, with no risk."""
    count, (limits, prices) = len(region.labels), region.priced(costs, 1.0)
    return Program(
        dense=ABSENT,
        diagonal=np.zeros(count),
        loadings=ABSENT,
        spread=np.zeros(count),
        kappa=0.0,
        omega=ABSENT,
        omega_diagonal=np.zeros(count),
        apex=1.0,
        size=_usual_size(
            np.append(limits.row_lower, limits.row_upper), np.append(region.lower, region.upper)
        ),
        lower=np.array(limits.lower, dtype=float),
        upper=np.array(limits.upper, dtype=float),
        rows=np.ascontiguousarray(limits.rows),
        centres=limits.centres,
        row_lower=limits.row_lower,
        row_upper=limits.row_upper,
        prices=prices,
    )


def _usual_size(*candidates: np.ndarray) -> float:
    sizes = [np.abs(limits[np.isfinite(limits)]).max(initial=0) for limits in candidates]
    return float(min((size for size in sizes if size > 0), default=1))


def with_risk(program: Program, covariance: FactorCovariance | np.ndarray, aversion: float) -> Program:
    if isinstance(covariance, np.ndarray):
        dense = np.ascontiguousarray(aversion * covariance)
        return program._replace(dense=dense, spread=np.sqrt(np.abs(np.diag(dense))))
    return program._replace(
        diagonal=aversion * covariance.diagonal,
        loadings=np.ascontiguousarray(aversion**0.5 * covariance.factors.T),
        spread=np.sqrt(aversion * covariance.variances),
    )


def with_distrust(program: Program, kappa: float, omega: np.ndarray) -> Program:
    """`omega` is the matrix, or its diagonal if it has nothing else."""
    diagonal = np.abs(omega if omega.ndim == 1 else np.diag(omega))
    if kappa == 0 or not diagonal.any():
        return program
    return program._replace(
        kappa=float(kappa),
        omega=ABSENT if omega.ndim == 1 else np.array(omega, order="C"),
        omega_diagonal=diagonal,
        apex=float(APEX * program.size * np.sqrt(diagonal[diagonal > 0].min())),
    )


def with_dense_risk(program: Program) -> Program:
    """Q written out, which makes each solve cheaper while few assets are held."""
    if program.dense.size:
        return program
    dense = program.loadings @ program.loadings.T
    np.fill_diagonal(dense, program.spread**2)
    return program._replace(dense=dense)


def has_one_optimum(program: Program) -> bool:
    """Whether the objective is strictly convex, by a margin that rounding cannot upset."""
    costs = program.prices.sum() / program.size  # curvature that they dwarf is lost in their rounding
    if _is_definite(program.dense, program.diagonal, program.spread**2 + costs):
        return True
    if not _is_definite(program.omega, program.omega_diagonal, program.omega_diagonal):
        return False
    # A norm is straight only along rays from zero, and a fixed budget crosses each of them once.
    return bool(((program.row_lower == program.row_upper) & (program.row_upper != 0)).any())


def _is_definite(dense: np.ndarray, diagonal: np.ndarray, variances: np.ndarray) -> bool:
    margin = WELL_POSED * np.maximum(variances, variances.mean())  # a nearly riskless asset is nearly flat
    if not dense.size:
        return bool((diagonal > margin).all())
    try:
        np.linalg.cholesky(dense - np.diag(margin))
    except np.linalg.LinAlgError:
        return False
    return True
