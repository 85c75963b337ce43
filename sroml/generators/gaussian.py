"""The multivariate normal generator."""

from typing import Self

from torch import Tensor

from sroml.core.errors import check_number
from sroml.generators.fitted import FittedModel, Law, Prepared, Tensors
from sroml.generators.moments import covariance_root


class Gaussian(FittedModel):
    """Normal outcomes, `mean + factor @ z`, with the sample mean and covariance. It ignores the history.

    Its parameters "mean" and "factor" are in the outcomes' own units.

    Args:
        shrinkage: How far correlations are pulled towards zero, from 0 to 1. By default not at all given
            ten rows an outcome, and otherwise by an amount estimated from the data.
        nonnegative: Which outcomes are floored at zero: True, False or a list. By default those that were
            never negative, unless the table holds returns.
    """

    shrinkage: float | None = None

    def _check(self) -> None:
        super()._check()
        if self.shrinkage is not None:
            check_number(self.shrinkage, "Gaussian's shrinkage", least=0, most=1)

    def _estimate(self, data: Prepared, seed: int, progress: bool) -> Self:
        root = covariance_root(data.targets, self.shrinkage)[:, self._label_order]
        factor = self.constants["spread"].cpu().numpy()[:, None] * root
        return self._learned(len(root), {"mean": self.constants["centre"], "factor": factor}, {})

    def _law(self, parameters: Tensors, state: Tensor, gains: Tensor | None) -> Law:
        return Law(parameters["mean"].unsqueeze(1), gains, parameters["factor"])
