"""Losses, feasible sets and the allocation layer."""

from sroml.decisions.allocation import AllocationLayer, FactorCovariance
from sroml.decisions.feasible_sets import FeasibleSet
from sroml.decisions.losses import BaseLoss, Loss
from sroml.decisions.standard_losses import (
    CVaR,
    ExponentialUtility,
    LogUtility,
    MeanVariance,
    Newsvendor,
    QuadraticUtility,
    TransactionCost,
)
from sroml.decisions.standard_sets import (
    Box,
    Budget,
    Constraints,
    GroupLimits,
    Leverage,
    MaxHoldings,
    Simplex,
    Turnover,
)

__all__ = [
    "AllocationLayer",
    "BaseLoss",
    "Box",
    "Budget",
    "CVaR",
    "Constraints",
    "ExponentialUtility",
    "FactorCovariance",
    "FeasibleSet",
    "GroupLimits",
    "Leverage",
    "LogUtility",
    "Loss",
    "MaxHoldings",
    "MeanVariance",
    "Newsvendor",
    "QuadraticUtility",
    "Simplex",
    "TransactionCost",
    "Turnover",
]
