"""Newton steps within one face. Each stops at the best point on its line, or at a limit in the way."""

import numpy as np

from sroml.core.compiling import keep_small
from sroml.core.views import View, take_rows
from sroml.decisions.allocation.algebra import add_scaled, clear, dot, inlined, inner, largest
from sroml.decisions.allocation.face import impose, multiply_step, newton_step, project, reduce
from sroml.decisions.allocation.point import norm_weight
from sroml.decisions.allocation.program import Program
from sroml.decisions.allocation.state import Face, Point

NOISE = 1e-12  # the share of a step below which a weight or a row is not really moving
FAR = 1e12  # times the usual size of a weight: no optimum lies further away


@inner
def descend(
    program: Program,
    point: Point,
    face: Face,
    forecast: View,
    size: int,
    low_rank: bool,
    limits: int,
    square: float,
    flattening: float,
    tolerance: float,
    full_steps: int,
) -> tuple[int, float, bool]:
    """Step until the reduced gradient is within `tolerance`, or `full_steps` steps have met no limit.

    Leaves the multipliers in the point. Returns the length of the basis, the reduced gradient's size
    (infinite if the loss has no minimum), and whether the factorisation is still of use.
    """
    rows, start, previous = len(program.rows), square, np.inf
    for a in range(size):
        i = face.free[a]
        face.slope[a], face.doubt[a] = point.risk[i] - forecast[i], point.doubt[i]
    for r in range(rows):
        if program.prices[r] != 0:
            add_scaled(face.slope, program.prices[r], face.normals[r], 0, size)
    while True:
        t = norm_weight(program, square)
        for a in range(size):
            face.reduced[a] = face.slope[a] + t * face.doubt[a]
        clear(take_rows(face.reduced, size, rows), rows)
        reduce(face, size, rows, limits, face.reduced)
        for r in range(rows):
            point.multipliers[r] = face.reduced[size + r]
        remaining = largest(face.reduced, size) if limits < size else 0.0
        if remaining <= tolerance:
            return limits, remaining, True
        spent = limits == len(face.basis) or square < 1e-4 * start
        if spent or full_steps == 0 or not remaining < 0.2 * previous:
            return limits, remaining, full_steps == 0 and not spent

        newton_step(program, face, size, low_rank, limits, flattening)
        multiply_step(program, face, size, low_rank)
        room, obstacle = _room(program, point, face, size)
        cross, curve = dot(face.doubt, face.step, 0, size), dot(face.doubt_step, face.step, 0, size)
        length = _line_search(program, face, size, square, cross, curve, room)
        if length * largest(face.step, size) > FAR * program.size:
            return limits, np.inf, False
        _move(point, face, size, rows, length)
        square += length * (2 * cross + length * curve)
        if length < room:
            full_steps, previous = full_steps - 1, remaining
            continue
        previous = np.inf
        if impose(program, face, size, low_rank, limits, obstacle):
            _hold(point, face, size, obstacle)
            limits += 1
            project(face, size, limits, face.bend)


@inner
def _room(program: Program, point: Point, face: Face, size: int) -> tuple[float, int]:
    """How far the step can go, and the weight or row that then stops it."""
    keep_small()
    room, obstacle, noise = np.inf, -1, NOISE * largest(face.step, size)
    for a in range(size):
        i, rate = face.free[a], face.step[a]  # zero if the weight is pinned
        up, down = point.ceiling[i] - point.weights[i], point.floor[i] - point.weights[i]
        if (rate * room > up or rate * room < down) and abs(rate) > noise:
            room, obstacle = max((up if rate > 0 else down) / rate, 0.0), a
    for r in range(len(program.rows)):
        if not face.pinned[size + r]:
            rate = dot(face.normals[r], face.step, 0, size)
            gap = (program.row_upper[r] if rate > 0 else program.row_lower[r]) - point.values[r]
            if abs(rate) > noise and max(gap / rate, 0.0) < room:
                room, obstacle = max(gap / rate, 0.0), size + r
    return room, obstacle


@inner
def _line_search(
    program: Program, face: Face, size: int, square: float, cross: float, curve: float, room: float
) -> float:
    """The length in [0, room] with the least loss, where wᵀΩw is square + 2·cross·length + curve·length²."""
    keep_small()
    slope = dot(face.reduced, face.step, 0, size)
    risk, t_start = max(dot(face.risk_step, face.step, 0, size), 0.0), norm_weight(program, square)
    if not slope < 0:
        return 0.0
    short, long, length = 0.0, np.inf, min(1.0, room)
    for _ in range(200):
        there, lean = square + length * (2 * cross + length * curve), cross + length * curve
        t = norm_weight(program, there)
        rate = slope + length * (risk + t * curve) + (t - t_start) * cross
        if abs(rate) <= 1e-3 * -slope or (rate < 0 and length == room):
            break
        short, long = (length, long) if rate < 0 else (short, length)
        if long - short <= 1e-12 * short:
            break
        flattening = lean**2 / there if there > program.apex**2 else 0.0
        guess = length - rate / (risk + t * max(curve - flattening, 0.0))
        if not short < guess < long:
            guess = (short + long) / 2 if long < np.inf else 1e3 * length
        length = min(guess, room, 1e100)
    return length


@inner
def _move(point: Point, face: Face, size: int, rows: int, length: float) -> None:
    for a in range(size):
        i = face.free[a]
        point.weights[i] = min(
            max(point.weights[i] + length * face.step[a], point.floor[i]), point.ceiling[i]
        )
    for r in range(rows):
        point.values[r] += length * dot(face.normals[r], face.step, 0, size)
    add_scaled(face.slope, length, face.risk_step, 0, size)
    add_scaled(face.doubt, length, face.doubt_step, 0, size)


@inner
def _hold(point: Point, face: Face, size: int, which: int) -> None:
    """Keep the weight or the row that stopped the step exactly where it stopped."""
    keep_small()
    if which < size:
        i = face.free[which]
        limit = point.ceiling[i] if face.step[which] > 0 else point.floor[i]
        point.weights[i] = point.floor[i] = point.ceiling[i] = limit
    else:
        point.sides[which - size] = np.sign(dot(face.normals[which - size], face.step, 0, size))


@inlined
def repair(program: Program, point: Point, face: Face, size: int, limits: int) -> None:
    """Move the free weights so that the rows that are held meet their limits again."""
    clear(face.step, size)
    for j in range(limits):
        shortfall = 0.0
        for r in range(len(program.rows)):
            if point.sides[r] != 0:
                limit = program.row_upper[r] if point.sides[r] > 0 else program.row_lower[r]
                shortfall += face.basis[j, size + r] * (limit - point.values[r])
        add_scaled(face.step, shortfall, face.images[j], 0, size)
    _move(point, face, size, 0, 1.0)
    for a in range(size):
        i = face.free[a]
        if face.step[a] != 0 and point.weights[i] == (
            point.ceiling[i] if face.step[a] > 0 else point.floor[i]
        ):
            _hold(point, face, size, a)
