"""The result of a solve."""

import os
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sroml.core.declaration import Declaration
from sroml.core.errors import ConvergenceWarning, InputError, check_count, warn
from sroml.core.progress import progress_bar
from sroml.generators.model import GenerativeModel
from sroml.problems import presentation
from sroml.problems.certificate import Certificate, certify
from sroml.problems.instance import Date, Instance, Settings
from sroml.problems.outcome_ball import outcome_change
from sroml.problems.trades import orders

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from sroml.problems.problem import DecisionProblem


class Solution(Declaration):
    """A decision, and how far it can be trusted. Losses are on the solve's draws and include trading costs.

    Attributes:
        decision: The decision, by label.
        nominal_loss: Its loss under the fitted generator.
        worst_case_loss: Its loss under the worst generator found, `worst_model`. That is a search, not a
            proof.
        lower_bound: No feasible decision has a smaller worst-case loss. It is −∞ unless the loss is convex.
        converged: Whether the two agree within 0.5% of the sharpness, after fresh searches. For a loss not
            declared convex it means that no nearby decision is better.
        algorithm: "nominal", "first_order" or "minimax".
        threshold: The rho up to which the first-order algorithm serves here. A nominal solve leaves it at
            zero.
        heuristic: Whether `MaxHoldings` left the choice of positions unproven.
    """

    decision: pd.Series
    nominal_loss: float
    worst_case_loss: float
    lower_bound: float
    converged: bool
    algorithm: str
    threshold: float
    heuristic: bool
    problem: DecisionProblem
    date: Date
    settings: Settings
    move: Tensor | None  # what the worst generator adds to the parameters that may move

    @property
    def sharpness(self) -> float:
        """How much the worst generator adds to the loss."""
        return self.worst_case_loss - self.nominal_loss

    @cached_property
    def worst_model(self) -> GenerativeModel:
        """The worst generator found for this decision."""
        if self.move is None:
            return self.problem.generator
        return self.problem.generator.with_parameters(self.instance.objective().parameters(self._move)[0])

    @cached_property
    def outcome_distance(self) -> float:
        """How far the worst generator moves the outcomes, in the units of `OutcomeBall`'s rho."""
        if self.move is None:
            return 0.0
        reference = self.instance.reference(self.instance.objective())
        with torch.no_grad():
            return outcome_change(reference, reference.first, self._move).sqrt().item()

    def worst_changes(self) -> pd.DataFrame:
        """What the adversary did to each outcome's mean, volatility and mean correlation with the others."""
        return presentation.changes(*self.scenarios())

    def scenarios(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The solve's draws of the outcomes, under the fitted generator and under the worst one."""
        objective = self.instance.objective()
        with torch.no_grad():
            nominal = objective.nominal(objective.first)
            worst = nominal if self.move is None else objective.outcomes(objective.first, self._move)
        labels = self.instance.outcome_labels
        fitted, moved = (
            pd.DataFrame(draws.values[0].cpu().numpy(), columns=labels) for draws in (nominal, worst)
        )
        return fitted, moved

    def certificate(
        self, delta: float = 0.05, *, draws: int | None = None, lipschitz: dict[str, float] | None = None
    ) -> Certificate:
        """Upper bounds on the true loss that hold with probability 1 − delta, if the ball covers the truth.

        Args:
            delta: The chance allowed for a bound to fail.
            draws: The number of fresh, independent draws. By default ten times the solve's, up to 20,000.
            lipschitz: Constants that you know, under the keys "decision", "outcome" and "latent".
        """
        return certify(self, delta, draws, lipschitz or {})

    def stability(self, repeats: int = 5, *, progress: bool = True) -> float:
        """How far other draws move the decision: the mean share of it that is reallocated.

        That is Σ|Δw| over the sum of both decisions' Σ|w|, so 0.1 means that a tenth of a portfolio changes
        hands.
        """
        shares = []
        with progress_bar("Stability", check_count(repeats, "repeats"), show=progress, unit="solve") as bar:
            for repeat in range(1, repeats + 1):
                # A bootstrap takes the same rows for every seed, and others only for another count.
                draws, seed = self.settings.count + 2 * repeat, self.settings.seed + repeat
                settings = self.settings._with(draws=draws, seed=seed)
                other = solve_all(self.problem, [self.date], settings, False)[0].decision
                shares.append(
                    (other - self.decision).abs().sum() / ((other.abs() + self.decision.abs()).sum() or 1)
                )
                bar.update()
        return float(np.mean(shares))

    def path(self, rhos: Sequence[float] | None = None, *, progress: bool = True) -> dict[float, Solution]:
        """The solution at each radius: by default zero, and from an eighth to four times this one."""
        if rhos is None:
            rhos = sorted({self.problem.rho * factor for factor in (0, 1 / 8, 1 / 4, 1 / 2, 1, 2, 4)})
        solutions, settings = {}, self.settings._with(algorithm=None)
        with progress_bar("Path over rho", len(rhos), show=progress, unit="solve") as bar:
            for rho in rhos:
                if rho == self.problem.rho:
                    solutions[rho] = self
                else:
                    (solutions[rho],) = solve_all(self.problem.with_rho(rho), [self.date], settings, False)
                bar.update()
        return solutions

    def trades(self, value: float, prices: Any, *, fractional: bool = False) -> pd.DataFrame:
        """The orders that turn the holdings into this decision, for a portfolio worth `value`.

        `prices` has one for each asset, or is a table whose last row has. Purchases round down and sales
        round up to whole shares unless `fractional`, so rounding never overspends.
        """
        if not self.instance.is_portfolio:
            raise InputError(
                f"trades needs portfolio weights, and {self.problem.loss!r} decides amounts. Use decision."
            )
        holdings, rates = self.instance.holdings(self.date), self.problem.loss.paid_rates(self.decision.index)
        return orders(self.decision, holdings, rates, value, prices, fractional)

    def plot(self, panel: str | None = None) -> Figure:
        """Panels "decision" and "losses"; if robust, also "decision_path" and "loss_path" over rho."""
        return presentation.plot(self, panel)

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Write one self-contained HTML page, and give its path."""
        return presentation.report(self, path)

    @staticmethod
    def side_by_side(results: dict[Any, Solution]) -> pd.DataFrame:
        """The decisions and their losses, one column each."""
        names = ["nominal_loss", "worst_case_loss", "sharpness", "lower_bound"]
        losses = pd.DataFrame(
            {key: {name: getattr(result, name) for name in names} for key, result in results.items()}
        )
        return pd.concat(
            [pd.DataFrame({key: result.decision for key, result in results.items()}).fillna(0), losses]
        )

    def __repr__(self) -> str:
        return presentation.text(self)

    @cached_property
    def instance(self) -> Instance:
        return Instance(self.problem, [self.date], self.settings)

    @cached_property
    def default_path(self) -> dict[float, Solution]:
        return self.path()

    @property
    def _move(self) -> Tensor:
        assert self.move is not None
        return self.move[None].to(self.problem.generator.theta.device)


def solve_all(
    problem: DecisionProblem, dates: Sequence[Date], settings: Settings, progress: bool
) -> list[Solution]:
    solutions = []
    with progress_bar("Solving", len(dates), show=progress, unit="date") as bar:
        bar.miniters = 0  # steps that finish no date still move the clock
        for _, group in groupby(dates, lambda date: None if date.contexts is None else date.contexts.shape):
            instance = Instance(problem, list(group), settings)
            for date, answer in zip(instance.dates, instance.solve(bar.update), strict=True):
                solution = Solution(
                    decision=pd.Series(answer.decision + 0.0, instance.labels, name="decision"),
                    nominal_loss=answer.nominal,
                    worst_case_loss=answer.worst,
                    lower_bound=answer.lower_bound,
                    converged=answer.converged,
                    algorithm=answer.algorithm,
                    threshold=answer.threshold,
                    heuristic=answer.heuristic,
                    problem=problem,
                    date=date,
                    settings=settings,
                    move=answer.move,
                )
                solutions.append(solution)
    return solutions


def warn_unconverged(solutions: Sequence[Solution]) -> None:
    failed = [solution for solution in solutions if not solution.converged]
    if failed:
        worst = max(failed, key=lambda solution: solution.worst_case_loss - solution.lower_bound)
        which = "The solve" if len(solutions) == 1 else f"{len(failed)} of {len(solutions)} solves"
        remedy = (
            "Leave out algorithm= to let rho choose it."
            if worst.settings.algorithm
            else "The decision is feasible, but may not be the best."
        )
        bound = f" and the lower bound {worst.lower_bound:.6g}"
        if not worst.problem.loss.is_convex:
            bound, remedy = "", f"{remedy} If the loss is convex, say so with sr.Loss(f, convex=True)."
        warn(
            f"{which} did not converge: the worst-case loss is {worst.worst_case_loss:.6g}{bound}. {remedy}",
            ConvergenceWarning,
        )
