"""The loss that a rule's decisions really had."""

import numpy as np
import pandas as pd

from sroml.backtests.decider import Decider
from sroml.core.labels import as_vector
from sroml.decisions import BaseLoss, TransactionCost


def realised_losses(
    rule: Decider,
    horizons: dict[int, int],
    decisions: pd.DataFrame,
    outcomes: pd.DataFrame,
    holdings: pd.DataFrame,
) -> pd.Series | None:
    """One for each row, or None if the rule has no loss. `horizons` has the rows that were decided.

    An order meets its horizon's total outcome, scaled up if the data ends first, and its rows share the loss.
    It is repeated if its horizon ends before the next decision.
    """
    if rule.portfolio:
        losses = rule.score(decisions, outcomes, holdings)
        return None if losses is None else pd.Series(_checked(losses, outcomes.index), outcomes.index)
    ends = [*list(horizons)[1:], len(outcomes)]
    horizons = {
        start: length
        for (first, length), end in zip(horizons.items(), ends, strict=True)
        for start in range(first, end, length)
    }
    starts, values = list(horizons), outcomes.to_numpy()
    totals = [rule.total(values[start : start + length], length) for start, length in horizons.items()]
    periods = pd.DataFrame(totals, outcomes.index[starts], outcomes.columns)
    losses = _checked(rule.score(decisions.iloc[starts], periods, holdings.iloc[starts]), periods.index)
    shares = losses / list(horizons.values())
    return pd.Series(shares.repeat(np.diff(starts, append=len(outcomes))), outcomes.index)


def less_costs(loss: BaseLoss) -> BaseLoss:
    """The loss without its trading costs, since the driver adds those that were paid.

    What a weight above 1 adds to a `TransactionCost` is no payment, and stays.
    """
    terms = [
        (max(weight - 1, 0) if isinstance(term, TransactionCost) else weight) * term
        for weight, term in loss.terms
    ]
    return sum(terms[1:], terms[0])


def _checked(losses: object, index: pd.Index) -> np.ndarray:
    return as_vector(losses, "The realised loss", index)
