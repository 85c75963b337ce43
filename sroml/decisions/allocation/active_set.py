"""The active-set Newton method, and its derivative. These are the compiled entry points.

Every iterate is feasible and lowers the loss. A round descends within one face of the region, prices
every weight and row with a fresh gradient, and sets free those that want to move.
"""

import numpy as np

from sroml.core.compiling import compiled, keep_small
from sroml.core.views import View, take_rows, view, viewer
from sroml.decisions.allocation.algebra import OPTIONS, clear, copy, dot, inlined, inner, largest
from sroml.decisions.allocation.descent import descend, repair
from sroml.decisions.allocation.face import factorise, impose_rows, newton_step, reduce, start_bend
from sroml.decisions.allocation.point import (
    FEASIBILITY,
    gradient_scale,
    measure_rows,
    norm_weight,
    refresh,
    release,
    residual,
    settle,
)
from sroml.decisions.allocation.program import Program
from sroml.decisions.allocation.state import Face, Memory, Point

OPTIMALITY = 1e-12  # the residual accepted, as a share of the gradient's terms
LEAST_CURVATURE = 1e-11  # in the same units, over the size of a weight
DRIFT = 0.03  # the change in the norm's weight t that calls for a new factorisation
FAILED = -1

Parts = tuple[Program, Point, Face]
_USES = ("algebra", "cholesky", "descent", "face", "point", "program", "state")
entry_point = compiled(*(f"decisions/allocation/{name}" for name in _USES), nogil=True, **OPTIONS)
_program, _point, _face, _memory = (viewer(kind._fields) for kind in (Program, Point, Face, Memory))


@inner
def _flattening(program: Program, square: float, t: float) -> float:
    """The norm's Hessian is t·Ω − flattening·(Ωw)(Ωw)ᵀ."""
    return t / square if square > program.apex**2 else 0.0


@inlined
def _minimise(program: Program, point: Point, face: Face, forecast: View, start: View, inherit: bool) -> int:
    """Go from a feasible start to the optimum. Returns the number of factorisations, or FAILED.

    With `inherit`, the face still holds a factorisation for this program, which may serve again.
    """
    count = len(forecast)
    settle(program, point, start, 0.0)
    feasible = measure_rows(program, point, FEASIBILITY, True)
    square = refresh(program, point, face.exposures)
    size = limits = factorisations = stalls = 0
    t = flattening = mark = 0.0
    low_rank = usable = False
    for _ in range(100 + 2 * count):
        scale = gradient_scale(program, point, forecast)
        tolerance, full_steps = OPTIMALITY * scale, 20
        if not usable:
            t, spare, spare_t = norm_weight(program, square), face.factorised[0], face.factorised[1]
            inherit &= abs(t - spare_t) <= DRIFT * t
            t = spare_t if inherit else t
            floor = max(LEAST_CURVATURE * scale / program.size, 1e-100)
            size, low_rank, new = factorise(program, point, face, t, floor, int(spare) if inherit else -1)
            face.factorised[0], face.factorised[1] = size, t
            flattening = _flattening(program, square, t)
            limits = impose_rows(program, point, face, size, low_rank)
            start_bend(program, point, face, size, low_rank, limits)
            # The face is likely to change, so it gets one step before the first pricing.
            factorisations, full_steps, inherit = factorisations + new, 1, False
            if not feasible:
                repair(program, point, face, size, limits)
                measure_rows(program, point, FEASIBILITY, False)
                square = refresh(program, point, face.exposures)
        limits, remaining, usable = descend(
            program, point, face, forecast, size, low_rank, limits,
            square, flattening, tolerance / 4, full_steps,
        )  # fmt: skip
        if remaining == np.inf:
            break
        square = refresh(program, point, face.exposures)
        feasible = measure_rows(program, point, FEASIBILITY, False)
        worst = residual(program, point, forecast, norm_weight(program, square))
        if worst <= tolerance and feasible:
            _tidy(program, point, count, program.kappa > 0 and square <= program.apex**2)
            return factorisations
        # At a corner with no slack, freeing many weights at once can cycle. Then only the best is freed.
        last, mark = mark, dot(forecast, point.weights, 0, count) - dot(point.risk, point.weights, 0, count)
        stalls = stalls + 1 if abs(mark - last) <= 1e-3 * tolerance * program.size else 0
        least = max(tolerance, 2 * remaining, (1 - 1e-9) * worst if stalls > 2 else 0.0)
        released = release(program, point, least, worst, max(8, size - limits))
        drifted = abs(norm_weight(program, square) - t) > DRIFT * t
        usable &= feasible and not (released or drifted or remaining <= tolerance / 4)
    return FAILED


