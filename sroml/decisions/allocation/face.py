"""Newton's equations on one face of the region: factorise them once, then add each limit that comes to bind.

`size` counts the face's free weights and `limits` the vectors in its basis.
"""

import math

from sroml.core.compiling import keep_small
from sroml.core.views import View
from sroml.decisions.allocation.algebra import (
    add_scaled,
    clear,
    combine,
    copy,
    dot,
    inlined,
    inner,
    largest,
    rescale,
)
from sroml.decisions.allocation.cholesky import cholesky, cholesky_solve, subtract_products
from sroml.decisions.allocation.program import WELL_POSED, Program
from sroml.decisions.allocation.state import Face, Point

DEPENDENT = 1e-9  # what may remain of a unit normal that the other limits already imply


@inner
def factorise(
    program: Program, point: Point, face: Face, t: float, floor: float, spare: int
) -> tuple[int, bool, bool]:
    """Factorise Q + t·Ω on the free weights, with curvature at least `floor` in every direction.

    The face's last factorisation, of `spare` weights, is kept if the same ones are free. Returns the number
    of free weights, whether they so outnumber the factors that Woodbury's identity is used, and whether
    the factorisation is new.
    """
    keep_small()
    size, rank, same = 0, program.loadings.shape[1], True
    free, floors, ceilings = face.free, point.floor, point.ceiling
    for i in range(len(program.lower)):
        if floors[i] < ceilings[i]:
            same &= free[size] == i
            free[size] = i
            size += 1
    low_rank = 0 < (2.5 if len(program.dense) else 1.5) * rank < size and not len(program.omega)
    for a in range(size if low_rank else 0):
        i = face.free[a]
        diagonal = max(program.diagonal[i] + t * program.omega_diagonal[i], floor)
        face.inverse_diagonal[a] = 1 / diagonal
        low_rank &= diagonal > WELL_POSED * program.spread[i] ** 2
    if same and size == spare:
        return size, low_rank, False
    if low_rank:
        _fill_core(program, face, size)
    else:
        _fill_block(program, face, size, t)
    cholesky(face.factor, rank if low_rank else size, 0.0 if low_rank else floor, face.scales)
    return size, low_rank, True


@inlined
def _fill_core(program: Program, face: Face, size: int) -> None:
    """I + LᵀD⁻¹L, for the free weights' loadings L and the diagonal D. It borrows the face's block."""
    rank = program.loadings.shape[1]
    for a in range(size):
        clear(face.block[a], rank + 8)
        add_scaled(
            face.block[a], math.sqrt(face.inverse_diagonal[a]), program.loadings[face.free[a]], 0, rank
        )
    for first in range(0, rank, 4):
        for f in range(first, first + 4):
            clear(face.factor[f], rank + 8)
            face.factor[f, f] = -1
        subtract_products(face.factor, first, rank, face.block, size)
    for f in range(rank):
        rescale(face.factor[f], -1.0, f, rank)


@inlined
def _fill_block(program: Program, face: Face, size: int, t: float) -> None:
    free, rank = face.free, program.loadings.shape[1]
    for a in range(size):
        i, row = free[a], face.block[a]
        if len(program.dense):
            source = program.dense[i]
            for b in range(size):
                row[b] = source[free[b]]
        else:
            for b in range(a):
                row[b] = face.block[b, a]
            for b in range(a, size):
                row[b] = dot(program.loadings[i], program.loadings[free[b]], 0, rank) if rank else 0.0
            row[a] += program.diagonal[i]
        copy(face.factor[a], row, size)
        if len(program.omega):
            for b in range(a, size):
                face.factor[a, b] += t * program.omega[i, free[b]]
        else:
            face.factor[a, a] += t * program.omega_diagonal[i]


@inner
def solve(program: Program, face: Face, size: int, low_rank: bool, vector: View) -> None:
    """Apply H⁻¹ in place."""
    rank = program.loadings.shape[1]
    if low_rank:
        for a in range(size):
            vector[a] *= face.inverse_diagonal[a]
        combine(face.exposures, program.loadings, face.free, vector, size, rank)
    cholesky_solve(face.factor, rank if low_rank else size, face.exposures if low_rank else vector)
    for a in range(size if low_rank else 0):
        vector[a] -= face.inverse_diagonal[a] * dot(program.loadings[face.free[a]], face.exposures, 0, rank)


