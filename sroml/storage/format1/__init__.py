"""Brings the objects in a file of format 1 up to today's.

Each area has a file, whose `STEPS` give a function for each class that has changed. The function takes the
fields that format 1 held, as keywords, and returns those that `sr.save` would write today. It also serves
the class's subclasses, users' own included. The fields come already migrated, and those that held one of
the `WORKING` classes come as dicts.
"""

from typing import Any

from sroml.storage.format1 import generators, probing, problems

WORKING = {
    "Covariates",
    "Date",
    "Found",
    "Inputs",
    "Mixture",
    "Moves",
    "Run",
    "Settings",
    "Sieve",
    "Stress",
    "Survey",
}

RENAMED = {
    "AllOf": "Behaviour.all_of",
    "Arithmetic": "Quantity.arithmetic",
    "Between": "Behaviour.between",
    "Custom": "Quantity.of_decisions",
    "Diagnostics": "Explanation.diagnostics",
    "Distance": "Quantity.distance_to_policy",
    "DistanceToFixed": "Quantity.distance_to_decision",
    "Entropy": "Quantity.entropy",
    "ExpectedReturn": "Quantity.expected_return",
    "Extreme": "Behaviour.low_or_high",
    "FirmPrior": "Prior.of_firm",
    "Herfindahl": "Quantity.herfindahl",
    "Intersection": "FeasibleSet.intersection",
    "JointPrior": "Prior.joint",
    "Linear": "Quantity.linear",
    "LossSum": "BaseLoss.sum",
    "MaxWeight": "Quantity.max_weight",
    "Near": "Behaviour.near",
    "ProblemPolicy": "Policy.of_problem",
    "Regressor": "Pipeline.regressor",
    "Shortfall": "Quantity.shortfall_probability",
    "SimulatedMarket": "datasets.simulate_market",
    "StateFunction": "Quantity.of_states",
    "Variance": "Quantity.variance",
    "Volatility": "Quantity.volatility",
}

_STEPS = generators.STEPS | probing.STEPS | problems.STEPS


def migrated(kind: type, fields: dict[str, Any]) -> dict[str, Any]:
    """The fields after the steps of the class and its bases, the most general first."""
    for base in reversed(kind.__mro__):
        if base in _STEPS:
            fields = _STEPS[base](**fields)
    return fields
