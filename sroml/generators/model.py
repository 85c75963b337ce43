"""`GenerativeModel`: what the solver knows of any generator, and the wrapper for a user's own module."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import field
from functools import cached_property, reduce
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from sroml.core.declaration import Declaration
from sroml.core.errors import InputError, check_count, check_kind
from sroml.core.labels import (
    as_array,
    as_history,
    as_table,
    check_unique,
    look_like_returns,
)
from sroml.core.latent import check_size, latent_draws
from sroml.core.progress import progress_bar
from sroml.core.timeline import following_labels, is_dated, oldest_first
from sroml.decisions.outcomes import Latent, Outcomes
from sroml.generators.modules import ModuleRunner


class GenerativeModel(Declaration):
    """A generator of outcomes, made from any torch module `module(z, x)`.

    `z` is (draws, latent_dim) standard normal, `x` is one context or None, and the result is
    (draws, outcomes). The module is copied, in eval mode and float64. Its parameters are those that
    require gradients; frozen ones never move.

    Args:
        module: The torch module.
        latent_dim: The number of columns of `z`.
        outcomes: Labels for the columns of the result.
        context: A function from the history table to `x`. Without one, the context given is `x` itself.
    """

    module: nn.Module
    latent_dim: int
    outcomes: Any = None
    context: Callable[[pd.DataFrame], Any] | None = None
    training: pd.DataFrame | None = field(default=None, init=False, repr=False)

    theorem_caveat: ClassVar[str] = ""  # why it is not Lipschitz in z, if that is known

    def _check(self) -> None:
        check_kind(self.module, "GenerativeModel's module", nn.Module, "a torch module with forward(z, x)")
        if isinstance(self.module, torch.jit.ScriptModule):
            raise InputError("GenerativeModel's module is scripted, which hides it; pass the plain module.")
        if self.context is not None and not callable(self.context):
            raise InputError(
                f"GenerativeModel's context must be a function from the history table to x, not a "
                f"{type(self.context).__name__}. Pass the data itself to solve or sample."
            )
        self._set(
            module=copy.deepcopy(self.module).double().eval(),
            latent_dim=check_count(self.latent_dim, "GenerativeModel's latent_dim"),
            outcomes=None if self.outcomes is None else _as_labels(self.outcomes),
        )

    @property
    def labels(self) -> pd.Index | None:
        """The outcomes' labels, if known."""
        return self.outcomes

    @property
    def covariate_names(self) -> tuple[Any, ...]:
        """The covariates that the model was fitted with."""
        return ()

    @property
    def reads_history(self) -> bool:
        """Whether the context is a history table, and not `x` itself."""
        return self.context is not None

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """The names that `Ambiguity(parameters=...)` can choose from."""
        return tuple(self.parameter_shapes)

    @cached_property
    def parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        """Each parameter's shape, in the order of `theta`."""
        return {name: tuple(values.shape) for name, values in self._parameters().items()}

    @property
    def theta(self) -> Tensor:
        """All parameters as one float64 vector."""
        parts = [values.detach().flatten() for values in self._parameters().values()]
        return torch.cat([torch.zeros(0, dtype=torch.float64, device=self._device), *parts])

    def with_parameters(self, theta: Any) -> Self:
        """The same model with another `theta`."""
        own, vector = self.theta, torch.from_numpy(as_array(theta, "theta"))
        if vector.shape != own.shape or not vector.isfinite().all():
            raise InputError(f"theta must be {len(own)} finite numbers; it has shape {tuple(vector.shape)}.")
        return self._holding({name: part.clone() for name, part in self._split(vector.to(own)).items()})

    def to(self, device: str | torch.device) -> Self:
        """The same model on another torch device. Training and solves then run there."""
        return self._with(module=copy.deepcopy(self.module).to(as_device(device)))

    def condition(self, context: Any = None, covariates: Any = None, horizon: int = 1) -> Tensor | None:
        """Check one date's context and covariates, and turn them into the `x` of `generate`."""
        if covariates is not None:
            raise InputError(
                "A wrapped module takes no covariates. Put them in its x, or use a built-in generator."
            )
        if self.context is not None:
            if context is None:
                raise InputError("This model's context function needs a history table; pass one.")
            context = self.context(self._in_order(context))
        return None if context is None else _as_x(self._in_order(context)).to(self._device)

    def condition_on(
        self,
        history: Any,
        states: Tensor,
        variables: pd.Index | None,
        covariates: Any = None,
        horizon: int = 1,
    ) -> Tensor:
        """`condition` for each row of `states` (B, k), whose columns are `variables`, differentiably.

        A state holds throughout the horizon. Covariates that it does not name are read from `covariates`.
        """
        raise InputError(
            f"States cannot move {self!r}, which has no covariates. "
            "Fit a built-in generator with them as covariates."
        )

    def generate(
        self, theta: Tensor, latent: Latent, x: Tensor | None, horizon: int = 1, compound: bool = True
    ) -> Outcomes:
        """Outcomes with batch shape (B,), differentiable in `theta` (B, P).

        `latent` holds (N, horizon * latent_dim) draws, and `x` (B, ...) stacks results of `condition`.
        Over a horizon, rows are compounded as returns, or else summed.
        """
        parameters = self._split(theta)
        steps = (self._run(parameters, z, x, len(theta)) for z in latent.values.split(self.latent_dim, 1))
        return Outcomes(accumulate(steps, compound and horizon > 1))

    def sample(
        self,
        context: Any = None,
        draws: int | Tensor = 1000,
        seed: int = 0,
        *,
        covariates: Any = None,
        horizon: int = 1,
        compound: bool | None = None,
    ) -> pd.DataFrame:
        """Independent draws of the row after the context, as a table of draws by outcomes.

        `draws` is a count, or a tensor of latent draws. With a `horizon`, a draw is that many rows,
        compounded if they look like returns and otherwise summed; `compound` overrides that.
        """
        theta, horizon = self.theta, check_count(horizon, "horizon")
        x = self.condition(context, covariates, horizon)
        if compound is None:
            compound = horizon > 1 and look_like_returns(
                (self.sample(context) if self.training is None else self.training).to_numpy()
            )
        z = self._independent_draws(draws, horizon * self.latent_dim, seed).to(theta.device)
        with torch.no_grad():
            outcomes = self.generate(theta[None], Latent(z), x if x is None else x[None], horizon, compound)
        return pd.DataFrame(outcomes.values[0].cpu().numpy(), columns=self.labels).rename_axis("draw")

    def simulate(
        self,
        history: Any = None,
        steps: int = 1,
        seed: int = 0,
        *,
        covariates: Any = None,
        progress: bool = True,
    ) -> pd.DataFrame:
        """One path of `steps` rows after the history, each drawn given all the rows before it."""
        theta, steps = self.theta, check_count(steps, "steps")
        z = latent_draws(steps, self.latent_dim, seed, purpose="simulate", independent=True).to(theta.device)
        if self.reads_history:
            history = self._history(history)
        index = self._future(history, covariates, steps)
        with torch.no_grad(), progress_bar("Simulating", steps, show=progress, unit="row") as bar:
            rows = []
            for row in self._path(history, covariates, z, index):
                rows.append(row)
                bar.update()
        return pd.DataFrame(torch.stack(rows).cpu().numpy(), index, self.labels)

    def _independent_draws(self, draws: Any, width: int, seed: int) -> Tensor:
        if isinstance(draws, Tensor | np.ndarray):
            return torch.tensor(as_table(draws, "draws", pd.RangeIndex(width)).to_numpy())
        count = check_count(draws, "draws")
        check_size(count * (1 if self.labels is None else len(self.labels)), f"{count:,} draws")
        return latent_draws(count, width, seed, purpose="sample", independent=True)

    def _history(self, history: Any) -> pd.DataFrame:
        if history is None:
            raise InputError("This model's context function needs a history table; pass one.")
        return as_history(history, "The history", self.labels)

    def _future(self, history: Any, covariates: Any, steps: int) -> pd.Index:
        return following_labels(history.index, steps) if self.reads_history else pd.RangeIndex(steps)

    def _path(self, history: Any, covariates: Any, z: Tensor, index: pd.Index) -> Iterable[Tensor]:
        for step in range(len(z)):
            x = self.condition(history, covariates)
            row = self.generate(self.theta[None], Latent(z[step, None]), x if x is None else x[None]).values
            yield row[0, 0]
            if self.reads_history:
                added = pd.DataFrame(row[0].cpu().numpy(), index[step : step + 1], history.columns)
                history = pd.concat([history, added])

    def _parameters(self) -> dict[str, Tensor]:
        return {name: values for name, values in self.module.named_parameters() if values.requires_grad}

    def _holding(self, parameters: dict[str, Tensor]) -> Self:
        module = copy.deepcopy(self.module)
        for name, values in parameters.items():
            module.get_parameter(name).data = values
        return self._with(module=module)

    def _split(self, theta: Tensor) -> dict[str, Tensor]:
        """Named views of (..., P)."""
        shapes = self.parameter_shapes
        parts = theta.split([torch.Size(shape).numel() for shape in shapes.values()] or [0], -1)
        return {
            name: part.reshape(theta.shape[:-1] + shape)
            for (name, shape), part in zip(shapes.items(), parts, strict=False)
        }

    @cached_property
    def _device(self) -> torch.device:
        return next((values.device for values in self.module.state_dict().values()), torch.device("cpu"))

    @cached_property
    def _runner(self) -> ModuleRunner:
        return ModuleRunner(self.module)

    def _run(self, parameters: dict[str, Tensor], z: Tensor, x: Tensor | None, rows: int) -> Tensor:
        values, name = self._runner(parameters, z, x, rows), type(self.module).__name__
        if self.labels is not None and values.shape[-1] != len(self.labels):
            raise InputError(
                f"The module {name} returned {values.shape[-1]} outcomes, but outcomes= has "
                f"{len(self.labels)} labels. Give one label for each column."
            )
        if (
            torch.is_grad_enabled()
            and not values.requires_grad
            and any(x.requires_grad for x in parameters.values())
        ):
            raise InputError(
                f"The module {name} gives no gradient in its parameters, so no worst case can be found. "
                "Take torch.no_grad and detach out of its forward."
            )
        if not values.detach().sum().isfinite():
            raise InputError(
                f"The module {name} returned NaN or infinity. It must be finite for every normal z, and for "
                "all parameters within rho of its own: lower rho, or name the parameters that may move."
            )
        return values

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


def accumulate(steps: Iterable[Tensor], compound: bool) -> Tensor:
    """The return or the total over several rows. A holding that loses everything stays lost."""
    if not compound:
        return reduce(torch.add, steps)
    return reduce(torch.mul, ((1 + step).relu_() for step in steps)) - 1


def as_device(device: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise InputError(f"The device {device!r} cannot be used ({error}); 'cpu' always can.") from None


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
