"""The allocation layer: what it accepts, and how a loss and a feasible set become a program."""

import pickle
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sroml.core.declaration import Declaration
from sroml.core.errors import InputError, check_kind
from sroml.core.labels import as_array, as_matrix, as_table, as_vector
from sroml.decisions.allocation.conditioning import check_conditioning, vast_weight
from sroml.decisions.allocation.conic import ConicSolver, own_constraints, with_linear_rows
from sroml.decisions.allocation.covariance import FactorCovariance
from sroml.decisions.allocation.program import Program, linear_program, with_distrust, with_risk
from sroml.decisions.feasible_sets import FeasibleSet
from sroml.decisions.losses import BaseLoss, split_distances
from sroml.decisions.region import Distance, Region
from sroml.decisions.standard_losses import MeanVariance, risk_aversion

MOST_ASSETS = 10_000


class AllocationLayer(Declaration):
    """The best weights for each forecast of the mean, as a differentiable function.

    It maximises μᵀw − κ√(wᵀΩw) − (λ/2)wᵀΣw − costs over the feasible set, and `problem.layer` makes one.
    `covariance` is Σ, as a DataFrame, an array, a tensor or a `FactorCovariance`. `holdings` are the weights
    that costs and turnover are counted from.

    Call it on forecasts of shape (batch, assets) or (assets,). A tensor gives a tensor of the same dtype
    and device, with gradients; an array gives an array; a DataFrame or a Series is matched by name and
    gives one back. Bounds hold exactly, and a weight that is not held is exactly zero.
    """

    loss: BaseLoss
    feasible_set: FeasibleSet
    covariance: Any
    holdings: Any = None

    def _check(self) -> None:
        check_kind(self.loss, "The allocation's loss", BaseLoss, "sr.MeanVariance(10)")
        check_kind(self.feasible_set, "The allocation's feasible set", FeasibleSet, "sr.Simplex()")
        self._set(covariance=_checked_covariance(self.covariance))
        if self.holdings is not None:
            self._set(holdings=as_vector(self.holdings, "holdings", self.labels, missing=0))
        _ = self._program  # so that bad input is refused now

    @property
    def labels(self) -> pd.Index:
        """The assets, in the order that tensors and arrays must follow."""
        return (
            self.covariance.labels
            if isinstance(self.covariance, FactorCovariance)
            else self.covariance.columns
        )

    def __call__(self, forecasts: Any) -> Any:
        if isinstance(forecasts, Tensor):
            return self._of_tensor(forecasts)
        if isinstance(forecasts, pd.DataFrame):
            table = as_table(forecasts, "forecasts", self.labels)
            return pd.DataFrame(self(table.to_numpy()), table.index, self.labels)
        if isinstance(forecasts, pd.Series | dict):
            weights = self(as_vector(forecasts, "forecasts", self.labels))
            return pd.Series(weights, self.labels, name=getattr(forecasts, "name", None))
        return self._of_tensor(torch.from_numpy(as_array(forecasts, "forecasts"))).numpy()

    def _of_tensor(self, forecasts: Tensor) -> Tensor:
        count, shape = len(self._program.lower), forecasts.shape
        if not shape or shape[-1] != count:
            raise InputError(
                f"forecasts must have the shape (batch, {count}) or ({count},), not {tuple(shape)}."
            )
        if len(shape) != 2:
            return self._of_tensor(forecasts.reshape(-1, count)).reshape(shape)
        if forecasts.dtype != torch.float64 or not forecasts.is_cpu:
            dtype = forecasts.dtype if forecasts.is_floating_point() else torch.float64
            return self._of_tensor(forecasts.to("cpu", torch.float64)).to(forecasts.device, dtype)
        forecasts = forecasts.contiguous()
        values = forecasts.detach().numpy()
        if not np.isfinite(values).all():
            as_table(values, "forecasts", self.labels)  # names the row and the asset
        return (self._at_current_values() if self._parameters else self)._allocate(forecasts)

    def _allocate(self, forecasts: Tensor) -> Tensor:
        weights = self._solver(forecasts)
        if self._vast_weight < np.inf:
            values = weights.detach().numpy()
            if len(vast := values[np.abs(values).max(1) > self._vast_weight]):
                check_conditioning(self._program, self.labels, vast)
        return weights

    def _at_current_values(self) -> Self:
        """A copy built on the values that users' cvxpy parameters have now. It is kept until they change."""
        key = pickle.dumps([parameter.value for parameter in self._parameters])
        built_for, layer = self.__dict__.get("_latest", (None, self))
        if key != built_for:
            self._set(_latest=(key, layer := self._with()))
        return layer

    @cached_property
    def _declared_region(self) -> Region:
        return self.feasible_set.region(self.labels, self.holdings)

    @cached_property
    def _own_constraints(self) -> list[Any]:
        return own_constraints(self._declared_region)[1] if self._declared_region.custom else []

    @cached_property
    def _parameters(self) -> list[Any]:
        return [parameter for limit in self._own_constraints for parameter in limit.parameters()]

    @cached_property
    def _vast_weight(self) -> float:
        if np.isfinite(self._region.box).all():
            return np.inf
        return vast_weight(self._program, self._own_constraints if self._region.custom else ())

    @cached_property
    def _region(self) -> Region:
        region = self._declared_region
        if region.cardinality is not None:
            raise InputError(
                "MaxHoldings is not convex, so the allocation layer cannot take it. "
                "Drop it here (a lower kappa holds fewer assets), or use problem.solve."
            )
        return with_linear_rows(region) if region.custom else region

    @cached_property
    def _program(self) -> Program:
        holdings = np.zeros(len(self.labels)) if self.holdings is None else self.holdings
        loss, costs = split_distances(self.loss.aligned(self.labels).holding(holdings))
        means, aversion, kappa, omega = _mean_variance(loss, self.loss)
        if costs:  # all are counted from the holdings, so one row serves
            costs = (Distance(np.sum([cost.weights for cost in costs], axis=0) / means, holdings),)
        factor_form = isinstance(self.covariance, FactorCovariance)
        covariance = self.covariance if factor_form else self.covariance.to_numpy()
        if isinstance(omega, str):
            variances = covariance.variances if factor_form else np.diag(covariance)
            omega = variances if omega == "diag" else np.ones(len(holdings))
        program = linear_program(self._region, costs)
        return with_distrust(with_risk(program, covariance, aversion), kappa, omega)

    @cached_property
    def _solver(self) -> Any:
        if self._region.custom:
            return ConicSolver(self._program, self._region)
        from sroml.decisions.allocation.native import NativeSolver  # imports numba

        return NativeSolver(self._program, self._region)


