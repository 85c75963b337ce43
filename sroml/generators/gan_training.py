"""Least-squares GAN training (Algorithm 3 of the sampler-robust paper), for many runs at once."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sroml.core.seeds import numpy_stream
from sroml.generators.encoder import encode, with_ones
from sroml.generators.fitted import Prepared
from sroml.generators.lstm import Shape

_WINDOWS_AT_ONCE = 20_000  # between which Ctrl-C is heard and progress shown


class GANSettings(NamedTuple):
    window: int
    batch_size: int
    relu: bool
    rates: tuple[float, float]  # the generator's and the critic's


class TrainingRun:
    """One generator and its critic in training, with random numbers of their own."""

    def __init__(self, data: Prepared, shape: Shape, window: int, seed: int) -> None:
        self.data, self.shape, self.critic_shape = data, shape, shape._replace(noise=0, outputs=1)
        self.windows = len(data.inputs) - window
        weights, self._orders, self._noise = numpy_stream(seed, "gan").spawn(3)
        self.networks = shape.initial(weights), self.critic_shape.initial(weights)

    def draw(self, epochs: int) -> tuple[np.ndarray, np.ndarray]:
        """The order of the windows in the next epochs, and a z for each."""
        orders = self._orders.permuted(np.tile(np.arange(self.windows), (epochs, 1)), axis=1)
        return orders, self._noise.standard_normal((*orders.shape, self.shape.noise), np.float32)


def train_compiled(
    runs: Sequence[TrainingRun], epochs: int, settings: GANSettings, report: Callable[[int], object]
) -> None:
    """On a CPU: each run in compiled code, on as many threads as torch is set to use.

    On one thread it is about twenty times as fast as `train_in_torch` for one run, and four times for twenty.
    """
    from sroml.generators.gan_kernel import train_batches

    window, batch_size, relu, rates = settings
    states = {run: tuple(np.pad(network[None], [(0, 2), (0, 0)]) for network in run.networks) for run in runs}

    def advance(run: TrainingRun, count: int) -> int:
        orders, noise = run.draw(count)
        series = tuple(with_ones(torch.from_numpy(part), 2).numpy() for part in run.data)
        noise = with_ones(torch.from_numpy(noise).flatten(0, 1), 1).numpy()
        firsts = np.arange(count)[:, None] * run.windows + np.arange(0, run.windows, batch_size)
        batches = orders.ravel(), noise, np.append(firsts, orders.size)
        lanes, hidden, width = min(batch_size, run.windows), run.shape.hidden, series[0].shape[1]
        shapes = (window + 2, lanes, width), (2 * window + 5, 7, lanes, hidden), (4 * hidden, hidden + width)
        room = tuple(np.empty(shape, np.float32) for shape in shapes)
        train_batches(states[run], series, batches, room, window, relu, rates)
        run.networks = states[run][0][0], states[run][1][0]
        return count

    stride = max(_WINDOWS_AT_ONCE // max(run.windows for run in runs), 1)
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        for done in range(0, epochs, stride):
            for count in threads.map(advance, runs, [min(stride, epochs - done)] * len(runs)):
                report(count)


def train_in_torch(
    runs: Sequence[TrainingRun],
    epochs: int,
    settings: GANSettings,
    report: Callable[[int], object],
    device: torch.device,
) -> None:
    """On other devices: the runs of each shape as one batch of tensors."""
    for size in dict.fromkeys(run.data.inputs.shape for run in runs):
        batch = _Batch([run for run in runs if run.data.inputs.shape == size], settings, device)
        for _ in range(epochs):
            batch.train_epoch()
            report(len(batch.runs))
        batch.hand_back()


class _Batch:
    def __init__(self, runs: Sequence[TrainingRun], settings: GANSettings, device: torch.device) -> None:
        self.runs, self.settings, self.device = runs, settings, device
        inputs, targets = self._stacked([run.data for run in runs])
        self.windows, self.targets = inputs.unfold(1, settings.window, 1).mT, targets[:, settings.window :]
        self.generator, self.critic = (
            part.requires_grad_() for part in self._stacked([r.networks for r in runs])
        )
        self.generator_steps = torch.optim.RMSprop([self.generator], settings.rates[0])
        self.critic_steps = torch.optim.RMSprop([self.critic], settings.rates[1])

    def _stacked(self, by_run: Sequence[Sequence[np.ndarray]]) -> list[Tensor]:
        return [torch.from_numpy(np.stack(parts)).to(self.device) for parts in zip(*by_run, strict=True)]

    def train_epoch(self) -> None:
        orders, noise = (part[:, 0] for part in self._stacked([run.draw(1) for run in self.runs]))
        own = torch.arange(len(self.runs), device=self.device)[:, None]
        batch_size = self.settings.batch_size
        for starts, z in zip(orders.split(batch_size, 1), noise.split(batch_size, 1), strict=True):
            self._train_batch(self.windows[own, starts], self.targets[own, starts], z)

    @torch.enable_grad()
    def _train_batch(self, windows: Tensor, real: Tensor, z: Tensor) -> None:
        shape = self.runs[0].shape
        weights, head = shape.split(self.generator)
        fake = shape.output(head, encode(weights, windows), z)
        fake = fake.relu() if self.settings.relu else fake
        self._descend(self.critic_steps, self._error(self.critic, windows, {1: real, 0: fake.detach()}))
        self._descend(self.generator_steps, self._error(self.critic.detach(), windows, {1: fake}))

    def _error(self, critic: Tensor, windows: Tensor, rows_by_target: dict[int, Tensor]) -> Tensor:
        shape = self.runs[0].critic_shape
        weights, head = shape.split(critic)
        state = encode(weights, windows)
        errors = [
            shape.output(head, encode(weights, row.unsqueeze(2), state), row[..., :0]) - target
            for target, row in rows_by_target.items()
        ]
        return torch.cat(errors).square().mean(1).sum() / 2

    @staticmethod
    def _descend(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    def hand_back(self) -> None:
        for row, run in enumerate(self.runs):
            run.networks = self.generator[row].detach().cpu().numpy(), self.critic[row].detach().cpu().numpy()
