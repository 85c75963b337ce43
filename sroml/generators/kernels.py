"""A small LSTM, forward and backward, compiled for float32 or float64.

At this size torch spends nearly all its time on overhead. For M sequences and H hidden units:

- weights are (H + n, 4H), for the hidden state and then the row. Biases are weights on columns of ones.
- a tape is (steps + 1, 7, M, H). A step holds the state that it starts from, and what the way back needs.
"""

from typing import Any

from numpy import ndarray

from sroml.core.compiling import compiled, keep_small
from sroml.core.views import View, cast, reshape, take_columns, take_rows, view
from sroml.generators.product import OPTIONS, inner, multiply

HIDDEN, CELL, WRITE, KEEP, CANDIDATE, SHOW, SQUASHED = range(7)  # the four gates are in torch's order
entry = compiled("generators/kernels", "generators/product", nogil=True, **OPTIONS)


@inner
def _tanh(x: Any) -> float:
    """tanh to rounding error, in plain arithmetic: a call to the C library would not be vectorised.

    Lambert's continued fraction gives tanh of a half or an eighth of x, and the doubling formula the rest.
    """
    real = type(x)
    doublings, limit = (1, real(8.5)) if real(1) + real(1e-10) == real(1) else (3, real(20))
    u = (limit if x > limit else -limit if x < -limit else x) / real(1 << doublings)
    s = u * u
    p = u * (real(1) + s * (real(17325 / 135135) + s * (real(378 / 135135) + s * real(1 / 135135))))
    q = real(1) + s * (real(62370 / 135135) + s * (real(3150 / 135135) + s * real(28 / 135135)))
    for _ in range(doublings):
        p, q = (p + p) * q, p * p + q * q
    return p / q


@inner
def copy(target: View, source: View, transposed: bool) -> None:
    keep_small()
    for i in range(target.shape[0]):
        for j in range(target.shape[1]):
            target[i, j] = source[j, i] if transposed else source[i, j]


@inner
def _blocks(step: View) -> View:
    """(7, M, H) as (7, M * H), for loops long enough to vectorise."""
    return reshape(step, (len(step), step.strides[0]))


@inner
def step_forward(weights: View, row: View, tape: View, step: int) -> None:
    hidden, now, after = tape.shape[3], _blocks(tape[step]), _blocks(tape[step + 1])
    for gate in range(4):
        own, out = take_columns(weights, gate * hidden, hidden), tape[step, WRITE + gate]
        multiply(out, tape[step, HIDDEN], take_rows(own, 0, hidden), False, False)
        multiply(out, row, take_rows(own, hidden, row.shape[1]), False, True)
    one = cast(tape, 1.0)
    for gate in range(WRITE, SQUASHED):
        scale = one if gate == CANDIDATE else cast(tape, 0.5)  # a sigmoid is a tanh, halved and lifted
        for i in range(now.shape[1]):
            now[gate, i] = scale * _tanh(scale * now[gate, i]) + (one - scale)
    for i in range(now.shape[1]):
        after[CELL, i] = cell = now[KEEP, i] * now[CELL, i] + now[WRITE, i] * now[CANDIDATE, i]
        now[SQUASHED, i] = squashed = _tanh(cell)
        after[HIDDEN, i] = now[SHOW, i] * squashed


@inner
def step_backward(back: View, row: View, taped: View, gradient: View, d_weights: View) -> None:
    """Take `gradient`, laid out as a step of the tape, from the state after a step to its gates and the
    state before it, and add to `d_weights`. `back` is the transposed weights."""
    one, hidden, now, d = cast(taped, 1.0), taped.shape[2], _blocks(taped), _blocks(gradient)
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
        d_own, d_gate = take_columns(d_weights, gate * hidden, hidden), gradient[WRITE + gate]
        multiply(gradient[HIDDEN], d_gate, take_rows(back, gate * hidden, hidden), False, gate > 0)
        multiply(take_rows(d_own, 0, hidden), taped[HIDDEN], d_gate, True, True)
        multiply(take_rows(d_own, hidden, row.shape[1]), row, d_gate, True, True)


@inner
def row_gradient(d_row: View, back: View, gradient: View) -> None:
    """After `step_backward`, the gradient of as many of the row's columns as `d_row` has."""
    hidden = gradient.shape[2]
    driving = take_columns(back, hidden, d_row.shape[1])
    for gate in range(4):
        multiply(d_row, gradient[WRITE + gate], take_rows(driving, gate * hidden, hidden), False, gate > 0)


@entry
def run(
    given: tuple[ndarray, ndarray, ndarray],
    ends: ndarray,
    gradients: tuple[ndarray, ndarray, ndarray],
    room: tuple[ndarray, ndarray],
) -> None:
    """`given` holds weights (B, H + n, 4H), rows (B, M, L * n) and states (B, M, 2H) to read them from.

    If their `gradients` are empty, the last states go to `ends`. If not, `ends` holds those states' gradient;
    that of the rows may still be empty. Running forward again costs less than keeping the tapes. `room` has a
    tape, which sets how many sequences are read at a time, and a matrix for the transposed weights.
    """
    keep_small()
    weights, rows, starts, back = view(given[0]), view(given[1]), view(given[2]), view(room[1])
    d_weights, d_rows, d_starts = view(gradients[0]), view(gradients[1]), view(gradients[2])
    steps, most, hidden = len(room[0]) - 1, room[0].shape[2], room[0].shape[3]
    size = weights.shape[1] - hidden
    for first in range(0, rows.shape[1], most):
        lanes = min(most, rows.shape[1] - first)
        tape = reshape(view(room[0]), (steps + 1, 7, lanes, hidden))
        last = tape[steps]
        for batch in range(len(rows)):
            own, end = take_rows(rows[batch], first, lanes), take_rows(view(ends)[batch], first, lanes)
            _unpack(tape[0], take_rows(starts[batch], first, lanes))
            for step in range(steps):
                step_forward(weights[batch], take_columns(own, step * size, size), tape, step)
            if not len(d_weights):
                _pack(end, last)
                continue
            copy(back, weights[batch], True)
            _unpack(last, end)
            for step in range(steps - 1, -1, -1):
                step_backward(back, take_columns(own, step * size, size), tape[step], last, d_weights[batch])
                if len(d_rows):
                    d_own = take_rows(d_rows[batch], first, lanes)
                    row_gradient(take_columns(d_own, step * size, size), back, last)
            _pack(take_rows(d_starts[batch], first, lanes), last)


@inner
def _unpack(step: View, states: View) -> None:
    for part in range(2):
        copy(step[part], take_columns(states, part * step.shape[2], step.shape[2]), False)


@inner
def _pack(states: View, step: View) -> None:
    for part in range(2):
        copy(take_columns(states, part * step.shape[2], step.shape[2]), step[part], False)
