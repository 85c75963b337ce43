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
from sroml.core.labels import (
    as_history,
    as_holdings,
    check_finite,
    check_return_size,
    check_returns,
    check_unique,
    look_like_returns,
)
from sroml.core.latent import latent_draws
from sroml.decisions.feasible_sets import FeasibleSet
from sroml.decisions.losses import as_loss
from sroml.decisions.outcomes import Latent
from sroml.generators.model import GenerativeModel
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
        rows = _some_outcomes(model, stacked)
        outcome_labels = pd.RangeIndex(rows.shape[1]) if model.labels is None else model.labels
        labels = self.decision_labels(outcome_labels)
        check_count(len(labels), "The number of decisions", most=MOST_DECISIONS)
        if any(term.portfolio for _, term in self.loss.terms):
            if model.training is None:
                check_return_size(rows, f"The generator's output, which {self.loss!r} takes as returns,")
            else:
                check_returns(model.training, f"The training data, which {self.loss!r} takes as returns,")
        portfolio = self.is_portfolio(outcome_labels, rows)
        held = as_holdings(holdings, labels, portfolio)
        return CompiledProblem(
            loss=self.loss.aligned(labels).holding(held),
            feasible_set=self.feasible_set,
            model=model,
            ambiguity=self.ambiguity,
            labels=labels,
            outcome_labels=outcome_labels,
            is_portfolio=portfolio,
            compounds=portfolio or (options.horizon > 1 and self._compounds(rows)),
            holdings=None if holdings is None else held,
            contexts=stacked,
            mix=[1.0] if self.stress is None else self.stress.mix,
            barred=list(barred or [()] * len(contexts)),
            options=options,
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


@torch.no_grad()
def _some_outcomes(model: GenerativeModel, contexts: Tensor | None) -> np.ndarray:
    """The training rows, or else a few draws of one row."""
    if model.training is not None:
        return model.training.to_numpy()
    latent = Latent(latent_draws(64, model.latent_dim, 0, independent=True).to(model.theta.device))
    return (
        model.generate(model.theta[None], latent, None if contexts is None else contexts[0, :1])
        .values[0]
        .cpu()
        .numpy()
    )
