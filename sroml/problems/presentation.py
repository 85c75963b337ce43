"""A solution as text, plots and a page."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sroml.reports import solution_plots
from sroml.reports.page import write_report
from sroml.reports.style import draw_panels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from sroml.problems.solution import Solution

SHOWN = 10
CAPTIONS = {
    "decision": "The decision, beside the one that trusts the generator",
    "losses": "The loss in each draw",
    "decision_path": "How the decision changes with the radius",
    "loss_path": "What robustness costs, and what it guards against",
}


def changes(nominal: pd.DataFrame, worst: pd.DataFrame) -> pd.DataFrame:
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


def text(solution: Solution) -> str:
    state = "converged" if solution.converged else "NOT converged"
    lines = [f"Solution at rho = {solution.problem.rho:.4g} ({solution.algorithm}, {state})"]
    lines += [f"  {name:<18}{value:>13.6g}" for name, value in _losses(solution).items()]
    held = _largest_first(solution.decision)
    form = ">13.2%" if solution.instance.is_portfolio else ">13.6g"
    lines.append(f"Decision ({len(held)} of {len(solution.decision)} are not zero)")
    lines += [f"  {str(label)[:18]:<18}{value:{form}}" for label, value in held.iloc[:SHOWN].items()]
    if len(held) > SHOWN:
        lines.append(f"  {f'{len(held) - SHOWN} others':<18}{held.iloc[SHOWN:].sum():{form}}")
    return "\n".join(lines + _caveats(solution))


def plot(solution: Solution, panel: str | None) -> Figure:
    return draw_panels(_panels(solution), panel, height=3.0)


def report(solution: Solution, path: str | os.PathLike[str]) -> Path:
    problem, certificate = solution.problem, solution.certificate()
    tables: dict[str, Any] = {
        "Decision": _decisions(solution),
        "Losses": pd.Series(_losses(solution), name="value"),
    }
    if problem.rho:
        tables["What the worst generator changes"] = solution.worst_changes()
    diagnostics = {
        "Converged": solution.converged,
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
        figures={CAPTIONS[name]: plot(solution, name) for name in _panels(solution)},
        tables=tables,
        diagnostics={name: value for name, value in diagnostics.items() if value is not None},
        settings={name: repr(value) for name, value in settings.items() if value is not None}
        | {
            "draws": solution.settings.count,
            "horizon": solution.settings.horizon,
            "seed": solution.settings.seed,
        },
    )


def _losses(solution: Solution) -> dict[str, float]:
    robust = (
        {"worst-case loss": solution.worst_case_loss, "sharpness": solution.sharpness}
        if solution.problem.rho
        else {}
    )
    return {"nominal loss": solution.nominal_loss, **robust, "lower bound": solution.lower_bound}


def _caveats(solution: Solution) -> list[str]:
    caveats = []
    if solution.heuristic:
        caveats.append(
            "The choice of positions is heuristic: another may do better, down to the lower bound."
        )
    if not solution.problem.loss.is_convex:
        caveats.append(
            "The loss is not declared convex, so this decision is only known to beat those near it."
        )
    if not solution.converged:
        caveats.append("The solve did not converge: the decision is feasible, but may not be the best.")
    return caveats


def _sentences(solution: Solution) -> list[str]:
    held = _largest_first(solution.decision)
    form = ".1%" if solution.instance.is_portfolio else ",.4g"
    largest = ", ".join(f"{label} ({value:{form}})" for label, value in held.iloc[:3].items())
    sentences = [
        f"The decision uses {len(held)} of {len(solution.decision)} choices"
        + (f", led by {largest}." if largest else "."),
        f"Its loss is {solution.nominal_loss:.4g} if the generator is right; lower is better.",
    ]
    if solution.problem.rho:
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
    if not solution.problem.rho:
        return solution.decision.to_frame("nominal")
    return pd.DataFrame({"nominal": solution.path([0])[0].decision, "robust": solution.decision})


def _panels(solution: Solution) -> dict[str, Callable[[Any], None]]:
    """Each panel's data is worked out only if it is drawn."""
    weights, rho = solution.instance.is_portfolio, solution.problem.rho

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
    instance, decision = solution.instance, solution.decision.to_numpy()
    names = ["fitted generator", "worst generator"][: 1 + bool(solution.problem.rho)]
    scenarios = {name: table.to_numpy() for name, table in zip(names, solution.scenarios(), strict=False)}
    if instance.is_portfolio:
        return {name: -draws @ decision for name, draws in scenarios.items()}
    loss = solution.problem.loss.aligned(instance.labels)
    return {
        name: loss.in_each_row(decision, draws, solution.settings.count) for name, draws in scenarios.items()
    }
