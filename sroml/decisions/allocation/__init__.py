"""The mean-variance allocation as a differentiable torch callable."""

from sroml.decisions.allocation.covariance import FactorCovariance
from sroml.decisions.allocation.layer import AllocationLayer

__all__ = ["AllocationLayer", "FactorCovariance"]
