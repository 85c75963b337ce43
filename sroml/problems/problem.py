"""`DecisionProblem`: all that users can ask of a problem."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch

from sroml.backtests.backtest import Backtest
from sroml.core.labels import as_holdings, as_vector
from sroml.decisions.allocation import AllocationLayer
from sroml.generators.generator import Generator
from sroml.problems.algorithm import Algorithm
from sroml.problems.calibration import calibrate
from sroml.problems.options import Options
from sroml.problems.policy import ProblemPolicy
from sroml.problems.result import warn_unconverged
from sroml.problems.solution import Solution
from sroml.problems.statement import Statement
from sroml.problems.walking import backtest


class DecisionProblem(Statement):
    """Choose a decision from `feasible_set` to make `loss` small.

    Args:
        loss: A loss, or a torch function `f(decision, outcomes)`.
        feasible_set: The decisions allowed.
        decisions: The decision's labels, or their number, where your own loss does not have one decision
            for each outcome. Bounds given one by one, as in `Box([0, 0], [5, 9])`, tell that too.
        portfolio: Whether the decisions are a portfolio's weights, which earn the outcomes as returns. They
            are under a portfolio loss. Under your own they are by default if there is one for each outcome,
            and all outcomes are declared to be returns.
    """

    def solve(
        self,
        context: Any = None,
        *,
        covariates: Any = None,
        holdings: Any = None,
        draws: Any = 1000,
        horizon: int = 1,
        algorithm: Algorithm | None = None,
        seed: int = 0,
        progress: bool = True,
    ) -> Solution:
        """The decision with the least worst-case loss.

        Args:
            context: The history so far (by default the training data), or `x` for a wrapped module.
            covariates: A table that holds the horizon's rows after the history, or a dict of just those.
            holdings: The weights held now. A missing label is zero, and the rest is cash.
            draws: A count, which gives antithetic and moment-matched draws, or a tensor of latent draws.
            horizon: The rows that the decision is held for. Returns compound over them; other outcomes add.
            algorithm: `ProximalBundle()`, which is the default, `FirstOrder(...)` or `Minimax(...)`.
            seed: Sets the draws and the adversary's starts.
            progress: Whether long work shows a bar.
        """
        options = Options(draws, horizon, algorithm, seed)
        problem, context = self.after(context)
        problem.knows_the_future(context)
        x = problem.context(context, covariates, horizon)
        solutions = Solution.of_dates(problem, [x], holdings, options, progress=progress)
        warn_unconverged(solutions)
        return solutions[0]

    def evaluate(
        self,
        decision: Any,
        context: Any = None,
        *,
        model: Generator | None = None,
        covariates: Any = None,
        holdings: Any = None,
        draws: Any = 1000,
        horizon: int = 1,
        seed: int = 0,
    ) -> float:
        """The loss of any decision, feasible or not, under the problem's generator or another `model`.

        A label that the decision leaves out is zero. The other arguments are those of `solve`, and the same
        values give the same draws.
        """
        problem, context = (self if model is None else self.under(model)).nominal().after(context)
        x = problem.context(context, covariates, horizon)
        compiled = problem.compile([x], holdings, Options(draws, horizon, None, seed))
        objective, own = compiled.objective(), None if self.model is None else self.model.labels
        labels, outcomes = compiled.labels, objective.nominal(objective.first)
        if own is not None and not own.equals(theirs := compiled.outcome_labels) and set(own) == set(theirs):
            # Lists and users' losses go by position, in the order of this problem's generator.
            labels, outcomes = (
                self.decision_labels(own),
                outcomes.columns(torch.tensor(theirs.get_indexer(own))),
            )
            held = as_holdings(holdings, labels, compiled.is_portfolio)
            objective = replace(objective, loss=self.loss.aligned(labels).holding(held))
        vector = as_vector(getattr(decision, "decision", decision), "The decision", labels, missing=0)
        with torch.no_grad():
            value = objective.value(objective.theta.new_tensor(vector[None]), outcomes).item()
        if np.isnan(value):
            raise objective.not_finite("at this decision")
        return value

    def backtest(
        self,
        outcomes: Any,
        *,
        start: Any,
        rebalance: int | str = 1,
        refit: int | str | None = None,
        window: int | None = None,
        covariates: Any = None,
        known_ahead: Any = None,
        holdings: Any = None,
        costs: Any = None,
        draws: Any = 1000,
        horizon: int | None = None,
        algorithm: Algorithm | None = None,
        seed: int = 0,
        progress: bool = True,
    ) -> Backtest:
        """Solve each date from `start` on, knowing only the rows before it.

        Args:
            outcomes: Dates by outcomes. NaN may come before an asset's first value and after its last.
            start: The first row to decide.
            rebalance: The rows between decisions, or "week", "month", "quarter" or "year".
            refit: The same for refitting the generator, first at `start`. By default it is kept as it is.
            window: The most rows that a refit uses. By default it uses them all.
            covariates: A row for each row of outcomes, known before it.
            known_ahead: The covariates whose later rows are known when deciding, such as a calendar: a
                list, True for all or False for none. Over a horizon, others are forecast from their own past.
            holdings: The weights before `start`. By default all is cash.
            costs: The rate charged on trades. By default, that of the loss's `TransactionCost`.
            horizon: By default, the rows between decisions. The rest is as in `solve`.
        """
        return backtest(
            self,
            outcomes,
            Options(draws, 1 if horizon is None else horizon, algorithm, seed),
            own_horizon=horizon is not None,
            window=window,
            start=start,
            rebalance=rebalance,
            refit=refit,
            covariates=covariates,
            known_ahead=known_ahead,
            holdings=holdings,
            costs=costs,
            progress=progress,
        )

    def calibrate(
        self,
        outcomes: Any,
        *,
        start: Any,
        rhos: Iterable[float] | None = None,
        metric: str | Callable[[Backtest], float] | None = None,
        **options: Any,
    ) -> Self:
        """The problem with the rho that backtests best from `start` on. `calibration` shows those tried.

        Args:
            outcomes: The history, ending where the validation window ends. Keep test rows out of it.
            start: The first row of the validation window.
            rhos: The radii to try. By default zero, and those that move the outcomes by 0.02 to 1 of their
                standard deviation.
            metric: A row of `Backtest.summary()`, such as "sharpe" or "cvar", or a function of the backtest
                to minimise. By default, the problem's own loss on what happened.
            options: Other arguments of `backtest`, such as `costs` and `known_ahead`.
        """
        return calibrate(
            self,
            lambda problem: problem.backtest(outcomes, start=start, **options),
            rhos,
            metric,
            options.get("progress", True),
        )

    def at(
        self,
        history: Any = None,
        covariates: Any = None,
        *,
        holdings: Any = None,
        outcome: Any = None,
        draws: Any = 1000,
        horizon: int = 1,
        algorithm: Algorithm | None = None,
        seed: int = 0,
    ) -> ProblemPolicy:
        """The decision after `history` as a `Policy` of the generator's covariates, for probing.

        Covariates that a state does not name are read from the rows of `covariates` after the history.
        `outcome` holds the returns that followed, for the realised quantities. The rest is as in `solve`.
        """
        options = Options(draws, horizon, algorithm, seed)
        problem, history = self.after(history)
        problem.knows_the_future(history)
        return ProblemPolicy.of(problem, history, covariates, holdings, outcome, options)

    def layer(self, covariance: Any, holdings: Any = None) -> AllocationLayer:
        """The allocation as a differentiable torch callable, from forecasts (batch, n) to weights."""
        return AllocationLayer(self.loss, self.feasible_set, covariance, holdings)
