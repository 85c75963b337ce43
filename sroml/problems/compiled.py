"""A problem on given dates as plain data, and the solve of all those dates."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sroml.core.errors import InputError, check_count, listing
from sroml.core.latent import check_size, check_standard_normal
from sroml.core.threads import quiet_blas
from sroml.decisions.feasible_sets import FeasibleSet
from sroml.decisions.losses import BaseLoss, split_distances
from sroml.decisions.master import MasterProblem
from sroml.decisions.outcomes import Latent
from sroml.decisions.region import Region
from sroml.decisions.support import has_point
from sroml.generators.generator import Generator
from sroml.problems.adversary import Adversary
from sroml.problems.balls import Ambiguity
from sroml.problems.geometry import Geometry
from sroml.problems.gradients import in_chunks
from sroml.problems.objective import Objective
from sroml.problems.options import Options
from sroml.problems.proximal_bundle import ProximalBundle
from sroml.problems.review import reviewed
from sroml.problems.solver import Answer, Solver
from sroml.problems.sparse import solve_sparse

MOST_MOVABLE = 10_000_000
REFERENCE_DRAWS = 256
NUMBERS_HELD = 30_000_000  # dates are solved in batches that hold about this many numbers


@dataclass(frozen=True, eq=False)
class CompiledProblem:
    """Dates that share their holdings and the shape of their contexts."""

    loss: BaseLoss  # aligned with `labels`, and counted from the holdings
    feasible_set: FeasibleSet
    model: Generator
    ambiguity: Ambiguity | None
    labels: pd.Index
    outcome_labels: pd.Index
    is_portfolio: bool
    holdings: np.ndarray | None
    contexts: Tensor | None  # (dates, len(mix), ...): the generator's x, then x in each stress state
    mix: list[float]
    barred: list[tuple[Any, ...]]  # for each date, the assets that cannot be held
    options: Options

    @property
    def held(self) -> np.ndarray:
        return np.zeros(len(self.labels)) if self.holdings is None else self.holdings

    @cached_property
    def regions(self) -> list[Region]:
        """Each date's region. Dates that bar the same assets share one."""
        whole = self.feasible_set.region(self.labels, self.holdings)
        regions = {barred: whole.without(barred) if barred else whole for barred in self.barred}
        for barred, region in regions.items():
            if barred and not has_point(region):
                raise InputError(
                    f"The feasible set is empty once {listing(barred)} cannot be held. Loosen its limits."
                )
        return [regions[barred] for barred in self.barred]

    def objective(self, rows: slice = slice(None), latent: Latent | None = None) -> Objective:
        """The objective of some dates, on the solve's own draws unless others are given."""
        movable = () if self.ambiguity is None else self.ambiguity.movable(self.model)
        return Objective(
            self.loss,
            self.model,
            latent or self._latent,
            None if self.contexts is None else self.contexts[rows],
            self.model.theta.new_tensor(self.mix),
            self.options.horizon,
            self.is_portfolio,
            movable if self.ambiguity and self.ambiguity.rho else (),
        )

    def draw(self, count: int, purpose: str, independent: bool = False) -> Latent:
        outcomes = len(self.outcome_labels)
        check_size(count * outcomes, f"{count:,} draws of {outcomes:,} outcomes")
        return self.model.noise(count, self.options.horizon, self.options.seed, purpose, independent)

    def reference(self, objective: Objective) -> Objective:
        """The objective on the separate draws that measure how far the outcomes have moved."""
        return replace(objective, latent=self._reference_latent)

    def adversary(self, objective: Objective) -> Adversary:
        if not (self.ambiguity and self.ambiguity.rho):
            return Adversary(objective, Geometry(2, 0.0), self.options.seed)
        check_count(len(objective.centre), "The number of parameters that may move", most=MOST_MOVABLE)
        if self.model.training is None:  # a user's own module
            objective = objective.checked_for_steps()
        geometry = self.ambiguity.ball.geometry(
            self.ambiguity.rho, objective, partial(self.reference, objective)
        )
        return Adversary(objective, geometry, self.options.seed)

    @torch.no_grad()
    def expected_outcomes(self) -> Tensor:
        """Each date's mean outcome under the fitted generator, in its first context."""
        objective = self.objective()
        (means,) = in_chunks(
            lambda dates: (objective.outcomes(dates).mean[:: len(self.mix)],),
            objective.numbers_per_row,
            torch.arange(len(self.barred), device=objective.theta.device),
        )
        return means.cpu()

    @quiet_blas
    @torch.inference_mode(False)
    @torch.no_grad()
    def solve(self, tick: Callable[[int], Any] = lambda finished: None) -> list[Answer]:
        """Each date's answer. `tick` hears of each step, with the number of dates that it finished."""
        sampled, costs = split_distances(self.loss)
        shared = {region: MasterProblem.over(region, costs) for region in self.regions}
        algorithm, answers = self.options.algorithm or ProximalBundle(), []
        for first in range(0, len(self.regions), self._batch_size):
            rows = slice(first, first + self._batch_size)
            masters = [shared[region] for region in self.regions[rows]]
            adversary = self.adversary(replace(self.objective(rows), loss=sampled))
            solver = Solver(adversary, self.loss, algorithm, partial(tick, 0))
            for row, relaxed in enumerate(solver.solve(list(range(len(masters))), masters)):
                review = partial(reviewed, solver, row)
                answers.append(
                    solve_sparse(partial(self._solve_on, solver, row), review, masters[row], review(relaxed))
                )
            tick(len(masters))
        return answers

    def _solve_on(self, solver: Solver, row: int, masters: list[MasterProblem]) -> list[Answer]:
        parts = (masters[at : at + self._batch_size] for at in range(0, len(masters), self._batch_size))
        return [answer for part in parts for answer in solver.solve([row] * len(part), part)]

    @cached_property
    def _batch_size(self) -> int:
        first = self.objective(slice(1))
        numbers = first.numbers_per_row + 100 * len(first.centre) + 10 * len(self.labels) ** 2
        return min(max(NUMBERS_HELD // numbers, 1), 512)

    @cached_property
    def _latent(self) -> Latent:
        draws, width = self.options.draws, self.options.horizon * self.model.latent_dim
        if not isinstance(draws, Tensor):
            return self.draw(draws, "solve")
        if draws.shape[1] != width:
            raise InputError(
                f"draws must have the shape (count, {width}): latent_dim times horizon. "
                f"It has {tuple(draws.shape)}."
            )
        check_standard_normal(draws)
        return Latent(draws.to(self.model.theta.device))

    @cached_property
    def _reference_latent(self) -> Latent:
        return self.draw(max(REFERENCE_DRAWS, 4 * self.model.latent_dim), "reference")
