"""A problem on given dates: checked, turned into numbers, and handed to the solver."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sroml.core.declaration import Declaration
from sroml.core.errors import InputError, check_count, check_kind, listing
from sroml.core.labels import as_holdings, as_table, check_return_size, check_returns
from sroml.core.latent import check_size, latent_draws
from sroml.core.threads import quiet_blas
from sroml.decisions.outcomes import Latent
from sroml.decisions.program import Program
from sroml.decisions.support import has_point
from sroml.generators.model import GenerativeModel
from sroml.problems.algorithms import Algorithm
from sroml.problems.ascent import Adversary
from sroml.problems.contest import Answer
from sroml.problems.objective import Objective, in_chunks
from sroml.problems.solver import solve_dates
from sroml.problems.sparse import solve_sparse

if TYPE_CHECKING:
    from sroml.problems.problem import DecisionProblem

MOST_DECISIONS, MOST_MOVABLE = 5_000, 10_000_000
REFERENCE_DRAWS = 256
NUMBERS_HELD = 30_000_000  # dates are solved in batches that hold about this many numbers


class Settings(Declaration):
    """The keywords of `solve` that all dates of a batch share."""

    draws: Any = 1000
    horizon: int = 1
    algorithm: Algorithm | None = None
    seed: int = 0

    def _check(self) -> None:
        check_count(self.horizon, "horizon", most=10_000)
        check_count(self.seed, "seed", least=0)
        if isinstance(self.draws, Tensor | np.ndarray):
            self._set(draws=torch.tensor(as_table(self.draws, "draws").to_numpy()))
        else:
            check_count(self.draws, "draws", least=2)
        if self.algorithm is not None:
            check_kind(self.algorithm, "algorithm", Algorithm, "sr.Minimax()")

    @property
    def count(self) -> int:
        return len(self.draws) if isinstance(self.draws, Tensor) else self.draws


class Date(Declaration):
    """What differs from one date to the next."""

    contexts: Tensor | None  # the generator's x; after it, x in each stress state
    holdings: Any = None
    barred: tuple[Any, ...] = ()  # assets that cannot be held


class Instance:
    """Dates whose contexts have one shape."""

    def __init__(self, problem: DecisionProblem, dates: Sequence[Date], settings: Settings) -> None:
        self.problem, self.dates, self.settings = problem, dates, settings
        self.model: GenerativeModel = problem.generator
        self._programs: dict[tuple[Any, ...], Program] = {}

    @cached_property
    def outcome_labels(self) -> pd.Index:
        return pd.RangeIndex(self._glimpse.shape[1]) if self.model.labels is None else self.model.labels

    @cached_property
    def labels(self) -> pd.Index:
        """The decision's labels."""
        labels = self.problem.decision_labels(self.outcome_labels)
        check_count(len(labels), "The number of decisions", most=MOST_DECISIONS)
        return labels

    @cached_property
    def is_portfolio(self) -> bool:
        loss, training = self.problem.loss, self.model.training
        if any(term.portfolio for _, term in loss.terms):
            if training is None:
                check_return_size(self._glimpse, f"The generator's output, which {loss!r} takes as returns,")
            else:
                check_returns(training, f"The training data, which {loss!r} takes as returns,")
        return self.problem.is_portfolio(self.outcome_labels, self._glimpse)

    def objective(self, rows: slice = slice(None), latent: Tensor | None = None) -> Objective:
        """The objective of some dates, on the solve's own draws unless others are given."""
        dates, ambiguity, theta = self.dates[rows], self.problem.ambiguity, self.model.theta
        contexts = [date.contexts.to(theta.device) for date in dates if date.contexts is not None]
        return Objective(
            self.problem.loss.aligned(self.labels),
            self.model,
            self._latent if latent is None else Latent(latent.to(theta.device)),
            torch.stack(contexts) if contexts else None,
            theta.new_tensor([1.0] if self.problem.stress is None else self.problem.stress.mix),
            self.settings.horizon,
            self.is_portfolio or (self.settings.horizon > 1 and self.problem._compounds(self._glimpse)),
            () if ambiguity is None else ambiguity.movable(self.model),
        )

    def draw(self, count: int, purpose: str, independent: bool = False) -> Tensor:
        width = self.settings.horizon * self.model.latent_dim
        check_size(
            count * len(self.outcome_labels), f"{count:,} draws of {len(self.outcome_labels):,} outcomes"
        )
        draws = latent_draws(count, width, self.settings.seed, purpose=purpose, independent=independent)
        return draws.to(self.model.theta.device)

    def reference(self, objective: Objective) -> Objective:
        """The objective on the separate draws that measure how far the outcomes have moved."""
        return replace(objective, latent=self._reference_latent)

    def adversary(self, objective: Objective) -> Adversary | None:
        ambiguity = self.problem.ambiguity
        if ambiguity is None or ambiguity.rho == 0:
            return None
        check_count(len(objective.centre), "The number of parameters that may move", most=MOST_MOVABLE)
        geometry = ambiguity.ball.geometry(ambiguity.rho, objective, lambda: self.reference(objective))
        return Adversary(objective, geometry, self.settings.seed)

    def program(self, date: Date) -> Program:
        """The date's limits and costs. Dates with the same holdings share them."""
        holdings = self.holdings(date)
        key = (date.holdings is None, holdings.tobytes(), date.barred)
        if key in self._programs:
            return self._programs[key]
        region = self.problem.feasible_set.region(self.labels, date.holdings)
        if date.barred and not has_point(region := region.without(date.barred)):
            raise InputError(
                f"The feasible set is empty once {listing(date.barred)} cannot be held. Loosen its limits."
            )
        program = Program(
            region, np.full(len(holdings), region.scale), self.problem.loss.cost_rates(self.labels), holdings
        )
        return self._programs.setdefault(key, program)

    def holdings(self, date: Date) -> np.ndarray:
        if date.holdings is None:
            return np.zeros(len(self.labels))
        return as_holdings(date.holdings, self.labels, self.is_portfolio)

    @torch.no_grad()
    def expected_outcomes(self) -> Tensor:
        """Each date's mean outcome under the fitted generator, in its first context."""
        objective = self.objective()
        (means,) = in_chunks(
            lambda dates: (objective.outcomes(dates).mean[:: len(objective.mix)],),
            objective.numbers_per_row,
            torch.arange(len(self.dates), device=objective.theta.device),
        )
        return means.cpu()

    @quiet_blas
    @torch.inference_mode(False)
    @torch.no_grad()
    def solve(self, tick: Callable[[int], Any] = lambda finished: None) -> list[Answer]:
        """Each date's answer. `tick` hears of each step, with the number of dates that it finished."""
        programs = [self.program(date) for date in self.dates]
        size, answers = self._batch_size, []
        for start in range(0, len(self.dates), size):
            rows = slice(start, start + size)
            answers += self._solve_batch(self.objective(rows), programs[rows], partial(tick, 0))
            tick(len(programs[rows]))
        return answers

    def _solve_batch(
        self, objective: Objective, programs: list[Program], tick: Callable[[], Any]
    ) -> list[Answer]:
        adversary, device = self.adversary(objective), objective.theta.device

        def solve(dates: Sequence[int], programs: list[Program]) -> list[Answer]:
            return solve_dates(
                objective,
                adversary,
                torch.tensor(dates, device=device),
                programs,
                self.settings.algorithm,
                tick,
            )

        def solve_on(date: int, programs: list[Program]) -> list[Answer]:
            parts = (programs[at : at + self._batch_size] for at in range(0, len(programs), self._batch_size))
            return [answer for part in parts for answer in solve([date] * len(part), part)]

        relaxed = solve(range(len(programs)), programs)
        return [
            solve_sparse(partial(solve_on, date), programs[date], answer)
            for date, answer in enumerate(relaxed)
        ]

    @cached_property
    def _batch_size(self) -> int:
        first = self.objective(slice(1))
        numbers = first.numbers_per_row + 100 * len(first.centre) + 10 * len(self.labels) ** 2
        return min(max(NUMBERS_HELD // numbers, 1), 512)

    @cached_property
    def _latent(self) -> Latent:
        draws, width = self.settings.draws, self.settings.horizon * self.model.latent_dim
        if not isinstance(draws, Tensor):
            return Latent(self.draw(draws, "solve"))
        if draws.shape[1] != width:
            raise InputError(
                f"draws must have the shape (count, {width}): latent_dim times horizon. "
                f"It has {tuple(draws.shape)}."
            )
        return Latent(draws.to(self.model.theta.device))

    @cached_property
    def _reference_latent(self) -> Latent:
        return Latent(self.draw(max(REFERENCE_DRAWS, 4 * self.model.latent_dim), "reference"))

    @cached_property
    def _glimpse(self) -> np.ndarray:
        """A few draws of one row of outcomes."""
        model, contexts = self.model, self.dates[0].contexts
        if model.training is not None:
            return model.training.to_numpy()
        latent = Latent(latent_draws(64, model.latent_dim, 0, independent=True).to(model.theta.device))
        with torch.no_grad():
            return (
                model.generate(model.theta[None], latent, None if contexts is None else contexts[:1])
                .values[0]
                .cpu()
                .numpy()
            )
