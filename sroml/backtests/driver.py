"""The driver that owns time: it hands a rule only the past, and books what follows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sroml.backtests import schedule, universe
from sroml.backtests.backtest import Backtest
from sroml.backtests.decider import Choice, Decider, Situation
from sroml.backtests.ledger import Ledger, PortfolioLedger
from sroml.backtests.outlook import Outlook
from sroml.backtests.scoring import realised_losses
from sroml.core.errors import InputError, check_kind, listing, warn
from sroml.core.frames import takes_polars
from sroml.core.kinds import marked_returns, warn_of_percentages
from sroml.core.labels import (
    as_history,
    as_holdings,
    as_vector,
    check_returns,
    check_weights,
    row_name,
)
from sroml.core.progress import progress_bar
from sroml.core.timeline import check_order, check_positional


@takes_polars
def walk_forward(
    rule: Decider,
    outcomes: Any,
    *,
    start: Any,
    rebalance: int | str = 1,
    refit: int | str | None = None,
    covariates: Any = None,
    known_ahead: Any = None,
    holdings: Any = None,
    costs: Any = None,
    tradable: Any = None,
    progress: bool = True,
) -> Backtest:
    """Let `rule` decide each date from `start` on, knowing only what came before it.

    Args:
        rule: What decides.
        outcomes: Dates × assets. NaN may come before an asset's first value and after its last. Final
            rows with no value at all are decided but not scored.
        start: The first row to decide: a date, text such as "2020-01", or a row's label.
        rebalance: The rows between decisions, or "week", "month", "quarter" or "year".
        refit: The same, for refits. The first is at `start`; each waits for the next decision.
        covariates: A row for each row of outcomes, known before that row's outcome.
        known_ahead: The covariates whose later rows are known when deciding, such as a calendar: a list of
            names, or True for all.
        holdings: The weights held before `start`. By default all is cash.
        costs: The cost of trading one unit of wealth: a number, or one for each asset. By default it is
            the `TransactionCost` in the rule's loss, or else zero.
        tradable: Dates × assets, true where an asset can be held. It replaces the listing rule, and
            then outcomes may have NaN anywhere. It must not itself look ahead.
        progress: Whether long work shows a bar.
    """
    check_kind(rule, "rule", Decider, "EqualWeight() or Strategy(function)")
    if not rule.portfolio and type(rule).score is Decider.score:
        raise InputError(f"{type(rule).__name__} is not a portfolio, so it must define score().")
    table = as_history(outcomes, "outcomes", gaps=True)
    check_order(table.index, "outcomes")
    check_positional(covariates, outcomes)
    first = schedule.start_row(table.index, start)
    rows = schedule.action_rows(table.index, first, rebalance, "rebalance")
    refits = None if refit is None else schedule.action_rows(table.index, first, refit, "refit")
    labels = rule.labels(table.columns)
    if costs is None:
        costs = rule.cost_rates(labels) if rule.portfolio else 0
    horizons = _horizons(rule, table.index, rows, rebalance)
    outlook = Outlook.of(covariates, known_ahead, table.index, max(horizons))
    walk = _Walk(
        table=table,
        outlook=outlook,
        tradable=_tradable(rule, table, tradable, rows),
        labels=labels,
        horizons={row: outlook.reach(row, count) for row, count in zip(rows.tolist(), horizons, strict=True)},
        ledger=_open_ledger(rule, table, first, holdings, costs),
    )
    if rule.portfolio:
        warn_of_percentages(table.drop(columns=list(marked_returns(outcomes))), "outcomes")
    solutions = []
    with progress_bar("Backtest", len(rows), show=progress, unit="date") as bar:
        for choice in walk.run(rule, rows, refits):
            solutions.append(choice.solution)
            bar.update()
    settings: dict[str, Any] = {"rule": repr(rule), "rebalance": rebalance, "refit": refit}
    if isinstance(walk.ledger, PortfolioLedger):
        least, most = walk.ledger.rates.min(), walk.ledger.rates.max()
        settings["cost rate"] = float(most) if least == most else f"{least:g} to {most:g}"
    return _result(rule, walk, rows[: len(solutions)], solutions, settings)


@dataclass(frozen=True)
class _Walk:
    """Checked inputs, and the books so far. Rows are positions in `table`."""

    table: pd.DataFrame
    outlook: Outlook
    tradable: np.ndarray
    labels: pd.Index
    horizons: dict[int, int]  # for each row that is decided
    ledger: Ledger

    def run(self, rule: Decider, rows: np.ndarray, refits: np.ndarray | None) -> Iterator[Choice]:
        ends = dict(zip(rows, np.append(rows[1:], len(self.table)) - rows[0], strict=True))
        for stretch in [rows] if refits is None else np.split(rows, np.searchsorted(rows, refits)):
            if refits is not None and len(stretch):
                now = self.situation(stretch[0], rule)
                rule = rule.refitted(replace(now, covariates=self.outlook.at(stretch[0], 1)))
            for row, choice in self.choices(rule, stretch):
                self.ledger.hold(self.decision(choice, row), until=ends[row])
                yield choice
                if self.ledger.ruined:
                    return

    def choices(self, rule: Decider, rows: np.ndarray) -> Iterator[tuple[int, Choice]]:
        """Lazy, so that each situation sees the holdings that the last choice led to."""
        if not len(rows):
            return
        for batch in rows[:, None] if rule.needs_holdings else [rows]:
            yield from zip(batch, rule.decide([self.situation(row, rule) for row in batch]), strict=True)

    def situation(self, row: int, rule: Decider) -> Situation:
        columns, tradable = self.table.columns, self.tradable[row]
        return Situation(
            date=self.table.index[row],
            history=self.table.iloc[:row],
            covariates=self.outlook.at(row, self.horizons[row]),
            assets=columns if tradable.all() else columns[tradable],
            horizon=self.horizons[row],
            holdings=pd.Series(self.ledger.current, self.labels, copy=True) if rule.needs_holdings else None,
        )

    def decision(self, choice: Choice, row: int) -> np.ndarray:
        """The choice as one finite number for each label."""
        name = f"The decision for {row_name(self.table.index[row])}"
        check_kind(choice, name, Choice, "Choice(weights)")
        if choice.decision is None:
            raise InputError(f"{name} is None; the rule must return one.")
        allowed = self.tradable[row] if self.labels.equals(self.table.columns) else True
        if isinstance(choice.decision, pd.Series | dict) or np.all(allowed):
            vector = as_vector(choice.decision, name, self.labels, missing=0)
        else:
            vector = np.zeros(len(self.labels))
            vector[allowed] = as_vector(choice.decision, name, self.labels[allowed])
        if np.isinf(vector).any():
            raise InputError(f"{name} is infinite for {listing(self.labels[np.isinf(vector)])}.")
        if (barred := (vector != 0) & np.logical_not(allowed)).any():
            raise InputError(
                f"{name} holds {listing(self.labels[barred])}, which cannot be held then. "
                "Choose among the assets that the rule is given."
            )
        if isinstance(self.ledger, PortfolioLedger) and choice.solution is None:
            check_weights(vector, name)
        return vector


def _horizons(rule: Decider, index: pd.Index, rows: np.ndarray, rebalance: int | str) -> list[int]:
    """A portfolio hardly depends on a day more or less, but an order must cover its own period."""
    if rule.horizon is None and not rule.portfolio:
        return schedule.rows_covered(index, rows, rebalance).tolist()
    return [rule.horizon or schedule.rows_held(index, rebalance)] * len(rows)


def _tradable(rule: Decider, table: pd.DataFrame, stated: Any, rows: np.ndarray) -> np.ndarray:
    mask = universe.listed(table, rule.least_history) if stated is None else universe.stated(stated, table)
    empty = rows[~mask[rows].any(axis=1)]
    if len(empty):
        raise InputError(
            f"No asset can be held at {row_name(table.index[empty[0]])}: an asset must be listed and have "
            f"{max(rule.least_history, 1)} or more earlier rows. Start later, or drop empty rows."
        )
    return mask


def _open_ledger(rule: Decider, table: pd.DataFrame, first: int, holdings: Any, costs: Any) -> Ledger:
    labels, earned = rule.labels(table.columns), table.to_numpy()[first:]
    if np.isnan(earned).all():
        raise InputError(f"There are no outcomes from {row_name(table.index[first])} on. Start earlier.")
    held = as_holdings(holdings, labels, rule.portfolio)
    rates = as_vector(costs, "costs", labels)
    if (wrong := rates[(rates < 0) | (rates >= 1)]).size:
        raise InputError(f"costs must be fractions from 0 to below 1 (0.001 is 10 bp), not {wrong[0]:g}.")
    if rule.portfolio:
        check_returns(table, "outcomes")
        return PortfolioLedger(earned, held, rates)
    if rates.any():
        raise InputError(
            "costs applies to portfolios only. Put the cost of changing an order in the loss or, if the "
            "decisions are weights, declare that with portfolio=True."
        )
    return Ledger(earned, held)


def _result(
    rule: Decider, walk: _Walk, rows: np.ndarray, solutions: list[Any], settings: dict[str, Any]
) -> Backtest:
    ledger = walk.ledger
    earned = walk.table.iloc[rows[0] : rows[0] + ledger.rows]
    scored = len(np.trim_zeros(earned.notna().any(axis=1).to_numpy(), "b"))
    index = earned.index[:scored]
    decisions = pd.DataFrame(ledger.held[: ledger.rows], earned.index, walk.labels)
    before = pd.DataFrame(ledger.before[:scored], index, walk.labels)
    tables = decisions.iloc[:scored], earned.iloc[:scored].fillna(0), before
    horizons = {row - rows[0]: walk.horizons[row] for row in rows if row - rows[0] < scored}
    losses = realised_losses(rule, horizons, *tables)
    books = {}
    if isinstance(ledger, PortfolioLedger):
        for name in ("returns", "turnover", "costs"):
            books[name] = pd.Series(getattr(ledger, name)[:scored], index, name=name)
        losses = None if losses is None else losses + books["costs"]
    assert books or losses is not None
    notes = [f"All wealth was lost at {row_name(index[-1])}, so the backtest ends there."] * ledger.ruined
    for note in notes:
        warn(note)
    return Backtest(
        decisions=decisions,
        losses=(-books["returns"] if losses is None else losses).rename("losses"),
        solutions=tuple(solutions) if any(solution is not None for solution in solutions) else (),
        decided=walk.table.index[rows],
        periods_per_year=schedule.periods_per_year(walk.table.index),
        has_own_loss=losses is not None,
        settings=settings,
        notes=tuple(notes),
        **books,
    )
