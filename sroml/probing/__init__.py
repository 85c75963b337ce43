"""Policies, behaviours, priors, samplers and explanations."""

from sroml.probing.anchors import Timeline, explain_months
from sroml.probing.behaviours import Behaviour, Quantity
from sroml.probing.policy import Policy
from sroml.probing.priors import GaussianPrior, Prior
from sroml.probing.probe import Explanation, Probe
from sroml.probing.regimes import RegimeClassifier
from sroml.probing.samplers import MALA, Ensemble, Sampler
from sroml.probing.var_prior import VARPrior

__all__ = [
    "MALA",
    "Behaviour",
    "Ensemble",
    "Explanation",
    "GaussianPrior",
    "Policy",
    "Prior",
    "Probe",
    "Quantity",
    "RegimeClassifier",
    "Sampler",
    "Timeline",
    "VARPrior",
    "explain_months",
]
