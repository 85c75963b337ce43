"""The result of walking a rule forward."""

import dataclasses
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from sroml.backtests import metrics
from sroml.core.declaration import Declaration
from sroml.core.errors import check_number, warn
from sroml.core.labels import row_name
from sroml.reports import backtest_plots
from sroml.reports.page import shown, write_report
from sroml.reports.style import draw_panels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MEANINGS = {
    "mean": "Mean return, net of costs, a {unit}",
    "volatility": "Standard deviation of returns, a {unit}",
    "sharpe": "Mean over volatility",
    "cvar": "Mean loss in the worst 5% of periods",
    "drawdown": "Largest fall from a peak",
    "turnover": "Wealth bought plus wealth sold, a {unit}",
    "costs": "Trading costs, a {unit}",
    "mean_loss": "Mean realised loss a period",
    "loss_deviation": "Standard deviation of realised losses",
    "loss_cvar": "Mean of the worst 5% of realised losses",
    "worst_loss": "Largest realised loss",
    "total_loss": "Sum of realised losses",
    "periods": "Periods scored",
    "periods_per_year": "Frequency of the data",
}
_CAPTIONS = {
    "wealth": "What one unit grew to, net of costs.",
    "drawdown": "How far wealth stood below its highest level so far.",
    "weights": "What was held at the start of each period.",
    "losses": "The loss realised in each period, and its mean so far.",
    "decisions": "The decision in force in each period.",
}


