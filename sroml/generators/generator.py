"""`Generator`: parameters, noise and a context in, weighted paths of outcomes out."""

from collections.abc import Iterable, Iterator
from dataclasses import field
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sroml.core.declaration import Declaration
from sroml.core.errors import InputError, check_count, listing
from sroml.core.kinds import checked_kind, could_be_returns, kind_needed, kinds_by_label, marked_returns
from sroml.core.labels import as_array, as_table
from sroml.core.latent import check_size, latent_draws
from sroml.core.progress import progress_bar
from sroml.decisions.outcomes import Latent, Outcomes

type Tensors = dict[str, Tensor]


class Generator(Declaration):
    """What a problem asks of any generator of outcomes.

    `condition` turns what is known on a date into a context `x`, `noise` gives the random input, and
    `generate` maps both, with any parameters, to outcomes.
    """

    kind: Any = field(default=None, kw_only=True)
    # By outcome: `kind`, and what a table or a loss has declared since. Only `kind` outlives another fit.
    kinds: dict[Any, str] = field(default_factory=dict, init=False, repr=False)
    training: pd.DataFrame | None = field(default=None, init=False, repr=False)
    if TYPE_CHECKING:  # a field of each subclass, in its own place among the arguments
        latent_dim: int = field(init=False)  # the coordinates of noise in one row

    theorem_caveat: ClassVar[str] = ""  # why it is not Lipschitz in z, if that is known

    def _check(self) -> None:
        self._set(kind=checked_kind(self.kind, f"{type(self).__name__}'s kind"))

    # What a subclass supplies.

    @property
    def labels(self) -> pd.Index | None:
        """The outcomes' labels, if known."""
        raise NotImplementedError

    @property
    def reads_history(self) -> bool:
        """Whether the context is a history table, and not `x` itself."""
        raise NotImplementedError

    @property
    def covariate_names(self) -> tuple[Any, ...]:
        """The covariates that the model was fitted with."""
        return ()

    def to(self, device: str | torch.device) -> Self:
        """The same model on another torch device. Training and solves then run there."""
        raise NotImplementedError

    @property
    def _device(self) -> torch.device:
        raise NotImplementedError

    def _parameters(self) -> Tensors:
        raise NotImplementedError

    def _holding(self, parameters: Tensors) -> Self:
        raise NotImplementedError

    def _context(self, context: Any, covariates: Any, horizon: int) -> Tensor | None:
        raise NotImplementedError

    def _rows(self, theta: Tensor, latent: Latent, x: Tensor | None, horizon: int) -> Iterator[Tensor]:
        """Each row ahead, (B, N, n)."""
        raise NotImplementedError

    def _path(self, history: Any, covariates: Any, z: Tensor) -> tuple[pd.Index, Iterable[Tensor]]:
        """The labels and the rows of one path, which has a row of noise for each."""
        raise NotImplementedError

    def _typical_rows(self, x: Tensor | None) -> np.ndarray:
        """Outcomes by which a kind can be ruled out."""
        raise NotImplementedError

    def _check_sign(self, draws: Tensor) -> None:
        """Ask for the kind if these draws (..., N, n) would be other ones for amounts."""

    # Parameters.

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

    def _split(self, theta: Tensor) -> Tensors:
        """Named views of (..., P)."""
        shapes = self.parameter_shapes
        parts = theta.split([torch.Size(shape).numel() for shape in shapes.values()] or [0], -1)
        return {
            name: part.reshape(theta.shape[:-1] + shape)
            for (name, shape), part in zip(shapes.items(), parts, strict=False)
        }

    # Kinds.

    def kinds_of(self, labels: pd.Index) -> np.ndarray:
        """The kind of each of the outcomes, or "" where none is declared."""
        declared = kinds_by_label(self.kind, labels) | self.kinds
        return np.array([declared.get(label, "") for label in labels.tolist()], dtype=str)

    def as_returns(self) -> Self:
        """The same model with all its outcomes declared to be returns, as a portfolio loss declares them."""
        return self if self.kind == "returns" else self._as_returns

    @cached_property
    def _as_returns(self) -> Self:
        stated = self.kind.values() if isinstance(self.kind, dict) else [self.kind]
        if others := sorted({*stated, *self.kinds.values()} - {None, "returns"}):
            raise InputError(
                f"A portfolio earns returns, but {self!r} has outcomes of the kind {listing(others)}. "
                "Give it simple returns, with kind='returns'."
            )
        if self.labels is None:
            return self._with(kind="returns")
        return self._with_returns(self.labels)

    def declared_by(self, table: Any) -> Self:
        """The same model, with those undeclared outcomes as returns that this table declares so."""
        if self.labels is None or len(self.kinds) == len(self.labels):
            return self
        return self._with_returns(self.labels[self.labels.isin(list(marked_returns(table)))])

    def _with_returns(self, labels: pd.Index) -> Self:
        new = labels[~labels.isin(list(self.kinds))]
        return self._declared(new) if len(new) else self

    def _declared(self, returns: pd.Index) -> Self:
        """The model with these outcomes, which had no kind, as returns."""
        return self._with(kinds=dict.fromkeys(returns, "returns") | self.kinds)

    @property
    def may_have_amounts(self) -> bool:
        """Whether some outcome has no kind and was never negative, so that a draw below zero needs one."""
        return False

    def check_estimates(self) -> None:
        """Ask for the kind if one would have changed the estimates, and so a decision."""

    def check_kinds(self, x: Tensor | None, horizon: int, compound: bool | None = None) -> None:
        """Ask for the kind if it would change the outcomes in any of the contexts `x` (B, ...)."""
        if horizon == 1 or compound is not None:
            return
        rows = self._typical_rows(x)
        labels = self._labels(rows.shape[1])
        unsure = self.kinds_of(labels) == ""
        unsure[unsure] = could_be_returns(rows[:, unsure])
        if unsure.any():
            raise kind_needed(labels[unsure], f"over {horizon} rows, returns compound and other outcomes add")

    def _labels(self, count: int) -> pd.Index:
        return pd.RangeIndex(count) if self.labels is None else self.labels

    # Generating.

    def condition(self, context: Any = None, covariates: Any = None, horizon: int = 1) -> Tensor | None:
        """Check one date's context and covariates, and turn them into the `x` of `generate`."""
        x = self._context(context, covariates, horizon)
        self.check_kinds(batch_of_one(x), horizon)
        return x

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

    def noise(
        self, count: int, horizon: int = 1, seed: int = 0, purpose: str = "solve", independent: bool = False
    ) -> Latent:
        """The random input of `count` draws, matched in its moments unless `independent`.

        Under one seed, each `purpose` has a stream of its own.
        """
        count = check_count(count, "draws")
        check_size(count * (1 if self.labels is None else len(self.labels)), f"{count:,} draws")
        z = latent_draws(count, horizon * self.latent_dim, seed, purpose=purpose, independent=independent)
        return Latent(z.to(self._device))

    def generate(
        self, theta: Tensor, latent: Latent, x: Tensor | None, horizon: int = 1, paths: bool = False
    ) -> Outcomes:
        """Outcomes with batch shape (B,), differentiable in `theta` (B, P).

        `latent` is from `noise`, and `x` (B, ...) stacks results of `condition`. Over a horizon, returns
        compound and other outcomes add. With `paths`, the result keeps each row too.
        """
        rows = self._rows(theta, latent, x, horizon)
        if not paths:
            return Outcomes(self._total(rows, horizon), latent.weights)
        kept = torch.stack(list(rows), -2)
        self._check_sign(kept.detach().flatten(-3, -2))
        return Outcomes(self._total(iter(kept.unbind(-2)), horizon), latent.weights, kept)

    def _total(self, rows: Iterator[Tensor], horizon: int, compound: bool | None = None) -> Tensor:
        first = next(rows)
        if horizon == 1:
            return first
        returns = self.kinds_of(self._labels(first.shape[-1])) == "returns"
        if compound is not None:
            returns[:] = compound
        if not returns.any():
            return reduce(torch.add, rows, first)
        if returns.all():  # a holding that loses everything stays lost
            return reduce(torch.mul, ((1 + row).relu_() for row in rows), (1 + first).relu_()) - 1
        path = torch.stack([first, *rows])
        return torch.where(
            torch.as_tensor(returns, device=path.device), (1 + path).relu().prod(0) - 1, path.sum(0)
        )

    @torch.no_grad()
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

        `draws` is a count, or a tensor of latent draws. With a `horizon`, a draw is the total of that many
        rows: returns compound, and other outcomes add, unless `compound` says which to do for all.
        """
        model, horizon = self.declared_by(context), check_count(horizon, "horizon")
        x = batch_of_one(model._context(context, covariates, horizon))
        model.check_kinds(x, horizon, compound)
        if isinstance(draws, Tensor | np.ndarray):
            given = as_table(draws, "draws", pd.RangeIndex(horizon * self.latent_dim))
            latent = Latent(torch.tensor(given.to_numpy(), device=self._device))
        else:
            latent = model.noise(draws, horizon, seed, "sample", independent=True)
        values = model._total(model._rows(model.theta[None], latent, x, horizon), horizon, compound)
        return pd.DataFrame(values[0].cpu().numpy(), columns=self.labels).rename_axis("draw")

    @torch.no_grad()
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
        model, steps, rows = self.declared_by(history), check_count(steps, "steps"), []
        self._parameters()
        z = model.noise(steps, 1, seed, "simulate", independent=True).values
        index, path = model._path(history, covariates, z)
        with progress_bar("Simulating", steps, show=progress, unit="row") as bar:
            for row in path:
                rows.append(row)
                bar.update()
        model._check_sign(values := torch.stack(rows))
        return pd.DataFrame(values.cpu().numpy(), index, self.labels)


def batch_of_one(x: Tensor | None) -> Tensor | None:
    return x if x is None else x[None]


def as_device(device: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, dtype=torch.float64, device=device).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise InputError(
            f"The device {device!r} cannot be used ({str(error).splitlines()[0]}). sroml computes in "
            "float64, which Apple's 'mps' lacks; 'cpu' always serves."
        ) from None
