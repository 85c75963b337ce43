"""The LSTM generator trained on the energy score."""

import itertools
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sroml.core.errors import check_count, check_number
from sroml.core.progress import progress_bar
from sroml.core.seeds import numpy_stream
from sroml.generators.encoder import encode
from sroml.generators.fitted import Prepared
from sroml.generators.lstm import LSTMGenerator, Shape
from sroml.generators.moments import covariance_root
from sroml.generators.scores import energy_scores

_BATCH_SIZE = 128
_TRAINING_DRAWS = 8
_VALIDATION_DRAWS = 32


class EnergyLSTM(LSTMGenerator):
    """The network of `LSTMGAN` with a linear head, trained on the energy score and with no critic.

    Training starts from the `Gaussian` fit. The last rows are held out to find how many epochs improve on
    it, and the network is then trained that long on all rows.

    Args:
        window: How many past rows it reads.
        hidden_dim: The size of the LSTM.
        noise_dim: The size of `z`; by default the number of outcomes, so that every mix of them has risk.
        epochs: The most passes over the training windows.
        patience: How many epochs without a better held-out score end the search.
        validation: The share of rows held out.
        learning_rate: Adam's, on standardised outcomes.
        kind, nonnegative: As for `Gaussian`.
    """

    noise_dim: int | None = None
    epochs: int = 300
    patience: int = 20
    validation: float = 0.2
    learning_rate: float = 5e-3

    def _check(self) -> None:
        super()._check()
        if self.noise_dim is not None:
            check_count(self.noise_dim, "EnergyLSTM's noise_dim", most=5_000)
        for name in ("epochs", "patience"):
            check_count(getattr(self, name), f"EnergyLSTM's {name}")
        check_number(self.validation, "EnergyLSTM's validation", least=0, most=0.9, strict=True)
        check_number(self.learning_rate, "EnergyLSTM's learning_rate", least=0, most=1, strict=True)

    def _estimate(self, data: Prepared, seed: int, progress: bool) -> Self:
        inputs, targets = (torch.from_numpy(part).to(self._device) for part in self._in_label_order(data))
        windows, targets = inputs.unfold(0, self.window, 1).mT[:-1], targets[self.window :]
        outcomes = inputs.shape[1]
        shape = Shape(outcomes, self.hidden_dim, self.noise_dim or outcomes, outcomes)
        with progress_bar("Training EnergyLSTM", show=progress, unit="epoch") as bar:
            epochs = self._best_epochs(shape, windows, targets, seed, bar)
            for network in itertools.islice(self._epochs(shape, windows, targets, seed), epochs + 1):  # noqa: B007
                bar.update()
        return self._trained(shape, network)

    def _best_epochs(self, shape: Shape, windows: Tensor, targets: Tensor, seed: int, bar: Any) -> int:
        kept = len(targets) - max(round(self.validation * len(targets)), 1)
        noise = _noise(numpy_stream(seed, "validation"), _VALIDATION_DRAWS, targets[kept:], shape)
        best, lowest = 0, np.inf
        for epoch, network in enumerate(self._epochs(shape, windows[:kept], targets[:kept], seed)):
            score = float(_score(shape, network.detach(), windows[kept:], targets[kept:], noise))
            best, lowest = (epoch, score) if score < lowest else (best, lowest)
            bar.update()
            if epoch >= min(self.epochs, best + self.patience):
                break
        return best

    def _epochs(self, shape: Shape, windows: Tensor, targets: Tensor, seed: int) -> Iterator[Tensor]:
        """The network at the start, and after each epoch."""
        stream = numpy_stream(seed, "energy")
        network = _gaussian_start(shape, targets.cpu().double().numpy(), stream).to(targets)
        rates = _relative_rates(shape).to(targets)
        change = torch.zeros_like(network, requires_grad=True)
        optimiser = torch.optim.Adam([change], self.learning_rate)
        while True:
            yield network + rates * change
            for rows in torch.from_numpy(stream.permutation(len(targets))).split(_BATCH_SIZE):
                noise = _noise(stream, _TRAINING_DRAWS, targets[rows], shape)
                optimiser.zero_grad()
                with torch.enable_grad():
                    _score(shape, network + rates * change, windows[rows], targets[rows], noise).backward()
                optimiser.step()


def _gaussian_start(shape: Shape, targets: np.ndarray, stream: np.random.Generator) -> Tensor:
    """A network whose head ignores the window and gives the targets' mean and covariance."""
    network = torch.from_numpy(shape.initial(stream))
    root = covariance_root(targets)
    if shape.noise < shape.outcomes:
        root = root @ np.linalg.svd(root).Vh[: shape.noise].T
    head = shape.split(network)[1].zero_().T
    head[:, shape.hidden : shape.hidden + root.shape[1]] = torch.from_numpy(root)
    head[:, -1] = torch.from_numpy(targets.mean(0))
    return network


def _relative_rates(shape: Shape) -> Tensor:
    """The score says little about correlations, so the noise's weights learn slowly, lest they wander."""
    rates = torch.ones(shape.size)
    shape.split(rates)[1][shape.hidden : -1] = 1 / max(shape.noise, 4)
    return rates


def _noise(stream: np.random.Generator, draws: int, targets: Tensor, shape: Shape) -> Tensor:
    values = stream.standard_normal((draws, 1, len(targets), shape.noise), np.float32)
    return torch.from_numpy(values).to(targets)


def _score(shape: Shape, network: Tensor, windows: Tensor, targets: Tensor, noise: Tensor) -> Tensor:
    weights, head = shape.split(network[None])
    draws = shape.output(head, encode(weights, windows[None]), noise)
    return energy_scores(draws[:, 0].transpose(0, 1), targets, partners=1).mean()
