"""The mean-variance allocation as a differentiable torch callable."""

from sroml.decisions.allocation.covariance import FactorCovariance
from sroml.decisions.allocation.layer import AllocationLayer, allocation_layer

__all__ = ["AllocationLayer", "FactorCovariance", "allocation_layer"]
