"""An explanation in sentences, in plots and as a report."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sroml.core.errors import InputError
from sroml.core.labels import row_name
from sroml.probing.findings import Findings
from sroml.reports import explanation_plots as plots
from sroml.reports.page import write_report
from sroml.reports.style import Chart, draw_grids

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CAPTIONS = {
    "shift": "How the states differ",
    "behaviour": "The behaviour",
    "states": "The states, variable by variable",
    "regimes": "Regimes",
    "analogues": "Similar episodes in history",
    "traces": "Do independent chains agree?",
}


class Sentences(str):
    """Text that shows without quotes or escapes at a prompt and in a notebook."""

    __repr__ = str.__str__


def question(explanation: Findings) -> str:
    return f"Which plausible states give {explanation.behaviour}?"


def answer(explanation: Findings) -> list[str]:
    parts = (_verdict, _quantities, _drivers, _modes, _analogues, _hindsight, _trust)
    return [sentence for part in parts if (sentence := part(explanation))]


def _verdict(explanation: Findings) -> str:
    best = " and ".join(f"{name} = {value:.4g}" for name, value in explanation.best.items())
    if explanation.survey.unreachable:
        return (
            f"Unreachable: no plausible state was found that shows it. The best value found is {best}, "
            "and the states below lean towards it."
        )
    if explanation.share is None:
        return ""
    text = f"{explanation.share:.0%} of the states found show it."
    if explanation.verdict == "inconclusive":
        remedy = "A lower tau" if explanation.survey.finished else "A larger budget"
        text = f"Inconclusive: {text} The best value found is {best}. {remedy} may settle it."
    elif explanation.verdict == "reached":
        text = f"Reached: {text}"
    probability, error = explanation.probability, explanation.probability_error
    if probability is None or not probability > 0:
        return text
    odds = f", about 1 in {float(f'{1 / probability:.2g}'):,.0f}" if probability < 0.1 else ""
    return f"{text} Its probability under the prior is {probability:.3g} ± {error:.1g}{odds}."


def _quantities(explanation: Findings) -> str:
    table = _medians(explanation)
    sentences = []
    for name, row in table.iterrows():
        anchor = f" and {row.anchor:.4g} at the anchor" if "anchor" in table else ""
        sentences.append(
            f"The median {name} is {row.explanation:.4g} in these states, "
            f"against {row.prior:.4g} under the prior{anchor}."
        )
    return " ".join(sentences)


def _medians(explanation: Findings) -> pd.DataFrame:
    survey = explanation.survey
    views = {"anchor": survey.anchor_values, "prior": survey.prior_values, "explanation": explanation._values}
    return pd.DataFrame(
        {k: explanation._named(np.atleast_2d(v)).median() for k, v in views.items() if v is not None}
    )


def _drivers(explanation: Findings) -> str:
    notable = explanation._notable_shifts
    if notable.empty:
        return "On average no variable differs much from the prior."
    moves = [
        f"{name} is {'higher' if x > 0 else 'lower'} by {abs(x):.2f}" for name, x in notable.head(3).items()
    ]
    return f"Against the prior, {_in_words(moves)} standard deviations."


def _modes(explanation: Findings) -> str:
    shares = explanation.modes
    if len(shares) == 1:
        return ""
    return (
        f"The states fall into {len(shares)} separate groups ({_in_words([f'{x:.0%}' for x in shares])}), "
        "so read their representatives rather than the average."
    )


def _analogues(explanation: Findings) -> str:
    if not _has_history(explanation):
        return ""
    found = explanation.analogues(3)
    if not found.near.any():
        return f"Nothing in history is near; the least distant is {row_name(found.index[0])}."
    return f"History comes nearest in {_in_words([row_name(date) for date in found.index[found.near]])}."


def _hindsight(explanation: Findings) -> str:
    leaves = [leaf for term in explanation.survey.terms for leaf in term.quantity._leaves()]
    if not any(getattr(leaf, "hindsight", False) for leaf in leaves):
        return ""
    return (
        "This is hindsight: the returns that followed are frozen, and only the decision moves with the state."
    )


def _trust(explanation: Findings) -> str:
    found = explanation.diagnostics
    figures = (
        f"R-hat {found.rhat:.3f}, {found.ess:,.0f} effective draws from {found.evaluations:,} evaluations, "
        f"{explanation.sampler}, tau {explanation.tau:.3g}"
    )
    if found.passed:
        return f"The sampler passed its gates ({figures})."
    return f"The sampler did NOT pass its gates ({figures}), so do not rely on these figures."


def _in_words(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _has_history(explanation: Findings) -> bool:
    history = explanation._prior._outline.history
    return history is not None and len(history) > 1


def _panels(explanation: Findings, classifier: Any) -> dict[str, Chart]:
    survey, prior, shift = explanation.survey, explanation._prior, explanation.shift
    anchored = prior._outline.table.anchor.notna().any()
    moving = shift.index[prior._transform.free[prior.variables.get_indexer(shift.index)]]
    events = [(name, term.interval) for name, term in zip(explanation._names, survey.terms, strict=True)]
    at_anchor = (
        None if survey.anchor_values is None else explanation._named(survey.anchor_values[None]).iloc[0]
    )
    history = prior._outline.history
    panels = {
        "shift": plots.shift(shift if anchored else shift[["from_prior"]]),
        "behaviour": plots.behaviour(
            explanation.values, explanation._named(survey.prior_values), at_anchor, events
        ),
        "states": plots.states(
            explanation.states[moving], explanation._prior_states, history, prior._outline.table.anchor
        ),
    }
    if classifier is not None:
        panels["regimes"] = plots.regimes(explanation.regimes(classifier))
    if history is not None and _has_history(explanation):
        backdrop = getattr(classifier, "nfci", None) if isinstance(history.index, pd.PeriodIndex) else None
        leading = next(name for name in shift.index if name in history)
        backdrop = history[leading] if backdrop is None else backdrop.reindex(history.index).rename("NFCI")
        panels["analogues"] = plots.analogues(explanation.analogues(), backdrop)
    panels["traces"] = plots.traces(
        explanation.chains[:, :, prior.variables.get_indexer(moving[:3])], moving[:3]
    )
    return panels


def plot(explanation: Findings, name: str | None, classifier: Any) -> Figure:
    if name == "regimes" and classifier is None:
        raise InputError('The regimes need a classifier, as in plot("regimes", classifier=...).')
    return draw_grids(_panels(explanation, classifier), name)


def report(explanation: Findings, path: str | os.PathLike[str], classifier: Any, *, automatic: bool) -> Path:
    panels = _panels(explanation, classifier)
    representatives = explanation.representatives.T
    representatives.columns = [f"group {mode + 1} ({share:.0%})" for mode, share in explanation.modes.items()]
    tables = {
        "Median quantities": _medians(explanation),
        "Shift, in standard deviations": explanation.shift.rename(
            columns=lambda name: name.replace("_", " ")
        ),
        "Representative states": representatives,
    }
    for place, policy in enumerate(policies := explanation._policies):
        which = f" (policy {place + 1})" if len(policies) > 1 else ""
        tables[f"Holdings that change most{which}"] = explanation.holdings(policy=policy)
    if "analogues" in panels:
        tables["Nearest episodes"] = explanation.analogues().drop(columns="mode")
    if classifier is not None:
        tables["Regime probabilities"] = explanation.regimes(classifier)
    return write_report(
        path,
        title="Explanation",
        question=question(explanation),
        answer=answer(explanation),
        figures={_CAPTIONS[name]: draw_grids(panels, name) for name in panels},
        tables=tables,
        diagnostics=dict(explanation.diagnostics.__getstate__()),
        settings={
            "behaviour": str(explanation.behaviour),
            "prior": repr(explanation._prior),
            "tau": f"{explanation.tau:.4g}{' (automatic)' if automatic else ''}",
            "sampler": repr(explanation.run.moves.sampler),
            "effective draws asked for": explanation.ess_asked,
            "seed": explanation.seed,
        },
    )
