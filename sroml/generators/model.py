"""`GenerativeModel`: a user's own torch module as a generator."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from sroml.core.errors import InputError, check_count, check_kind
from sroml.core.kinds import kinds_by_label
from sroml.core.labels import as_array, as_history, as_table, check_return_size, check_unique
from sroml.core.timeline import following_labels, is_dated, oldest_first
from sroml.decisions.outcomes import Latent
from sroml.generators.generator import Generator, Tensors, as_device, batch_of_one
from sroml.generators.modules import ModuleRunner, copied, initialised

_TYPICAL_DRAWS = 64
_MEAN_DRAWS = 2048  # measure what cutting amounts off at zero adds to their mean


class GenerativeModel(Generator):
    """A generator of outcomes, made from any torch module `module(z, x)`.

    `z` is (draws, latent_dim) standard normal, `x` is one context or None, and the result is
    (draws, outcomes). The module is copied, in eval mode and float64. Its parameters are those that
    require gradients; frozen ones never move.

    Args:
        module: The torch module.
        latent_dim: The number of columns of `z`.
        outcomes: Labels for the columns of the result.
        context: A function from the history table to `x`. Without one, the context given is `x` itself.
        kind: What the outcomes are: "returns", "amounts" or "values", or a dict by outcome.
    """

    module: nn.Module
    latent_dim: int
    outcomes: Any = None
    context: Callable[[pd.DataFrame], Any] | None = None

    def _check(self) -> None:
        super()._check()
        check_kind(self.module, "GenerativeModel's module", nn.Module, "a torch module with forward(z, x)")
        if isinstance(self.module, torch.jit.ScriptModule):
            raise InputError("GenerativeModel's module is scripted, which hides it; pass the plain module.")
        if self.context is not None and not callable(self.context):
            raise InputError(
                f"GenerativeModel's context must be a function from the history table to x, not a "
                f"{type(self.context).__name__}. Pass the data itself to solve or sample."
            )
        self._set(latent_dim=check_count(self.latent_dim, "GenerativeModel's latent_dim"))
        self._set(module=initialised(copied(self.module).double().eval(), self.latent_dim))
        if self.outcomes is not None:
            labels = _as_labels(self.outcomes)
            self._set(outcomes=labels, kinds=kinds_by_label(self.kind, labels))

    @property
    def labels(self) -> pd.Index | None:
        return self.outcomes

    @property
    def reads_history(self) -> bool:
        return self.context is not None

    def to(self, device: str | torch.device) -> Self:
        return self._with(module=copied(self.module).to(as_device(device)))

    @cached_property
    def _device(self) -> torch.device:
        return next((values.device for values in self.module.state_dict().values()), torch.device("cpu"))

    def _parameters(self) -> Tensors:
        return {name: values for name, values in self.module.named_parameters() if values.requires_grad}

    def _holding(self, parameters: Tensors) -> Self:
        module = copied(self.module)
        for name, values in parameters.items():
            module.get_parameter(name).data = values
        return self._with(module=module)

    def _context(self, context: Any, covariates: Any, horizon: int) -> Tensor | None:
        if covariates is not None:
            raise InputError(
                "A wrapped module takes no covariates. Put them in its x, or use a built-in generator."
            )
        if self.context is not None:
            context = self.context(self._in_order(self._needed(context)))
        return None if context is None else _as_x(self._in_order(context)).to(self._device)

    def _rows(self, theta: Tensor, latent: Latent, x: Tensor | None, horizon: int) -> Iterator[Tensor]:
        parameters = self._split(theta)

        def run(z: Tensor) -> Tensor:
            return self._run(parameters, z, x, len(theta))

        rows = map(run, latent.values.split(self.latent_dim, 1))
        if "amounts" not in (self.kind.values() if isinstance(self.kind, dict) else [self.kind]):
            return rows
        # Its distribution is not known, so it is cut off at zero and scaled back to its mean.
        reference = run(self._reference_noise)
        amounts = torch.as_tensor(self.kinds_of(self._labels(reference.shape[-1])) == "amounts").to(
            theta.device
        )
        mean, raised = reference.mean(1, keepdim=True), reference.relu().mean(1, keepdim=True)
        scale = (mean / raised.where(raised > 0, 1)).relu()
        return (torch.where(amounts, scale * row.relu(), row) for row in rows)

    def _path(self, history: Any, covariates: Any, z: Tensor) -> tuple[pd.Index, Iterable[Tensor]]:
        index = pd.RangeIndex(len(z))
        if self.reads_history:
            history = as_history(self._needed(history), "The history", self.labels)
            index = following_labels(history.index, len(z))

        def rows(history: Any) -> Iterator[Tensor]:
            for step in range(len(z)):
                x = batch_of_one(self._context(history, covariates, 1))
                row = self.generate(self.theta[None], Latent(z[step, None]), x).values[0]
                yield row[0]
                if self.reads_history:
                    added = pd.DataFrame(row.cpu().numpy(), index[step : step + 1], history.columns)
                    history = pd.concat([history, added])

        return index, rows(history)

    @torch.no_grad()
    def _typical_rows(self, x: Tensor | None) -> np.ndarray:
        z = self.noise(_TYPICAL_DRAWS, independent=True).values
        return self._run(self._split(self.theta[None]), z, x, 1)[0].cpu().numpy()

    def check_kinds(self, x: Tensor | None, horizon: int, compound: bool | None = None) -> None:
        super().check_kinds(x, horizon, compound)
        if (self.kind is not None or self.kinds) and "_has_fitting_units" not in vars(self):
            rows = self._typical_rows(x)
            returns = self.kinds_of(self._labels(rows.shape[1])) == "returns"
            check_return_size(rows[:, returns], "The module's output, which is declared to be returns,")
            self._set(_has_fitting_units=True)  # they are the same in every context

    @cached_property
    def _reference_noise(self) -> Tensor:
        return self.noise(_MEAN_DRAWS, purpose="mean").values

    @cached_property
    def _runner(self) -> ModuleRunner:
        return ModuleRunner(self.module)

    def _run(self, parameters: Tensors, z: Tensor, x: Tensor | None, rows: int) -> Tensor:
        values = self._runner(parameters, z, x, rows)
        if self.labels is not None and values.shape[-1] != len(self.labels):
            raise InputError(
                f"The module {type(self.module).__name__} returned {values.shape[-1]} outcomes, but "
                f"outcomes= has {len(self.labels)} labels. Give one label for each column."
            )
        return values

    def _needed(self, history: Any) -> Any:
        if history is None:
            raise InputError("This model's context function needs a history table; pass one.")
        return history

    def _in_order(self, table: Any) -> Any:
        """A table oldest first and, if it holds just the outcomes, with its columns in their order."""
        if not isinstance(table, pd.DataFrame):
            return table
        if is_dated(table.index):
            check_unique(table.index, "the dates of the context")
        table, labels = oldest_first(table), self.labels
        if labels is None or table.columns.equals(labels) or set(table.columns) != set(labels):
            return table
        return table[labels]


def _as_labels(outcomes: Any) -> pd.Index:
    if not pd.api.types.is_list_like(outcomes) or isinstance(outcomes, pd.DataFrame):
        raise InputError(
            f"GenerativeModel's outcomes must be a list of labels, not a {type(outcomes).__name__}."
        )
    labels = pd.Index(outcomes)
    check_unique(labels, "GenerativeModel's outcomes")
    return labels


def _as_x(context: Any) -> Tensor:
    """A float64 tensor. One of integers is kept, since a module may look things up by it."""
    if isinstance(context, Tensor) and not context.is_floating_point():
        return context.clone()
    if isinstance(context, pd.DataFrame):
        context = as_table(context, "The context")
    x = torch.from_numpy(as_array(context, "The context"))
    if not x.isfinite().all():
        raise InputError("The context has NaN or infinity. Drop or fill those values.")
    return x
