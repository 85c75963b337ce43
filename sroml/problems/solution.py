"""A solution as text, plots and a page."""

import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from sroml.problems.result import Result
from sroml.reports import solution_plots
from sroml.reports.page import write_report
from sroml.reports.style import draw_panels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHOWN = 10
CAPTIONS = {
    "decision": "The decision, beside the one that trusts the generator",
    "losses": "The loss in each draw",
    "decision_path": "How the decision changes with the radius",
    "loss_path": "What robustness costs, and what it guards against",
}


class Solution(Result):
    """A decision, and how far it can be trusted. Losses are on the solve's draws and include trading costs.

    Attributes:
        decision: The decision, by label.
        nominal_loss: Its loss under the fitted generator.
        worst_case_loss: Its loss under the worst generator found, `worst_model`. That is a search, not a
            proof.
        lower_bound: No feasible decision has a smaller worst-case loss. It is −∞ unless the loss is convex.
        converged: Whether the two agree within 0.5% of the sharpness, after fresh searches. For a loss not
            known to be convex it means that a global search found no better decision.
        status: Why it stopped: "converged", "iteration limit", "search limit", "stalled" or
            "linearisation failed".
        iterations: The steps that the decision took, or None if it was saved in format 1.
        algorithm: Its adversary: "nominal" for none, "first_order" for Algorithm 1's and "minimax" for
            Algorithm 2's.
        threshold: The rho up to which the first-order algorithm serves here. A nominal solve leaves it at
            zero.
        heuristic: Whether `MaxHoldings` left the choice of positions unproven.
    """

    def plot(self, panel: str | None = None) -> Figure:
        """Panels "decision" and "losses"; if robust, also "decision_path" and "loss_path" over rho."""
        return draw_panels(_panels(self), panel, height=3.0)

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Write one self-contained HTML page, and give its path."""
        return _report(self, path)

    def __repr__(self) -> str:
        return _text(self)

    @cached_property
    def default_path(self) -> dict[float, Self]:
        return self.path()


def _text(solution: Solution) -> str:
    state = ["converged" if solution.converged else "NOT converged"]
    state += [f"({solution.status})"] * (solution.status not in ("converged", None))
    if (steps := solution.iterations) is not None:
        state.append(f"after {steps:,} step{'s' * (steps != 1)}")
    lines = [f"Solution at rho = {solution.rho:.4g} ({solution.algorithm}, {' '.join(state)})"]
    lines += [f"  {name:<18}{value:>13.6g}" for name, value in _losses(solution).items()]
    held = _largest_first(solution.decision)
    form = ">13.2%" if solution.compiled.is_portfolio else ">13.6g"
    lines.append(f"Decision ({len(held)} of {len(solution.decision)} are not zero)")
    lines += [f"  {str(label)[:18]:<18}{value:{form}}" for label, value in held.iloc[:SHOWN].items()]
    if len(held) > SHOWN:
        lines.append(f"  {f'{len(held) - SHOWN} others':<18}{held.iloc[SHOWN:].sum():{form}}")
    return "\n".join(lines + _caveats(solution))


def _report(solution: Solution, path: str | os.PathLike[str]) -> Path:
    problem, certificate = solution.problem, solution.certificate()
    tables: dict[str, Any] = {
        "Decision": _decisions(solution),
        "Losses": pd.Series(_losses(solution), name="value"),
    }
    if problem.rho:
        tables["What the worst generator changes"] = solution.worst_changes()
    diagnostics = {
        "Converged": solution.converged,
        "Why it stopped": solution.status,
        "Steps": solution.iterations,
        "Algorithm": solution.algorithm,
        "Radius up to which the first-order algorithm serves": solution.threshold if problem.rho else None,
        "Share of the decision that other draws move": solution.stability(3),
        "95% bound on the true loss, from fresh draws": certificate.fresh_bound,
        "95% bound on the true loss, from Theorem A.1": certificate.bound,
        "Where the theorem's assumptions fail": " ".join(certificate.failed_assumptions) or "nowhere known",
    }
    settings = {
        "loss": problem.loss,
        "feasible set": problem.feasible_set,
        "generator": problem.model,
        "ambiguity": problem.ambiguity,
        "stress": problem.stress,
    }
    return write_report(
        path,
        title="Robust decision" if problem.rho else "Decision",
        question="Which decision holds up best if the generator is somewhat wrong?"
        if problem.rho
        else "Which decision is best if the generator is right?",
        answer=_sentences(solution) + _caveats(solution),
        figures={CAPTIONS[name]: solution.plot(name) for name in _panels(solution)},
        tables=tables,
        diagnostics={name: value for name, value in diagnostics.items() if value is not None},
        settings={name: repr(value) for name, value in settings.items() if value is not None}
        | {
            "draws": solution.compiled.options.count,
            "horizon": solution.compiled.options.horizon,
            "seed": solution.compiled.options.seed,
        },
    )


def _losses(solution: Solution) -> dict[str, float]:
    robust = (
        {"worst-case loss": solution.worst_case_loss, "sharpness": solution.sharpness} if solution.rho else {}
    )
    return {"nominal loss": solution.nominal_loss, **robust, "lower bound": solution.lower_bound}


def _caveats(solution: Solution) -> list[str]:
    caveats = []
    if solution.heuristic:
        caveats.append(
            "The choice of positions is heuristic: another may do better, down to the lower bound."
        )
    if solution.lower_bound == -np.inf and solution.converged:
        caveats.append(
            "The loss is not known to be convex, so there is no lower bound. This is the best decision "
            "that a global search found."
        )
    if not solution.converged:
        caveats.append("The solve did not converge: the decision is feasible, but may not be the best.")
    return caveats


def _sentences(solution: Solution) -> list[str]:
    held = _largest_first(solution.decision)
    form = ".1%" if solution.compiled.is_portfolio else ",.4g"
    largest = ", ".join(f"{label} ({value:{form}})" for label, value in held.iloc[:3].items())
    sentences = [
        f"The decision uses {len(held)} of {len(solution.decision)} choices"
        + (f", led by {largest}." if largest else "."),
        f"Its loss is {solution.nominal_loss:.4g} if the generator is right; lower is better.",
    ]
    if solution.rho:
        trusting = solution.default_path[0]
        sentences += [
            "Under the worst generator found, "
            f"which moves the outcomes by {solution.outcome_distance:.2g} of their "
            f"standard deviation, the loss is {solution.worst_case_loss:.4g}.",
            f"Trusting the generator would give {trusting.nominal_loss:.4g} if it is right, "
            "so robustness costs "
            f"{solution.nominal_loss - trusting.nominal_loss:.2g}.",
        ]
    return sentences


def _largest_first(decision: pd.Series) -> pd.Series:
    return decision[decision != 0].sort_values(key=abs, ascending=False, kind="stable")


def _decisions(solution: Solution) -> pd.DataFrame:
    if not solution.rho:
        return solution.decision.to_frame("nominal")
    return pd.DataFrame({"nominal": solution.path([0])[0].decision, "robust": solution.decision})


def _panels(solution: Solution) -> dict[str, Callable[[Any], None]]:
    """Each panel's data is worked out only if it is drawn."""
    weights, rho = solution.compiled.is_portfolio, solution.rho

    def along(read: Callable[[Solution], Any]) -> pd.DataFrame:
        return pd.DataFrame({radius: read(other) for radius, other in solution.default_path.items()}).T

    def losses(other: Solution) -> dict[str, float]:
        return {
            "nominal loss": other.nominal_loss,
            "worst-case loss": other.worst_case_loss,
            "lower bound": other.lower_bound,
        }

    panels: dict[str, Callable[[Any], None]] = {
        "decision": lambda axes: solution_plots.draw_decisions(axes, _decisions(solution), weights=weights),
        "losses": lambda axes: solution_plots.draw_loss_distributions(
            axes,
            _draw_losses(solution),
            x="portfolio loss (minus its return) in one draw" if weights else "loss in one draw",
        ),
    }
    if rho:
        panels["decision_path"] = lambda axes: solution_plots.draw_decision_path(
            axes, along(lambda other: other.decision), weights=weights, rho=rho
        )
        panels["loss_path"] = lambda axes: solution_plots.draw_loss_path(axes, along(losses), rho=rho)
    return panels


def _draw_losses(solution: Solution) -> dict[str, np.ndarray]:
    compiled, decision = solution.compiled, solution.decision.to_numpy()
    names = ["fitted generator", "worst generator"][: 1 + bool(solution.rho)]
    scenarios = {name: table.to_numpy() for name, table in zip(names, solution.scenarios(), strict=False)}
    if compiled.is_portfolio:
        return {name: -draws @ decision for name, draws in scenarios.items()}
    return {
        name: compiled.loss.in_each_row(decision, draws, compiled.held, draws=compiled.options.count)
        for name, draws in scenarios.items()
    }
