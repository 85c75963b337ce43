"""The quantities of a policy: each is one formula of its decisions."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from sroml.core.declaration import brief
from sroml.core.errors import InputError, check_choice, check_count, check_number, listing
from sroml.core.labels import as_matrix, as_table, as_vector
from sroml.decisions.outcomes import AffineOutcomes, Latent
from sroml.probing.batch import Batch, Decisions, PolicyLike
from sroml.probing.behaviours import Quantity, one_each

_DRAWN_AT_ONCE = 4_000_000  # numbers, to bound the memory of a batch of generated returns


class Measure(Quantity):
    policy: PolicyLike
    name: str

    def _evaluate(self, batch: Batch) -> Tensor:
        return self._of(batch.decisions(self.policy))

    def _of(self, decisions: Decisions) -> Tensor:
        raise NotImplementedError

    def _policies(self) -> tuple[PolicyLike, ...]:
        return (self.policy,)

    def _differentiable(self) -> bool | None:
        return True


class Aligned(Measure):
    """A measure with labelled data of its own. A user's policy may reveal its labels only when it runs."""

    def _check(self) -> None:
        if self.policy.labels is not None:
            self._data(self.policy.labels)

    def _align(self, labels: pd.Index) -> Tensor:
        raise NotImplementedError

    def _data(self, labels: pd.Index) -> Tensor:
        last = self.__dict__.get("_last")
        if last is None or not last[0].equals(labels):
            last = self.__dict__["_last"] = (labels, self._align(labels))
        return last[1]


class WithVector(Aligned):
    vector: Any
    missing: float | None = None

    def _align(self, labels: pd.Index) -> Tensor:
        vector = self.vector
        if self.missing is None and isinstance(vector, pd.Series) and labels.isin(vector.index).all():
            vector = vector[vector.index.isin(labels)]  # returns may cover more assets than the policy does
        aligned = as_vector(vector, f"The vector of {self.name}", labels, missing=self.missing)
        as_table(pd.Series(aligned, labels), f"The vector of {self.name}")
        return torch.from_numpy(aligned)


class Linear(WithVector):
    hindsight: bool = False

    def _of(self, decisions: Decisions) -> Tensor:
        return decisions.values @ self._data(decisions.labels)


class DistanceToFixed(WithVector):
    def _of(self, decisions: Decisions) -> Tensor:
        return (decisions.values - self._data(decisions.labels)).abs().sum(1)


class Variance(Aligned):
    def _align(self, labels: pd.Index) -> Tensor:
        return torch.from_numpy(as_matrix(self.policy.covariance, "The policy's covariance", labels))

    def _of(self, decisions: Decisions) -> Tensor:
        return ((decisions.values @ self._data(decisions.labels)) * decisions.values).sum(1)


class StandardDeviation(Variance):
    def _of(self, decisions: Decisions) -> Tensor:
        return super()._of(decisions).clamp(min=0).sqrt()


class ExpectedReturn(Measure):
    def _of(self, decisions: Decisions) -> Tensor:
        assert decisions.forecasts is not None
        return (decisions.values * decisions.forecasts).sum(1)


class Entropy(Measure):
    def _of(self, decisions: Decisions) -> Tensor:
        size = decisions.values.abs()
        return -(size * torch.where(size > 0, size, 1).log()).sum(1)


class Herfindahl(Measure):
    def _of(self, decisions: Decisions) -> Tensor:
        return decisions.values.square().sum(1)


class MaxWeight(Measure):
    def _of(self, decisions: Decisions) -> Tensor:
        return decisions.values.amax(1)


class DistanceToPolicy(Measure):
    other: PolicyLike

    def _policies(self) -> tuple[PolicyLike, ...]:
        return self.policy, self.other

    def _evaluate(self, batch: Batch) -> Tensor:
        mine, theirs = batch.decisions(self.policy), batch.decisions(self.other)
        unlabelled = any(isinstance(side.labels, pd.RangeIndex) for side in (mine, theirs))
        if mine.labels.equals(theirs.labels) or (unlabelled and len(mine.labels) == len(theirs.labels)):
            return (mine.values - theirs.values).abs().sum(1)
        if not theirs.labels.isin(mine.labels).any() or unlabelled:
            raise InputError(
                f"distance compares decisions by label, but one policy has {listing(mine.labels)} "
                f"and the other {listing(theirs.labels)}."
            )
        labels = mine.labels.append(theirs.labels.difference(mine.labels))  # what one lacks, it does not hold
        gap = torch.nn.functional.pad(mine.values, (0, len(labels) - len(mine.labels)))
        places = torch.from_numpy(labels.get_indexer(theirs.labels))
        return gap.index_add(1, places, theirs.values, alpha=-1).abs().sum(1)


