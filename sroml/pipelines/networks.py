"""Neural predictors: the papers' network, and any torch module."""

import threading
from collections.abc import Iterator
from dataclasses import KW_ONLY, field
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from sroml.core.errors import InputError, check_count, check_kind, check_number
from sroml.core.seeds import torch_stream
from sroml.generators.modules import copied
from sroml.pipelines.descent import descend
from sroml.pipelines.examples import Examples
from sroml.pipelines.predictors import Predictor, StateForecast

_STEPS = 40  # an epoch has at least this many steps, so that patience means the same on a small panel
_BATCH_SIZES = (256, 2048)
_LEAST_SHRINKAGE = 0.25
_GLOBAL_GENERATOR = threading.Lock()


class Network(Predictor):
    """A predictor trained by gradient descent. It forecasts `level + scale · output`.

    The scale lets one learning rate suit returns of any size. It also shrinks forecasts, to as little as a
    quarter, where validation finds them too bold. Without that, early stopping on real returns favours the
    first epoch, whose forecasts are little but the random start.
    """

    _: KW_ONLY
    learning_rate: float = 0.01
    weight_decay: float = 0.2
    least_epochs: int = 5
    epochs: int = 100
    patience: int = 8
    relative: bool = True
    level: float = field(default=0.0, init=False, repr=False)
    scale: float = field(default=1.0, init=False, repr=False)
    history: tuple[float, ...] = field(default=(), init=False, repr=False)

    def _check(self) -> None:
        name = type(self).__name__
        check_number(self.learning_rate, f"{name}'s learning_rate", least=0, strict=True)
        check_number(self.weight_decay, f"{name}'s weight_decay", least=0)
        check_count(self.least_epochs, f"{name}'s least_epochs")
        check_count(self.epochs, f"{name}'s epochs")
        check_count(self.patience, f"{name}'s patience")

    def trainable(self) -> nn.Module:
        """A float64 copy of the fitted network, in eval mode."""
        raise NotImplementedError

    def holding(self, module: nn.Module) -> Self:
        """This predictor with the weights of a module that came from `trainable`."""
        raise NotImplementedError

    def through(self, module: nn.Module, features: Tensor) -> Tensor:
        """The forecasts that a module's outputs stand for."""
        return self.level + self.scale * module(features).reshape(len(features))

    def predict(self, features: Tensor) -> Tensor:
        return self.through(self._frozen, features)

    @cached_property
    def _frozen(self) -> nn.Module:
        return self.trainable().requires_grad_(False)

    def _least_squares(
        self, module: nn.Module, train: Examples, held: Examples, random: torch.Generator, progress: bool
    ) -> Self:
        """Train `module` in place. The result has the level, scale and history, but not yet the weights."""
        level, dtype = float(train.target.mean()), next(module.parameters()).dtype
        if self.relative:
            train, held = train.relative(level), held.relative(level)
        scale = float(train.target.std(correction=0)) or 1e-12
        wanted, held_out = (((part.target - level) / scale).to(dtype) for part in (train, held))

        def epoch() -> Iterator[Tensor]:
            module.train()
            for rows in _batches(len(train), random):
                yield nn.functional.mse_loss(module(train.features(rows, dtype)).flatten(), wanted[rows])

        def calibrate() -> tuple[float, float]:
            """The shrinkage that suits the validation rows, and the mean squared error with it."""
            module.eval()
            with torch.no_grad():
                outputs = torch.cat([module(held.features(rows, dtype)).flatten() for rows in held.chunks()])
            slope = (outputs @ held_out / (outputs @ outputs)).nan_to_num(1).clamp(_LEAST_SHRINKAGE, 1)
            return float(slope), float((slope * outputs - held_out).double().square().mean()) * scale**2

        history = descend(
            module,
            epoch,
            lambda: calibrate()[1],
            learning_rate=self.learning_rate,
            weight_decay=self.weight_decay,
            least_epochs=self.least_epochs,
            epochs=self.epochs,
            patience=self.patience,
            progress=progress,
        )
        return self._with(level=level, scale=scale * calibrate()[0], history=history)


