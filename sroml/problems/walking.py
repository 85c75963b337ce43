"""A decision problem as a rule that a backtest can walk forward."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sroml.backtests import schedule
from sroml.backtests.backtest import Backtest
from sroml.backtests.rule import Choice, Rule, Situation
from sroml.core.errors import InputError, check_count, listing, warn
from sroml.core.labels import as_history, row_name
from sroml.core.timeline import check_positional, clock_times
from sroml.decisions.rebalancing import within_reach
from sroml.generators.fitted import FittedModel
from sroml.problems.options import Options
from sroml.problems.result import warn_unconverged
from sroml.problems.solution import Solution
from sroml.problems.statement import Statement

SEASONED = 250  # the rows that a new asset must have shown before a refit takes it in


class ProblemRule(Rule):
    declared: Statement
    problem: Statement  # with the latest generator, and only that generator's assets
    options: Options
    own_horizon: int | None
    window: int | None
    seasoning: int
    is_portfolio: bool
    compounds: bool
    progress: bool

    def __repr__(self) -> str:
        return repr(self.declared)

    @property
    def portfolio(self) -> bool:
        return self.is_portfolio

    @property
    def needs_holdings(self) -> bool:
        return self.declared.needs_holdings

    @property
    def least_history(self) -> int:
        return self.seasoning

    @property
    def horizon(self) -> int | None:
        return self.own_horizon

    def total(self, outcomes: np.ndarray, rows: int) -> np.ndarray:
        if self.compounds and rows > 1:
            return (1 + outcomes).prod(0) ** (rows / len(outcomes)) - 1
        return super().total(outcomes, rows)

    def labels(self, columns: pd.Index) -> pd.Index:
        return self.declared.decision_labels(columns)

    def refitted(self, situation: Situation) -> Rule:
        history = situation.history[situation.assets].iloc[-(self.window or 0) :].dropna()
        generator = self.declared.generator
        assert isinstance(generator, FittedModel)
        covariates = situation.covariates
        if generator.covariates is not None:  # a refit keeps to the covariates that it was fitted with
            covariates = generator.covariates.among(covariates)
        model = generator.fit(history, covariates, self.options.seed, progress=self.progress)
        problem = self.declared.under(model)
        if len(situation.assets) < situation.history.shape[1]:
            some, everyone = history.columns, situation.history.columns
            if not self.labels(everyone).equals(everyone):
                raise InputError(
                    f"{listing(everyone.difference(some))} are absent on {row_name(situation.date)}, and a "
                    "loss with decisions of its own cannot do without them. Fill or drop those outcomes."
                )
            loss, limits = problem.loss.among(some, everyone), problem.feasible_set.among(some, everyone)
            problem = problem._with(loss=loss, feasible_set=limits)
        return self._with(problem=problem)

    def decide(self, situations: Sequence[Situation]) -> Iterator[Choice]:
        choices: dict[Situation, Choice] = {}
        for horizon in dict.fromkeys(situation.horizon for situation in situations):
            alike = [situation for situation in situations if situation.horizon == horizon]
            choices |= zip(alike, self._choices(alike, replace(self.options, horizon=horizon)), strict=True)
        return (choices[situation] for situation in situations)

    def _choices(self, situations: Sequence[Situation], options: Options) -> Iterator[Choice]:
        # A rule that needs holdings gets one date at a time.
        problem, contexts, barring, holdings = self.problem, [], [], None
        for situation in situations:
            history, holdings = situation.history, situation.holdings
            known = history.columns if problem.generator.labels is None else problem.generator.labels
            barred = (
                ()
                if len(situation.assets) == history.shape[1]
                else tuple(known[~known.isin(situation.assets)])
            )
            if not known.equals(history.columns):
                history = history[known]
            if barred:  # the generator still wants their rows
                history = history.fillna(dict.fromkeys(barred, 0.0))
            if holdings is not None:
                holdings = holdings[problem.decision_labels(known)]
                limits = within_reach(problem.feasible_set, holdings, situation.date, barred)
                problem = problem._with(feasible_set=limits)
            context = history if problem.generator.reads_history else None
            contexts.append(problem.context(context, situation.covariates, options.horizon))
            barring.append(barred)
        progress = self.progress and len(contexts) > 1
        for solution in Solution.of_dates(problem, contexts, holdings, options, barring, progress=progress):
            yield Choice(solution.decision, solution)

    def score(self, decisions: pd.DataFrame, outcomes: pd.DataFrame, holdings: pd.DataFrame) -> Any:
        losses = self.declared.loss.realised(decisions, outcomes, holdings, self.options.count)
        return None if self.is_portfolio and not np.isfinite(losses).all() else losses


def backtest(
    problem: Statement,
    outcomes: Any,
    options: Options,
    *,
    own_horizon: bool,
    window: int | None,
    **walk: Any,
) -> Backtest:
    model, refits = problem.generator, walk["refit"] is not None
    if refits and not isinstance(model, FittedModel):
        raise InputError(f"refit needs a generator that can fit, such as sr.Gaussian(), not {model!r}.")
    if window is not None and not refits:
        raise InputError("window limits the rows that a refit uses; give refit= as well.")
    check_positional(walk["covariates"], outcomes)
    table = as_history(outcomes, "outcomes", None if refits else model.labels, gaps=True)
    first = schedule.start_row(table.index, walk["start"])
    if not refits and model.training is not None:
        _warn_of_training_rows(model.training, table.iloc[first:])
    if not own_horizon:
        options = replace(options, horizon=schedule.rows_held(table.index, walk["rebalance"]))
    longest = int(table.iloc[:first].count().max())
    seasoning = (
        min(SEASONED, longest, check_count(SEASONED if window is None else window, "window", least=2))
        if refits
        else min(1, longest)
    )
    portfolio = problem.is_portfolio(table.columns, table.to_numpy())
    if walk["costs"] is None:
        walk["costs"] = problem.loss.paid_rates(table.columns) if portfolio else 0
    if isinstance(walk["covariates"], pd.DataFrame | pd.Series):
        walk["covariates"] = _with_categories(pd.DataFrame(walk["covariates"]))
    horizon = options.horizon if own_horizon else None
    compounds = problem._compounds(table.to_numpy())
    rule = ProblemRule(
        problem, problem, options, horizon, window, seasoning, portfolio, compounds, walk["progress"]
    )
    result = rule.backtest(table, **walk)
    warn_unconverged(result.solutions)
    return result.annotated(
        settings={"draws": options.count, "horizon": options.horizon, "seed": options.seed}
    )


def _with_categories(covariates: pd.DataFrame) -> pd.DataFrame:
    """A level that first shows after a refit is then known to exist, and has the average effect."""
    text = [name for name, column in covariates.items() if pd.api.types.infer_dtype(column) == "string"]
    return covariates.astype(dict.fromkeys(text, "category"))


def _rows_repeated(training: np.ndarray, scored: np.ndarray) -> int:
    """How many of the first rows scored are a stretch of the training data."""
    for start in np.flatnonzero((training == scored[0]).all(1)).tolist():
        length = min(len(training) - start, len(scored))
        enough = length >= min(3, len(scored))  # one row can repeat by chance
        if enough and np.array_equal(training[start : start + length], scored[:length]):
            return length
    return 0


def _warn_of_training_rows(training: pd.DataFrame, scored: pd.DataFrame) -> None:
    dates, trained = clock_times(scored.index), clock_times(training.index)
    if dates is not None and trained is not None:
        seen = int((dates <= trained[-1]).sum())
    else:
        seen = _rows_repeated(training.to_numpy(), scored.to_numpy())
    if seen:
        warn(
            f"The backtest scores {seen} rows from the generator's training data or before it, so it "
            f"flatters the generator. Start after {row_name(training.index[-1])}, or pass refit=."
        )
