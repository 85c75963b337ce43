"""A decision problem, applied to the firms of one month."""

from typing import Any

import pandas as pd

from sroml.core.errors import InputError, check_kind, listing
from sroml.decisions.allocation import AllocationLayer
from sroml.decisions.rebalancing import within_reach
from sroml.decisions.standard_losses import MeanVariance, TransactionCost
from sroml.pipelines.risk import Universe
from sroml.problems.problem import DecisionProblem


def check_problem(problem: Any) -> None:
    example = "sr.DecisionProblem(sr.MeanVariance(10, kappa=0.25), sr.Simplex())"
    check_kind(problem, "A pipeline's problem", DecisionProblem, example)
    kinds = {type(term) for _, term in problem.loss.terms}
    if kinds - {TransactionCost} != {MeanVariance}:
        raise InputError(
            f"A pipeline has only forecasts and a covariance, so it cannot minimise {problem.loss!r}. "
            "Use MeanVariance, with or without TransactionCost."
        )


def check_firms(problem: DecisionProblem, firms: pd.Index) -> None:
    """Each month leaves out the limits of absent firms, which would also hide a misspelt name."""
    for part in (*(term for _, term in problem.loss.terms), *problem.feasible_set.members):
        if part.among(firms, firms) != part:
            raise InputError(
                f"{part!r} names firms that the panel never has. Keep only its own: {listing(firms)}."
            )


def layer_for(
    problem: DecisionProblem, universe: Universe, holdings: pd.Series | None = None, *, walking: bool = False
) -> AllocationLayer:
    """The month's allocation. Limits on absent firms are left out, and their holdings count as sold.

    With no holdings the portfolio is a new one, to which a limit on turnover does not apply. While `walking`
    a backtest, that limit also gives way to the others.
    """
    assets, month = universe.assets, universe.panel.rows.months[universe.month]
    limits = problem.feasible_set.among(assets, everyone := universe.panel.rows.assets)
    held = None if holdings is None or not holdings.any() else holdings.reindex(assets, fill_value=0)
    try:
        if held is None:
            limits = limits.for_new_portfolio()
        elif walking:
            limits = within_reach(limits, held, month)
        return AllocationLayer(problem.loss.among(assets, everyone), limits, universe.covariance(), held)
    except InputError as error:
        raise InputError(f"In {month}: {error}") from None
