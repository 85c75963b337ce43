"""A ReLU network with the firms frozen, so that its first layer is affine in the macro state."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sroml.core.threads import in_lanes

_CACHED_VALUES = 120_000  # states go through in chunks whose first layer fits the processor's cache


class FrozenNetwork:
    """Standardised states (batch, k) to forecasts (batch, n), with gradients.

    Values are laid out as (states, units, firms). Since relu(x + b) = max(x, −b) + b, each bias is carried
    into the next layer, and an activation takes one pass.
    """

    def __init__(self, ranks: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor]) -> None:
        firms, (first, *self.weights) = ranks.numpy().T, (weight.numpy() for weight in weights)
        own, joint = first[:, : len(firms)], first[:, len(firms) :].reshape(len(first), len(firms), -1)
        constant = own @ firms + biases[0].numpy()[:, None]
        self.first = np.hstack([constant[:, None], joint.swapaxes(1, 2) @ firms])  # (units, 1 + k, firms)
        self.floors, carried = [], np.zeros(len(first))
        for weight, bias in zip(self.weights, biases[1:], strict=True):
            self.floors.append(np.repeat(-carried[:, None], len(ranks), axis=1))
            carried = weight @ carried + bias.numpy()
        self.bias = carried

    def __call__(self, states: Tensor) -> Tensor:
        if states.requires_grad and torch.is_grad_enabled():
            return _Differentiable.apply(states, self)
        return torch.from_numpy(self.forward(states.detach().numpy()))

    def forward(self, states: np.ndarray) -> np.ndarray:
        forecasts = np.empty((len(states), self.first.shape[2]))

        def evaluate(lane: int, share: slice) -> None:
            for rows, values in _first_layer(states[share], self.first):
                for weight, floor in zip(self.weights, self.floors, strict=True):
                    values = weight @ np.maximum(values, floor, out=values)
                forecasts[share][rows] = values[:, 0] + self.bias

        in_lanes(evaluate, *forecasts.shape)
        return forecasts

    def backward(self, states: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """From gradients in the forecasts to gradients in the states.

        Only firms that are held have a gradient, so those few are run again and nothing is stored.
        """
        held, result = np.flatnonzero(gradients.any(0)), np.zeros(states.shape)
        if not len(held):
            return result
        first, gradients, *floors = (x.take(held, axis=-1) for x in (self.first, gradients, *self.floors))
        for rows, values in _first_layer(states, first):
            active = [values > floors[0]]
            for weight, below, above in zip(self.weights, floors, floors[1:], strict=False):
                values = weight @ np.maximum(values, below, out=values)
                active.append(values > above)
            values = self.weights[-1].T * gradients[rows, None] * active.pop()
            for weight in self.weights[-2::-1]:
                values = weight.T @ values
                values *= active.pop()
            result[rows] = (values.swapaxes(0, 1) @ first[:, 1:].swapaxes(1, 2)).sum(0)
        return result


def _first_layer(states: np.ndarray, first: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    states = np.hstack([np.ones((len(states), 1)), states])
    size = max(1, _CACHED_VALUES // first[:, 0].size)
    for start in range(0, len(states), size):
        rows = slice(start, start + size)
        yield rows, (states[rows] @ first).swapaxes(0, 1)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, states: Tensor, network: FrozenNetwork) -> Tensor:
        context.network = network
        context.save_for_backward(states)
        return torch.from_numpy(network.forward(states.detach().numpy()))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradients: Tensor) -> tuple[Tensor, None]:
        states = context.saved_tensors[0].detach().numpy()
        return torch.from_numpy(context.network.backward(states, gradients.numpy())), None
