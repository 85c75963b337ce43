"""The two ways to train a pipeline: for the forecast's accuracy, or for the portfolio that it leads to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from sroml.core.declaration import Declaration
from sroml.core.errors import InputError, check_choice, check_count, check_number
from sroml.core.seeds import numpy_stream
from sroml.data.panel import Panel
from sroml.decisions.allocation import FactorCovariance
from sroml.decisions.outcomes import Outcomes
from sroml.decisions.standard_losses import risk_aversion
from sroml.pipelines.allocating import layer_for
from sroml.pipelines.descent import descend
from sroml.pipelines.examples import Inputs, interact
from sroml.pipelines.networks import Network
from sroml.pipelines.predictors import Predictor
from sroml.pipelines.risk import RiskModel, Universe, too_little_history
from sroml.problems.problem import DecisionProblem

OBJECTIVES = ("utility", "return", "robust_utility", "sharpe")
_BLOCK = 12  # the months in one gradient step


@dataclass(frozen=True)
class Task:
    """What a training is given. Each part is a panel with places in its `rows.months`."""

    problem: DecisionProblem
    risk: RiskModel
    inputs: Inputs
    train: tuple[Panel, np.ndarray]
    validation: tuple[Panel, np.ndarray] | None
    seed: int
    progress: bool


class Training(Declaration):
    """A way to fit a predictor."""

    def check(self, predictor: Predictor) -> None:
        """Raise `InputError` if this cannot train the predictor."""

    def fit(self, predictor: Predictor, task: Task) -> Predictor:
        raise NotImplementedError


class PredictThenOptimize(Training):
    """Train for the squared error of the forecasts. The allocation plays no part."""

    def fit(self, predictor: Predictor, task: Task) -> Predictor:
        validation = task.inputs.examples(*task.validation) if task.validation else None
        return predictor.fit(task.inputs.examples(*task.train), validation, task.seed, task.progress)


class PredictAndOptimize(Training):
    """Start from the least-squares network, then train it through the allocation, for what that earns.

    Args:
        objective: For weights w and the returns r that followed: "return" is wᵀr, "utility" takes
            (λ/2)·wᵀΣw off that, and "robust_utility" also κ·√(wᵀΩw). "sharpe" is the annualised Sharpe
            ratio over blocks of 12 months.
        learning_rate: AdamW's.
        epochs, patience: Training ends after `epochs`, or after `patience` of them without a better
            validation portfolio. The best epoch is kept, or the starting network if none beats it.
    """

    objective: str = "utility"
    learning_rate: float = 3e-4
    epochs: int = 30
    patience: int = 5

    def _check(self) -> None:
        check_choice(self.objective, "PredictAndOptimize's objective", OBJECTIVES)
        check_number(self.learning_rate, "PredictAndOptimize's learning_rate", least=0, strict=True)
        check_count(self.epochs, "PredictAndOptimize's epochs")
        check_count(self.patience, "PredictAndOptimize's patience")

    def check(self, predictor: Predictor) -> None:
        if not isinstance(predictor, Network):
            raise InputError(
                f"PredictAndOptimize needs gradients, which {predictor!r} does not have. "
                "Use MLP() or a torch module, or train with PredictThenOptimize()."
            )

    def fit(self, predictor: Predictor, task: Task) -> Predictor:
        assert task.validation is not None
        train, validation = self.months(task, *task.train), self.months(task, *task.validation)
        start = PredictThenOptimize().fit(predictor, task)
        assert isinstance(start, Network)
        return self.refine(start, train, validation, task.seed, task.progress)

    def months(self, task: Task, panel: Panel, places: np.ndarray) -> list[Month]:
        """Those of the given months in which some firm can be held."""
        universes = (Universe.of(panel, task.risk, place) for place in places)
        states = task.inputs.states(panel)
        months = [Month(task, universe, states[universe.month]) for universe in universes if len(universe)]
        if len(months) < 2:
            first, last = panel.rows.months[places[[0, -1]]]
            raise too_little_history(task.risk, f"two or more months from {first} to {last}")
        return months

    def refine(
        self,
        start: Network,
        train: Sequence[Month],
        validation: Sequence[Month],
        seed: int,
        progress: bool,
    ) -> Network:
        """Train a fitted network through these months' allocations."""
        module, random = start.trainable(), numpy_stream(seed, "blocks")
        blocks = np.array_split(np.arange(len(train)), max(1, len(train) // _BLOCK))
        # Gradients are clipped, so the loss is put in units that do not depend on the size of returns.
        unit = 1.0 if self.objective == "sharpe" else start.scale

        def epoch() -> Iterator[Tensor]:
            for block in random.permutation(len(blocks)):
                yield self.loss(start, module, [train[month] for month in blocks[block]]) / unit

        @torch.no_grad()
        def validate() -> float:
            return float(self.loss(start, module, validation))

        at_start = validate()
        history = descend(
            module,
            epoch,
            validate,
            learning_rate=self.learning_rate,
            weight_decay=0.01,
            epochs=self.epochs,
            patience=self.patience,
            progress=progress,
            clip=1.0,
        )
        return (start if at_start < min(history) else start.holding(module))._with(history=history)

    def loss(self, network: Network, module: nn.Module, months: Sequence[Month]) -> Tensor:
        """Minus the objective over these months."""
        scores = []
        for first in range(0, len(months), 2 * _BLOCK):  # a long run's features would not fit in memory
            part = months[first : first + 2 * _BLOCK]
            features = torch.cat([interact(month.ranks.double(), month.state) for month in part])
            forecasts = network.through(module, features).split([len(month.ranks) for month in part])
            pairs = zip(part, forecasts, strict=True)
            scores += [month.score(month.layer(forecast), self.objective) for month, forecast in pairs]
        values = torch.stack(scores)
        if self.objective == "sharpe":
            return -(12**0.5) * values.mean() / values.var().clamp_min(1e-24).sqrt()
        return -values.mean()


class Month(Outcomes):
    """One training month. To a loss it looks like draws whose mean is what happened, with covariance Σ."""

    def __init__(self, task: Task, universe: Universe, state: Tensor) -> None:
        self.ranks, self.state = task.inputs.ranks(universe.panel, universe.rows), state
        self.layer = layer_for(task.problem, universe)
        self.loss, self.aversion = self.layer.loss.aligned(universe.assets), risk_aversion(task.problem.loss)
        self.outcome, covariance = torch.tensor(universe.outcome), self.layer.covariance
        if not isinstance(covariance, FactorCovariance):
            spectrum, axes = np.linalg.eigh(covariance)
            covariance = FactorCovariance(0, (axes * np.sqrt(spectrum.clip(0))).T)
        self.diagonal = torch.from_numpy(covariance.diagonal)
        self.factors = torch.from_numpy(covariance.factors)

    @property
    def variances(self) -> Tensor:
        return self.diagonal + self.factors.square().sum(0)

    def portfolio_moments(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        exposures = self.factors @ weights
        return weights @ self.outcome, exposures @ exposures + self.diagonal @ weights.square()

    def score(self, weights: Tensor, objective: str) -> Tensor:
        if objective == "robust_utility":
            return -self.loss.value(weights, self)
        if objective == "utility":
            earned, variance = self.portfolio_moments(weights)
            return earned - self.aversion / 2 * variance
        return weights @ self.outcome
