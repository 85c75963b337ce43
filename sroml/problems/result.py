"""The numbers that a solve gives, and what can be worked out from them."""

from collections.abc import Sequence
from dataclasses import fields, replace
from functools import cached_property
from itertools import groupby
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sroml.core.declaration import Declaration
from sroml.core.errors import ConvergenceWarning, InputError, check_count, warn
from sroml.core.progress import progress_bar
from sroml.generators.generator import Generator
from sroml.problems.certificate import Certificate, certify
from sroml.problems.compiled import CompiledProblem
from sroml.problems.options import Options
from sroml.problems.outcome_ball import on_checking_draws, outcome_change
from sroml.problems.statement import Statement
from sroml.problems.trades import orders


class Result(Declaration):
    """The fields of `Solution`, which adds the ways to show them."""

    decision: pd.Series
    nominal_loss: float
    worst_case_loss: float
    lower_bound: float
    converged: bool
    status: str | None
    iterations: int | None
    algorithm: str
    threshold: float
    heuristic: bool
    problem: Statement
    move: Tensor | None  # what the worst generator adds to the parameters that may move
    context: Tensor | None  # the generator's x, then x in each stress state
    holdings: Any
    barred: tuple[Any, ...]  # the assets that could not be held
    options: dict[str, Any]  # the draws, horizon, algorithm and seed given to `solve`

    @classmethod
    def of_dates(
        cls,
        problem: Statement,
        contexts: Sequence[Tensor | None],
        holdings: Any,
        options: Options,
        barred: Sequence[tuple[Any, ...]] | None = None,
        *,
        progress: bool = False,
    ) -> list[Self]:
        dates, results = zip(contexts, barred or [()] * len(contexts), strict=True), []
        reported = {field.name for field in fields(cls)} - {"decision"}
        shared = {"problem": problem, "holdings": holdings, "options": vars(options)}
        with progress_bar("Solving", len(contexts), show=progress, unit="date") as bar:
            bar.miniters = 0  # steps that finish no date still move the clock
            for _, alike in groupby(dates, lambda date: None if date[0] is None else date[0].shape):
                xs, barring = zip(*alike, strict=True)
                compiled = problem.compile(xs, holdings, options, barring)
                for x, absent, answer in zip(xs, barring, compiled.solve(bar.update), strict=True):
                    found = {name: x for name, x in vars(answer).items() if name in reported}
                    decision = pd.Series(answer.decision + 0.0, compiled.labels, name="decision")
                    results.append(cls(decision=decision, context=x, barred=absent, **found, **shared))
                    if problem.rho and compiled.model.may_have_amounts:
                        results[-1].worst_model.check_kinds(x, options.horizon)
        return results

    @property
    def rho(self) -> float:
        """The radius of the ball."""
        return self.problem.rho

    @property
    def sharpness(self) -> float:
        """How much the worst generator adds to the loss."""
        return self.worst_case_loss - self.nominal_loss

    @cached_property
    def worst_model(self) -> Generator:
        """The worst generator found for this decision."""
        model = self.compiled.model
        return (
            model
            if self._move is None
            else model.with_parameters(self.compiled.objective().parameters(self._move)[0])
        )

    @cached_property
    def outcome_distance(self) -> float:
        """How far the worst generator moves the outcomes, in the units of `OutcomeBall`'s rho."""
        if self._move is None:
            return 0.0
        reference = on_checking_draws(self.compiled.reference(self.compiled.objective()))
        with torch.no_grad():
            return outcome_change(reference, reference.first, self._move).sqrt().item()

    def worst_changes(self) -> pd.DataFrame:
        """What the adversary did to each outcome's mean, volatility and mean correlation with the others."""
        return _changes(*self.scenarios())

    def scenarios(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The solve's draws of the outcomes, under the fitted generator and under the worst one."""
        objective = self.compiled.objective()
        with torch.no_grad():
            nominal = objective.nominal(objective.first)
            worst = nominal if self.move is None else objective.outcomes(objective.first, self._move)
        labels = self.compiled.outcome_labels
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
            draws: The number of fresh, independent draws. By default ten times the solve's, up to 20,000,
                and more if rare large losses call for them.
            lipschitz: Constants that you know, under the keys "decision", "outcome" and "latent".
        """
        return certify(self.compiled, self.decision.to_numpy(), self._move, delta, draws, lipschitz or {})

    def stability(self, repeats: int = 5, *, progress: bool = True) -> float:
        """How far other draws move the decision: the mean share of it that is reallocated.

        That is Σ|Δw| over the sum of both decisions' Σ|w|, so 0.1 means that a tenth of a portfolio changes
        hands.
        """
        shares = []
        with progress_bar("Stability", check_count(repeats, "repeats"), show=progress, unit="solve") as bar:
            for repeat in range(1, repeats + 1):
                # A bootstrap takes the same rows for every seed, and others only for another count.
                draws, seed = self.compiled.options.count + 2 * repeat, self.options["seed"] + repeat
                other = self._again(self.problem, draws=draws, seed=seed).decision
                shares.append(
                    (other - self.decision).abs().sum() / ((other.abs() + self.decision.abs()).sum() or 1)
                )
                bar.update()
        return float(np.mean(shares))

    def path(self, rhos: Sequence[float] | None = None, *, progress: bool = True) -> dict[float, Self]:
        """The solution at each radius: by default zero, and from an eighth to four times this one."""
        if rhos is None:
            rhos = sorted({self.problem.rho * factor for factor in (0, 1 / 8, 1 / 4, 1 / 2, 1, 2, 4)})
        solutions = {}
        with progress_bar("Path over rho", len(rhos), show=progress, unit="solve") as bar:
            for rho in rhos:
                solutions[rho] = (
                    self if rho == self.rho else self._again(self.problem.with_rho(rho), algorithm=None)
                )
                bar.update()
        return solutions

    def trades(self, value: float, prices: Any, *, fractional: bool = False) -> pd.DataFrame:
        """The orders that turn the holdings into this decision, for a portfolio worth `value`.

        `prices` has one for each asset, or is a table whose last row has. Purchases round down and sales
        round up to whole shares unless `fractional`, so rounding never overspends.
        """
        if not self.compiled.is_portfolio:
            raise InputError(
                f"trades needs portfolio weights, and {self.problem.loss!r} is not declared to decide them. "
                "Use decision, or give the problem portfolio=True."
            )
        holdings, rates = self.compiled.held, self.problem.loss.paid_rates(self.decision.index)
        return orders(self.decision, holdings, rates, value, prices, fractional)

    @staticmethod
    def side_by_side(results: dict[Any, Result]) -> pd.DataFrame:
        """The decisions and their losses, one column each."""
        names = ["nominal_loss", "worst_case_loss", "sharpness", "lower_bound"]
        losses = pd.DataFrame(
            {key: {name: getattr(result, name) for name in names} for key, result in results.items()}
        )
        return pd.concat(
            [pd.DataFrame({key: result.decision for key, result in results.items()}).fillna(0), losses]
        )

    @cached_property
    def compiled(self) -> CompiledProblem:
        return self.problem.compile([self.context], self.holdings, Options(**self.options), [self.barred])

    def _again(self, problem: Statement, **changes: Any) -> Self:
        """This date's solution to another problem, or with other options."""
        options = replace(self.compiled.options, **changes)
        return self.of_dates(problem, [self.context], self.holdings, options, [self.barred])[0]

    @property
    def _move(self) -> Tensor | None:
        return None if self.move is None else self.move[None].to(self.problem.generator.theta.device)


def warn_unconverged(solutions: Sequence[Result]) -> None:
    failed = [solution for solution in solutions if not solution.converged]
    if failed:
        worst = max(failed, key=lambda solution: solution.worst_case_loss - solution.lower_bound)
        which = "The solve" if len(solutions) == 1 else f"{len(failed)} of {len(solutions)} solves"
        remedy = (
            "Leave out algorithm= to let rho choose it."
            if worst.options["algorithm"]
            else "The decision is feasible, but may not be the best."
        )
        bound = f" and the lower bound {worst.lower_bound:.6g}"
        if not worst.problem.loss.is_convex:
            bound, remedy = "", f"{remedy} If the loss is convex, say so with sr.Loss(f, convex=True)."
        warn(
            f"{which} did not converge ({worst.status}): "
            f"the worst-case loss is {worst.worst_case_loss:.6g}{bound}. {remedy}",
            ConvergenceWarning,
        )


def _changes(nominal: pd.DataFrame, worst: pd.DataFrame) -> pd.DataFrame:
    columns: dict[str, pd.Series] = {}
    for name, measure in {
        "mean": pd.DataFrame.mean,
        "volatility": lambda draws: draws.std(ddof=0),
        "correlation": _mean_correlation,
    }.items():
        columns |= {name: measure(nominal), f"worst_{name}": measure(worst)}
    return pd.DataFrame(columns)


def _mean_correlation(draws: pd.DataFrame) -> pd.Series:
    scores = ((draws - draws.mean()) / draws.std(ddof=0).where(draws.max() > draws.min())).dropna(axis=1)
    others = scores.shape[1] - 1 or np.nan
    return ((scores.mul(scores.sum(axis=1), axis=0).mean() - 1) / others).reindex(draws.columns)
