"""A small LSTM, forward and backward, compiled for float32 or float64.

torch spends nearly all its time on overhead at this size. Here the M sequences of a batch lie along the
last axis, so a step is one matrix product and a few loops that the compiler turns into vector code.

Weights are (4H, F), for the inputs [hidden; row; 1; 1]: torch's LSTM has two biases, and so has this.
A tape has one flat slot for each step, holding [inputs (F); cell (H); gates (4H); tanh of the new cell (H)],
each by M, and one more slot for the final state.
"""

import numba
import numpy as np
from numpy import ndarray

compiled = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
_LANES = 64  # sequences at a time, so that a tape stays in the cache


@compiled
def _tanh(x: float, real: type) -> float:
    """tanh to rounding error, in plain arithmetic: a call to the C library would not be vectorised.

    Lambert's continued fraction gives tanh(x/8) as p/q, and the doubling formula is applied three times.
    """
    u = real(0.125) * (real(20) if x > real(20) else real(-20) if x < real(-20) else x)
    s = u * u
    p = u * (real(1) + s * (real(17325 / 135135) + s * (real(378 / 135135) + s * real(1 / 135135))))
    q = real(1) + s * (real(62370 / 135135) + s * (real(3150 / 135135) + s * real(28 / 135135)))
    for _ in range(3):
        p, q = (p + p) * q, p * p + q * q
    return p / q


@compiled
def _sigmoids(values: ndarray) -> None:
    real = values.dtype.type
    for i in range(len(values)):
        values[i] = real(0.5) + real(0.5) * _tanh(real(0.5) * values[i], real)


@compiled
def add(total: ndarray, part: ndarray) -> None:
    for i in range(len(total)):
        total[i] += part[i]


@compiled
def copy(target: ndarray, source: ndarray) -> None:
    for i in range(len(target)):
        target[i] = source[i]


@compiled
def new_tape(weights: ndarray, steps: int, lanes: int) -> ndarray:
    """A tape that starts from the zero state. The caller writes the rows."""
    hidden, width = len(weights) // 4, weights.shape[1]
    tape = np.empty((steps + 1, (width + 6 * hidden) * lanes), weights.dtype)
    tape[0, : (width + hidden) * lanes] = 0
    tape[:, (width - 2) * lanes : width * lanes] = 1
    return tape


@compiled
def step_forward(weights: ndarray, tape: ndarray, step: int, lanes: int) -> None:
    real, now, after = tape.dtype.type, tape[step], tape[step + 1]
    size, start = len(weights) // 4 * lanes, weights.shape[1] * lanes
    gates, cell, new_cell = now[start + size : start + 5 * size], now[start:], after[start:]
    np.dot(weights, now[:start].reshape((weights.shape[1], lanes)), gates.reshape((len(weights), lanes)))
    keep, candidate, show, squashed = gates[size:], gates[2 * size :], gates[3 * size :], cell[5 * size :]
    _sigmoids(gates[: 2 * size])
    _sigmoids(show)
    for i in range(size):
        candidate[i] = _tanh(candidate[i], real)
    for i in range(size):
        new_cell[i] = keep[i] * cell[i] + gates[i] * candidate[i]
    for i in range(size):
        squashed[i] = _tanh(new_cell[i], real)
    for i in range(size):
        after[i] = show[i] * squashed[i]


@compiled
def step_backward(back: ndarray, now: ndarray, d_inputs: ndarray, d_cell: ndarray, width: int) -> ndarray:
    """Take the gradient one step back, in place, and return the gates' (4H, M).

    `d_inputs` comes with the new hidden state's gradient in its first rows. It leaves with that of as many
    inputs as `back`, the transposed weights, has rows.
    """
    one, size, lanes = now.dtype.type(1), len(d_cell), d_inputs.shape[1]
    cell, d_hidden = now[width * lanes :], d_inputs.ravel()
    write, keep, candidate, show = cell[size:], cell[2 * size :], cell[3 * size :], cell[4 * size :]
    squashed, d_gates = cell[5 * size :], np.empty(4 * size, now.dtype)
    d_keep, d_candidate, d_show = d_gates[size:], d_gates[2 * size :], d_gates[3 * size :]
    for i in range(size):
        d_show[i] = d_hidden[i] * squashed[i] * show[i] * (one - show[i])
        d_cell[i] += d_hidden[i] * show[i] * (one - squashed[i] * squashed[i])
    for i in range(size):
        d_gates[i] = d_cell[i] * candidate[i] * write[i] * (one - write[i])
        d_candidate[i] = d_cell[i] * write[i] * (one - candidate[i] * candidate[i])
    for i in range(size):
        d_keep[i] = d_cell[i] * cell[i] * keep[i] * (one - keep[i])
        d_cell[i] *= keep[i]
    by_lane = d_gates.reshape((back.shape[1], lanes))
    np.dot(back, by_lane, d_inputs)
    return by_lane


