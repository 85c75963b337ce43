"""A ReLU network with the firms frozen, so that its first layer is affine in the macro state."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

_CACHED_VALUES = 50_000  # states go through in chunks whose first layer fits the processor's cache


class FrozenNetwork:
    """Standardised states (batch, k) to forecasts (batch, n), with gradients.

    Values are laid out as (states, units, firms). Since relu(x + b) = max(x, −b) + b, each bias is carried
    into the next layer and an activation takes one pass. The gradient needs only which units were on.
    """

    def __init__(self, ranks: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor]) -> None:
        firms, (first, *self.weights) = ranks.numpy().T, (weight.numpy() for weight in weights)
        own, joint = first[:, : len(firms)], first[:, len(firms) :].reshape(len(first), len(firms), -1)
        self.slopes = joint.transpose(0, 2, 1) @ firms  # (units, k, firms)
        self.first = np.concatenate(
            [(own @ firms + biases[0].numpy()[:, None])[:, None], self.slopes], axis=1
        )
        self.floors, carried = [], np.zeros(len(first))
        for weight, bias in zip(self.weights, biases[1:], strict=True):
            self.floors.append(np.repeat(-carried[:, None], len(ranks), axis=1))
            carried = weight @ carried + bias.numpy()
        self.bias = carried
        self.chunk = max(1, _CACHED_VALUES // self.floors[0].size)

    def __call__(self, states: Tensor) -> Tensor:
        if states.requires_grad and torch.is_grad_enabled():
            return _Differentiable.apply(states, self)
        return torch.from_numpy(self.forward(states.detach().numpy()))

    def forward(self, states: np.ndarray, switches: list[np.ndarray] | None = None) -> np.ndarray:
        """The forecasts. Each chunk's active units, layer by layer, are appended to `switches`."""
        states = np.hstack([np.ones((len(states), 1)), states])
        forecasts = np.empty((len(states), self.first.shape[2]))
        for start in range(0, len(states), self.chunk):
            values = (states[start : start + self.chunk] @ self.first).swapaxes(0, 1)
            for weight, floor in zip(self.weights, self.floors, strict=True):
                if switches is not None:
                    switches.append(values > floor)
                values = weight @ np.maximum(values, floor, out=values)
            forecasts[start : start + self.chunk] = values[:, 0]
        return forecasts + self.bias

    def backward(self, gradients: np.ndarray, switches: list[np.ndarray]) -> np.ndarray:
        """From gradients in the forecasts to gradients in the states."""
        result, active = np.empty((len(gradients), self.slopes.shape[1])), reversed(switches)
        for start in reversed(range(0, len(gradients), self.chunk)):
            values = self.weights[-1].T * gradients[start : start + self.chunk, None] * next(active)
            for weight in self.weights[-2::-1]:
                values = weight.T @ values
                values *= next(active)
            result[start : start + self.chunk] = (values.swapaxes(0, 1) @ self.slopes.swapaxes(1, 2)).sum(0)
        return result


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, states: Tensor, network: FrozenNetwork) -> Tensor:
        context.network, context.switches = network, []
        return torch.from_numpy(network.forward(states.detach().numpy(), context.switches))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradients: Tensor) -> tuple[Tensor, None]:
        return torch.from_numpy(context.network.backward(gradients.numpy(), context.switches)), None
