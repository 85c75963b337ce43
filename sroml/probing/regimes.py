"""Names for states: expansion, contraction or financial stress."""

import dataclasses
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np
import pandas as pd

from sroml.core.declaration import Declaration
from sroml.core.errors import InputError, check_number, listing
from sroml.core.labels import as_table, check_unique
from sroml.core.months import as_months
from sroml.core.timeline import described_dates

REGIMES = ("expansion", "contraction", "financial stress")
_LEAST_MONTHS = 36
# The classes that are fitted, and what each counts towards. Stress comes with and without a recession.
_CELLS = pd.DataFrame(
    [[1, 0, 0, 0], [0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 1, 1]], columns=[*REGIMES, "recession"]
)


class RegimeClassifier(Declaration):
    """Multinomial logistic regression from z-scored states to regimes, and to the chance of recession.

    The labels are made by a rule. A month is in financial stress if its mean NFCI is above `stress`. If not,
    it is a contraction if the NBER dates it in a recession, and otherwise an expansion.
    """

    stress: float = 0.5
    _: KW_ONLY
    labels: pd.Series | None = None
    nfci: pd.Series | None = dataclasses.field(default=None, repr=False)
    coefficients: pd.DataFrame | None = dataclasses.field(default=None, repr=False)
    intercepts: pd.Series | None = dataclasses.field(default=None, repr=False)

    def _check(self) -> None:
        check_number(self.stress, "RegimeClassifier's stress")

    def fit(self, macro: Any, recessions: Any, nfci: Any) -> Self:
        """Learn from monthly states, and from FRED's USREC and NFCI as `read_fred` gives them."""
        macro = as_table(macro, "macro")
        macro = macro.set_axis(as_months(macro.index, "The index of macro")).sort_index()
        check_unique(macro.index, "the months of macro")
        recessions, nfci = _monthly(recessions, "recessions"), _monthly(nfci, "nfci")
        if not recessions.between(0, 1).all():
            raise InputError(
                "recessions must be 0 or 1, as USREC is. The order is fit(macro, recessions, nfci)."
            )
        macro = macro[macro.index.isin(recessions.index) & macro.index.isin(nfci.index)]
        recession = recessions[macro.index] > 0.5
        if len(macro) < _LEAST_MONTHS or recession.nunique() < 2:
            raise InputError(
                f"macro, recessions and nfci share {len(macro)} months, {recession.sum()} of them in "
                f"recession. RegimeClassifier needs at least {_LEAST_MONTHS}, in and out of recession."
            )
        cells = 2 * (nfci[macro.index] > self.stress) + recession
        unit = macro.std().replace(0, np.inf)
        logits = _logits((macro - macro.mean()) / unit, cells)
        slopes = logits.iloc[1:].set_axis(macro.columns).div(unit, axis=0)
        labels = pd.Series(np.take(REGIMES, cells.clip(upper=2)), macro.index, name="regime")
        intercepts = logits.iloc[0] - macro.mean() @ slopes
        return self._with(labels=labels, nfci=nfci, coefficients=slopes, intercepts=intercepts)

    def probabilities(self, states: Any) -> pd.DataFrame:
        """For each state, the regimes' probabilities, which sum to one, and that of `recession`."""
        from scipy.special import softmax

        if self.coefficients is None:
            raise InputError(
                "This RegimeClassifier is not fitted. Use the result of fit(macro, recessions, nfci)."
            )
        variables = self.coefficients.index
        if isinstance(states, pd.DataFrame):
            states = states.loc[:, states.columns.isin(variables)]
        logits = as_table(states, "states", variables) @ self.coefficients + self.intercepts
        return (
            pd.DataFrame(softmax(logits, axis=1), logits.index, logits.columns) @ _CELLS.loc[logits.columns]
        )


def class_probabilities(classifier: Any, states: pd.DataFrame) -> pd.DataFrame:
    """From a `RegimeClassifier`, or from any fitted scikit-learn classifier of the states."""
    if isinstance(classifier, RegimeClassifier):
        return classifier.probabilities(states)
    if not (hasattr(classifier, "predict_proba") and hasattr(classifier, "classes_")):
        raise InputError(
            "regimes needs RegimeClassifier().fit(...) or a fitted scikit-learn classifier, "
            f"not a {type(classifier).__name__}."
        )
    names = getattr(classifier, "feature_names_in_", None)
    if names is not None and len(absent := pd.Index(names).difference(states.columns)):
        raise InputError(
            f"The classifier reads {listing(absent)}, which the states lack. Fit it without them."
        )
    given = states.to_numpy() if names is None else states[list(names)]
    return pd.DataFrame(classifier.predict_proba(given), states.index, classifier.classes_)


def _monthly(series: Any, name: str) -> pd.Series:
    if isinstance(series, pd.Series | pd.DataFrame):
        series = series.set_axis(described_dates(series))
    table = as_table(series, name, gaps=True).dropna()
    if table.shape[1] != 1:
        raise InputError(f"{name} must be one series, not {table.shape[1]} columns.")
    return table.iloc[:, 0].groupby(as_months(table.index, f"The index of {name}")).mean()


def _logits(scores: pd.DataFrame, labels: pd.Series) -> pd.DataFrame:
    """A column for each class: its intercept, then its slopes."""
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(max_iter=1000).fit(scores.to_numpy(), labels.to_numpy())
    rows = np.column_stack([model.intercept_, model.coef_])
    rows = np.vstack([np.zeros_like(rows), rows]) if len(rows) == 1 else rows  # two classes give one log-odds
    return pd.DataFrame(rows.T, columns=model.classes_)
