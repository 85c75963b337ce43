"""Least-squares GAN training of the LSTM generator on a CPU, compiled from end to end.

Each network is one flat vector, laid out as `lstm.Shape` describes. Rows end with two columns of ones.
"""

import numpy as np
from numpy import ndarray

from sroml.generators.kernels import CELL, HIDDEN, copy, entry, row_gradient, step_backward, step_forward
from sroml.generators.product import inlined, inner, multiply

Pair = tuple[ndarray, ndarray]  # the generator's and the critic's


@inlined
def _parts(network: ndarray, hidden: int, width: int, outputs: int) -> Pair:
    """The LSTM's weights and the head's, as views."""
    size = (hidden + width) * 4 * hidden
    head = network[size:].reshape(((len(network) - size) // outputs, outputs))
    return network[:size].reshape((hidden + width, 4 * hidden)), head


@inlined
def _transposed(matrix: ndarray) -> ndarray:
    result = np.empty((matrix.shape[1], matrix.shape[0]), matrix.dtype)
    copy(result, matrix.T)
    return result


@inner
def _rmsprop(network: ndarray, squares: ndarray, gradient: ndarray, rate: float) -> None:
    """One step with torch's constants. It clears the gradient."""
    real = network.dtype.type
    for i in range(len(network)):
        squares[i] = real(0.99) * squares[i] + real(0.01) * gradient[i] * gradient[i]
        network[i] -= real(rate) * gradient[i] / (np.sqrt(squares[i]) + real(1e-8))
        gradient[i] = 0


@inner
def _gather(rows: ndarray, series: ndarray, starts: ndarray) -> None:
    for lane, start in enumerate(starts):
        for column in range(rows.shape[1]):
            rows[lane, column] = series[start, column]


@inner
def _read(weights: ndarray, rows: ndarray, tape: ndarray) -> None:
    for lane in range(tape.shape[2]):
        for unit in range(tape.shape[3]):
            tape[0, HIDDEN, lane, unit] = tape[0, CELL, lane, unit] = 0
    for step in range(len(rows)):
        step_forward(weights, rows[step], tape, step)


@inner
def _criticise(
    critic: Pair, d_critic: Pair, back: ndarray, row: ndarray, target: float, tape: ndarray, gradient: ndarray
) -> None:
    """Score one more row after the window on the tape, and take the squared error back through that step."""
    (weights, head), (d_weights, d_head), (lanes, hidden) = critic, d_critic, gradient[0].shape
    step_forward(weights, row, tape, len(tape) - 2)
    last = tape[len(tape) - 1, HIDDEN]
    for lane in range(lanes):
        score = head[hidden, 0]
        for unit in range(hidden):
            score += head[unit, 0] * last[lane, unit]
        error = row.dtype.type((score - target) / lanes)
        d_head[hidden, 0] += error
        for unit in range(hidden):
            d_head[unit, 0] += error * last[lane, unit]
            gradient[HIDDEN, lane, unit], gradient[CELL, lane, unit] = error * head[unit, 0], 0
    step_backward(back, row, tape[len(tape) - 2], gradient, d_weights)


@entry
def train_batches(
    networks: Pair,
    squares: Pair,
    gradients: Pair,
    series: Pair,
    starts: ndarray,
    noise: ndarray,
    ends: ndarray,
    settings: tuple[int, int, bool, float, float],
) -> None:
    """Update the networks and RMSprop's mean squares in place, once for each batch.

    `series` holds the inputs and the targets. `starts` has the first row of each window and `noise` its z
    with a column of ones; `ends` cuts both into batches. `gradients` is room to work in, all zeros.
    """
    (window, hidden, relu, generator_rate, critic_rate), (inputs, targets) = settings, series
    real, width, outcomes = inputs.dtype, inputs.shape[1], inputs.shape[1] - 2
    weights, head = _parts(networks[0], hidden, width, outcomes)
    d_weights, d_head = _parts(gradients[0], hidden, width, outcomes)
    critic, d_critic = _parts(networks[1], hidden, width, 1), _parts(gradients[1], hidden, width, 1)
    for batch in range(len(ends) - 1):
        first, lanes = ends[batch], ends[batch + 1] - ends[batch]
        rows, z = np.empty((window + 2, lanes, width), real), noise[first : first + lanes]
        past, observed, fake = rows[:window], rows[window], rows[window + 1]
        for step in range(window + 2):  # the fake row takes its ones from here
            source = inputs[step:] if step < window else targets[window:]
            _gather(rows[step], source, starts[first : first + lanes])
        tapes = np.empty((2 * window + 5, 7, lanes, hidden), real)
        tape, critic_tape, gradient, more = tapes[: window + 1], tapes[window + 1 : -2], tapes[-2], tapes[-1]

        # Generate a row after each window.
        _read(weights, past, tape)
        multiply(fake[:, :outcomes], tape[window, HIDDEN], head[:hidden], False)
        multiply(fake[:, :outcomes], z, head[hidden:], True)
        for lane in range(lanes if relu else 0):
            for column in range(outcomes):
                fake[lane, column] = max(fake[lane, column], 0)

        # Update the critic. Both rows follow the same window, so it reads that once.
        back = _transposed(critic[0])
        _read(critic[0], past, critic_tape)
        _criticise(critic, d_critic, back, observed, 1.0, critic_tape, gradient)
        _criticise(critic, d_critic, back, fake, 0.0, critic_tape, more)
        for lane in range(lanes):
            for unit in range(hidden):
                gradient[HIDDEN, lane, unit] += more[HIDDEN, lane, unit]
                gradient[CELL, lane, unit] += more[CELL, lane, unit]
        for step in range(window - 1, -1, -1):
            step_backward(back, past[step], critic_tape[step], gradient, d_critic[0])
        _rmsprop(networks[1], squares[1], gradients[1], critic_rate)

        # Update the generator against the new critic.
        back, d_fake = _transposed(critic[0]), observed[:, :outcomes]
        _read(critic[0], past, critic_tape)
        _criticise(critic, d_critic, back, fake, 1.0, critic_tape, gradient)
        row_gradient(d_fake, back, gradient)
        for i in range(len(gradients[1])):
            gradients[1][i] = 0
        for lane in range(lanes):
            for column in range(outcomes if relu else 0):
                d_fake[lane, column] *= fake[lane, column] > 0
            for unit in range(hidden):
                gradient[CELL, lane, unit] = 0
        multiply(d_head[:hidden], tape[window, HIDDEN].T, d_fake, False)
        multiply(d_head[hidden:], z.T, d_fake, False)
        multiply(gradient[HIDDEN], d_fake, _transposed(head)[:, :hidden], False)
        back = _transposed(weights)
        for step in range(window - 1, -1, -1):
            step_backward(back, past[step], tape[step], gradient, d_weights)
        _rmsprop(networks[0], squares[0], gradients[0], generator_rate)
