"""The LSTM-GAN of the sampler-robust paper."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sroml.core.errors import InputError, check_choice, check_count, check_number
from sroml.core.progress import progress_bar
from sroml.generators.fitted import Prepared
from sroml.generators.gan_training import GANSettings, TrainingRun, train_compiled, train_in_torch
from sroml.generators.generator import Tensors
from sroml.generators.lstm import LSTMGenerator, Shape
from sroml.generators.rollout import RowDistribution


class LSTMGAN(LSTMGenerator):
    """A conditional LSTM generator, trained against an LSTM critic as a least-squares GAN.

    The defaults are the paper's, except that the head is linear and the outcomes are modelled as they
    come, standardised on all training rows. `LSTMGAN.paper()` has every published setting.

    Args:
        window: How many past rows it reads.
        hidden_dim: The size of both LSTMs.
        noise_dim: The size of `z`. With fewer than there are outcomes, some mixes of them have no risk.
        head: "linear", or the paper's "relu", which cannot generate an outcome below its mean.
        epochs: Passes over the training windows.
        batch_size: Windows in each update.
        generator_rate: RMSprop's learning rate for the generator.
        critic_rate: The same for the critic.
        log_clip: If given, it models log returns clipped to plus or minus this. Draws are simple returns.
        scaling_rows: If given, only this many first rows give the mean and spread that standardise.
        kind, nonnegative: As for `Gaussian`.
    """

    noise_dim: int = 8
    head: str = "linear"
    epochs: int = 2000
    batch_size: int = 40
    generator_rate: float = 5e-5
    critic_rate: float = 3e-5
    log_clip: float | None = None
    scaling_rows: int | None = None

    @classmethod
    def paper(cls, **changes: Any) -> Self:
        """Every published setting: the ReLU head, log returns clipped at 0.1, and scaling by 100 rows.

        It fails the validity screen, unless `head="linear"` is among the changes.
        """
        published: dict[str, Any] = {"head": "relu", "log_clip": 0.1, "scaling_rows": 100}
        return cls(**published | changes)

    def _check(self) -> None:
        super()._check()
        check_choice(self.head, "LSTMGAN's head", ("linear", "relu"))
        check_count(self.noise_dim, "LSTMGAN's noise_dim", most=5_000)
        for name in ("epochs", "batch_size"):
            check_count(getattr(self, name), f"LSTMGAN's {name}")
        for name in ("generator_rate", "critic_rate"):
            check_number(getattr(self, name), f"LSTMGAN's {name}", least=0, most=1, strict=True)
        if self.log_clip is not None:
            check_number(self.log_clip, "LSTMGAN's log_clip", least=0, strict=True)
        if self.scaling_rows is not None:
            check_count(self.scaling_rows, "LSTMGAN's scaling_rows", least=2)

    def fit_many(
        self,
        outcomes: Any,
        covariates: Any = None,
        *,
        seeds: Sequence[int],
        kind: Any = None,
        progress: bool = True,
    ) -> list[Self]:
        """One model for each seed, trained as a batch. Each is what `fit` gives for that seed.

        `outcomes` is one table for all seeds, or a list with a table for each, and so is `covariates`.
        """
        if not pd.api.types.is_list_like(seeds) or not len(seeds := list(seeds)):
            raise InputError(f"seeds must list at least one seed, as in range(20), not {seeds!r}.")
        tables, givens = _for_each(outcomes, "outcomes", seeds), _for_each(covariates, "covariates", seeds)
        prepared = [self._prepare(*run, kind) for run in zip(tables, givens, seeds, strict=True)]
        models = self._train(prepared, seeds, progress)
        return [
            model._screened(given, f" with seed {seed}")
            for model, given, seed in zip(models, givens, seeds, strict=True)
        ]

    def _estimate(self, data: Prepared, seed: int, progress: bool) -> Self:
        return self._train([(self, data)], [seed], progress)[0]

    def _train(
        self, prepared: list[tuple[Self, Prepared]], seeds: Sequence[int], progress: bool
    ) -> list[Self]:
        runs = [model._run_for(data, seed) for (model, data), seed in zip(prepared, seeds, strict=True)]
        with progress_bar("Training LSTMGAN", self.epochs * len(runs), show=progress, unit="epoch") as bar:
            if self._device.type == "cpu":
                train_compiled(runs, self.epochs, self._settings, bar.update)
            else:
                train_in_torch(runs, self.epochs, self._settings, bar.update, self._device)
        return [model._result_of(run, data) for (model, data), run in zip(prepared, runs, strict=True)]

    def _run_for(self, data: Prepared, seed: int) -> TrainingRun:
        outcomes = data.inputs.shape[1]
        shape = Shape(outcomes, self.hidden_dim, self.noise_dim, outcomes)
        magnified = data._replace(targets=data.targets / _unexplained_spread(data))
        return TrainingRun(self._in_label_order(magnified), shape, self.window, seed)

    def _result_of(self, run: TrainingRun, data: Prepared) -> Self:
        network = torch.tensor(run.networks[0])
        run.shape.split(network)[1].mul_(torch.from_numpy(_unexplained_spread(data)[self._label_order]))
        return self._trained(run.shape, network)

    @property
    def _settings(self) -> GANSettings:
        rates = float(self.generator_rate), float(self.critic_rate)
        return GANSettings(int(self.window), int(self.batch_size), self.head == "relu", rates)

    def _training_table(self, outcomes: Any) -> pd.DataFrame:
        table = super()._training_table(outcomes)
        if self.log_clip is not None and (table.min().min() < -1 or table.abs().median().max() > 1):
            raise InputError(
                f"LSTMGAN with log_clip needs simple returns as fractions, but the outcomes run from "
                f"{table.min().min():g} to {table.max().max():g}. Convert them, or use LSTMGAN()."
            )
        return table

    def _scaling_rows(self, values: np.ndarray) -> np.ndarray:
        return values[: self.scaling_rows]

    def _modelled(self, outcomes: Tensor) -> Tensor:
        if self.log_clip is None:
            return outcomes
        return outcomes.clamp(np.expm1(-self.log_clip), np.expm1(self.log_clip)).log1p()

    def _natural(self, modelled: Tensor) -> Tensor:
        return modelled if self.log_clip is None else modelled.expm1()

    @property
    def _affine(self) -> bool:
        return super()._affine and self.head == "linear" and self.log_clip is None

    def _next_row(self, parameters: Tensors, state: Any, gains: Tensor | None) -> RowDistribution:
        row = super()._next_row(parameters, state, gains)
        return row._replace(floor=self.constants["centre"]) if self.head == "relu" else row


def _unexplained_spread(data: Prepared) -> np.ndarray:
    """The share of each outcome's spread that the covariates leave. The critic cannot see a small one."""
    return ((data.targets.std(0) + 1e-9) / (data.inputs.std(0) + 1e-9)).astype(np.float32)


def _for_each(tables: Any, name: str, seeds: Sequence[int]) -> Sequence[Any]:
    if not isinstance(tables, list | tuple):
        return [tables] * len(seeds)
    if len(tables) != len(seeds):
        raise InputError(
            f"{name} lists {len(tables)} tables for {len(seeds)} seeds. Give one each, or one in all."
        )
    return tables
