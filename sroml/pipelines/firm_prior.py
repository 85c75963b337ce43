"""What a firm might look like, judged by the firms beside it."""

from statistics import NormalDist

import numpy as np
import pandas as pd

from sroml.core.errors import listing
from sroml.probing.links import Links
from sroml.probing.priors import Outline, Prior

_SHRINKAGE = 0.05  # keeps the law from lying flat when characteristics outnumber firms
_STEEP = 10  # a score this wide seldom lands between the two ranks of a yes-or-no characteristic


class FirmPrior(Prior):
    """A Gaussian copula of a cross-section's `ranks`, given those of the `firm` that are not `moving`."""

    ranks: pd.DataFrame
    firm: pd.Series
    moving: pd.Index

    def __repr__(self) -> str:
        return f"The prior of {listing(self.moving)} among {len(self.ranks)} firms{self._conditions}"

    def _describe(self) -> Outline:
        count, moves = len(self.ranks), self.ranks.columns.isin(self.moving)
        # Ties narrow the range of a rank. Its ends lie half a firm beyond the first and the last.
        least, most = self.ranks.min(), self.ranks.max()
        margin = (most - least) / (2 * count)
        table = pd.DataFrame({"logged": False, "first": least - margin, "last": most + margin})
        both = Links.of(table).normal(np.vstack([self.ranks, self.firm]))
        for column in both.T:
            if len(np.unique(column)) == 2:
                yes = column == column.max()
                share = yes[:-1].mean()
                column[:] = _STEEP * (NormalDist().inv_cdf(share) + (yes - share) / yes[:-1].std())
        scores, own = both[:-1], both[-1]
        mean, covariance = scores.mean(0), np.atleast_2d(np.cov(scores.T, ddof=0))
        covariance = (1 - _SHRINKAGE) * covariance + _SHRINKAGE * np.diag(np.diag(covariance))
        slopes = covariance[moves][:, ~moves] @ np.linalg.pinv(covariance[~moves][:, ~moves], hermitian=True)
        table = table[moves].assign(
            first=table["first"].clip(lower=-1),
            last=table["last"].clip(upper=1),
            mean=mean[moves] + slopes @ (own - mean)[~moves],
            lower=-1.0,
            upper=1.0,
            anchor=self.firm,
            scale=self.ranks.std(),
        )
        return Outline(table, covariance[moves][:, moves] - slopes @ covariance[~moves][:, moves])
