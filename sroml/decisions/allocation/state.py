"""What the compiled solver keeps: the point reached, the face that it is on, and recent solutions.

Compiled code sees each of these tuples as a struct of views.
"""

import functools
import threading
from typing import NamedTuple

import numpy as np

from sroml.decisions.allocation.program import Program

Array = np.ndarray
SPARE_LIMITS = 24  # weights that a face can fix before it has to be factorised again


class Point(NamedTuple):
    """A weight can move between `floor` and `ceiling`, its nearest bounds or kinks, unless they meet."""

    weights: Array
    floor: Array
    ceiling: Array
    sides: Array  # for each row: +1 if held at its upper limit, −1 at its lower, else 0
    values: Array  # of the rows
    multipliers: Array  # of the rows
    risk: Array  # Qw
    doubt: Array  # Ωw
    rising: Array  # how fast the Lagrangian falls as each weight rises
    falling: Array  # and as each weight falls
    held: Array  # scratch: a list of assets
    amounts: Array  # and a number for each


class Face(NamedTuple):
    """The free weights, and a factorisation of H = Q + t·Ω on them. Vectors are over the free weights only.

    Each limit that binds is kept as a `basis` vector, orthonormal to the others in the metric H⁻¹, and as
    its `image` under H⁻¹. A basis vector is followed by its coefficients on the rows.
    """

    free: Array
    in_order: Array  # 0, 1, 2, ...
    block: Array  # Q
    factor: Array
    inverse_diagonal: Array  # of H, in factor form
    normals: Array  # of the rows
    basis: Array
    images: Array
    pinned: Array  # 1 for a weight, then for a row, that the limits leave no room to move
    slope: Array  # the gradient, less its term in kappa
    doubt: Array  # Ωw
    bend: Array  # Ωw under the projected inverse of H
    reduced: Array  # the gradient, less its part along the limits
    step: Array
    risk_step: Array
    doubt_step: Array
    exposures: Array
    scales: Array
    factorised: Array  # the size and the t of the last factorisation


class Memory(NamedTuple):
    """Recent solutions, in a ring, for later forecasts to start from."""

    cold_start: Array
    sketcher: Array  # (sums, assets): forecasts are compared through a few random sums
    sketches: Array  # (sums, capacity)
    solutions: Array  # (capacity, assets)
    distances: Array  # (capacity,)
    written: Array  # one count


def workspace(program: Program) -> tuple[Point, Face]:
    """Arrays large enough for the program, which only this thread uses."""
    rows, assets = program.rows.shape
    width = max(assets + rows, program.loadings.shape[1])
    return _workspace(width // 64 * 64 + 72, rows, threading.get_ident())


@functools.lru_cache(32)
def _workspace(width: int, rows: int, thread: int) -> tuple[Point, Face]:
    shapes = dict.fromkeys(("block", "factor"), (width, width))
    shapes |= dict.fromkeys(("normals", "basis", "images"), (rows + SPARE_LIMITS, width))

    def blank(name: str) -> Array:
        return np.arange(width) if name in ("held", "free", "in_order") else np.empty(shapes.get(name, width))

    return Point(*map(blank, Point._fields)), Face(*map(blank, Face._fields))