@inlined
def _tidy(program: Program, point: Point, count: int, at_apex: bool) -> None:
    """Put weights that only rounding keeps from a bound, a kink or the norm's apex exactly on it."""
    weights = take_rows(point.weights, 0, count)
    for i in range(count if at_apex else 0):
        if abs(weights[i]) <= 1e-10 * program.size:
            weights[i] = 0.0
    settle(program, point, weights, 1e-14 * largest(weights, count))


@inner
def _recall(memory: Memory, forecast: View) -> tuple[int, int]:
    """The slot of the most similar forecast (−1 if none), and the slot that this one's sketch has taken."""
    capacity, distances = len(memory.solutions), memory.distances
    known, slot = min(memory.written[0], capacity), memory.written[0] % capacity
    clear(distances, known)
    for s in range(len(memory.sketches)):
        sketches, own = memory.sketches[s], dot(memory.sketcher[s], forecast, 0, len(forecast))
        for j in range(known):
            distances[j] += (sketches[j] - own) * (sketches[j] - own)
        sketches[slot] = own
    closest, least = -1, np.inf
    for j in range(known):
        if distances[j] < least:
            closest, least = j, distances[j]
    memory.written[0] += 1
    return closest, slot


@entry_point
def minimise(
    parts: Parts, memory: Memory, forecasts: np.ndarray, weights: np.ndarray, work: np.ndarray
) -> None:
    """Solve for each forecast. `work` counts factorisations; a row that FAILED is left at its start."""
    keep_small()
    batch, count = forecasts.shape
    program, point, face = _program(parts[0]), _point(parts[1]), _face(parts[2])
    recent = _memory(memory)
    for b in range(batch):
        forecast, answer = view(forecasts)[b], view(weights)[b]
        closest, slot = _recall(recent, forecast) if len(recent.solutions) else (-1, -1)
        start = recent.cold_start if closest < 0 else recent.solutions[closest]
        work[b] = _minimise(program, point, face, forecast, start, b > 0 and slot >= 0)
        copy(answer, start if work[b] == FAILED else point.weights, count)
        if slot >= 0:
            copy(recent.solutions[slot], answer, count)


@entry_point
def pull_back(parts: Parts, weights: np.ndarray, gradients: np.ndarray, out: np.ndarray) -> None:
    """Turn gradients in the optimal weights into gradients in the forecasts.

    On the optimum's face the weights answer the forecasts through the inverse of the reduced Hessian,
    which is symmetric, so this is one Newton step. Fixed weights do not answer at all.
    """
    keep_small()
    batch, count = weights.shape
    program, point, face = _program(parts[0]), _point(parts[1]), _face(parts[2])
    for b in range(batch):
        optimum, gradient, answer = view(weights)[b], view(gradients)[b], view(out)[b]
        clear(answer, count)
        settle(program, point, optimum, 0.0)
        measure_rows(program, point, 10 * FEASIBILITY, True)
        square = refresh(program, point, face.exposures)
        if program.kappa > 0 and square == 0 and largest(optimum, count) == 0:
            continue  # holding nothing stays optimal nearby
        floor = max(1e-14 * largest(program.spread, count) ** 2, 1e-100)
        t = norm_weight(program, square)
        size, low_rank, _ = factorise(program, point, face, t, floor, -1)
        limits = impose_rows(program, point, face, size, low_rank)
        if limits == size:
            continue
        start_bend(program, point, face, size, low_rank, limits)
        for a in range(size):
            face.reduced[a] = -gradient[face.free[a]]
        reduce(face, size, 0, limits, face.reduced)
        newton_step(program, face, size, low_rank, limits, _flattening(program, square, t))
        for a in range(size):
            answer[face.free[a]] = face.step[a]
