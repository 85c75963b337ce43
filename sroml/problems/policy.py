"""A problem's decision as a policy of the generator's covariates."""

from dataclasses import KW_ONLY, field
from typing import Any, Self

import numpy as np
import torch

from sroml.core.errors import ConvergenceWarning, InputError, warn
from sroml.decisions.standard_losses import risk_aversion
from sroml.probing.batch import Batch, Decisions
from sroml.probing.policy import Policy
from sroml.problems.options import Options
from sroml.problems.statement import Statement
from sroml.problems.stress import with_stress


class ProblemPolicy(Policy):
    """Made by `problem.at`. Every state is solved on the same draws, so it always gives the same decision."""

    _: KW_ONLY
    problem: Statement = None  # type: ignore[assignment]
    history: Any = None
    covariates: Any = None
    holdings: Any = None
    options: dict[str, Any] = field(default_factory=dict)  # of each solve

    has_forecasts = True

    @classmethod
    def of(
        cls,
        problem: Statement,
        history: Any,
        covariates: Any,
        holdings: Any,
        outcome: Any,
        options: Options,
    ) -> Self:
        model = problem.generator
        if model.training is None or not model.covariate_names:
            raise InputError(
                f"at varies the generator's covariates, and {model!r} has none. Fit one with covariates=."
            )
        problem.feasible_set.region(labels := problem.decision_labels(model.training.columns), holdings)
        paired = labels.equals(model.labels)
        return cls(
            outcome=outcome,
            covariance=model.training.cov() * options.horizon if paired else None,
            labels=labels,
            risk_aversion=risk_aversion(problem.loss),
            differentiable=False,
            problem=problem,
            history=history,
            covariates=covariates,
            holdings=holdings,
            options=dict(vars(options)),
        )

    def __repr__(self) -> str:
        return f"{self.problem!r}.at(...)"

    def decide(self, states: torch.Tensor) -> torch.Tensor:
        return self._run(Batch(states, None)).values

    @property
    def _outlook(self) -> dict[str, Any]:
        return {"history": self.history, "covariates": self.covariates, "horizon": self.options["horizon"]}

    def _run(self, batch: Batch) -> Decisions:
        problem, horizon = self.problem, self.options["horizon"]
        states, repeats = batch.states.detach().unique(dim=0, return_inverse=True)
        own = problem.generator.condition_on(self.history, states, batch.variables, self.covariates, horizon)
        contexts = with_stress(problem.stress, own, problem.generator, self.history, self.covariates, horizon)
        compiled = problem.compile(contexts.unbind(), self.holdings, Options(**self.options))
        answers = compiled.solve()
        if not all(answer.converged for answer in answers):
            warn(
                "The solve did not converge in some states; their decisions are feasible, "
                "but may not be the best.",
                ConvergenceWarning,
            )
        decisions = torch.from_numpy(np.array([answer.decision for answer in answers]))
        return Decisions(decisions[repeats], compiled.labels, compiled.expected_outcomes()[repeats])
