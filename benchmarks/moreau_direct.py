"""The fastest outside route to the allocation: Moreau called directly, in factor form, with warm starts.

layer = MoreauLayer(covariance, risk_aversion=10, kappa=0.25)    # covariance: a FactorCovariance
weights = layer(forecasts)                                       # (batch, n) float64, differentiable
"""

import itertools

import moreau
import numpy as np
import scipy.sparse as sparse
import torch
from moreau.torch import Solver

from benchmarks.harness import seconds
from sroml.decisions import Simplex

# Which cone is put directly on the variables, and which linear solver is used.
FORMS = list(itertools.product(("none", "bounds", "norm"), ("qdldl", "faer-1t")))


class MoreauLayer:
    """Maximises μᵀw − kappa·√(wᵀ diag(Σ) w) − (risk_aversion / 2)·wᵀΣw over a region, by default the simplex.

    The variables are the weights times their volatilities, the factor exposures, a bound on the norm, and
    a bound on each |w − centre|. The quadratic term is then diagonal.
    """

    def __init__(self, covariance, risk_aversion, kappa, region=None, form=FORMS[0], warm=True):
        region = Simplex().region(covariance.labels) if region is None else region
        (rank, count), (direct, method) = covariance.factors.shape, form
        self.count, self.warm, self.start = count, warm, None
        self.volatility = torch.tensor(np.sqrt(covariance.variances))
        norm = count + rank
        width = norm + bool(kappa) + count * len(region.distances)
        pick = sparse.eye_array(width, format="csr")
        weights = sparse.diags_array(covariance.variances**-0.5) @ pick[:count]

        linear = region.first_rows(region.linear)
        fixed = linear.row_lower == linear.row_upper
        rows = sparse.csr_array(linear.rows) @ weights
        equal = [
            (sparse.csr_array(covariance.factors) @ weights - pick[count:norm], np.zeros(rank)),
            (rows[fixed], linear.row_upper[fixed]),
        ]
        # A cap that the budget already implies would only slow the solver down.
        implied = (region.lower >= 0).all() and fixed.any() and (region.upper >= 1).all()
        direct_bounds = direct == "bounds" and not region.lower.any()
        below = [(rows[~fixed], linear.row_upper[~fixed]), (-rows[~fixed], -linear.row_lower[~fixed])]
        below += [] if implied else [(weights, region.upper)]
        below += [] if direct_bounds else [(-weights, -region.lower)]
        for place, ((_, centre), limit) in enumerate(region.distances):
            sizes = pick[norm + bool(kappa) + count * place :][:count]
            below += [(weights - sizes, centre), (-weights - sizes, -centre)]
            below += [(sparse.csr_array(sizes.sum(0)[None]), np.array([limit]))]
        below = [(matrix[np.isfinite(limit)], limit[np.isfinite(limit)]) for matrix, limit in below]
        cone, direct_norm = [norm, *range(count)], direct == "norm" and bool(kappa)
        conic = [(-pick[cone], np.zeros(count + 1))] if kappa and not direct_norm else []
        on_variables = [moreau.DirectConeSpec(kind="soc", indices=cone)] if direct_norm else []
        if direct_bounds:
            on_variables.append(moreau.DirectConeSpec(kind="nonneg", indices=list(range(count))))

        matrices, limits = zip(*equal, *below, *conic, strict=True)
        matrix = sparse.vstack(matrices, format="csr")
        matrix.sort_indices()
        curvature = np.zeros(width)
        curvature[:norm] = risk_aversion * np.append(
            covariance.diagonal / covariance.variances, np.ones(rank)
        )
        self.curvature, self.entries = torch.tensor(curvature), torch.tensor(matrix.data)
        self.limits = torch.tensor(np.concatenate(limits))
        self.tail = kappa * (torch.arange(count, width) == norm).double()
        self.solver = Solver(
            width,
            matrix.shape[0],
            torch.arange(width + 1),
            torch.arange(width),
            torch.tensor(matrix.indptr, dtype=torch.int64),
            torch.tensor(matrix.indices, dtype=torch.int64),
            moreau.Cones(
                num_zero_cones=sum(len(limit) for _, limit in equal),
                num_nonneg_cones=sum(len(limit) for _, limit in below),
                so_cone_dims=[count + 1] * len(conic),
                dir_cones=on_variables,
            ),
            moreau.Settings(
                device="cpu", solver="ipm", ipm_settings=moreau.IPMSettings(direct_solve_method=method)
            ),
        )

    def __call__(self, forecasts):
        rows = forecasts.reshape(-1, self.count)
        linear = torch.cat([-rows / self.volatility, self.tail.expand(len(rows), -1)], 1)
        start = self.start if self.start is not None and len(self.start.x) == len(rows) else None
        limits = self.limits.expand(len(rows), -1).contiguous()
        solution = self.solver.solve(self.curvature, self.entries, linear, limits, warm_start=start)
        self.start = solution.to_warm_start() if self.warm else None
        return (solution.x[..., : self.count] / self.volatility).reshape(forecasts.shape)


def fastest_form(make_layer, work):
    """The form in which `work(make_layer(form))` takes least time, after one call to warm it."""

    def time_of(form):
        layer = make_layer(form)
        work(layer)
        return seconds(lambda: work(layer), repeats=1)

    return min(FORMS, key=time_of)
