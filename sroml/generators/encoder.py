"""An LSTM whose weights differ from one batch row to the next."""

from typing import Any

import torch
from torch import Tensor

from sroml.generators.recurrent import lstm_cell


def encode(weights: Tensor, rows: Tensor, start: Tensor | None = None) -> Tensor:
    """The state [hidden; cell], (B, M, 2H), after reading `rows` (B, M, L, n).

    `weights` are (B, 4H, H + n + 2), for [hidden; row; 1; 1]. `start` broadcasts, and is zero by default.
    """
    shape = (*rows.shape[:2], weights.shape[1] // 2)
    start = rows.new_zeros(shape) if start is None else start.expand(shape)
    return (_Compiled.apply if rows.is_cpu else encode_in_torch)(weights, rows, start)


def encode_in_torch(weights: Tensor, rows: Tensor, start: Tensor) -> Tensor:
    recurrent, driving, biases = weights.mT.split([weights.shape[1] // 4, rows.shape[3], 2], 1)
    driven = rows @ driving.unsqueeze(1) + biases.sum(1)[:, None, None]
    state = start.chunk(2, -1)
    for step in driven.unbind(2):
        state = lstm_cell(step, state[0] @ recurrent, state)
    return torch.cat(state, -1)


def _arrays(*tensors: Tensor) -> list[Any]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


class _Compiled(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, weights: Tensor, rows: Tensor, start: Tensor) -> Tensor:
        from sroml.generators import kernels

        context.save_for_backward(weights, rows, start)
        return torch.from_numpy(kernels.encode(*_arrays(weights, rows, start)))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, d_end: Tensor) -> tuple[Tensor | None, ...]:
        from sroml.generators import kernels

        wanted = context.needs_input_grad
        gradients = kernels.encode_backward(*_arrays(*context.saved_tensors, d_end), wanted[1])
        return tuple(torch.from_numpy(d) if want else None for d, want in zip(gradients, wanted, strict=True))
