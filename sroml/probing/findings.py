"""The states that a probe found, and the ways to read them."""

import dataclasses
import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sroml.core.declaration import Declaration
from sroml.core.errors import InputError, check_count, listing
from sroml.core.labels import as_history
from sroml.probing.analogues import nearest_episodes
from sroml.probing.batch import PolicyLike
from sroml.probing.behaviours import AllOf, Behaviour
from sroml.probing.diagnostics import Diagnostics
from sroml.probing.modes import find_modes
from sroml.probing.priors import Prior
from sroml.probing.regimes import class_probabilities
from sroml.probing.run import Chains, Survey, by_population
from sroml.probing.target import misses

_REACHED = 0.1  # the least share of states that must show an event, if τ is the user's own
_NOTABLE = 0.2  # standard deviations; a shift must also stand clear of sampling error
_STATES_FOR_HOLDINGS = 400


class Findings(Declaration):
    """The part of an `Explanation` that reads its states, which sentences and plots are made from."""

    diagnostics: Diagnostics
    probability: float | None
    probability_error: float | None
    ess_asked: int
    seed: int
    run: Chains = dataclasses.field(repr=False)
    survey: Survey = dataclasses.field(repr=False)

    @property
    def _prior(self) -> Prior:
        raise NotImplementedError

    @property
    def behaviour(self) -> Behaviour:
        """G, with the tolerance that each `near` was given."""
        return self.survey.terms[0] if len(self.survey.terms) == 1 else AllOf(self.survey.terms)

    @property
    def sampler(self) -> str:
        """The local move: "mala" or "ensemble"."""
        return self.run.moves.sampler.name

    @property
    def tau(self) -> float:
        """The temperature of G's first term; infinite if the prior needed no tilt. See `temperatures`."""
        return float(self.temperatures.iloc[0])

    @property
    def temperatures(self) -> pd.Series:
        """Each term's τ in its own units: the states follow exp(−Σ term/τ)·prior."""
        taus = [1 / beta if beta > 0 else math.inf for beta in self.run.betas]
        return pd.Series(taus, list(map(str, self.survey.terms)), name="tau")

    @property
    def chains(self) -> np.ndarray:
        """(independent chain, draw, variable). Each chain strings together one population's walkers."""
        return self.run.states(self._prior._transform)

    @property
    def states(self) -> pd.DataFrame:
        """Equally weighted states, one a row: the chains end to end."""
        variables = self._prior.variables
        return pd.DataFrame(self.chains.reshape(-1, len(variables)), columns=variables)

    @property
    def values(self) -> pd.DataFrame:
        """The quantities in G, state by state."""
        return self._named(self._values)

    @property
    def share(self) -> float | None:
        """The share of states that show G's events, or None if it has none."""
        return float(self._shown.mean()) if any(term.interval for term in self.survey.terms) else None

    @property
    def verdict(self) -> str | None:
        """One of "reached", "unreachable" and "inconclusive"; None where G is no event."""
        if self.probability is None:
            return None
        if self.survey.unreachable:
            return "unreachable"
        return "reached" if self.survey.finished and self._shown.mean() >= _REACHED else "inconclusive"

    @property
    def best(self) -> pd.Series:
        """G's quantities in the plausible state that came closest: the ceiling, if G is unreachable."""
        return self._named(self.survey.best.values[None]).iloc[0].rename("best")

    @property
    def best_state(self) -> pd.Series:
        """The state that gave `best`."""
        return self._states_at(self.survey.best.position[None]).iloc[0].rename("best")

    @property
    def shift(self) -> pd.DataFrame:
        """How far each variable's mean lies from the anchor and from the prior's mean, largest first.

        The unit is the variable's historical standard deviation, or the prior's own if it has no history.
        The prior alone moves the state from the anchor, so `from_prior` is what the behaviour accounts for.
        """
        prior, mean = self._prior, self.states.mean()
        origins = {"from_anchor": prior._anchor, "from_prior": self._prior_states.mean()}
        unit = prior._outline.table.scale.replace(0, np.inf)
        table = pd.DataFrame({name: (mean - origin) / unit for name, origin in origins.items()})
        return table.sort_values("from_prior", key=abs, ascending=False, kind="stable")

    @property
    def driver(self) -> Any:
        """The variable that shifts most for its spread under the prior, or None if none clearly does."""
        return next(iter(self._notable_shifts.index), None)

    @property
    def modes(self) -> pd.Series:
        """The share of each separate mode among the states that show the behaviour, largest first."""
        counts = np.bincount(self._modes[self._modes >= 0])
        return pd.Series(counts / counts.sum(), name="share").rename_axis("mode")

    @property
    def representatives(self) -> pd.DataFrame:
        """One sampled state for each mode: the most central of those that show the behaviour."""
        positions = self._positions
        penalties = np.column_stack(
            [term._penalty(x) for term, x in zip(self.survey.terms, self._values.T, strict=True)]
        )
        energy, rows = penalties @ self.run.betas, []
        for mode in range(self._modes.max() + 1):
            members = np.flatnonzero(self._modes == mode)
            weak = energy[members] > np.median(energy[members])
            distances = ((positions[members] - positions[members].mean(0)) ** 2).sum(1)
            rows.append(members[np.lexsort((distances, weak, ~self._shown[members]))[0]])
        return self.states.iloc[rows].set_axis(self.modes.index)

    def analogues(self, count: int = 5, *, apart: int = 12, history: Any = None) -> pd.DataFrame:
        """The historical months nearest to a representative, from episodes at least `apart` rows apart.

        `distance` is the root mean square gap in historical standard deviations. `near` is False where it
        is more than nine in ten months of history lie from their own nearest other episode.
        """
        history = self._prior._outline.history if history is None else as_history(history, "history")
        if history is None or len(history) < 2:
            raise InputError(
                "This prior has no history to search. Pass analogues(history=table of past states)."
            )
        known = history.columns.isin(self._prior.variables)
        if not known.any():
            raise InputError(f"history has none of the state's variables: {listing(self._prior.variables)}.")
        count, apart = check_count(count, "count"), check_count(apart, "apart")
        return nearest_episodes(self.representatives, history.loc[:, known], count, apart)

    def regimes(self, classifier: Any) -> pd.DataFrame:
        """Each regime's mean probability at the anchor, under the prior and in the explanation.

        `classifier` is a fitted `RegimeClassifier`, or any scikit-learn classifier of the states.
        """
        means = {name: class_probabilities(classifier, x).mean() for name, x in self._three_views.items()}
        return pd.DataFrame(means).rename_axis("regime")

    def holdings(self, count: int = 10, *, policy: PolicyLike | None = None) -> pd.DataFrame:
        """The decisions whose means change most from the prior to the explanation.

        It runs `policy`, by default the first in G, on about 800 more states.
        """
        policy = next(iter(self._policies), None) if policy is None else policy
        if policy is None:
            raise InputError("G names no policy. Pass one, as in holdings(policy=...).")
        views = self._three_views.items()
        table = pd.DataFrame(
            {name: policy(x.iloc[:: math.ceil(len(x) / _STATES_FOR_HOLDINGS)]).mean() for name, x in views}
        )
        table["change"] = table.explanation - table.prior
        return table.sort_values("change", key=abs, ascending=False, kind="stable").head(
            check_count(count, "count")
        )

    @staticmethod
    def side_by_side(results: Mapping[Any, Findings]) -> pd.DataFrame:
        """A column for each explanation: its verdict, then its shift from the prior in each variable.

        `agreement` is the cosine between its shift and the first one's: 1 is the same story, −1 the opposite.
        """
        shifts = pd.DataFrame({name: result.shift.from_prior for name, result in results.items()}).T
        filled = shifts.fillna(0).to_numpy()
        directions = filled / np.maximum(np.linalg.norm(filled, axis=1, keepdims=True), 1e-300)
        facts = pd.DataFrame([result._facts for result in results.values()], shifts.index)
        return pd.concat([facts.assign(agreement=directions @ directions[0]), shifts], axis=1).T

    @property
    def _facts(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "probability": math.nan if self.probability is None else self.probability,
            "probability_error": math.nan if self.probability_error is None else self.probability_error,
            "driver": self.driver,
            "passed": self.diagnostics.passed,
        }

    @property
    def _notable_shifts(self) -> pd.Series:
        """A forecast lets a slow variable move little, so shifts are ranked by the prior's own spread."""
        moved, spread = (self.states.mean() - self._prior_states.mean()).abs(), self._prior_states.std()
        noise = self.states.std() / math.sqrt(max(1, self.diagnostics.ess))
        notable = (moved > np.maximum(3 * noise, _NOTABLE * spread)) & self._prior._transform.free
        return self.shift.from_prior[(moved / spread)[notable].sort_values(ascending=False).index]

    @property
    def _positions(self) -> np.ndarray:
        return np.concatenate(by_population(self.run.positions))

    @property
    def _values(self) -> np.ndarray:
        return np.concatenate(by_population(self.run.values))

    @cached_property
    def _shown(self) -> np.ndarray:
        return misses(self.survey.terms, self._values).max(1) == 0

    @cached_property
    def _modes(self) -> np.ndarray:
        """Each state's mode. States that miss an event which others show get −1."""
        counted = self._shown | (self._shown.mean() < 0.5)
        modes = np.full(len(counted), -1)
        modes[counted] = find_modes(self._positions[counted])
        return modes

    @property
    def _prior_states(self) -> pd.DataFrame:
        return pd.DataFrame(self._prior._transform.reference.states, columns=self._prior.variables)

    @property
    def _three_views(self) -> dict[str, pd.DataFrame]:
        views = {
            "anchor": self._prior._anchor.to_frame().T,
            "prior": self._prior_states,
            "explanation": self.states,
        }
        return {
            name: x for name, x in views.items() if name != "anchor" or self.survey.anchor_values is not None
        }

    @property
    def _policies(self) -> list[PolicyLike]:
        leaves = [leaf for term in self.survey.terms for leaf in term.quantity._leaves()]
        return list({id(policy): policy for leaf in leaves for policy in leaf._policies()}.values())

    @cached_property
    def _names(self) -> list[str]:
        """Each term's column in `values`. Terms of one quantity share it; namesakes are numbered."""
        quantities, names = [term.quantity for term in self.survey.terms], list[str]()
        for place, quantity in enumerate(quantities):
            same = [name for name, other in zip(names, quantities, strict=False) if other == quantity]
            names.append(
                same[0] if same else f"{quantity} ({place + 1})" if str(quantity) in names else str(quantity)
            )
        return names

    def _named(self, values: np.ndarray) -> pd.DataFrame:
        table = pd.DataFrame(values, columns=self._names)
        return table.loc[:, ~table.columns.duplicated()]

    def _states_at(self, positions: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(self._prior._transform.states(positions), columns=self._prior.variables)
