"""What a firm might look like, judged by the firms beside it."""

import numpy as np
import pandas as pd

from sroml.core.errors import listing
from sroml.probing.links import Links
from sroml.probing.priors import Outline, Prior

_SHRINKAGE = 0.05  # keeps the law from lying flat when characteristics outnumber firms


class FirmPrior(Prior):
    """A Gaussian copula of a cross-section's `ranks`, given those of the `firm` that are not `moving`."""

    ranks: pd.DataFrame
    firm: pd.Series
    moving: pd.Index

    def __repr__(self) -> str:
        return f"The prior of {listing(self.moving)} among {len(self.ranks)} firms{self._conditions}"

    def _describe(self) -> Outline:
        count, moves = len(self.ranks), self.ranks.columns.isin(self.moving)
        links = Links.named(["rank"] * len(moves))
        # The first and the last firm stand for the middle of their share of the range.
        scores, own = (links.normal(x.to_numpy() * (1 - 1 / count)) for x in (self.ranks, self.firm))
        mean, covariance = scores.mean(0), np.atleast_2d(np.cov(scores.T, ddof=0))
        covariance = (1 - _SHRINKAGE) * covariance + _SHRINKAGE * np.diag(np.diag(covariance))
        slopes = covariance[moves][:, ~moves] @ np.linalg.pinv(covariance[~moves][:, ~moves], hermitian=True)
        columns = {
            "mean": mean[moves] + slopes @ (own - mean)[~moves],
            "link": "rank",
            "lower": -1.0,
            "upper": 1.0,
            "anchor": self.firm[moves],
            "scale": self.ranks.std()[moves],
        }
        table = pd.DataFrame(columns, self.ranks.columns[moves])
        return Outline(table, covariance[moves][:, moves] - slopes @ covariance[~moves][:, moves])
