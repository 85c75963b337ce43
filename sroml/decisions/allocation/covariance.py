"""A covariance in factor form."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sroml.core.declaration import Declaration
from sroml.core.errors import InputError
from sroml.core.labels import as_array, as_table, as_vector, check_unique


class FactorCovariance(Declaration):
    """The covariance diag(`diagonal`) + FᵀF, for `factors` F of shape (rank, assets).

    The allocation uses this form to stay cheap when most assets are held. `labels` names the assets; by
    default they come from whichever of the other two is a pandas object.
    """

    diagonal: Any
    factors: Any
    labels: Any = None

    def _check(self) -> None:
        labels = self._given_labels()
        check_unique(labels, "the labels of FactorCovariance")
        diagonal = as_vector(self.diagonal, "FactorCovariance's diagonal", labels)
        if not (np.isfinite(diagonal) & (diagonal >= 0)).all():
            raise InputError(
                "FactorCovariance's diagonal holds variances, so it must be finite and at least 0."
            )
        factors = as_table(self.factors, "FactorCovariance's factors", labels).to_numpy(copy=True)
        self._set(diagonal=diagonal, factors=factors, labels=labels)

    def _given_labels(self) -> pd.Index:
        if self.labels is not None:
            return pd.Index(self.labels) if not isinstance(self.labels, pd.Index) else self.labels
        if isinstance(self.diagonal, pd.Series):
            return self.diagonal.index
        if isinstance(self.factors, pd.DataFrame):
            return self.factors.columns
        return pd.RangeIndex(np.atleast_1d(as_array(self.factors, "FactorCovariance's factors")).shape[-1])

    @cached_property
    def variances(self) -> np.ndarray:
        """The diagonal of the whole covariance."""
        return self.diagonal + np.square(self.factors).sum(0)

    def to_numpy(self) -> np.ndarray:
        """The dense matrix."""
        matrix = self.factors.T @ self.factors
        np.fill_diagonal(matrix, self.variances)
        return matrix

    def to_frame(self) -> pd.DataFrame:
        """The dense matrix, labelled."""
        return pd.DataFrame(self.to_numpy(), self.labels, self.labels)
