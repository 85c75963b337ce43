"""Choosing rho on a validation window."""

import copy
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd
import torch

from sroml.backtests.backtest import Backtest
from sroml.core.errors import InputError, check_choice
from sroml.core.progress import progress_bar
from sroml.decisions.outcomes import Outcomes
from sroml.decisions.standard_losses import MeanVariance
from sroml.problems.outcome_ball import OutcomeBall
from sroml.problems.solution import Solution
from sroml.problems.statement import Statement

DISTANCES = (0.02, 0.05, 0.1, 0.2, 0.5, 1.0)  # how far the default radii move the outcomes
HIGHER_IS_BETTER = ("mean", "sharpe")


def calibrate[Problem: Statement](
    problem: Problem,
    backtest: Callable[[Problem], Backtest],
    rhos: Iterable[float] | None,
    metric: str | Callable[[Backtest], float] | None,
    progress: bool,
) -> Problem:
    """`backtest` scores the problem at one radius."""
    candidates = [problem.with_rho(rho) for rho in ([0] if rhos is None else rhos)]
    if not candidates:
        raise InputError("rhos is empty; give some radii, or leave it out.")
    rows = {}
    total = len(candidates) + len(DISTANCES) * (rhos is None)
    with progress_bar("Calibrating", total, show=progress, unit="radius") as bar:
        for candidate in candidates:
            result = backtest(candidate)
            rows[candidate.rho] = {"score": _score(problem, result, metric), **result.summary()}
            if rhos is None and len(candidates) == 1:
                candidates += [problem.with_rho(rho) for rho in _default_radii(problem, result.solutions[0])]
            bar.update()
    table = pd.DataFrame.from_dict(rows, orient="index").sort_index().rename_axis("rho")
    if table["score"].isna().all():
        raise InputError(f"The metric {metric!r} is NaN for every rho; choose another, or a longer window.")
    return problem.with_rho(table["score"].idxmin())._with(calibration=table)


def _score(problem: Statement, result: Backtest, metric: str | Callable[[Backtest], float] | None) -> float:
    """Lower is better."""
    if callable(metric):
        return float(metric(result))
    if metric is not None:
        summary = result.summary()
        check_choice(metric, "metric, unless it is a function,", summary.index.tolist())
        return summary[metric] * (-1 if metric in HIGHER_IS_BETTER else 1)
    if result.returns is None or not all(term.portfolio for _, term in problem.loss.terms):
        return result.losses.mean()
    # A variance or a tail shows only over many rows, so the net returns serve as one asset's draws.
    returns = Outcomes(torch.tensor(result.returns.to_numpy())[:, None])
    whole = torch.ones(1, dtype=torch.float64)
    terms = (
        (weight, copy.replace(term, kappa=0) if isinstance(term, MeanVariance) else term)
        for weight, term in problem.loss.terms
        if not term.needs_holdings  # the returns are net of costs already
    )
    return sum(weight * term.value(whole, returns).item() for weight, term in terms)


def _default_radii(problem: Statement, nominal: Solution) -> list[float]:
    """Radii whose worst generator moves the first date's outcomes by about each of `DISTANCES`."""
    assert problem.ambiguity is not None
    if isinstance(problem.ambiguity.ball, OutcomeBall):
        return list(DISTANCES)
    solution, rho = nominal._with(problem=nominal.problem.with_rho(1.0)), 1e-4
    for _ in range(2):
        distance = solution.path([rho], progress=False)[rho].outcome_distance
        rho *= 0.1 / distance if distance > 0 else 10
    return [float(f"{rho * distance / 0.1:.2g}") for distance in np.array(DISTANCES)]
