"""A decision rule as a function of the state of the world."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sroml.core.declaration import Declaration
from sroml.core.errors import InputError, check_choice, check_count, check_number, listing
from sroml.core.frames import from_polars
from sroml.core.labels import as_array, as_table, check_labels, check_unique
from sroml.core.warm_starts import kept_for_run
from sroml.probing import measures
from sroml.probing.batch import Batch, Decisions, as_tensor, on_states
from sroml.probing.behaviours import Quantity
from sroml.sweeps.workers import Workers


class Policy(Declaration):
    """Maps a batch of states to decisions: DataFrame to DataFrame, tensor to tensor.

    Args:
        function: your own rule, from states (batch, k) to decisions (batch, n).
        takes: what it is given: "torch" (a float64 tensor), "numpy" or "pandas".
        outcome: the returns that followed, one for each decision, for the realised quantities.
        covariance: their covariance, for `volatility`, `realized_sharpe` and `realized_utility`.
        variables: names of the function's columns, matched to the prior's. By default, the prior's order.
        labels: names of the decisions. By default, those of its result, `outcome` or `covariance`.
        batched: False if the function takes one state (a vector or a Series) and gives one decision.
        n_jobs: worker processes to share each batch among, for a slow function (-1 for every core).
        risk_aversion: λ in `realized_utility`.
        differentiable: whether gradients can be trusted. By default a probe tests that.

    A subclass overrides `decide`, adds keyword-only fields of its own (`_: KW_ONLY`), and is built with
    `variables`, `labels` and `differentiable`, and with `outcome` and `covariance` if it has them.
    """

    function: Callable[[Any], Any] | None = None
    takes: str = "torch"
    outcome: Any = None
    covariance: Any = None
    _: KW_ONLY
    variables: Any = None
    labels: Any = None
    batched: bool = True
    n_jobs: int = 1
    risk_aversion: float = 1.0
    differentiable: bool | None = dataclasses.field(default=None, repr=False)

    has_forecasts: ClassVar[bool] = False
    """True in a subclass whose `decide` also returns forecasts; it then has `expected_return`."""

    def _check(self) -> None:
        if type(self).decide is Policy.decide and not callable(self.function):
            raise InputError(f"Policy needs a function from states to decisions, not {self.function!r}.")
        check_choice(self.takes, "Policy's takes", ("torch", "numpy", "pandas"))
        check_number(self.risk_aversion, "Policy's risk_aversion", least=0)
        if self.n_jobs != -1:
            check_count(self.n_jobs, "Policy's n_jobs")
        for name in ("variables", "labels"):
            if getattr(self, name) is not None:
                self._set(**{name: pd.Index(getattr(self, name))})
                check_unique(getattr(self, name), f"Policy's {name}")
        if isinstance(self.outcome, dict):
            self._set(outcome=pd.Series(self.outcome))
        if self.takes != "torch" or self.n_jobs != 1:
            self._set(differentiable=False)

    def decide(self, states: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        """For subclasses: states (batch, k) in float64, in the order of `variables`, to decisions (batch, n).

        With `has_forecasts`, return the pair (decisions, forecasts).
        """
        return self._run(Batch(states, self.variables)).values

    def __call__(self, states: Any) -> Any:
        """The decisions in these states. A Series or a vector is one state."""
        return on_states(states, lambda batch: batch.decisions(self)[:2])

    def _run(self, batch: Batch) -> Decisions:
        states = batch.columns(self.variables, "The policy")
        if self.function is not None:
            decisions = self._run_function(
                states, batch.variables if self.variables is None else self.variables
            )
        else:
            result = self.decide(states)
            values, forecasts = result if isinstance(result, tuple) else (result, None)
            decisions = Decisions(values, self._labels(values.shape[1]), forecasts)
        batch.check_finite(decisions.values, "The policy")
        return decisions

    def _run_function(self, states: Tensor, variables: pd.Index | None) -> Decisions:
        given: Any = states.clone() if self.takes == "torch" else states.detach().numpy().copy()
        if self.takes == "pandas":
            given = pd.DataFrame(given, columns=variables)
        if self.n_jobs == 1:
            result = _apply(self.function, given, self.batched)
        else:
            # One explanation pickles the function once. The next may find its globals changed.
            workers = Workers(functools.partial(_apply, self.function, batched=self.batched), self.n_jobs)
            result = _apply_in_parallel(kept_for_run().setdefault(self, workers), given)
        labels = None
        if isinstance(result, pd.DataFrame):
            result, labels = self._by_name(result)
        values = as_tensor(result, "The policy's result")
        values = values[:, None] if values.ndim == 1 else values
        if values.ndim != 2 or len(values) != len(states):
            raise InputError(
                f"The policy's function gave the shape {tuple(np.shape(result))} for {len(states)} states. "
                "It must give one row for each; pass batched=False if it takes one state at a time."
            )
        return Decisions(values, self._labels(values.shape[1]) if labels is None else labels)

    def _by_name(self, result: pd.DataFrame) -> tuple[pd.DataFrame, pd.Index | None]:
        """A table of decisions, with its columns in the order of `labels`."""
        if isinstance(result.columns, pd.RangeIndex):
            return result, None
        check_unique(result.columns, "the columns of the policy's result")
        if self.labels is None:
            return result, result.columns
        check_labels(result.columns, self.labels, "The policy's result")
        return result[self.labels], self.labels

    def _labels(self, count: int) -> pd.Index:
        tables = (x.index for x in (self.outcome, self.covariance) if isinstance(x, pd.Series | pd.DataFrame))
        labels = self.labels if self.labels is not None else next(tables, pd.RangeIndex(count))
        if len(labels) != count:
            raise InputError(
                f"The policy gave {count} decisions for each state, but its labels, outcome or covariance "
                f"name {len(labels)}."
            )
        return labels

    def _needs(self, field: str, quantity: str) -> None:
        if getattr(self, field) is None:
            remedy = (
                "use expected_return or return_under(...)" if field == "outcome" else "use another quantity"
            )
            raise InputError(
                f"{quantity} needs the policy's {field}, and this one has none. "
                f"Give Policy(..., {field}=...), or {remedy}."
            )

    @property
    def realized_return(self) -> Quantity:
        """wᵀr on the returns that followed. They are frozen, so this is hindsight."""
        self._needs("outcome", "realized_return")
        return measures.Linear(self, "realized_return", self.outcome, hindsight=True)

    @property
    def realized_utility(self) -> Quantity:
        """wᵀr − (λ/2)·wᵀΣw on the returns that followed (hindsight)."""
        self._needs("outcome", "realized_utility")
        self._needs("covariance", "realized_utility")
        variance = measures.Variance(self, "variance")
        return (self.realized_return - self.risk_aversion / 2 * variance).named("realized_utility")

    @property
    def realized_sharpe(self) -> Quantity:
        """wᵀr / √(wᵀΣw) on the returns that followed (hindsight), for one period."""
        return (self.realized_return / self.volatility).named("realized_sharpe")

    @property
    def expected_return(self) -> Quantity:
        """The return that the policy's own forecasts promise."""
        if not self.has_forecasts:
            raise InputError(
                "expected_return needs forecasts, and this policy makes none. "
                "Use return_under(your expected returns)."
            )
        return measures.ExpectedReturn(self, "expected_return")

    def return_under(self, scenario: Any) -> Quantity:
        """The return if the assets earned `scenario`: one return for each, matched by name."""
        scenario = pd.Series(scenario) if isinstance(scenario, dict) else scenario
        if not isinstance(scenario, pd.Series):  # a Series may have gaps for assets that the policy lacks
            as_table(np.atleast_1d(as_array(scenario, "The scenario")), "The scenario")
        return measures.Linear(self, "return_under", scenario)

    def shortfall_probability(
        self,
        level: float,
        model: Any,
        *,
        history: Any = None,
        covariates: Any = None,
        horizon: int | None = None,
        draws: int = 10_000,
        seed: int = 0,
    ) -> Quantity:
        """The chance that the return falls below `level`: -0.05 asks about a loss of 5% or more.

        `model` is a generator fitted with state variables as covariates, so the state moves the returns as
        well as the decision. It continues `history` for `horizon` rows, and `covariates` gives those that are
        not state variables. For `problem.at` these three are the policy's own by default, and otherwise the
        model continues its training data by one row. Normal returns have a closed form; others are counted
        on common `draws`.
        """
        given = {"history": history, "covariates": covariates, "horizon": horizon}
        outlook = self._outlook | {name: value for name, value in given.items() if value is not None}
        columns, labels = getattr(outlook["history"], "columns", None), getattr(model, "labels", None)
        if columns is not None and labels is not None and len(absent := labels.difference(columns)):
            raise InputError(
                f"shortfall_probability's model also generates {listing(absent)}. Pass a history= with them."
            )
        return measures.Shortfall(self, "shortfall_probability", level, model, draws, seed, **outlook)

    @property
    def _outlook(self) -> dict[str, Any]:
        """What the decision was made after, and for how long."""
        return {"history": None, "covariates": None, "horizon": 1}

    @property
    def volatility(self) -> Quantity:
        """√(wᵀΣw), for one period."""
        self._needs("covariance", "volatility")
        return measures.StandardDeviation(self, "volatility")

    @property
    def entropy(self) -> Quantity:
        """−Σ w·log w, over absolute weights. It and its gradient are finite where a weight is zero."""
        return measures.Entropy(self, "entropy")

    @property
    def herfindahl(self) -> Quantity:
        """Σ w²."""
        return measures.Herfindahl(self, "herfindahl")

    @property
    def effective_holdings(self) -> Quantity:
        """1 / Σ w²."""
        return (1 / self.herfindahl).named("effective_holdings")

    @property
    def max_weight(self) -> Quantity:
        """The largest weight."""
        return measures.MaxWeight(self, "max_weight")

    def weight(self, labels: Any) -> Quantity:
        """The decision with this label, or the sum over a list of labels."""
        chosen = pd.Index(list(labels) if pd.api.types.is_list_like(labels) else [labels]).unique()
        if chosen.empty:
            raise InputError("weight needs a label or a list of labels, not an empty list.")
        name = (
            f"weight({', '.join(map(str, chosen))})" if len(chosen) <= 3 else f"weight({len(chosen)} labels)"
        )
        return measures.Linear(self, name, pd.Series(1.0, chosen), missing=0.0)

    def distance(self, other: Any) -> Quantity:
        """The ℓ1 distance to another policy's decision in the same state, or to a fixed decision."""
        if isinstance(other, Policy):
            return measures.DistanceToPolicy(self, "distance", other)
        return measures.DistanceToFixed(self, "distance", other, missing=0.0)

    def measure(self, function: Callable[[Any], Any], takes: str = "torch") -> Quantity:
        """Your own function from decisions (batch, n) to (batch,), given as "torch", "numpy" or "pandas"."""
        name = getattr(function, "__name__", "measure")
        return measures.Custom(self, "measure" if name == "<lambda>" else name, function, takes)