@compiled
def add_weight_gradient(d_weights: ndarray, d_gates: ndarray, now: ndarray) -> None:
    width, lanes = d_weights.shape[1], d_gates.shape[1]
    add(d_weights.ravel(), np.dot(d_gates, now[: width * lanes].reshape((width, lanes)).T).ravel())


@compiled
def transposed(weights: ndarray, columns: int) -> ndarray:
    back = np.empty((columns, len(weights)), weights.dtype)
    for column in range(columns):
        for gate in range(len(weights)):
            back[column, gate] = weights[gate, column]
    return back


@compiled
def _to_lanes(flat: ndarray, by_sequence: ndarray) -> None:
    lanes, count = by_sequence.shape
    for column in range(count):
        for lane in range(lanes):
            flat[column * lanes + lane] = by_sequence[lane, column]


@compiled
def _from_lanes(by_sequence: ndarray, flat: ndarray) -> None:
    lanes, count = by_sequence.shape
    for column in range(count):
        for lane in range(lanes):
            by_sequence[lane, column] = flat[column * lanes + lane]


@compiled
def _run(weights: ndarray, rows: ndarray, start: ndarray) -> ndarray:
    lanes, steps, hidden = rows.shape[0], rows.shape[1], len(weights) // 4
    tape = new_tape(weights, steps, lanes)
    _to_lanes(tape[0], start[:, :hidden])
    _to_lanes(tape[0, weights.shape[1] * lanes :], start[:, hidden:])
    for step in range(steps):
        _to_lanes(tape[step, hidden * lanes :], rows[:, step])
        step_forward(weights, tape, step, lanes)
    return tape


@compiled
def encode(weights: ndarray, rows: ndarray, start: ndarray) -> ndarray:
    """[hidden; cell] after the rows (B, M, L, n), from `start` (B, M, 2H), for weights (B, 4H, F)."""
    end, hidden = np.empty_like(start), start.shape[2] // 2
    for batch in range(len(rows)):
        for first in range(0, rows.shape[1], _LANES):
            block = slice(first, first + _LANES)
            last = _run(weights[batch], rows[batch, block], start[batch, block])[-1]
            out = end[batch, block]
            _from_lanes(out[:, :hidden], last)
            _from_lanes(out[:, hidden:], last[weights.shape[2] * len(out) :])
    return end


@compiled
def encode_backward(
    weights: ndarray, rows: ndarray, start: ndarray, d_end: ndarray, for_rows: bool
) -> tuple[ndarray, ndarray, ndarray]:
    """The gradients of `encode`'s arguments. Running forward again costs less than keeping the tapes."""
    hidden, width = start.shape[2] // 2, weights.shape[2]
    d_weights, d_start = np.zeros_like(weights), np.empty_like(start)
    d_rows = np.empty_like(rows if for_rows else rows[:0])
    for batch in range(len(rows)):
        back = transposed(weights[batch], width - 2 if for_rows else hidden)
        for first in range(0, rows.shape[1], _LANES):
            block = slice(first, first + _LANES)
            tape, given = _run(weights[batch], rows[batch, block], start[batch, block]), d_end[batch, block]
            lanes = len(given)
            d_inputs, d_cell = np.empty((len(back), lanes), rows.dtype), np.empty(hidden * lanes, rows.dtype)
            _to_lanes(d_inputs.ravel(), given[:, :hidden])
            _to_lanes(d_cell, given[:, hidden:])
            for step in range(rows.shape[2] - 1, -1, -1):
                d_gates = step_backward(back, tape[step], d_inputs, d_cell, width)
                add_weight_gradient(d_weights[batch], d_gates, tape[step])
                if for_rows:
                    _from_lanes(d_rows[batch, block, step], d_inputs[hidden:].ravel())
            _from_lanes(d_start[batch, block, :hidden], d_inputs.ravel())
            _from_lanes(d_start[batch, block, hidden:], d_cell)
    return d_weights, d_rows, d_start
