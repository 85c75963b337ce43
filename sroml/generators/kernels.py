"""A small LSTM, forward and backward, compiled for float32 or float64.

At this size torch spends nearly all its time on overhead. For M sequences and H hidden units:

- weights are (H + n, 4H), for the hidden state and then the row. Biases are weights on columns of ones.
- a tape is (steps + 1, 7, M, H). A step holds the state that it starts from, and what the way back needs.
"""

import numpy as np
from numpy import ndarray

from sroml.core.compiling import compiled
from sroml.generators.product import OPTIONS, inlined, inner, multiply

HIDDEN, CELL, WRITE, KEEP, CANDIDATE, SHOW, SQUASHED = range(7)  # the four gates are in torch's order
_LANES = 64  # sequences at a time, so that a tape stays in the cache
entry = compiled(("kernels", "product"), **OPTIONS)


@inner
def _tanh(x: float, real: type) -> float:
    """tanh to rounding error, in plain arithmetic: a call to the C library would not be vectorised.

    Lambert's continued fraction gives tanh of a half or an eighth of x, and the doubling formula the rest.
    """
    doublings, limit = (1, real(8.5)) if real(1) + real(1e-10) == real(1) else (3, real(20))
    u = (limit if x > limit else -limit if x < -limit else x) / real(1 << doublings)
    s = u * u
    p = u * (real(1) + s * (real(17325 / 135135) + s * (real(378 / 135135) + s * real(1 / 135135))))
    q = real(1) + s * (real(62370 / 135135) + s * (real(3150 / 135135) + s * real(28 / 135135)))
    for _ in range(doublings):
        p, q = (p + p) * q, p * p + q * q
    return p / q


@inlined
def _flat(blocks: ndarray) -> ndarray:
    """(k, M, H) as (k, M * H), for loops long enough to vectorise."""
    return blocks.reshape((len(blocks), blocks[0].size))


@inner
def copy(target: ndarray, source: ndarray) -> None:
    """Between matrices. Slice assignment takes far longer to compile."""
    for row in range(source.shape[0]):
        for column in range(source.shape[1]):
            target[row, column] = source[row, column]


@inner
def step_forward(weights: ndarray, row: ndarray, tape: ndarray, step: int) -> None:
    real, hidden = tape.dtype.type, tape.shape[3]
    for gate in range(4):
        own = weights[:, gate * hidden : (gate + 1) * hidden]
        multiply(tape[step, WRITE + gate], tape[step, HIDDEN], own[:hidden], False)
        multiply(tape[step, WRITE + gate], row, own[hidden:], True)
    now, after = _flat(tape[step]), _flat(tape[step + 1])
    for gate in range(WRITE, SQUASHED):
        scale = real(1) if gate == CANDIDATE else real(0.5)  # a sigmoid is a tanh, halved and lifted
        for i in range(now.shape[1]):
            now[gate, i] = scale * _tanh(scale * now[gate, i], real) + (real(1) - scale)
    for i in range(now.shape[1]):
        after[CELL, i] = now[KEEP, i] * now[CELL, i] + now[WRITE, i] * now[CANDIDATE, i]
    for i in range(now.shape[1]):
        now[SQUASHED, i] = _tanh(after[CELL, i], real)
    for i in range(now.shape[1]):
        after[HIDDEN, i] = now[SHOW, i] * now[SQUASHED, i]


@inner
def step_backward(back: ndarray, row: ndarray, taped: ndarray, gradient: ndarray, d_weights: ndarray) -> None:
    """Take `gradient`, laid out as a step of the tape, from the state after a step to its gates and the
    state before it, and add to `d_weights`. `back` is the transposed weights."""
    one, hidden, now, d = taped.dtype.type(1), taped.shape[2], _flat(taped), _flat(gradient)
    for i in range(now.shape[1]):
        show, squashed = now[SHOW, i], now[SQUASHED, i]
        d[SHOW, i] = d[HIDDEN, i] * squashed * show * (one - show)
        d[CELL, i] += d[HIDDEN, i] * show * (one - squashed * squashed)
    for i in range(now.shape[1]):
        write, candidate = now[WRITE, i], now[CANDIDATE, i]
        d[WRITE, i] = d[CELL, i] * candidate * write * (one - write)
        d[CANDIDATE, i] = d[CELL, i] * write * (one - candidate * candidate)
    for i in range(now.shape[1]):
        keep = now[KEEP, i]
        d[KEEP, i] = d[CELL, i] * now[CELL, i] * keep * (one - keep)
        d[CELL, i] *= keep
    for gate in range(4):
        own, d_gate = slice(gate * hidden, (gate + 1) * hidden), gradient[WRITE + gate]
        multiply(gradient[HIDDEN], d_gate, back[own, :hidden], gate > 0)
        multiply(d_weights[:hidden, own], taped[HIDDEN].T, d_gate, True)
        multiply(d_weights[hidden:, own], row.T, d_gate, True)


@inner
def row_gradient(d_row: ndarray, back: ndarray, gradient: ndarray) -> None:
    """After `step_backward`, the gradient of as many of the row's columns as `d_row` has."""
    hidden = gradient.shape[2]
    for gate in range(4):
        multiply(d_row, gradient[WRITE + gate], back[gate * hidden : (gate + 1) * hidden, hidden:], gate > 0)


@entry
def run(
    weights: ndarray,
    rows: ndarray,
    start: ndarray,
    end: ndarray,
    d_weights: ndarray,
    d_rows: ndarray,
    d_start: ndarray,
) -> None:
    """For weights (B, H + n, 4H), read `rows` (B, M, L, n) from the states `start` (B, M, 2H) into `end`.

    Unless `d_weights` is empty, `end` holds a gradient, and those of the arguments are filled in; `d_rows`
    may still be empty. Running forward again for that costs less than keeping the tapes.
    """
    (_, sequences, steps, _), hidden, real = rows.shape, start.shape[2] // 2, rows.dtype
    back = np.empty((4 * hidden, weights.shape[1]), real)
    for first in range(0, sequences, _LANES):
        block, lanes = slice(first, first + _LANES), min(_LANES, sequences - first)
        tape = np.empty((steps + 1, 7, lanes, hidden), real)
        last = tape[steps]
        for batch in range(len(rows)):
            for part in range(2):
                copy(tape[0, part], start[batch, block, part * hidden : (part + 1) * hidden])
            for step in range(steps):
                step_forward(weights[batch], rows[batch, block, step], tape, step)
            if not len(d_weights):
                for part in range(2):
                    copy(end[batch, block, part * hidden :], last[part])
                continue
            copy(back, weights[batch].T)
            for part in range(2):
                copy(last[part], end[batch, block, part * hidden : (part + 1) * hidden])
            for step in range(steps - 1, -1, -1):
                step_backward(back, rows[batch, block, step], tape[step], last, d_weights[batch])
                if len(d_rows):
                    row_gradient(d_rows[batch, block, step], back, last)
            for part in range(2):
                copy(d_start[batch, block, part * hidden :], last[part])
