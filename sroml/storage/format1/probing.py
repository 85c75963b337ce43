"""What has changed in explanations since format 1."""

from collections.abc import Callable
from typing import Any

from sroml.probing import Explanation


def explanation(run: dict[str, Any], survey: dict[str, Any], **fields: Any) -> dict[str, Any]:
    return fields | {"chains": _run(**run), "warm_up": _survey(**survey)}


def _survey(side_run: dict[str, Any] | None, **fields: Any) -> dict[str, Any]:
    return fields | {"pilot_chains": side_run and _run(**side_run)}


def _run(moves: dict[str, Any], **fields: Any) -> dict[str, Any]:
    return {"kernel": _moves(**moves)} | _renamed(
        fields,
        betas="inverse_temperatures",
        acceptances="acceptance_rates",
        tried="proposals",
        heaviest="largest_log_weight",
        total="log_total_weight",
        turns="iterations",
        thin="thinning",
    )


def _moves(mixture: dict[str, Any], sieve: dict[str, Any] | None, **fields: Any) -> dict[str, Any]:
    return _renamed(fields, steps="step_sizes", gains="squared_jumps") | {
        "proposal": _renamed(mixture, spreads="standard_deviations"),
        "surrogate": sieve and _renamed(sieve, betas="inverse_temperatures"),
    }


def _renamed(fields: dict[str, Any], **names: str) -> dict[str, Any]:
    return {names.get(name, name): value for name, value in fields.items()}


STEPS: dict[type, Callable[..., dict[str, Any]]] = {Explanation: explanation}
