"""The objective and the limits at one point: its gradient, its optimality residual, and what to set free."""

import math

import numpy as np

from sroml.core.compiling import keep_small
from sroml.core.views import View
from sroml.decisions.allocation.algebra import add_scaled, clear, combine, copy, dot, inner, largest
from sroml.decisions.allocation.program import Program
from sroml.decisions.allocation.state import Point

FEASIBILITY = 1e-12  # a row is at its limit within this share of the sum that makes its value


@inner
def segment(program: Program, i: int, weight: float, rising: bool) -> tuple[float, float]:
    """The nearest bounds or kinks around a weight that is about to rise, or to fall."""
    floor, ceiling = program.lower[i], program.upper[i]
    first = len(program.rows) - len(program.centres)
    for j in range(len(program.centres)):
        centre = program.centres[j, i]
        if program.rows[first + j, i] != 0:
            if centre < weight or (centre == weight and rising):
                floor = max(floor, centre)
            else:
                ceiling = min(ceiling, centre)
    return floor, ceiling


@inner
def settle(program: Program, point: Point, weights: View, reach: float) -> None:
    """Go to `weights`, and fix each one that is within `reach` of a bound or a kink exactly there."""
    keep_small()
    out, floors, ceilings, lower = point.weights, point.floor, point.ceiling, program.lower
    for i in range(len(weights)):
        weight = floor = ceiling = weights[i]
        if weight != lower[i]:
            floor, ceiling = segment(program, i, weight, True)
            if weight - floor <= reach:
                weight = ceiling = floor
            elif ceiling - weight <= reach:
                weight = floor = ceiling
        out[i], floors[i], ceilings[i] = weight, floor, ceiling


@inner
def measure_rows(program: Program, point: Point, reach: float, hold: bool) -> bool:
    """Work out the rows' values, and whether they are within `reach` of where they should be.

    With `hold`, first choose the rows to be held: those that are at a limit.
    """
    count, first = len(program.lower), len(program.rows) - len(program.centres)
    weights, feasible, gross = point.weights, True, 1e-3 * program.size
    for i in range(count):
        gross += abs(weights[i])
    for r in range(len(program.rows)):
        row, value = program.rows[r], 0.0
        if r < first:
            value = dot(row, weights, 0, count)
        else:
            centre = program.centres[r - first]
            for i in range(count):
                value += row[i] * abs(weights[i] - centre[i])
        point.values[r] = value
        over = value - program.row_upper[r]
        under = program.row_lower[r] - value
        slack = reach * (gross + abs(value))
        if hold:
            point.sides[r] = 1 if over >= -slack else -1 if under >= -slack else 0
        gap = over if point.sides[r] > 0 else under if point.sides[r] < 0 else 0.0
        feasible &= over <= slack and under <= slack and gap >= -slack
    return feasible


@inner
def refresh(program: Program, point: Point, exposures: View) -> float:
    """Work out Qw and Ωw afresh. Returns wᵀΩw."""
    count, rank, held = len(program.lower), program.loadings.shape[1], 0
    weights, assets, amounts, doubt = point.weights, point.held, point.amounts, point.doubt
    for i in range(count):
        if weights[i] != 0:
            assets[held], amounts[held] = i, weights[i]
            held += 1
    clear(point.risk, count)
    if len(program.dense) and (rank == 0 or held < 2 * rank):
        combine(point.risk, program.dense, point.held, point.amounts, held, count)
    elif rank:
        combine(exposures, program.loadings, point.held, point.amounts, held, rank)
        for i in range(count):
            point.risk[i] = program.diagonal[i] * point.weights[i] + dot(
                program.loadings[i], exposures, 0, rank
            )
    if len(program.omega):
        combine(point.doubt, program.omega, point.held, point.amounts, held, count)
    else:
        diagonal = program.omega_diagonal
        for i in range(count):
            doubt[i] = diagonal[i] * weights[i]
    return max(dot(point.doubt, point.weights, 0, count), 0.0)