def _apply(function: Any, states: Any, batched: bool) -> Any:
    """The function's answers, in the order of the states. A table of those is numbered from zero."""
    states = states.reset_index(drop=True) if isinstance(states, pd.DataFrame) else states
    if batched:
        result = from_polars(function(states), "states")
        numbered = isinstance(result, pd.DataFrame | pd.Series) and set(result.index) == set(
            range(len(states))
        )
        return result.sort_index() if numbered else result
    rows = (row for _, row in states.iterrows()) if isinstance(states, pd.DataFrame) else states
    answers = [from_polars(function(row)) for row in rows]
    if isinstance(answers[0], pd.Series | dict):
        return pd.DataFrame([dict(answer) for answer in answers])
    return torch.stack([as_tensor(answer, "The policy's result") for answer in answers])


def _apply_in_parallel(workers: Workers, states: Any) -> Any:
    from joblib import effective_n_jobs

    shares = np.array_split(np.arange(len(states)), min(effective_n_jobs(workers.n_jobs), len(states)))
    rows = states.iloc if isinstance(states, pd.DataFrame) else states
    answers = dict(workers.map({place: rows[share] for place, share in enumerate(shares)}))
    parts = [answers[place] for place in range(len(shares))]
    if isinstance(parts[0], pd.DataFrame):
        return pd.concat(parts)
    return torch.cat([as_tensor(part, "The policy's result") for part in parts])
