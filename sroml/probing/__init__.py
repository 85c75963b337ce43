"""Policies, behaviours, priors, samplers and explanations."""

from sroml.probing.behaviours import Behaviour
from sroml.probing.policy import Policy
from sroml.probing.quantities import Quantity

__all__ = ["Behaviour", "Policy", "Quantity"]
