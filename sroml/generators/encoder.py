"""An LSTM whose weights differ from one batch row to the next."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from sroml.generators.recurrent import lstm_cell

_SEQUENCES_AT_ONCE = 64  # so that their tape stays in the cache


def encode(weights: Tensor, rows: Tensor, start: Tensor | None = None) -> Tensor:
    """The state [hidden; cell], (B, M, 2H), after reading `rows` (B, M, L, n).

    `weights` are (B, H + n + 2, 4H): for the hidden state, for the row, and torch's two biases. `start`
    broadcasts, and is zero by default. A CPU runs compiled code, which makes a robust solve or a rollout
    three times as fast as the few lines of torch that other devices need.
    """
    shape = (*rows.shape[:2], weights.shape[2] // 2)
    start = rows.new_zeros(shape) if start is None else start.expand(shape)
    return (_Compiled.apply if rows.is_cpu else encode_in_torch)(weights, with_ones(rows, 2), start)


def with_ones(values: Tensor, count: int) -> Tensor:
    return torch.nn.functional.pad(values, (0, count), value=1.0)


def encode_in_torch(weights: Tensor, rows: Tensor, start: Tensor) -> Tensor:
    recurrent, driving = weights.split([weights.shape[2] // 4, rows.shape[3]], 1)
    state = start.chunk(2, -1)
    for driven in (rows @ driving.unsqueeze(1)).unbind(2):
        state = lstm_cell(driven, state[0] @ recurrent, state)
    return torch.cat(state, -1)


def _arrays(*tensors: Tensor) -> tuple[np.ndarray, ...]:
    return tuple(tensor.detach().contiguous().flatten(2).numpy() for tensor in tensors)


def _run(given: tuple[np.ndarray, ...], ends: np.ndarray, gradients: tuple[np.ndarray, ...]) -> None:
    from sroml.generators.kernels import run

    (_, inputs, gates), (_, sequences, columns) = given[0].shape, given[1].shape
    steps, lanes = columns // (inputs - gates // 4), min(sequences, _SEQUENCES_AT_ONCE) or 1
    room = np.empty((steps + 1, 7, lanes, gates // 4), ends.dtype), np.empty((gates, inputs), ends.dtype)
    run(given, ends, gradients, room)


class _Compiled(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, *arguments: Tensor) -> Tensor:
        context.save_for_backward(*arguments)
        given = _arrays(*arguments)
        _run(given, ends := np.empty_like(given[2]), (ends[:0],) * 3)
        return torch.from_numpy(ends)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        arguments, wanted = context.saved_tensors, context.needs_input_grad
        weights, rows, start, d_end = _arrays(*arguments, gradient)
        results = np.zeros_like(weights), np.empty_like(rows if wanted[1] else rows[:0]), np.empty_like(start)
        _run((weights, rows, start), d_end, results)
        return tuple(
            torch.from_numpy(result).view(argument.shape) if want else None
            for result, argument, want in zip(results, arguments, wanted, strict=True)
        )