@inner
def norm_weight(program: Program, square: float) -> float:
    """The t for which t·Ωw is the gradient of kappa·√(wᵀΩw), given wᵀΩw."""
    return program.kappa / max(math.sqrt(max(square, 0.0)), program.apex)


@inner
def gradient_scale(program: Program, point: Point, forecast: View) -> float:
    """The size of the terms in the gradient, over the assets in play. Tolerances are shares of it."""
    count, volatility = len(forecast), 0.0
    for i in range(count):
        volatility += program.spread[i] * abs(point.weights[i])
    scale = largest(program.prices, len(program.prices))
    for i in range(count):
        if point.floor[i] < point.ceiling[i] or point.weights[i] != 0:
            doubt = program.kappa * math.sqrt(program.omega_diagonal[i])
            scale = max(scale, abs(forecast[i]) + program.spread[i] * volatility + doubt)
    return scale


@inner
def residual(program: Program, point: Point, forecast: View, t: float) -> float:
    """How fast the best move of one weight, or off one row's limit, would lower the Lagrangian.

    It is zero exactly at an optimum, whatever led there. Each move's rate is left in `rising` or `falling`.
    """
    count, first = len(forecast), len(program.rows) - len(program.centres)
    weights, rising, falling = point.weights, point.rising, point.falling
    copy(rising, forecast, count)
    add_scaled(rising, -1.0, point.risk, 0, count)
    add_scaled(rising, -t, point.doubt, 0, count)
    for r in range(first):
        if point.multipliers[r] != 0:
            add_scaled(rising, -point.multipliers[r], program.rows[r], 0, count)
    copy(falling, rising, count)
    for r in range(first, len(program.rows)):
        row = program.rows[r]
        centre = program.centres[r - first]
        price = point.multipliers[r] + program.prices[r]
        for i in range(count):
            rising[i] -= price * row[i] if weights[i] >= centre[i] else -price * row[i]
            falling[i] -= price * row[i] if weights[i] > centre[i] else -price * row[i]
    worst, total, lower, upper = 0.0, 0.0, program.lower, program.upper
    for i in range(count):
        up, down = rising[i], -falling[i]
        total += up
        rising[i] = up if weights[i] < upper[i] else 0.0
        falling[i] = down if weights[i] > lower[i] else 0.0
    for i in range(count):
        if rising[i] > worst or falling[i] > worst:
            worst = max(rising[i], falling[i])
    for r in range(len(program.rows)):
        if program.row_lower[r] < program.row_upper[r]:
            worst = max(worst, -point.sides[r] * point.multipliers[r])
    return worst if math.isfinite(total) else np.inf


@inner
def release(program: Program, point: Point, least: float, worst: float, most: int) -> int:
    """Free the best `most` or so of the weights, and all rows, whose rate passes `least`. Counts them."""
    keep_small()
    candidates, rises, falls = 0, point.rising, point.falling
    for i in range(len(program.lower)):
        if (rises[i] > least or falls[i] > least) and point.floor[i] == point.ceiling[i]:
            point.held[candidates], point.amounts[candidates] = i, max(rises[i], falls[i])
            candidates += 1
    cutoff, above = least, worst
    for _ in range(12 if candidates > most else 0):
        middle, passing = (cutoff + above) / 2, 0
        for c in range(candidates):
            passing += point.amounts[c] > middle
        cutoff, above = (middle, above) if passing >= most else (cutoff, middle)
    released = 0
    for c in range(candidates):
        if point.amounts[c] > cutoff and released < 2 * most:
            i = point.held[c]
            rising = point.rising[i] > point.falling[i]
            point.floor[i], point.ceiling[i] = segment(program, i, point.weights[i], rising)
            released += 1
    for r in range(len(program.rows)):
        if program.row_lower[r] < program.row_upper[r] and -point.sides[r] * point.multipliers[r] > least:
            point.sides[r] = 0
            released += 1
    return released
