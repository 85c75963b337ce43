"""Where a file differs from the objects: the engines' working state is kept as dicts of plain data.

The keys are the file format, and docs/saving.md explains them. When an engine changes, they stay.
"""

import dataclasses
from typing import Any, NamedTuple

from sroml.core.errors import InputError, listing
from sroml.generators.covariates import Covariates
from sroml.generators.fitted import FittedModel
from sroml.pipelines import Pipeline, PipelinePolicy
from sroml.pipelines.examples import Inputs
from sroml.probing import Explanation
from sroml.probing.mixture import Mixture
from sroml.probing.moves import Moves
from sroml.probing.run import Chains, Survey
from sroml.probing.sieve import Sieve
from sroml.probing.target import Found
from sroml.problems import DecisionProblem
from sroml.problems.stress import Stress


class Stored(NamedTuple):
    """A field's key in the file, and the working class that it holds, if any."""

    key: str
    holds: type | None = None


# A subclass has its bases' entries. A field that is not listed is stored as it is, under its own name.
LAYOUTS: dict[type, dict[str, Stored]] = {
    FittedModel: {"covariates": Stored("covariates", Covariates)},
    DecisionProblem: {"stress": Stored("stress", Stress)},
    Pipeline: {"inputs": Stored("inputs", Inputs)},
    PipelinePolicy: {"inputs": Stored("inputs", Inputs)},
    Explanation: {"run": Stored("chains", Chains), "survey": Stored("warm_up", Survey)},
    Survey: {"best": Stored("best", Found), "side_run": Stored("pilot_chains", Chains)},
    Chains: {
        "moves": Stored("kernel", Moves),
        "betas": Stored("inverse_temperatures"),
        "acceptances": Stored("acceptance_rates"),
        "tried": Stored("proposals"),
        "heaviest": Stored("largest_log_weight"),
        "total": Stored("log_total_weight"),
        "turns": Stored("iterations"),
        "thin": Stored("thinning"),
    },
    Moves: {
        "mixture": Stored("proposal", Mixture),
        "steps": Stored("step_sizes"),
        "gains": Stored("squared_jumps"),
        "sieve": Stored("surrogate", Sieve),
    },
    Mixture: {"spreads": Stored("standard_deviations")},
    Sieve: {"betas": Stored("inverse_temperatures")},
}


def to_stored(obj: Any) -> dict[str, Any]:
    """A declaration's fields, as a file holds them."""
    state = obj.__getstate__()
    return {
        key: state[name] if holds is None or state[name] is None else to_stored(state[name])
        for name, (key, holds) in _layout(type(obj)).items()
    }


def fill(blank: Any, stored: dict[str, Any]) -> Any:
    """Set the fields of a blank declaration. One added since the file was written takes its default."""
    kind, layout = type(blank), _layout(type(blank))
    if unknown := stored.keys() - {key for key, _ in layout.values()}:
        raise InputError(
            f"The file's {kind.__name__} has {listing(sorted(unknown))}, which this one lacks. "
            "It was saved by a newer release, or the class has changed since."
        )
    for field in dataclasses.fields(kind):
        key, holds = layout[field.name]
        if key in stored:
            value = stored[key]
            value = value if holds is None or value is None else fill(object.__new__(holds), value)
        elif field.default_factory is not dataclasses.MISSING:
            value = field.default_factory()
        elif (value := field.default) is dataclasses.MISSING:
            raise InputError(f"The file's {kind.__name__} lacks its {key}; save it again.")
        vars(blank)[field.name] = value
    return blank


def _layout(kind: type) -> dict[str, Stored]:
    listed = {name: stored for base in kind.__mro__ for name, stored in LAYOUTS.get(base, {}).items()}
    return {field.name: listed.get(field.name, Stored(field.name)) for field in dataclasses.fields(kind)}
