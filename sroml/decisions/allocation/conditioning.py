"""Refusing weights that are vast only because the covariance is singular, or nearly so."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from sroml.core.errors import InputError, listing
from sroml.decisions.allocation.program import WELL_POSED, Program


def vast_weight(program: Program, own_constraints: Sequence[Any] = ()) -> float:
    """A weight so far beyond every number in the limits that none of them can be what holds it."""
    numbers = [program.lower, program.upper, program.row_lower, program.row_upper, program.centres.ravel()]
    for limit in own_constraints:
        numbers += [np.ravel(np.max(abs(leaf.value))) for leaf in limit.constants() + limit.parameters()]
    sizes = np.abs(np.concatenate(numbers))
    return sizes[np.isfinite(sizes)].max(initial=program.size) / WELL_POSED**0.5


def check_conditioning(program: Program, labels: pd.Index, weights: np.ndarray) -> None:
    """Refuse vast `weights` (batch, assets) if their positions cancel each other's risk."""
    if program.dense.size:
        variances = (weights @ program.dense * weights).sum(1)
    else:
        variances = weights**2 @ program.diagonal + np.square(weights @ program.loadings).sum(1)
    own = program.spread**2
    own = np.maximum(own, own.mean())  # so that an asset with no risk of its own counts too
    if len(riskless := weights[variances < WELL_POSED * (weights**2 @ own)]):
        raise InputError(
            "The covariance is singular, or nearly so: it gives almost no risk to a position in "
            f"{largest_positions(labels, riskless[0])}, whose weights would reach "
            f"{np.abs(riskless[0]).max():.1e}. Drop an asset that copies others, shrink the covariance "
            "towards its diagonal, or bound the weights with sr.Box or sr.Leverage."
        )


def largest_positions(labels: pd.Index, weights: np.ndarray) -> str:
    """For a message: the assets with at least a hundredth of the largest weight, largest first."""
    sizes = pd.Series(np.abs(weights), labels).sort_values(ascending=False)
    return listing(sizes.index[sizes >= sizes.max() / 100])