class Shortfall(Measure):
    """It may count draws, and so move in steps, and has no gradient."""

    level: float
    model: Any
    draws: int
    seed: int
    history: Any
    covariates: Any
    horizon: int

    def _check(self) -> None:
        check_number(self.level, "shortfall_probability's level", least=-1, most=1)
        check_count(self.draws, "shortfall_probability's draws", least=2, most=1_000_000)
        check_count(self.horizon, "horizon")
        check_count(self.seed, "seed", least=0)
        if not getattr(self.model, "covariate_names", ()):
            raise InputError(
                "shortfall_probability needs a generator that the state moves, such as "
                f"Gaussian().fit(returns, covariates=states), not {brief(self.model)}."
            )
        self._set(model=self.model.as_returns(), name=f"P(return < {100 * self.level:g}%)")

    def _differentiable(self) -> bool | None:
        return False

    @cached_property
    def _latent(self) -> Latent:
        """Matched in their moments, since all states share their error."""
        return self.model.noise(self.draws, self.horizon, self.seed, "shortfall")

    def _evaluate(self, batch: Batch) -> Tensor:
        model = self.model
        variables = self.policy.variables if batch.variables is None else batch.variables
        contexts = model.condition_on(self.history, batch.states, variables, self.covariates, self.horizon)
        weights = self._weights(batch.decisions(self.policy)).to(contexts.device)
        size = max(1, _DRAWN_AT_ONCE // (self.draws * weights.shape[1]))
        return torch.cat(
            list(map(self._chances, contexts.split(size), weights.split(size), strict=True))
        ).cpu()

    def _chances(self, contexts: Tensor, weights: Tensor) -> Tensor:
        theta = self.model.theta.expand(len(contexts), -1)
        outcomes = self.model.generate(theta, self._latent, contexts, self.horizon)
        if isinstance(outcomes, AffineOutcomes) and outcomes.latent is self._latent:
            mean, variance = outcomes.portfolio_moments(weights)
            return torch.special.ndtr((self.level - mean) / variance.sqrt().clamp_min(1e-300))
        returns = outcomes.portfolio(weights)
        return (returns < self.level).double().mean(-1).where(~returns.sum(-1).isnan(), torch.nan)

    def _weights(self, decisions: Decisions) -> Tensor:
        """The decisions in the order of the model's outcomes, with zero for what the policy cannot hold."""
        known, labels = self.model.labels, decisions.labels
        if len(labels) == len(known) and any(isinstance(x, pd.RangeIndex) for x in (known, labels)):
            return decisions.values
        places = known.get_indexer(labels)
        if (places < 0).any():
            raise InputError(
                f"The policy decides on {listing(labels[places < 0])}, but shortfall_probability's model "
                f"generates only {listing(known)}. Fit it to the returns of all the policy's assets."
            )
        zeros = decisions.values.new_zeros(len(decisions.values), len(known))
        return zeros.index_copy(1, torch.from_numpy(places), decisions.values)


class Custom(Measure):
    function: Callable[[Any], Any]
    takes: str = "torch"

    def _check(self) -> None:
        if not callable(self.function):
            raise InputError(f"measure needs a function of the decisions, not {self.function!r}.")
        check_choice(self.takes, "measure's takes", ("torch", "numpy", "pandas"))

    def _differentiable(self) -> bool | None:
        return None if self.takes == "torch" else False

    def _evaluate(self, batch: Batch) -> Tensor:
        values, labels, _ = batch.decisions(self.policy)
        given: Any = values.clone() if self.takes == "torch" else values.detach().numpy().copy()
        given = pd.DataFrame(given, columns=labels) if self.takes == "pandas" else given
        return one_each(self.function(given), batch, self.name)