class Backtest(Declaration):
    """What a rule decided, and what came of it. Every table is indexed by the period earned.

    Attributes:
        decisions: What was held at the start of each period. Weights drift between decisions.
        losses: The rule's own realised loss or, if it has none, the negative of the net return.
        returns: Returns net of costs. This and the next two are None unless the rule is a portfolio.
        turnover: Σ|Δw| traded at the start of each period, the first purchase included.
        costs: The cost of those trades, as a share of wealth.
        solutions: The solution behind each decision, in the order of `decided`, if the rule has any.
        decided: The periods at whose start the rule was asked to decide.
        periods_per_year: The data's frequency, or None if its rows have no dates.
    """

    decisions: pd.DataFrame
    losses: pd.Series
    decided: pd.Index
    returns: pd.Series | None = None
    turnover: pd.Series | None = None
    costs: pd.Series | None = None
    solutions: tuple[Any, ...] = ()
    periods_per_year: float | None = None
    has_own_loss: bool = False
    statistics: dict[str, float] = dataclasses.field(default_factory=dict)
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def annotated(
        self,
        *,
        statistics: Mapping[str, float] | None = None,
        settings: Mapping[str, Any] | None = None,
        notes: tuple[str, ...] = (),
    ) -> Self:
        """A copy with more rows in its summary, and more settings and caveats in its report."""
        return self._with(
            statistics={**self.statistics, **(statistics or {})},
            settings={**self.settings, **(settings or {})},
            notes=(*self.notes, *notes),
        )

    def summary(self, periods_per_year: float | None = None) -> pd.Series:
        """Statistics of the returns or, for a rule that is no portfolio, of the realised losses.

        Mean, volatility, Sharpe ratio, turnover and costs are annualised by the data's own frequency
        unless another is given; undated rows are not annualised. CVaR (95%) is for one period. It and
        the drawdown are losses, so larger is worse.
        """
        if periods_per_year is not None:
            check_number(periods_per_year, "periods_per_year", least=0, strict=True)
        if self.returns is None or self.turnover is None or self.costs is None:
            rows = metrics.of_losses(self.losses) | self.statistics | {"periods": len(self.losses)}
            return pd.Series(rows, dtype=float)
        frequency = periods_per_year or self.periods_per_year
        scale = frequency or 1
        rows = metrics.of_returns(self.returns, scale)
        rows |= {"turnover": self.turnover.mean() * scale, "costs": self.costs.mean() * scale}
        if self.has_own_loss:
            rows["mean_loss"] = self.losses.mean()
        counts = {"periods": len(self.losses), "periods_per_year": frequency}
        return pd.Series(rows | self.statistics | counts, dtype=float)

    @staticmethod
    def side_by_side(results: Mapping[Any, Backtest]) -> pd.DataFrame:
        """The summaries, one column each. Warns if they do not cover the same periods."""
        first, *others = results.values()
        if any(list(other.losses.index) != list(first.losses.index) for other in others):
            spans = "; ".join(f"{name!r} has {result._span()}" for name, result in results.items())
            warn(f"These backtests cover different periods ({spans}). Give them the same data and start.")
        table = pd.concat([result.summary() for result in results.values()], axis=1, sort=False)
        table = table.sort_index(key=lambda names: names.str.startswith("periods"), kind="stable")
        return table.set_axis(list(results), axis=1)

    def plot(self, panel: str | None = None) -> Figure:
        """Panels "wealth", "drawdown" and "weights"; or, if no portfolio, "losses" and "decisions"."""
        return draw_panels(self._panels(), panel, height=2.8)

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Write one self-contained HTML page, and give its path."""
        summary, unit = self.summary(), "year" if self.periods_per_year else "period"
        meanings = [_MEANINGS.get(name, "").format(unit=unit) for name in summary.index]
        last = self.decisions.iloc[-1]
        last = last[last != 0].sort_values(ascending=False).rename("decision")
        return write_report(
            path,
            title="Backtest",
            question=f"How would this rule have done over the {self._span()}?",
            answer=[*self._sentences(summary, unit), *self.notes],
            figures={_CAPTIONS[name]: self.plot(name) for name in self._panels()},
            tables={
                "Summary": pd.DataFrame({"value": summary, "meaning": meanings}),
                f"In force in the last period, {row_name(self.decisions.index[-1])}": last,
            },
            diagnostics=self._diagnostics(),
            settings=self.settings,
        )

    def __repr__(self) -> str:
        lines = [f"  {name:<20}{shown(value):>10}" for name, value in self.summary().items()]
        return "\n".join([f"Backtest over {self._span()}", *lines, *self.notes])

    def _span(self) -> str:
        first, last = map(row_name, self.losses.index[[0, -1]])
        return f"{len(self.losses):,} period{'s' * (first != last)} from {first} to {last}"

    def _panels(self) -> dict[str, Any]:
        if self.returns is None:
            return {
                "losses": partial(backtest_plots.draw_losses, losses=self.losses),
                "decisions": partial(backtest_plots.draw_decisions, decisions=self.decisions),
            }
        return {
            "wealth": partial(backtest_plots.draw_wealth, wealth=metrics.wealth(self.returns)),
            "drawdown": partial(backtest_plots.draw_drawdown, drawdowns=metrics.drawdowns(self.returns)),
            "weights": partial(backtest_plots.draw_weights, weights=self.decisions),
        }

    def _sentences(self, summary: pd.Series, unit: str) -> list[str]:
        if self.returns is None:
            return [
                f"The realised loss averaged {shown(summary['mean_loss'])} a period.",
                f"It averaged {shown(summary['loss_cvar'])} in the worst 5% of periods, and was largest, at "
                f"{shown(summary['worst_loss'])}, in period {row_name(self.losses.idxmax())}.",
            ]
        sentences = [
            f"One unit became {metrics.wealth(self.returns).iloc[-1]:,.3f} after costs: a mean return of "
            f"{summary['mean']:.2%} a {unit}.",
            f"Wealth fell at most {summary['drawdown']:.1%} from a peak, and the worst 5% of periods "
            f"returned {-summary['cvar']:.2%} on average.",
            f"Trades came to {summary['turnover']:,.2f} times wealth a {unit}, "
            + (f"and cost {summary['costs']:.2%}." if summary["costs"] else "and no costs were charged."),
        ]
        if pd.notna(summary["sharpe"]):
            error = self.returns.sem() * (self.periods_per_year or 1)
            sentences.insert(
                1,
                f"Volatility was {summary['volatility']:.2%} a {unit}, for a Sharpe ratio of "
                f"{summary['sharpe']:.2f}. Chance alone could move the mean by about "
                f"{200 * error:.3g} percentage points either way (two standard errors).",
            )
        return sentences

    def _diagnostics(self) -> dict[str, Any]:
        facts = {
            "Decisions made": len(self.decided),
            "Periods not yet scored": len(self.decisions) - len(self.losses),
        }
        judged = [solution.converged for solution in self.solutions if hasattr(solution, "converged")]
        if judged:
            facts["Solutions that converged"] = int(sum(judged))
        return facts
