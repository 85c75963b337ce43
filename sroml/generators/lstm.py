"""The conditional LSTM generator, which `LSTMGAN` and `EnergyLSTM` train in different ways."""

from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from sroml.core.errors import check_count
from sroml.generators.encoder import encode
from sroml.generators.fitted import FittedModel, Prepared
from sroml.generators.generator import Tensors
from sroml.generators.rollout import RowDistribution

_LSTM = ("lstm.weight_hh", "lstm.weight_ih", "lstm.bias_ih", "lstm.bias_hh")


class Shape(NamedTuple):
    """A network in training is a flat vector: the LSTM's weights, then a head on [hidden; noise; 1]."""

    outcomes: int
    hidden: int
    noise: int
    outputs: int

    @property
    def size(self) -> int:
        return (self.hidden + self.outcomes + 2) * 4 * self.hidden + (
            self.hidden + self.noise + 1
        ) * self.outputs

    def split(self, network: Tensor) -> tuple[Tensor, Tensor]:
        """(..., H + n + 2, 4H) and (..., H + noise + 1, outputs)"""
        size = (self.hidden + self.outcomes + 2) * 4 * self.hidden
        lstm, head = network[..., :size], network[..., size:]
        return lstm.unflatten(-1, (-1, 4 * self.hidden)), head.unflatten(-1, (-1, self.outputs))

    def initial(self, stream: np.random.Generator) -> np.ndarray:
        """Xavier normal weights and zero biases."""

        def xavier(inputs: int, outputs: int) -> np.ndarray:
            return stream.normal(0, (2 / (inputs + outputs)) ** 0.5, inputs * outputs)

        gates = 4 * self.hidden
        lstm = xavier(self.hidden, gates), xavier(self.outcomes, gates), np.zeros(2 * gates)
        head = xavier(self.hidden + self.noise, self.outputs), np.zeros(self.outputs)
        return np.concatenate([*lstm, *head], dtype=np.float32)

    def output(self, head: Tensor, state: Tensor, noise: Tensor) -> Tensor:
        """The head's value for states (B, M, 2H) and noise (..., B, M, k)."""
        reading, loading, bias = head.split([self.hidden, self.noise, 1], -2)
        return state[..., : self.hidden] @ reading + bias + noise @ loading


class _Window(NamedTuple):
    """In a rollout, the window's older rows are still the history's, so all draws share their encoding."""

    shared: Tensor  # (B, 1, rows, n)
    drawn: tuple[Tensor, ...]  # each (B, N, n)


class LSTMGenerator(FittedModel):
    """An LSTM reads the last `window` rows, and a linear head maps its state and the noise to the next.

    Parameters have the names and shapes of `torch.nn.LSTMCell` and `torch.nn.Linear`, on standardised rows.
    """

    window: int = 10
    hidden_dim: int = 8

    def _check(self) -> None:
        super()._check()
        check_count(self.window, f"{self._name}'s window", most=1_000)
        check_count(self.hidden_dim, f"{self._name}'s hidden_dim", most=1_024)

    @property
    def _memory(self) -> int:
        return self.window

    @property
    def _least_history(self) -> int:
        return self.window

    @property
    def _least_training(self) -> int:
        return self.window + 20

    def _in_label_order(self, data: Prepared) -> Prepared:
        return Prepared(*(np.ascontiguousarray(part[:, self._label_order], np.float32) for part in data))

    def _trained(self, shape: Shape, network: Tensor) -> Self:
        """The model with a network that was trained on outcomes in label order."""
        lstm, head = (part.T for part in shape.split(network.detach().cpu()))
        own_order = np.argsort(self._label_order)
        recurrent, driving, *biases = lstm.split([shape.hidden, shape.outcomes, 1, 1], 1)
        parameters = {
            "lstm.weight_ih": driving[:, own_order],
            "lstm.weight_hh": recurrent,
            "lstm.bias_ih": biases[0][:, 0],
            "lstm.bias_hh": biases[1][:, 0],
            "head.weight": head[own_order, :-1],
            "head.bias": head[own_order, -1],
        }
        return self._learned(shape.noise, parameters, {})

    def _state(self, recent: np.ndarray) -> np.ndarray:
        return recent.ravel()

    def _window(self, state: Any) -> _Window:
        return state if isinstance(state, _Window) else _Window(state.unflatten(2, (self.window, -1)), ())

    def _advance(self, state: Any, row: Tensor) -> _Window:
        shared, drawn = self._window(state)
        return _Window(shared[:, :, 1:], (*drawn, row)[-self.window :])

    def _next_row(self, parameters: Tensors, state: Any, gains: Tensor | None) -> RowDistribution:
        shared, drawn = self._window(state)
        parts = [parameters[name].view(len(shared), 4 * self.hidden_dim, -1).mT for name in _LSTM]
        weights = torch.cat(parts, 1)
        encoded = encode(weights, shared) if shared.shape[2] else None
        if drawn or encoded is None:
            encoded = encode(weights, torch.stack(drawn, 2), encoded)
        reading, loading = parameters["head.weight"].split([self.hidden_dim, self.latent_dim], 2)
        shift = torch.baddbmm(
            parameters["head.bias"].unsqueeze(1), encoded[..., : self.hidden_dim], reading.mT
        )
        scale = self.constants["spread"].view(1, 1, -1) if gains is None else self.constants["spread"] * gains
        return RowDistribution(self.constants["centre"].addcmul(scale, shift), scale, loading)