class MLP(Network):
    """The papers' network: ReLU layers with batch normalisation and dropout, stopped early on validation.

    Args:
        layers: The widths of the hidden layers.
        dropout: The share of units dropped at each training step.
        learning_rate, weight_decay: AdamW's.
        least_epochs, epochs, patience: Training ends after `epochs`, or after `patience` of them without a
            better validation error. The best from `least_epochs` on is kept; `history` has each one's error.
        relative: Learn returns relative to their month's mean, and add the training mean back. The market's
            move says nothing about which firm to hold, and a network that sees it learns its noise.
    """

    layers: tuple[int, ...] = (32, 16, 8)
    dropout: float = 0.5
    weights: tuple[Tensor, ...] = field(default=(), init=False, repr=False)  # batch normalisation folded in
    biases: tuple[Tensor, ...] = field(default=(), init=False, repr=False)

    differentiable: ClassVar[bool | None] = True

    def _check(self) -> None:
        super()._check()
        if not isinstance(self.layers, tuple | list) or not self.layers:
            raise InputError(f"MLP's layers must be a list of widths, as (32, 16, 8), not {self.layers!r}.")
        self._set(layers=tuple(check_count(width, "MLP's layer width", most=8192) for width in self.layers))
        check_number(self.dropout, "MLP's dropout", least=0, most=0.95)

    def fit(self, train: Examples, validation: Examples | None, seed: int, progress: bool) -> Self:
        assert validation is not None
        random = torch_stream(seed, "network")
        module = _Normalised((train.width, *self.layers, 1), self.dropout, random)
        fitted = self._least_squares(module, train, validation, random, progress)
        return fitted.holding(module.folded())

    def trainable(self) -> nn.Module:
        return _Folded(self.weights, self.biases)

    def holding(self, module: nn.Module) -> Self:
        assert isinstance(module, _Folded)
        weights, biases = (
            tuple(x.detach().clone() for x in part) for part in (module.weights, module.biases)
        )
        return self._with(weights=weights, biases=biases)

    def forecaster(self, ranks: Tensor) -> StateForecast:
        from sroml.pipelines.frozen_network import FrozenNetwork

        weights = (*self.weights[:-1], self.scale * self.weights[-1])
        biases = (*self.biases[:-1], self.level + self.scale * self.biases[-1])
        return FrozenNetwork(ranks, weights, biases)


class TorchPredictor(Network):
    """Any torch module from features (rows, C·(1 + k)) to (rows,) or (rows, 1). `Pipeline` wraps one for you.

    A copy is trained, from the module's present weights and on targets scaled to unit variance. Wrap it
    yourself to change the training settings, which are those of `MLP`.
    """

    module: nn.Module

    differentiable: ClassVar[bool | None] = None

    def _check(self) -> None:
        super()._check()
        check_kind(self.module, "TorchPredictor's module", nn.Module, "torch.nn.Linear(features, 1)")
        if not any(parameter.requires_grad for parameter in self.module.parameters()):
            raise InputError(f"{type(self.module).__name__} has no parameter to train. Give one that has.")
        self._set(module=copied(self.module).cpu())

    def fit(self, train: Examples, validation: Examples | None, seed: int, progress: bool) -> Self:
        assert validation is not None
        module, random = copied(self.module), torch_stream(seed, "network")
        # A user's dropout draws from torch's global generator, so that is borrowed and put back.
        with _GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]):
            torch.set_rng_state(torch_stream(seed, "module").get_state())
            _check_shapes(module, train)
            _check_forecasts(copied(module).double().eval(), train)
            fitted = self._least_squares(module, train, validation, random, progress).holding(module)
            _check_forecasts(fitted.trainable(), train)
        return fitted

    def trainable(self) -> nn.Module:
        return copied(self.module).double().eval()

    def holding(self, module: nn.Module) -> Self:
        return self._with(module=module.eval())


