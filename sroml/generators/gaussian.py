"""The multivariate normal generator."""

from typing import Self

from torch import Tensor

from sroml.core.errors import check_number
from sroml.generators.fitted import FittedModel, Prepared
from sroml.generators.generator import Tensors
from sroml.generators.moments import covariance_root
from sroml.generators.rollout import RowDistribution


class Gaussian(FittedModel):
    """Normal outcomes, `mean + factor @ z`, with the sample mean and covariance. It ignores the history.

    Its parameters "mean" and "factor" are in the outcomes' own units.

    Args:
        shrinkage: How far correlations are pulled towards zero, from 0 to 1. By default not at all given
            ten rows an outcome, and otherwise by an amount estimated from the data.
        kind: What the outcomes are: "returns", "amounts" or "values", or a dict by outcome.
        nonnegative: Declares only the sign: True, False, or a list of the outcomes that cannot be negative.
    """

    shrinkage: float | None = None

    def _check(self) -> None:
        super()._check()
        if self.shrinkage is not None:
            check_number(self.shrinkage, "Gaussian's shrinkage", least=0, most=1)

    def _estimate(self, data: Prepared, seed: int, progress: bool) -> Self:
        root = covariance_root(data.targets, self.shrinkage)[:, self._label_order]
        centre, spread = (self.constants[name].cpu().numpy() for name in ("centre", "spread"))
        mean = centre + spread * data.targets.mean(0)
        return self._learned(len(root), {"mean": mean, "factor": spread[:, None] * root}, {})

    def _next_row(self, parameters: Tensors, state: Tensor, gains: Tensor | None) -> RowDistribution:
        return RowDistribution(parameters["mean"].unsqueeze(1), gains, parameters["factor"])
