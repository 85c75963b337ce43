"""Gradient-boosted trees."""

from dataclasses import field
from typing import Any, Self

import numpy as np

from sroml.core.errors import check_count, check_number
from sroml.core.progress import progress_bar
from sroml.pipelines.examples import Examples
from sroml.pipelines.predictors import Scikit, check_size, random_state


class BoostedTrees(Scikit):
    """scikit-learn's histogram boosting, with the depth and the number of trees chosen on validation.

    Args:
        depth: One depth, or several to choose from.
        learning_rate: The share of each tree that is kept.
        least_trees, most_trees: The range for the number of trees. Validation errors are noisy and often
            favour a single tree, whose forecasts would say nothing.
        patience: How many trees may pass without a better validation error.
        relative: Learn returns relative to their month's mean, as `MLP` does.

    Once fitted, `estimator` is the `HistGradientBoostingRegressor` that was chosen.
    """

    depth: int | tuple[int, ...] = (2, 3)
    learning_rate: float = 0.03
    least_trees: int = 50
    most_trees: int = 400
    patience: int = 30
    relative: bool = True
    estimator: Any = field(default=None, init=False, repr=False)

    def _check(self) -> None:
        check_count(len(self._depths), "The number of BoostedTrees' depths")
        for depth in self._depths:
            check_count(depth, "BoostedTrees' depth", most=16)
        check_number(self.learning_rate, "BoostedTrees' learning_rate", least=0, strict=True)
        check_count(self.least_trees, "BoostedTrees' least_trees")
        check_count(self.most_trees, "BoostedTrees' most_trees")
        check_count(self.patience, "BoostedTrees' patience")

    @property
    def _depths(self) -> tuple[int, ...]:
        return tuple(self.depth) if isinstance(self.depth, tuple | list) else (self.depth,)

    def fit(self, train: Examples, validation: Examples | None, seed: int, progress: bool) -> Self:
        from sklearn.ensemble import HistGradientBoostingRegressor

        assert validation is not None
        check_size("BoostedTrees", train, validation)
        if self.relative:
            level = float(train.target.mean())
            train, validation = train.relative(level), validation.relative(level)
        features, target = train.matrix(), train.target.numpy()
        held_out = {"X_val": validation.matrix(), "y_val": validation.target.numpy()}
        least = min(self.least_trees, self.most_trees)

        def boost(depth: int, trees: int, **held: np.ndarray) -> Any:
            estimator = HistGradientBoostingRegressor(
                learning_rate=self.learning_rate,
                max_iter=trees,
                max_depth=depth,
                max_leaf_nodes=None,
                min_samples_leaf=max(5, len(train) // 100),
                max_features=0.3,
                max_bins=63,
                early_stopping=bool(held),  # without X_val it stops on a random split, and sees the future
                n_iter_no_change=max(self.patience, least),
                tol=0,
                random_state=random_state(seed),
            )
            return estimator.fit(features, target, **held)

        choices = []
        with progress_bar("Boosting", len(self._depths) + 1, show=progress, unit="fit") as bar:
            for depth in self._depths:
                scores = boost(depth, self.most_trees, **held_out).validation_score_[least:]
                choices.append((-scores.max(), depth, least + int(scores.argmax())))
                bar.update()
            # Early stopping does not roll back to the best round, so the winner is grown again.
            return self._with(estimator=boost(*min(choices)[1:]))
