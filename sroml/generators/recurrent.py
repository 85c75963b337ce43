"""torch's recurrent layers in elementary operations, which `vmap` can batch and any device can
differentiate in eval mode."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

State = tuple[Tensor, ...]
Cell = Callable[[Tensor, Tensor, State], State]  # input term, recurrent term, state -> state


def lstm_cell(driven: Tensor, recurrent: Tensor, state: State) -> State:
    write, keep, candidate, show = (driven + recurrent).chunk(4, -1)
    memory = keep.sigmoid() * state[1] + write.sigmoid() * candidate.tanh()
    return show.sigmoid() * memory.tanh(), memory


def _gru_cell(driven: Tensor, recurrent: Tensor, state: State) -> State:
    inputs, hidden = driven.chunk(3, -1), recurrent.chunk(3, -1)
    reset, keep = (inputs[0] + hidden[0]).sigmoid(), (inputs[1] + hidden[1]).sigmoid()
    candidate = (inputs[2] + reset * hidden[2]).tanh()
    return (candidate + keep * (state[0] - candidate),)


def _tanh_cell(driven: Tensor, recurrent: Tensor, state: State) -> State:
    return ((driven + recurrent).tanh(),)


def _relu_cell(driven: Tensor, recurrent: Tensor, state: State) -> State:
    return ((driven + recurrent).relu(),)


def _step(cell: Cell, inputs: Tensor, state: Any, w_ih: Tensor, w_hh: Tensor, *biases: Tensor) -> Any:
    """With the signature of `torch.lstm_cell` and its kin."""
    state = (state,) if isinstance(state, Tensor) else tuple(state)
    state = cell(linear(inputs, w_ih, *biases[:1]), linear(state[0], w_hh, *biases[1:]), state)
    return state if len(state) > 1 else state[0]


def _sweep(
    cell: Cell, steps: Tensor, state: State, weights: Sequence[Tensor], biased: bool
) -> tuple[Tensor, State]:
    """One direction of one layer, over (steps, batch, features)."""
    w_ih, w_hh, *rest = weights
    bias, projections = (rest[0], rest[2:]) if biased else (None, rest)
    outputs = []
    for driven in linear(steps, w_ih, bias).unbind():
        state = cell(driven, linear(state[0], w_hh, rest[1] if biased else None), state)
        if projections:
            state = (linear(state[0], projections[0]), *state[1:])
        outputs.append(state[0])
    return torch.stack(outputs), state


def _layers(cell: Cell, steps: Tensor, start: Any, weights: Sequence[Tensor], *settings: Any) -> State:
    """With the signature of `torch.lstm` and its kin."""
    biased, layers, _dropout, _training, bidirectional, batch_first = settings
    start = (start,) if isinstance(start, Tensor) else start
    steps = steps.transpose(0, 1) if batch_first else steps
    size = len(weights) // (layers * (1 + bidirectional))
    ends: list[State] = []
    for _ in range(layers):
        outputs = []
        for backwards in range(1 + bidirectional):
            own, state = weights[len(ends) * size :][:size], tuple(part[len(ends)] for part in start)
            output, state = _sweep(cell, steps.flip(0) if backwards else steps, state, own, biased)
            outputs.append(output.flip(0) if backwards else output)
            ends.append(state)
        steps = torch.cat(outputs, -1)
    return steps.transpose(0, 1) if batch_first else steps, *map(torch.stack, zip(*ends, strict=True))


def _unless_packed(native: Callable[..., Any], cell: Cell, *arguments: Any) -> Any:
    packed = isinstance(arguments[3], list | tuple)
    return native(*arguments) if packed else _layers(cell, *arguments)


_CELLS = {"lstm": lstm_cell, "gru": _gru_cell, "rnn_tanh": _tanh_cell, "rnn_relu": _relu_cell}
DECOMPOSED: dict[Callable[..., Any], Callable[..., Any]] = {
    **{getattr(torch, name): partial(_unless_packed, getattr(torch, name), f) for name, f in _CELLS.items()},
    **{getattr(torch, f"{name}_cell"): partial(_step, cell) for name, cell in _CELLS.items()},
}
