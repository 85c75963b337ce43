"""What a decision problem declares, and how that is compiled to plain data."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, field
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sroml.core.declaration import Declaration
from sroml.core.errors import InputError, check_count, check_kind
from sroml.core.labels import as_history, as_holdings, check_finite, check_returns, check_unique, row_name
from sroml.decisions.feasible_sets import FeasibleSet
from sroml.decisions.losses import as_loss
from sroml.generators.generator import Generator
from sroml.generators.history import rows_to_end_of
from sroml.problems.balls import Ambiguity
from sroml.problems.compiled import CompiledProblem
from sroml.problems.options import Options
from sroml.problems.stress import Stress, with_stress

MOST_DECISIONS = 5_000


class Statement(Declaration):
    """The fields and fluent steps of `DecisionProblem`, which adds the verbs."""

    loss: Any
    feasible_set: FeasibleSet
    _: KW_ONLY
    decisions: Any = None
    portfolio: bool | None = None
    model: Generator | None = field(default=None, init=False)
    in_sample: bool = field(default=False, init=False)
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
        if self.portfolio is not None:
            check_kind(self.portfolio, "DecisionProblem's portfolio", bool, "True or False")
        if self.portfolio and self.decisions is not None:
            raise InputError("A portfolio has one decision for each outcome; leave out decisions=.")
        if self.portfolio is False and self.declares_returns:
            raise InputError(f"{self.loss!r} is a portfolio's loss; leave out portfolio=False.")

    def __repr__(self) -> str:
        portfolio = "" if self.portfolio is None else f", portfolio={self.portfolio}"
        steps = [f"DecisionProblem({self.loss!r}, {self.feasible_set!r}{portfolio})"]
        steps += [f"under({self.model!r}{', in_sample=True' * self.in_sample})"] * (self.model is not None)
        steps += [f"robust_to({self.ambiguity!r})"] * (self.ambiguity is not None)
        if self.stress is not None:
            steps.append(f"stressed_by({self.stress!r})")
        return ".".join(steps)

    def under(self, model: Generator, *, in_sample: bool = False) -> Self:
        """The problem with outcomes drawn from `model`.

        Deciding at a date before the end of the model's training data uses the future, and needs `in_sample`.
        """
        check_kind(in_sample, "in_sample", bool, "True or False")
        check_kind(
            model,
            "The model",
            Generator,
            "sr.Gaussian().fit(returns), or sr.GenerativeModel(module, latent_dim)",
        )
        return self._with(model=model, in_sample=in_sample)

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

    @property
    def generator(self) -> Generator:
        if self.model is None:
            raise InputError(
                f"{self!r} has no generator; add one, as in problem.under(sr.Gaussian().fit(returns))."
            )
        return self.model.as_returns() if self.declares_returns else self.model

    @property
    def declares_returns(self) -> bool:
        return bool(self.portfolio) or any(term.portfolio for _, term in self.loss.terms)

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

    def context(self, history: Any, covariates: Any, horizon: int) -> Tensor | None:
        # The generator's x for one date, followed by x in each stress state.
        x = self.generator.condition(history, covariates, horizon)
        if x is None and self.stress is None:
            return None
        own = torch.empty(1, 0) if x is None else x[None]  # a model without an x is refused for the stress
        return with_stress(self.stress, own, self.generator, history, covariates, horizon)[0]

    def compile(
        self,
        contexts: Sequence[Tensor | None],
        holdings: Any,
        options: Options,
        barred: Sequence[tuple[Any, ...]] | None = None,
    ) -> CompiledProblem:
        # The problem as plain data, on dates whose contexts have one shape.
        model, given = self.generator, [x for x in contexts if x is not None]
        stacked = torch.stack(given).to(model.theta.device) if given else None
        model.check_estimates()
        outcome_labels = _outcome_labels(model, stacked)
        labels = self.decision_labels(outcome_labels)
        check_count(len(labels), "The number of decisions", most=MOST_DECISIONS)
        portfolio = self.is_portfolio(outcome_labels, model.kinds_of(outcome_labels) == "returns")
        held = as_holdings(holdings, labels, portfolio)
        return CompiledProblem(
            loss=self.loss.aligned(labels).holding(held),
            feasible_set=self.feasible_set,
            model=model,
            ambiguity=self.ambiguity,
            labels=labels,
            outcome_labels=outcome_labels,
            is_portfolio=portfolio,
            holdings=None if holdings is None else held,
            contexts=stacked,
            mix=[1.0] if self.stress is None else self.stress.mix,
            barred=list(barred or [()] * len(contexts)),
            options=options,
        )

    def decision_labels(self, outcomes: pd.Index) -> pd.Index:
        if self.decisions is not None:
            return self.decisions
        if not (self.portfolio or any(term.paired for _, term in self.loss.terms)):
            for member in self.feasible_set.members:
                if (own := member.own_labels(outcomes)) is not None:
                    return own
        return outcomes

    def is_portfolio(self, outcomes: pd.Index, returns: np.ndarray) -> bool:
        # Whether decisions are weights, given which of the outcomes are returns.
        if self.portfolio is not None or any(term.paired for _, term in self.loss.terms):
            return self.declares_returns
        return bool(returns.all()) and self.decision_labels(outcomes).equals(outcomes)

    def after(self, context: Any) -> tuple[Self, Any]:
        # The problem with what the context declares, and the history checked beyond what is read.
        problem = self
        if not self.declares_returns and (model := self.generator.declared_by(context)) is not self.model:
            problem = self._with(model=model)
        if context is None or self.generator.training is None:
            return problem, context
        history = as_history(context, "The history", self.generator.labels, gaps=True)
        check_finite(history.iloc[history.notna().to_numpy().all(1).argmax() :], "The history")
        if self.declares_returns:
            check_returns(history, "The history")
        return problem, history

    def knows_the_future(self, table: Any, row: int | None = None) -> bool:
        # Whether the generator was fitted to this row or later ones; by default, to any after the table.
        training = self.generator.training
        if training is None or table is None:
            return False
        row = len(table) if row is None else row
        knows = rows_to_end_of(training, table) > row
        if knows and not self.in_sample:
            date = (
                f"for {row_name(table.index[row])}"
                if row < len(table)
                else f"after {row_name(table.index[-1])}"
            )
            raise InputError(
                f"The generator was fitted to rows up to {row_name(training.index[-1])}, so a decision "
                f"{date} would use the future. Fit it to the earlier rows only, as refit= does in a "
                "backtest, or declare the look-ahead with under(model, in_sample=True)."
            )
        return knows


@torch.no_grad()
def _outcome_labels(model: Generator, contexts: Tensor | None) -> pd.Index:
    if model.labels is not None:
        return model.labels
    latent, x = model.noise(2, independent=True), None if contexts is None else contexts[0, :1]
    return pd.RangeIndex(model.generate(model.theta[None], latent, x).values.shape[-1])
