"""What a pipeline asks of a predictor, and any scikit-learn regressor as one."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from sroml.core.declaration import Declaration
from sroml.core.errors import InputError
from sroml.core.seeds import numpy_stream
from sroml.pipelines.examples import CHUNK, Examples, interact

MOST_FEATURE_VALUES = 1_500_000_000  # 12 GB, for the predictors that need every row at once

StateForecast = Callable[[Tensor], Tensor]


class Predictor(Declaration):
    """Forecasts a firm's next return from the features (c, c ⊗ m). A subclass has `fit` and `predict`."""

    differentiable: ClassVar[bool | None] = False
    """Whether forecasts have a true gradient in the state. None leaves a probe to test that."""

    stops_early: ClassVar[bool] = True
    """Whether `fit` needs validation rows."""

    def fit(self, train: Examples, validation: Examples | None, seed: int, progress: bool) -> Self:
        raise NotImplementedError

    def predict(self, features: Tensor) -> Tensor:
        """(rows, features) to (rows,), in float64."""
        raise NotImplementedError

    def forecaster(self, ranks: Tensor) -> StateForecast:
        """With the ranks (n, C) frozen: a function from standardised states (batch, k) to (batch, n)."""
        return partial(self._forecast, ranks)

    def _forecast(self, ranks: Tensor, states: Tensor) -> Tensor:
        size = max(1, CHUNK // (ranks.numel() * (1 + states.shape[1])))
        parts = [self.predict(interact(ranks, part[:, None]).flatten(0, 1)) for part in states.split(size)]
        return torch.cat(parts).reshape(len(states), len(ranks))


class Scikit(Predictor):
    """A predictor whose fitted form is a scikit-learn regressor, in its field `estimator`."""

    @property
    def _fitted(self) -> Any:
        return self.estimator  # type: ignore[attr-defined]

    def predict(self, features: Tensor) -> Tensor:
        forecasts = np.asarray(self._fitted.predict(features.detach().numpy()), dtype=np.float64)
        return torch.from_numpy(forecasts).reshape(len(features))

    def forecaster(self, ranks: Tensor) -> StateForecast:
        from sroml.pipelines.frozen_trees import specialise

        return specialise(self._fitted, ranks) or super().forecaster(ranks)


class Regressor(Scikit):
    """A scikit-learn regressor. `Pipeline` wraps one for you, and fits a clone.

    A `random_state` left as None is set from the seed.
    """

    estimator: Any

    stops_early: ClassVar[bool] = False

    def _check(self) -> None:
        from sklearn.base import clone

        # The class is asked too, since some estimators hide `predict` until they are fitted.
        owners = (self.estimator, type(self.estimator))
        if not all(any(hasattr(x, name) for x in owners) for name in ("fit", "predict", "get_params")):
            raise InputError(
                "A pipeline's predictor must be MLP(), BoostedTrees(), a torch module or a scikit-learn "
                f"regressor, not a {type(self.estimator).__name__}."
            )
        self._set(estimator=clone(self.estimator))

    def fit(self, train: Examples, validation: Examples | None, seed: int, progress: bool) -> Self:
        from sklearn.base import clone

        check_size(type(self.estimator).__name__, train)
        estimator = clone(self.estimator)
        settings = estimator.get_params().items()
        unseeded = [name for name, value in settings if name.endswith("random_state") and value is None]
        estimator.set_params(**dict.fromkeys(unseeded, random_state(seed)))
        estimator.fit(train.matrix(), train.target.numpy())
        if not hasattr(estimator, "predict"):
            raise InputError(f"{estimator!r} makes no forecasts. End it with a regressor, such as Ridge().")
        return self._with(estimator=estimator)


def random_state(seed: int) -> int:
    return int(numpy_stream(seed, "regressor").integers(2**31))


def check_size(name: str, *parts: Examples) -> None:
    size = sum(len(part) * part.width for part in parts)
    if size > MOST_FEATURE_VALUES:
        raise InputError(
            f"{name} needs all {size:,} feature values at once, and the limit is {MOST_FEATURE_VALUES:,}. "
            "Use fewer characteristics or months, or MLP(), which learns from batches."
        )
