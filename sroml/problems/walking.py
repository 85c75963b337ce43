"""A decision problem as a rule that a backtest can walk forward."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sroml.backtests import schedule
from sroml.backtests.backtest import Backtest
from sroml.backtests.decider import Choice, Situation
from sroml.backtests.outlook import known_among
from sroml.backtests.rule import Rule
from sroml.backtests.scoring import less_costs
from sroml.core.errors import InputError, check_count, listing
from sroml.core.halts import without_halts
from sroml.core.kinds import could_be_returns, kind_needed, kinds_by_label, marked_as_returns, marked_returns
from sroml.core.labels import as_history, row_name
from sroml.core.timeline import check_positional
from sroml.decisions.rebalancing import within_reach
from sroml.generators.covariates import Covariates, forecast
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
    kinds: pd.Series  # of each outcome, or "" where none is declared
    known_ahead: Any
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
        total, returns = super().total(outcomes, rows), self.kinds.to_numpy() == "returns"
        total[returns] = (1 + outcomes[:, returns]).clip(0).prod(0) ** (rows / len(outcomes)) - 1
        return total

    def labels(self, columns: pd.Index) -> pd.Index:
        return self.declared.decision_labels(columns)

    def refitted(self, situation: Situation) -> Rule:
        history, kinds = situation.history[situation.assets], self.kinds[situation.assets]
        if self.window is not None:  # a halt may be longer than the window
            traded = without_halts(history.to_numpy(), among=kinds.to_numpy() == "returns")
            history = pd.DataFrame(traded, history.index, history.columns).iloc[-self.window :]
        history = history.dropna()
        if self.is_portfolio:  # the driver has checked their units
            history = marked_as_returns(history)
        generator = self.declared.model
        assert isinstance(generator, FittedModel)
        covariates = situation.covariates
        if generator.covariates is not None:  # a refit keeps to the covariates that it was fitted with
            covariates = generator.covariates.among(covariates)
        kind = (kinds.iloc[0] or None) if kinds.nunique() == 1 else kinds[kinds != ""]
        model = generator.fit(history, covariates, self.options.seed, kind=kind, progress=self.progress)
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
        if (past := self._unforeseen(situations[0])) is not None:
            assert isinstance(problem.generator, FittedModel)
            problem = problem._with(model=problem.generator.with_forecast_errors(past))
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
            contexts.append(problem.context(context, self._covariates(situation), options.horizon))
            barring.append(barred)
        progress = self.progress and len(contexts) > 1
        for solution in Solution.of_dates(problem, contexts, holdings, options, barring, progress=progress):
            yield Choice(solution.decision, solution)

    def _covariates(self, situation: Situation) -> Any:
        """Those of each row of the horizon: as given if they are known ahead, and otherwise as forecast."""
        used, given = getattr(self.problem.generator, "covariates", None), situation.covariates
        if used is None or given is None or situation.horizon == 1:
            return given
        table, today = used.among(given), len(situation.history)
        rows = {name: [table[name].iloc[today]] * situation.horizon for name in table}
        rows |= {name: table[name].iloc[today:] for name in self._foreseen(used, given)}
        if (past := self._unforeseen(situation)) is not None:
            rows |= {name: forecast(column, situation.horizon) for name, column in past.items()}
        return rows

    def _foreseen(self, used: Covariates, given: pd.DataFrame) -> pd.Index:
        is_known = given.columns.isin(known_among(self.known_ahead, given.columns))
        marks = used.among(pd.DataFrame([is_known], columns=given.columns))
        return marks.columns[marks.iloc[0]]

    def _unforeseen(self, situation: Situation) -> pd.DataFrame | None:
        """The rows so far of the covariates that must be forecast over the horizon, if there are any."""
        used, given = getattr(self.problem.generator, "covariates", None), situation.covariates
        if used is None or given is None or situation.horizon == 1:
            return None
        table = used.among(given)
        unknown = used.changing(table.columns.drop(self._foreseen(used, given)))
        if needed := [name for name in unknown if self.known_ahead is None or name in used.levels]:
            raise InputError(
                f"The covariates {listing(needed)} change from row to row, and each decision is for "
                f"{situation.horizon} rows. Name those whose later rows are known when deciding in "
                "known_ahead= (True for all, False for none). Only numbers can be left out."
            )
        return table[unknown].iloc[: len(situation.history) + 1] if unknown else None

    def score(self, decisions: pd.DataFrame, outcomes: pd.DataFrame, holdings: pd.DataFrame) -> Any:
        loss = less_costs(self.declared.loss) if self.is_portfolio else self.declared.loss
        losses = loss.realised(decisions, outcomes, holdings, self.options.count)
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
    refits = walk["refit"] is not None
    if not refits and not problem.declares_returns:
        problem = problem._with(model=problem.generator.declared_by(outcomes))
    model = problem.generator
    if refits and not isinstance(model, FittedModel):
        raise InputError(f"refit needs a generator that can fit, such as sr.Gaussian(), not {model!r}.")
    if window is not None and not refits:
        raise InputError("window limits the rows that a refit uses; give refit= as well.")
    check_positional(walk["covariates"], outcomes)
    table = as_history(outcomes, "outcomes", None if refits else model.labels, gaps=True)
    first = schedule.start_row(table.index, walk["start"])
    table.attrs = getattr(outcomes, "attrs", {})  # in which it may declare returns
    in_sample = not refits and problem.knows_the_future(table, first)
    if not own_horizon:
        options = replace(options, horizon=schedule.rows_held(table.index, walk["rebalance"]))
    longest = int(table.iloc[:first].count().max())
    seasoning = (
        min(SEASONED, longest, check_count(SEASONED if window is None else window, "window", least=2))
        if refits
        else min(1, longest)
    )
    kinds = _kinds(problem, table)
    portfolio = _is_portfolio(problem, kinds, table.iloc[:first])
    if walk["costs"] is None:
        walk["costs"] = problem.loss.paid_rates(table.columns) if portfolio else 0
    if isinstance(walk["covariates"], pd.DataFrame | pd.Series):
        walk["covariates"] = _with_categories(walk["covariates"])
    horizon = options.horizon if own_horizon else None
    rule = ProblemRule(
        problem,
        problem,
        options,
        horizon,
        window,
        seasoning,
        portfolio,
        kinds,
        walk["known_ahead"],
        walk["progress"],
    )
    result = rule.backtest(table, **walk)
    warn_unconverged(result.solutions)
    return result.annotated(
        settings={"draws": options.count, "horizon": options.horizon, "seed": options.seed},
        notes=("The generator was fitted to some of these rows or to later ones, so this is in sample.",)
        * in_sample,
    )


def _kinds(problem: Statement, table: pd.DataFrame) -> pd.Series:
    model = problem.generator
    kinds = marked_returns(table) | kinds_by_label(model.kind, table.columns) | model.kinds
    default = "returns" if problem.declares_returns else ""
    return pd.Series([kinds.get(label, default) for label in table.columns], table.columns, dtype=object)


def _is_portfolio(problem: Statement, kinds: pd.Series, past: pd.DataFrame) -> bool:
    """It asks where that hangs on an undeclared kind."""
    returns, undeclared = kinds.to_numpy() == "returns", kinds.to_numpy() == ""
    possible = could_be_returns(past.to_numpy()) | ~past.any().to_numpy()
    portfolio = problem.is_portfolio(past.columns, returns)
    if portfolio != problem.is_portfolio(past.columns, returns | (undeclared & possible)):
        raise kind_needed(
            past.columns[undeclared], "if they are returns, the decisions are weights that earn them"
        )
    return portfolio


def _with_categories(covariates: pd.DataFrame | pd.Series) -> pd.DataFrame:
    """A level that first shows after a refit is then known to exist, and has the average effect."""
    covariates = covariates.to_frame() if isinstance(covariates, pd.Series) else covariates
    text = [name for name, column in covariates.items() if pd.api.types.infer_dtype(column) == "string"]
    return covariates.astype(dict.fromkeys(text, "category"))
