"""Boosted trees with the firms frozen: a split on c is decided, and one on c·mⱼ depends on mⱼ alone."""

from typing import Any

import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingRegressor
from torch import Tensor

from sroml.core.errors import warn
from sroml.core.seeds import torch_stream
from sroml.core.threads import in_lanes
from sroml.pipelines.examples import interact
from sroml.pipelines.tree_kernel import LEAF, tree_forward

_CHECKED_STATES = 8


def specialise(estimator: Any, ranks: Tensor) -> FrozenTrees | None:
    """A fast evaluator for these firms, or None if the estimator is of another kind.

    It reads scikit-learn's private arrays, so it is used only if it agrees with `predict`.
    """
    if type(estimator) is not HistGradientBoostingRegressor:
        return None
    if estimator.loss in ("gamma", "poisson") or estimator.is_categorical_ is not None:
        return None
    shape = (_CHECKED_STATES, estimator.n_features_in_ // ranks.shape[1] - 1)
    states = 1.5 * torch.randn(shape, generator=torch_stream(0, "trees"), dtype=torch.float64)
    expected = torch.from_numpy(estimator.predict(interact(ranks, states[:, None]).flatten(0, 1).numpy()))
    try:
        frozen = FrozenTrees(estimator, ranks.numpy())
        if (frozen(states).flatten() - expected).abs().max() <= 1e-10 * expected.abs().max():
            return frozen
    except AttributeError, KeyError, ValueError:
        pass
    warn("This scikit-learn stores its trees in an unknown way, so probes use its slower predict method.")
    return None


class FrozenTrees:
    """Standardised states (batch, k) to forecasts (batch, n)."""

    def __init__(self, estimator: Any, ranks: np.ndarray) -> None:
        count = ranks.shape[1]
        self.ranks = np.ascontiguousarray(ranks.T)
        # Each feature is a characteristic times one entry of (1, m).
        joint = np.ndindex(count, estimator.n_features_in_ // count - 1)
        self.factors = [(rank, 0) for rank in range(count)] + [(rank, 1 + m) for rank, m in joint]

        trees = [tree.nodes for (tree,) in estimator._predictors]
        moves = [(tree["feature_idx"][tree["is_leaf"] == 0] >= count).any() for tree in trees]
        fixed = [tree for tree, moving in zip(trees, moves, strict=True) if not moving]
        start = estimator._baseline_prediction.item() + sum(t["value"][0] for t in fixed if t["is_leaf"][0])
        self.base = np.full(len(ranks), start)
        self.base = self._evaluate(np.ones((1, 1)), *self._compile(fixed))[0]
        self.program = self._compile([tree for tree, moving in zip(trees, moves, strict=True) if moving])

    def __call__(self, states: Tensor) -> Tensor:
        values = np.hstack([np.ones((len(states), 1)), states.detach().numpy()])
        return torch.from_numpy(self._evaluate(np.ascontiguousarray(values), *self.program))

    def _evaluate(self, states: np.ndarray, nodes: np.ndarray, numbers: np.ndarray, slots: int) -> np.ndarray:
        out = np.empty((len(states), len(self.base)))

        def evaluate(lane: int, rows: slice) -> None:
            scratch = np.empty((slots, len(self.base)))
            tree_forward(states[rows], self.ranks, nodes, numbers, self.base, scratch, out[rows])

        in_lanes(evaluate, *out.shape)
        return out

    def _compile(self, trees: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, int]:
        """The splits in the form that `tree_forward` takes, and the number of slots that they need."""
        nodes, numbers = [], []

        def visit(tree: np.ndarray, index: int, depth: int, slot: int) -> int:
            node = tree[index]
            if node["is_leaf"]:
                return LEAF
            left = visit(tree, node["left"], depth + 1, 2 * depth + 1)
            right = visit(tree, node["right"], depth + 1, 2 * depth + 2)
            nodes.append((*self.factors[node["feature_idx"]], left, right, slot))
            numbers.append((node["num_threshold"], *tree["value"][[node["left"], node["right"]]]))
            return slot

        for tree in trees:
            visit(tree, 0, 0, LEAF)
        table = np.array(nodes, dtype=np.int64).reshape(-1, 5)
        return table, np.array(numbers, dtype=np.float64).reshape(-1, 3), 1 + int(table[:, 4].max(initial=0))