@inner
def multiply_step(program: Program, face: Face, size: int, low_rank: bool) -> None:
    """Work out Q and Ω times the step."""
    rank, free, step = program.loadings.shape[1], face.free, face.step
    if low_rank:
        combine(face.exposures, program.loadings, free, step, size, rank)
        for a in range(size):
            shared = dot(program.loadings[free[a]], face.exposures, 0, rank)
            face.risk_step[a] = program.diagonal[free[a]] * step[a] + shared
    else:
        combine(face.risk_step, face.block, face.in_order, step, size, size)
    for a in range(size):
        total = 0.0 if len(program.omega) else program.omega_diagonal[free[a]] * step[a]
        for b in range(size if len(program.omega) else 0):
            total += program.omega[free[a], free[b]] * step[b]
        face.doubt_step[a] = total


@inner
def reduce(face: Face, size: int, rows: int, limits: int, vector: View) -> None:
    """Take from a gradient its part along the limits. The rows' multipliers gather behind it."""
    for _ in range(2):  # the second pass removes the rounding of the first
        for j in range(limits):
            add_scaled(vector, -dot(face.images[j], vector, 0, size), face.basis[j], 0, size + rows)


@inner
def project(face: Face, size: int, limits: int, vector: View) -> None:
    """Take from a step the part that would leave the limits."""
    for j in range(limits):
        add_scaled(vector, -dot(face.basis[j], vector, 0, size), face.images[j], 0, size)


@inner
def impose(program: Program, face: Face, size: int, low_rank: bool, limits: int, which: int) -> bool:
    """Add to the basis the free weight `which`, or the row `which − size`, unless the others imply it."""
    rows, normal, image = len(program.rows), face.basis[limits], face.images[limits]
    face.pinned[which] = 1
    clear(normal, size + rows)
    normal[which] = 1
    if which >= size:
        copy(normal, face.normals[which - size], size)
    reduce(face, size, rows, limits, normal)
    if limits == size or largest(normal, size) <= DEPENDENT:
        return False
    copy(image, normal, size)
    solve(program, face, size, low_rank, image)
    scale = 1 / math.sqrt(dot(normal, image, 0, size))
    rescale(normal, scale, 0, size + rows)
    rescale(image, scale, 0, size)
    return True


@inner
def impose_rows(program: Program, point: Point, face: Face, size: int, low_rank: bool) -> int:
    """Start the basis with the rows that are held, equalities first. Returns its length."""
    keep_small()
    rows, first, limits = len(program.rows), len(program.rows) - len(program.centres), 0
    clear(face.pinned, size + rows)
    for r in range(rows):
        for a in range(size):
            i = face.free[a]
            below = r >= first and point.floor[i] < program.centres[r - first, i]
            face.normals[r, a] = -program.rows[r, i] if below else program.rows[r, i]
    for turn in range(2 * rows):
        r = turn % rows
        equality = program.row_lower[r] == program.row_upper[r]
        if point.sides[r] != 0 and equality == (turn < rows):
            if impose(program, face, size, low_rank, limits, size + r):
                limits += 1
            elif not equality:
                point.sides[r] = 0
    return limits


@inner
def newton_step(
    program: Program, face: Face, size: int, low_rank: bool, limits: int, flattening: float
) -> None:
    """The step that answers `reduced`, for the Hessian H − flattening·(Ωw)(Ωw)ᵀ within the limits."""
    step = face.step
    clear(step, size)
    add_scaled(step, -1.0, face.reduced, 0, size)
    solve(program, face, size, low_rank, step)
    if flattening > 0:
        remaining = max(1 - flattening * dot(face.doubt, face.bend, 0, size), 1e-10)
        along = dot(face.bend, face.reduced, 0, size)
        add_scaled(step, -flattening * along / remaining, face.bend, 0, size)
    project(face, size, limits, step)
    for a in range(size):
        if face.pinned[a]:
            step[a] = 0.0


@inner
def start_bend(program: Program, point: Point, face: Face, size: int, low_rank: bool, limits: int) -> None:
    for a in range(size):
        face.doubt[a] = face.bend[a] = point.doubt[face.free[a]]
    if program.kappa > 0:
        reduce(face, size, 0, limits, face.bend)
        solve(program, face, size, low_rank, face.bend)
