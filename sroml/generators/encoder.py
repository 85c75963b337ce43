"""An LSTM whose weights differ from one batch row to the next."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from sroml.generators.recurrent import lstm_cell


def encode(weights: Tensor, rows: Tensor, start: Tensor | None = None) -> Tensor:
    """The state [hidden; cell], (B, M, 2H), after reading `rows` (B, M, L, n).

    `weights` are (B, H + n + 2, 4H): for the hidden state, for the row, and torch's two biases. `start`
    broadcasts, and is zero by default.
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


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


class _Compiled(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, *arguments: Tensor) -> Tensor:
        from sroml.generators.kernels import run

        context.save_for_backward(*arguments)
        weights, rows, start = _arrays(*arguments)
        end = np.empty_like(start)
        run(weights, rows, start, end, weights[:0], rows[:0], start[:0])
        return torch.from_numpy(end)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        from sroml.generators.kernels import run

        wanted = context.needs_input_grad
        weights, rows, start, d_end = _arrays(*context.saved_tensors, gradient)
        results = np.zeros_like(weights), np.empty_like(rows if wanted[1] else rows[:0]), np.empty_like(start)
        run(weights, rows, start, d_end, *results)
        return tuple(torch.from_numpy(d) if want else None for d, want in zip(results, wanted, strict=True))
