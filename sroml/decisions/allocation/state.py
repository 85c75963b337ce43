"""What the compiled solver keeps while it works: the point reached, and the face of the region that it is on."""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from sroml.decisions.allocation.algebra import Array

SPARE_LIMITS = 24  # weights that a face can fix before it has to be factorised again


class Point(NamedTuple):
    """A weight is free to move between `floor` and `ceiling`, its nearest bounds or kinks, unless they meet."""

    weights: Array
    floor: Array
    ceiling: Array
    sides: Array  # for each row: +1 if held at its upper limit, −1 at its lower, else 0
    values: Array  # of the rows
    multipliers: Array  # of the rows
    risk: Array  # Qw
    doubt: Array  # Ωw
    rising: Array  # the Lagrangian's slope as each weight rises
    falling: Array  # and minus its slope as each falls
    held: Array
    amounts: Array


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


@register_jitable
def workspace(assets: int, rows: int, rank: int) -> tuple[Point, Face]:
    width = max(assets + rows, rank)
    limits = rows + SPARE_LIMITS
    v = np.empty((20, width))
    whole = np.empty((3, width), np.int64)
    for i in range(width):
        whole[2, i] = i
    point = Point(v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7], v[8], v[9], whole[0], v[10])
    square, more = np.empty((2, assets, assets)), np.empty((3, limits, width))
    u = np.empty((2, width))
    face = Face(
        whole[1], whole[2], square[0], square[1], v[11], more[0], more[1], more[2],
        v[12], v[13], v[14], v[15], v[16], v[17], v[18], v[19], u[0], u[1],
    )  # fmt: skip
    return point, face
