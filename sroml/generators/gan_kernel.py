"""Least-squares GAN training of the LSTM generator on a CPU, compiled from end to end.

Each network is one flat vector, laid out as `lstm.Shape` describes. Rows end with two columns of ones.
"""

import numpy as np
from numpy import ndarray

from sroml.core.compiling import keep_small
from sroml.core.views import View, cast, flat, reshape, take_columns, take_rows, view
from sroml.generators.kernels import CELL, HIDDEN, copy, entry, row_gradient, step_backward, step_forward
from sroml.generators.product import inner, multiply

type Pair = tuple[View, View]


@inner
def _parts(network: View, hidden: int, width: int, outputs: int) -> Pair:
    """The LSTM's weights and the head's."""
    size = (hidden + width) * 4 * hidden
    head = take_rows(network, size, len(network) - size)
    return reshape(network, (hidden + width, 4 * hidden)), reshape(head, (len(head) // outputs, outputs))


@inner
def _clear(numbers: View) -> None:
    for i in range(len(numbers)):
        numbers[i] = 0


@inner
def _rmsprop(state: View, rate: float) -> None:
    """One step with torch's constants. It clears the gradient."""
    network, squares, gradient = state[0], state[1], state[2]
    for i in range(len(network)):
        squares[i] = cast(state, 0.99) * squares[i] + cast(state, 0.01) * gradient[i] * gradient[i]
        network[i] -= cast(state, rate) * gradient[i] / (np.sqrt(squares[i]) + cast(state, 1e-8))
    _clear(gradient)


@inner
def _criticise(
    critic: Pair, d_critic: Pair, back: View, row: View, target: float, tape: View, gradient: View
) -> None:
    """Score one more row after the window on the tape, and take the squared error back through that step."""
    keep_small()
    (weights, head), (d_weights, d_head), (lanes, hidden) = critic, d_critic, gradient[0].shape
    step_forward(weights, row, tape, len(tape) - 2)
    last = tape[len(tape) - 1, HIDDEN]
    for lane in range(lanes):
        score = head[hidden, 0]
        for unit in range(hidden):
            score += head[unit, 0] * last[lane, unit]
        error = cast(row, (score - target) / lanes)
        d_head[hidden, 0] += error
        for unit in range(hidden):
            d_head[unit, 0] += error * last[lane, unit]
            gradient[HIDDEN, lane, unit], gradient[CELL, lane, unit] = error * head[unit, 0], 0
    step_backward(back, row, tape[len(tape) - 2], gradient, d_weights)


@inner
def _read(weights: View, back: View, past: View, tape: View) -> None:
    """Read the windows onto the tape, and transpose the weights for the way back."""
    keep_small()
    copy(back, weights, True)
    for part in range(2):
        _clear(flat(tape[0, part]))
    for step in range(len(past)):
        step_forward(weights, past[step], tape, step)


@entry
def train_batches(
    states: tuple[ndarray, ndarray],
    series: tuple[ndarray, ndarray],
    batches: tuple[ndarray, ndarray, ndarray],
    room: tuple[ndarray, ndarray, ndarray],
    window: int,
    relu: bool,
    rates: tuple[float, float],
) -> None:
    """Update the generator and the critic in place, once for each batch.

    Each of the `states` has three rows: the network, RMSprop's mean squares, and zeros for the gradient.
    `series` holds the inputs and the targets. `batches` has the first row of each window, its z with a column
    of ones, and the places that cut both into batches. `room` has space for the largest batch's rows
    (window + 2, M, n) and tapes (2 * window + 5, 7, M, H), and for transposed weights.
    """
    keep_small()
    generator, opponent, back = view(states[0]), view(states[1]), view(room[2])
    starts, noise, ends = view(batches[0]), view(batches[1]), view(batches[2])
    width, hidden, outcomes = room[0].shape[2], room[1].shape[3], room[0].shape[2] - 2
    weights, head = _parts(generator[0], hidden, width, outcomes)
    d_weights, d_head = _parts(generator[2], hidden, width, outcomes)
    critic, d_critic = _parts(opponent[0], hidden, width, 1), _parts(opponent[2], hidden, width, 1)
    for batch in range(len(ends) - 1):
        first, lanes = ends[batch], ends[batch + 1] - ends[batch]
        rows, z = reshape(view(room[0]), (window + 2, lanes, width)), take_rows(noise, first, lanes)
        for step in range(window + 2):  # the fake row takes its ones from here
            source = view(series[0] if step < window else series[1])
            for lane in range(lanes):
                for column in range(width):
                    rows[step, lane, column] = source[starts[first + lane] + min(step, window), column]
        past, observed, fake = take_rows(rows, 0, window), rows[window], rows[window + 1]
        tape = reshape(view(room[1]), (2 * window + 5, 7, lanes, hidden))
        critic_tape, gradient, more = (
            take_rows(tape, window + 1, window + 2),
            tape[2 * window + 3],
            tape[2 * window + 4],
        )

        # Generate a row after each window.
        _read(weights, back, past, tape)
        drawn = take_columns(fake, 0, outcomes)
        multiply(drawn, tape[window, HIDDEN], take_rows(head, 0, hidden), False, False)
        multiply(drawn, z, take_rows(head, hidden, z.shape[1]), False, True)
        for lane in range(lanes if relu else 0):
            for column in range(outcomes):
                drawn[lane, column] *= drawn[lane, column] > 0

        # Update the critic. Both rows follow the same window, so it reads that once.
        _read(critic[0], back, past, critic_tape)
        _criticise(critic, d_critic, back, observed, 1.0, critic_tape, gradient)
        _criticise(critic, d_critic, back, fake, 0.0, critic_tape, more)
        for part in range(2):
            for i in range(lanes * hidden):
                flat(gradient[part])[i] += flat(more[part])[i]
        for step in range(window - 1, -1, -1):
            step_backward(back, past[step], critic_tape[step], gradient, d_critic[0])
        _rmsprop(opponent, rates[1])

        # Update the generator against the new critic.
        d_drawn = take_columns(observed, 0, outcomes)
        _read(critic[0], back, past, critic_tape)
        _criticise(critic, d_critic, back, fake, 1.0, critic_tape, gradient)
        row_gradient(d_drawn, back, gradient)
        _clear(opponent[2])
        for lane in range(lanes if relu else 0):
            for column in range(outcomes):
                d_drawn[lane, column] *= drawn[lane, column] > 0
        multiply(take_rows(d_head, 0, hidden), tape[window, HIDDEN], d_drawn, True, False)
        multiply(take_rows(d_head, hidden, z.shape[1]), z, d_drawn, True, False)
        reading = reshape(back, (outcomes, hidden))
        copy(reading, head, True)
        multiply(gradient[HIDDEN], d_drawn, reading, False, False)
        _clear(flat(gradient[CELL]))
        copy(back, weights, True)
        for step in range(window - 1, -1, -1):
            step_backward(back, past[step], tape[step], gradient, d_weights)
        _rmsprop(generator, rates[0])