def _checked_covariance(covariance: Any) -> FactorCovariance | pd.DataFrame:
    if isinstance(covariance, Tensor) and covariance.requires_grad:
        raise InputError(
            "The allocation layer differentiates in the forecasts only; pass covariance.detach()."
        )
    factor_form = isinstance(covariance, FactorCovariance)
    shape = covariance.diagonal.shape * 2 if factor_form else tuple(np.shape(covariance))
    if len(shape) != 2 or shape[0] != shape[1]:
        raise InputError(f"covariance must be a square matrix, such as returns.cov(), not of shape {shape}.")
    if shape[0] > MOST_ASSETS:
        raise InputError(f"The allocation layer takes up to {MOST_ASSETS:,} assets, not {shape[0]:,}.")
    if factor_form:
        return covariance
    labels = covariance.columns if isinstance(covariance, pd.DataFrame) else pd.RangeIndex(shape[0])
    return pd.DataFrame(as_matrix(covariance, "covariance", labels), labels, labels, copy=False)


def _mean_variance(loss: BaseLoss, declared: BaseLoss) -> tuple[float, float, float, Any]:
    """The forecasts' weight; then risk aversion, kappa and omega, for the loss divided by that weight."""
    terms = [(weight, term) for weight, term in loss.terms if weight]
    parts = [(weight, term) for weight, term in terms if isinstance(term, MeanVariance) and weight > 0]
    if not parts or len(parts) < len(terms):
        raise InputError(
            f"The allocation layer cannot minimise {declared!r}. It is given only a forecast of the "
            "mean and a fixed covariance, so the loss must be MeanVariance with a positive weight, with or "
            "without TransactionCost. For other losses, use problem.under(generator).solve."
        )
    total = sum(weight for weight, _ in parts)
    doubting = [(weight, term) for weight, term in parts if term.kappa]
    if len(doubting) > 1:
        raise InputError(f"{declared!r} has several terms with a kappa; merge them into one MeanVariance.")
    weight, term = doubting[0] if doubting else parts[0]
    return total, risk_aversion(loss), weight * term.kappa / total, term.omega
