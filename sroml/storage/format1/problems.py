"""What has changed in problems and solutions since format 1."""

from collections.abc import Callable
from typing import Any

from sroml.problems import Solution
from sroml.problems.policy import ProblemPolicy
from sroml.storage.format1.generators import with_compounding


def solution(date: dict[str, Any], settings: dict[str, Any], **fields: Any) -> dict[str, Any]:
    """Format 1 did not record the steps taken, nor why a solve stopped short."""
    if settings["horizon"] > 1:
        fields["problem"] = with_compounding(fields["problem"], date["contexts"])
    return fields | {
        "status": "converged" if fields["converged"] else None,
        "iterations": None,
        "context": date["contexts"],
        "holdings": date["holdings"],
        "barred": date["barred"],
        "options": settings,
    }


def policy(settings: dict[str, Any], **fields: Any) -> dict[str, Any]:
    return fields | {"options": settings}


STEPS: dict[type, Callable[..., dict[str, Any]]] = {Solution: solution, ProblemPolicy: policy}
