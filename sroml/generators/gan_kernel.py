"""Least-squares GAN training of the LSTM generator on a CPU, compiled from end to end.

Each network is one flat vector, laid out as `lstm.Shape` describes. Arrays hold a batch along the last axis.
"""

import numpy as np
from numpy import ndarray

from sroml.generators.kernels import (
    add,
    add_weight_gradient,
    compiled,
    copy,
    new_tape,
    step_backward,
    step_forward,
    transposed,
)


@compiled
def _parts(network: ndarray, hidden: int, outcomes: int, outputs: int) -> tuple[ndarray, ndarray]:
    """The LSTM's weights and the head's, as views."""
    split = 4 * hidden * (hidden + outcomes + 2)
    return network[:split].reshape((4 * hidden, -1)), network[split:].reshape((outputs, -1))


@compiled
def _rmsprop(network: ndarray, squares: ndarray, gradient: ndarray, rate: float) -> None:
    real = network.dtype.type
    for i in range(len(network)):
        squares[i] = real(0.99) * squares[i] + real(0.01) * gradient[i] * gradient[i]
        network[i] -= real(rate) * gradient[i] / (np.sqrt(squares[i]) + real(1e-8))


@compiled
def _gather(flat: ndarray, series: ndarray, starts: ndarray) -> None:
    lanes = len(starts)
    for lane in range(lanes):
        row = series[starts[lane]]
        for column in range(len(row)):
            flat[column * lanes + lane] = row[column]


@compiled
def _read(weights: ndarray, tape: ndarray, window: int, lanes: int) -> None:
    for step in range(window):
        step_forward(weights, tape, step, lanes)


@compiled
def _unread(
    weights: ndarray, tape: ndarray, window: int, d_hidden: ndarray, d_cell: ndarray, d_weights: ndarray
) -> None:
    back = transposed(weights, len(d_hidden))
    for step in range(window - 1, -1, -1):
        d_gates = step_backward(back, tape[step], d_hidden, d_cell, weights.shape[1])
        add_weight_gradient(d_weights, d_gates, tape[step])


@compiled
def _criticise(
    weights: ndarray, head: ndarray, tape: ndarray, row: ndarray, target: float, gradient: ndarray
) -> tuple[ndarray, ndarray]:
    """Score one more row after the window that the critic has read, and take the squared error back through
    that step. Adds to the critic's gradient; returns that of [hidden; row], and the cell's."""
    (outcomes, lanes), hidden, window = row.shape, len(weights) // 4, len(tape) - 2
    d_weights, d_head = _parts(gradient, hidden, outcomes, 1)
    copy(tape[window, hidden * lanes : (hidden + outcomes) * lanes], row.ravel())
    step_forward(weights, tape, window, lanes)
    d_inputs, d_cell = np.empty((hidden + outcomes, lanes), row.dtype), np.zeros(hidden * lanes, row.dtype)
    last = tape[window + 1]
    for lane in range(lanes):
        score = head[0, hidden]
        for unit in range(hidden):
            score += head[0, unit] * last[unit * lanes + lane]
        error = row.dtype.type((score - target) / lanes)
        d_head[0, hidden] += error
        for unit in range(hidden):
            d_head[0, unit] += error * last[unit * lanes + lane]
            d_inputs[unit, lane] = error * head[0, unit]
    back = transposed(weights, hidden + outcomes)
    d_gates = step_backward(back, tape[window], d_inputs, d_cell, weights.shape[1])
    add_weight_gradient(d_weights, d_gates, tape[window])
    return d_inputs, d_cell


@compiled
def _train_batch(
    networks: tuple[ndarray, ndarray],
    squares: tuple[ndarray, ndarray],
    inputs: ndarray,
    targets: ndarray,
    starts: ndarray,
    noise: ndarray,
    settings: tuple[int, int, bool, float, float],
) -> None:
    window, hidden, relu, generator_rate, critic_rate = settings
    (generator, critic), outcomes, lanes = networks, inputs.shape[1], len(starts)
    weights, head = _parts(generator, hidden, outcomes, outcomes)
    critic_weights, critic_head = _parts(critic, hidden, outcomes, 1)
    tape, critic_tape = new_tape(weights, window, lanes), new_tape(weights, window + 1, lanes)
    rows, real = slice(hidden * lanes, (hidden + outcomes) * lanes), np.empty((outcomes, lanes), noise.dtype)
    for step in range(window):
        _gather(tape[step, rows], inputs[step:], starts)
        copy(critic_tape[step, rows], tape[step, rows])
    _gather(real.ravel(), targets[window:], starts)

    _read(weights, tape, window, lanes)
    features = np.ones((head.shape[1], lanes), noise.dtype)
    copy(features[:hidden].ravel(), tape[window])
    _gather(features[hidden:].ravel(), noise, np.arange(lanes))
    fake = np.dot(head, features)
    flat_fake = fake.ravel()
    for i in range(fake.size if relu else 0):
        flat_fake[i] = max(flat_fake[i], 0)

    # The real and the generated row follow the same window, so the critic reads it once.
    gradient = np.zeros_like(critic)
    _read(critic_weights, critic_tape, window, lanes)
    d_inputs, d_cell = _criticise(critic_weights, critic_head, critic_tape, real, 1.0, gradient)
    more_inputs, more_cell = _criticise(critic_weights, critic_head, critic_tape, fake, 0.0, gradient)
    add(d_inputs.ravel(), more_inputs.ravel())
    add(d_cell, more_cell)
    d_weights = _parts(gradient, hidden, outcomes, 1)[0]
    _unread(critic_weights, critic_tape, window, d_inputs[:hidden], d_cell, d_weights)
    _rmsprop(critic, squares[1], gradient, critic_rate)

    _read(critic_weights, critic_tape, window, lanes)
    d_fake = _criticise(critic_weights, critic_head, critic_tape, fake, 1.0, gradient)[0][hidden:]
    flat_d_fake = d_fake.ravel()
    for i in range(fake.size if relu else 0):
        flat_d_fake[i] *= flat_fake[i] > 0
    gradient = np.zeros_like(generator)
    d_weights, d_head = _parts(gradient, hidden, outcomes, outcomes)
    np.dot(d_fake, features.T, d_head)
    _unread(weights, tape, window, np.dot(transposed(head, hidden), d_fake), np.zeros_like(d_cell), d_weights)
    _rmsprop(generator, squares[0], gradient, generator_rate)


@compiled
def train_epochs(
    networks: tuple[ndarray, ndarray],
    squares: tuple[ndarray, ndarray],
    inputs: ndarray,
    targets: ndarray,
    orders: ndarray,
    noise: ndarray,
    batch_size: int,
    settings: tuple[int, int, bool, float, float],
) -> None:
    """Update the generator and the critic, and RMSprop's mean squares, in place.

    `orders` (epochs, windows) has the row at which each window starts, and `noise` a z for each.
    """
    for epoch in range(len(orders)):
        for first in range(0, orders.shape[1], batch_size):
            last = first + batch_size
            starts, z = orders[epoch, first:last], noise[epoch, first:last]
            _train_batch(networks, squares, inputs, targets, starts, z, settings)
