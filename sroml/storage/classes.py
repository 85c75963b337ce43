"""The classes that a file can hold, by the names that it gives them. These names are the file format."""

from sroml import backtests, data, decisions, generators, pipelines, probing, problems
from sroml.core.declaration import Declaration
from sroml.data.datasets import SimulatedMarket
from sroml.decisions.feasible_sets import Intersection
from sroml.decisions.losses import LossSum
from sroml.pipelines.firm_prior import FirmPrior
from sroml.pipelines.predictors import Regressor
from sroml.probing import behaviours, measures
from sroml.probing.diagnostics import Diagnostics
from sroml.probing.priors import JointPrior
from sroml.problems.policy import ProblemPolicy

_EXPORTED = {
    name: kind
    for folder in (backtests, data, decisions, generators, pipelines, probing, problems)
    for name in folder.__all__
    if isinstance(kind := getattr(folder, name), type) and issubclass(kind, Declaration)
}

# What users get from a method or an operator, named for the public class that it is or belongs to.
_MADE = {
    "BaseLoss.sum": LossSum,
    "FeasibleSet.intersection": Intersection,
    "Behaviour.all_of": behaviours.AllOf,
    "Behaviour.between": behaviours.Between,
    "Behaviour.near": behaviours.Near,
    "Behaviour.low_or_high": behaviours.Extreme,
    "Quantity.arithmetic": behaviours.Arithmetic,
    "Quantity.of_states": behaviours.StateFunction,
    "Quantity.of_decisions": measures.Custom,
    "Quantity.distance_to_decision": measures.DistanceToFixed,
    "Quantity.distance_to_policy": measures.DistanceToPolicy,
    "Quantity.entropy": measures.Entropy,
    "Quantity.expected_return": measures.ExpectedReturn,
    "Quantity.herfindahl": measures.Herfindahl,
    "Quantity.linear": measures.Linear,
    "Quantity.max_weight": measures.MaxWeight,
    "Quantity.shortfall_probability": measures.Shortfall,
    "Quantity.variance": measures.Variance,
    "Quantity.volatility": measures.StandardDeviation,
    "Policy.of_problem": ProblemPolicy,
    "Prior.joint": JointPrior,
    "Prior.of_firm": FirmPrior,
    "Explanation.diagnostics": Diagnostics,
    "Pipeline.regressor": Regressor,
    "datasets.simulate_market": SimulatedMarket,
}

CLASSES: dict[str, type[Declaration]] = _EXPORTED | _MADE
NAMES = {kind: name for name, kind in CLASSES.items()}