class _Folded(nn.Module):
    """Linear layers with ReLU between them."""

    def __init__(self, weights: tuple[Tensor, ...], biases: tuple[Tensor, ...]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(weight.detach().double().clone() for weight in weights)
        self.biases = nn.ParameterList(bias.detach().double().clone() for bias in biases)

    def forward(self, values: Tensor) -> Tensor:
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            values = nn.functional.linear(values.relu() if depth else values, weight, bias)
        return values


class _Normalised(nn.Module):
    """`MLP` while it trains. It draws from its own generator, which torch's layers cannot."""

    def __init__(self, widths: tuple[int, ...], dropout: float, random: torch.Generator) -> None:
        super().__init__()
        self.keep, self.random = 1 - dropout, random
        *hidden, last = (
            torch.randn(outputs, inputs, generator=random, dtype=torch.float32) / inputs**0.5
            for inputs, outputs in pairwise(widths)
        )
        self.weights = nn.ParameterList(weight / 3 for weight in hidden)
        self.norms = nn.ModuleList(nn.BatchNorm1d(width, dtype=torch.float32) for width in widths[1:-1])
        # Little of a return can be foreseen, so forecasts start small.
        self.head, self.bias = nn.Parameter(last / 20), nn.Parameter(last.new_zeros(1))

    def forward(self, values: Tensor) -> Tensor:
        for weight, norm in zip(self.weights, self.norms, strict=True):
            values = norm(nn.functional.linear(values, weight)).relu()
            if self.training and self.keep < 1:
                draws = torch.rand(values.shape, generator=self.random, dtype=values.dtype)
                values = values * draws.lt_(self.keep).div_(self.keep)
        return nn.functional.linear(values, self.head, self.bias)

    def folded(self) -> _Folded:
        weights, biases = [], []
        norms: list[Any] = list(self.norms)
        for weight, norm in zip(self.weights, norms, strict=True):
            gain = norm.weight.double() / (norm.running_var.double() + norm.eps).sqrt()
            weights.append(gain[:, None] * weight)
            biases.append(norm.bias - gain * norm.running_mean)
        return _Folded((*weights, self.head), (*biases, self.bias))


def _batches(count: int, random: torch.Generator) -> Iterator[Tensor]:
    """One epoch's rows. The batches are of nearly one size, since batch normalisation fails on a lone row."""
    least, most = _BATCH_SIZES
    parts = max(1, count // min(max(count // _STEPS, least), most))
    for _ in range(-(-_STEPS // parts)):
        yield from torch.randperm(count, generator=random).tensor_split(parts)


def _check_shapes(module: nn.Module, train: Examples) -> None:
    features = train.features(slice(2), next(module.parameters()).dtype)
    need = (
        f"{type(module).__name__} must map features (rows, {train.width}) to (rows,) or (rows, 1): there are "
        f"{train.ranks.shape[1]} characteristics, alone and times {train.states.shape[1]} macro variables."
    )
    try:
        output = module.eval()(features)
    except RuntimeError as error:
        raise InputError(f"{need} It failed with: {error}") from error
    if not isinstance(output, Tensor) or output.shape not in ((2,), (2, 1)):
        raise InputError(f"{need} For 2 rows it gave {getattr(output, 'shape', type(output).__name__)}.")


@torch.no_grad()
def _check_forecasts(module: nn.Module, train: Examples) -> None:
    """Rows of many months share a batch, so a module that mixes them would look ahead."""
    name, features = type(module).__name__, train.features(slice(16), torch.float64)
    try:
        together, again = module(features).flatten(), module(features).flatten()
        apart = torch.cat([module(part).flatten() for part in features.tensor_split(2)])
    except RuntimeError as error:
        raise InputError(
            f"{name} must run in float64 too; take casts such as .float() out. {error}"
        ) from error
    if not torch.allclose(together, again, equal_nan=True):
        raise InputError(f"{name} is random in eval mode. Use nn.Dropout, or pass training=self.training.")
    if not torch.allclose(together, apart, equal_nan=True):
        raise InputError(
            f"{name}'s forecast for one row depends on the other rows, which come from any month. Use layers "
            "that treat each row alone, without attention or recurrence across rows."
        )
