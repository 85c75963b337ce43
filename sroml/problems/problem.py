"""`DecisionProblem`: what users declare, and all that they can ask of it."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from sroml.backtests.backtest import Backtest
from sroml.core.declaration import Declaration
from sroml.core.errors import InputError, check_count, check_kind
from sroml.core.labels import (
    as_history,
    as_holdings,
    as_vector,
    check_finite,
    check_returns,
    check_unique,
    look_like_returns,
)
from sroml.decisions.allocation import AllocationLayer
from sroml.decisions.feasible_sets import FeasibleSet
from sroml.decisions.losses import as_loss
from sroml.decisions.outcomes import Outcomes
from sroml.generators.model import GenerativeModel
from sroml.problems.algorithms import Algorithm
from sroml.problems.balls import Ambiguity
from sroml.problems.calibration import calibrate
from sroml.problems.instance import Date, Instance, Settings
from sroml.problems.policy import ProblemPolicy
from sroml.problems.solution import Solution, solve_all, warn_unconverged
from sroml.problems.stress import Stress, with_stress
from sroml.problems.walking import backtest


class DecisionProblem(Declaration):
    """Choose a decision from `feasible_set` to make `loss` small.

    Args:
        loss: A loss, or a torch function `f(decision, outcomes)`.
        feasible_set: The decisions allowed.
        decisions: The decision's labels, or their number, where your own loss does not have one decision
            for each outcome. Bounds given one by one, as in `Box([0, 0], [5, 9])`, tell that too.
    """

    loss: Any
    feasible_set: FeasibleSet
    _: KW_ONLY
    decisions: Any = None
    model: GenerativeModel | None = field(default=None, init=False)
    ambiguity: Ambiguity | None = field(default=None, init=False)
    stress: Stress | None = field(default=None, init=False)
    calibration: pd.DataFrame | None = field(default=None, init=False)

    def _check(self) -> None:
        self._set(loss=as_loss(self.loss))
        check_kind(self.feasible_set, "DecisionProblem's feasible_set", FeasibleSet, "sr.Simplex()")
        if pd.api.types.is_list_like(self.decisions):
            self._set(decisions=pd.Index(self.decisions))
            check_unique(self.decisions, "DecisionProblem's decisions")
        elif self.decisions is not None:
            self._set(decisions=pd.RangeIndex(check_count(self.decisions, "DecisionProblem's decisions")))
        if self.decisions is not None and any(term.paired for _, term in self.loss.terms):
            raise InputError(f"{self.loss!r} has one decision for each outcome; leave out decisions=.")

    def __repr__(self) -> str:
        steps = [f"DecisionProblem({self.loss!r}, {self.feasible_set!r})"]
        steps += [f"under({self.model!r})"] * (self.model is not None)
        steps += [f"robust_to({self.ambiguity!r})"] * (self.ambiguity is not None)
        if self.stress is not None:
            steps.append(f"stressed_by({self.stress!r})")
        return ".".join(steps)

    def under(self, model: GenerativeModel) -> Self:
        """The problem with outcomes drawn from `model`."""
        check_kind(
            model,
            "The model",
            GenerativeModel,
            "sr.Gaussian().fit(returns), or sr.GenerativeModel(module, latent_dim)",
        )
        return self._with(model=model)

    def robust_to(self, ambiguity: Ambiguity) -> Self:
        """The problem of doing best against the worst generator in `ambiguity`."""
        check_kind(ambiguity, "The ambiguity", Ambiguity, "sr.Ambiguity(sr.L2Ball(), rho=0.3)")
        return self._with(ambiguity=ambiguity, calibration=None)

    def nominal(self) -> Self:
        """The problem that takes the generator at its word."""
        return self._with(ambiguity=None, calibration=None)

    def stressed_by(self, explanation: Any, weight: float = 0.5) -> Self:
        """The problem that gives `weight` to the loss in an explanation's states, and the rest to today's.

        The generator must have the states' variables among its covariates. Of an explanation's states 64 are
        used. A table of states serves too, in full, or one state. A second stress is added to the first.
        """
        return self._with(stress=Stress.added(self.stress, explanation, weight))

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
            covariates: A table that holds the row after the history, or that row alone.
            holdings: The weights held now. A missing label is zero, and the rest is cash.
            draws: A count, which gives antithetic and moment-matched draws, or a tensor of latent draws.
            horizon: The rows that the decision is held for. Returns compound over them; other outcomes add.
            algorithm: `FirstOrder()` or `Minimax()`. By default rho chooses.
            seed: Sets the draws and the adversary's starts.
            progress: Whether long work shows a bar.
        """
        settings = Settings(draws, horizon, algorithm, seed)
        date = self.date(self._checked(context), covariates, holdings, horizon)
        solutions = solve_all(self, [date], settings, progress)
        warn_unconverged(solutions)
        return solutions[0]

    def evaluate(
        self,
        decision: Any,
        context: Any = None,
        *,
        model: GenerativeModel | None = None,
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
        problem = (self if model is None else self.under(model)).nominal()
        date = problem.date(problem._checked(context), covariates, holdings, horizon)
        instance = Instance(problem, [date], Settings(draws, horizon, None, seed))
        objective, own = instance.objective(), None if self.model is None else self.model.labels
        labels, order = instance.labels, None
        if own is not None and not own.equals(theirs := instance.outcome_labels) and set(own) == set(theirs):
            # Lists and users' losses go by position, in the order of this problem's generator.
            labels, order = self.decision_labels(own), theirs.get_indexer(own)
            objective = replace(objective, loss=self.loss.aligned(labels))
        vector = as_vector(getattr(decision, "decision", decision), "The decision", labels, missing=0)
        with torch.no_grad():
            outcomes = objective.nominal(objective.first)
            outcomes = outcomes if order is None else Outcomes(outcomes.values[..., order])
            value = objective.value(objective.theta.new_tensor(vector[None]), outcomes).item()
        if np.isnan(value):
            raise objective.not_finite("at this decision")
        held = as_holdings(holdings, labels, instance.is_portfolio)
        return value + float(self.loss.cost_rates(labels) @ np.abs(vector - held))

    def backtest(
        self,
        outcomes: Any,
        *,
        start: Any,
        rebalance: int | str = 1,
        refit: int | str | None = None,
        window: int | None = None,
        covariates: Any = None,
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
            holdings: The weights before `start`. By default all is cash.
            costs: The rate charged on trades. By default, that of the loss's `TransactionCost`.
            horizon: By default, the rows between decisions. The rest is as in `solve`.
        """
        return backtest(
            self,
            outcomes,
            Settings(draws, 1 if horizon is None else horizon, algorithm, seed),
            own_horizon=horizon is not None,
            window=window,
            start=start,
            rebalance=rebalance,
            refit=refit,
            covariates=covariates,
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
            options: Other arguments of `backtest`.
        """
        return calibrate(self, outcomes, start, rhos, metric, options)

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
        settings = Settings(draws, horizon, algorithm, seed)
        return ProblemPolicy.of(self, self._checked(history), covariates, holdings, outcome, settings)

    def layer(self, covariance: Any, holdings: Any = None) -> AllocationLayer:
        """The allocation as a differentiable torch callable, from forecasts (batch, n) to weights."""
        return AllocationLayer(self.loss, self.feasible_set, covariance, holdings)

    # For the rest of the package.

    @property
    def generator(self) -> GenerativeModel:
        if self.model is None:
            raise InputError(
                f"{self!r} has no generator; add one, as in problem.under(sr.Gaussian().fit(returns))."
            )
        return self.model

    @property
    def needs_holdings(self) -> bool:
        parts = [*self.feasible_set.members, *(term for _, term in self.loss.terms)]
        return any(part.needs_holdings for part in parts)

    @property
    def rho(self) -> float:
        return 0.0 if self.ambiguity is None else self.ambiguity.rho

    def with_rho(self, rho: float) -> Self:
        """The same ball with another radius."""
        if self.ambiguity is None:
            raise InputError(
                "This problem has no ball to give a radius; add robust_to(sr.Ambiguity(sr.OutcomeBall(), "
                "rho=0.1))."
            )
        return self.robust_to(Ambiguity(self.ambiguity.ball, rho, self.ambiguity.parameters))

    def date(
        self, context: Any, covariates: Any, holdings: Any, horizon: int, barred: tuple[Any, ...] = ()
    ) -> Date:
        x = self.generator.condition(context, covariates, horizon)
        if x is None and self.stress is None:
            return Date(None, holdings, barred)
        own = torch.empty(1, 0) if x is None else x[None]  # a model without an x is refused for the stress
        return Date(
            with_stress(self.stress, own, self.generator, context, covariates, horizon)[0], holdings, barred
        )

    def decision_labels(self, outcomes: pd.Index) -> pd.Index:
        if self.decisions is not None:
            return self.decisions
        if not any(term.paired for _, term in self.loss.terms):
            for member in self.feasible_set.members:
                if (own := member.own_labels(outcomes)) is not None:
                    return own
        return outcomes

    def is_portfolio(self, labels: pd.Index, outcomes: np.ndarray) -> bool:
        """Whether decisions are weights. For a user's own loss they are if outcomes look like returns."""
        if built_in := [term for _, term in self.loss.terms if term.paired]:
            return any(term.portfolio for term in built_in)
        return self.decision_labels(labels).equals(labels) and look_like_returns(outcomes)

    def _compounds(self, outcomes: np.ndarray) -> bool:
        """Whether a user's own loss is about returns, whatever its decisions are."""
        return not any(term.paired for _, term in self.loss.terms) and look_like_returns(outcomes)

    def _checked(self, context: Any) -> Any:
        """A built-in generator's history, checked in full although the generator may read only its end."""
        model = self.generator
        if context is None or model.training is None:
            return context
        history = as_history(context, "The history", model.labels, gaps=True)
        check_finite(history.iloc[history.notna().to_numpy().all(1).argmax() :], "The history")
        if any(term.portfolio for _, term in self.loss.terms):
            check_returns(history, "The history")
        return history
