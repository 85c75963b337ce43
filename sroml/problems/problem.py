"""A decision problem."""

from typing import Any

from sroml.core.declaration import Declaration
from sroml.decisions.feasible_sets import FeasibleSet
from sroml.decisions.losses import BaseLoss


class DecisionProblem(Declaration):
    loss: BaseLoss
    feasible_set: FeasibleSet

    def layer(self, covariance: Any, holdings: Any = None) -> Any:
        from sroml.decisions.allocation import allocation_layer

        return allocation_layer(self.loss, self.feasible_set, covariance, holdings)
