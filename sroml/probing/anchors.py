"""One behaviour, explained at many anchors and for several pipelines."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from sroml.core.declaration import Declaration
from sroml.core.errors import InputError, check_count, check_kind
from sroml.core.months import as_month
from sroml.probing.probe import Probe
from sroml.reports.timeline_plot import heat_map
from sroml.sweeps import sweep

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BUDGET = 200_000  # for each month, so that a few hopeless ones cannot take most of the time
_FACTS = ["verdict", "probability", "probability_error", "driver", "passed", "evaluations"]


class Timeline(Declaration):
    """What `explain_months` found.

    Attributes:
        table: a row for each pipeline, month and variable, with `from_prior` and `from_anchor`, and that
            month's `verdict`, `probability`, `probability_error`, `driver`, `passed` and `evaluations`.
        failures: the months that raised an error, with its message.
    """

    table: pd.DataFrame
    failures: pd.DataFrame = dataclasses.field(repr=False)

    @property
    def months(self) -> pd.DataFrame:
        """A row for each pipeline and month."""
        return self.table.drop_duplicates(["pipeline", "month"]).set_index(["pipeline", "month"])[_FACTS]

    def plot(self) -> Figure:
        """For each pipeline, a heat map of the shifts over time, above the behaviour's probability.

        Months in which it is unreachable are hatched, and those that failed their gates are faded.
        """
        return heat_map(self.table)

    def __repr__(self) -> str:
        lines = []
        for name, months in self.months.groupby("pipeline", sort=False):
            drivers = ", ".join(
                f"{driver} ({count})" for driver, count in months.driver.value_counts().head(3).items()
            )
            story = f"is most often driven by {drivers}" if drivers else "has no clear driver"
            line = f"{name or 'The behaviour'} over {len(months)} months {story}."
            if months.verdict.notna().any():
                line += (
                    f" Its median probability is {months.probability.median():.3g}, and it is unreachable "
                    f"in {(months.verdict == 'unreachable').sum()}."
                )
            lines.append(f"{line} {months.passed.sum()} passed their gates.")
        failed = [f"{len(self.failures)} raised an error; see failures."] if len(self.failures) else []
        return "\n".join(lines + failed)


def explain_months(
    probes: Mapping[Any, Probe] | Callable[..., Probe],
    months: Iterable[Any] | None = None,
    pipelines: Mapping[str, Any] | Iterable[str] | None = None,
    *,
    ess: int = 400,
    seed: int = 0,
    budget: int = _BUDGET,
    n_jobs: int | None = None,
    cache: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Timeline:
    """Explain one behaviour month by month, as a `sweep`.

    Args:
        probes: a function `probes(month)` that gives a `Probe`, or `probes(month, pipeline)` if there are
            `pipelines`. Or a mapping to probes, from months or from (month, pipeline name).
        months: the months to call the function with.
        pipelines: names to call it with, or a mapping from names to the objects to call it with.
        ess, seed, budget: for each month's `explain`.
        n_jobs, cache, progress: for `sweep`.
    """
    check_count(seed, "seed", least=0)
    keys, jobs = _jobs(probes, months, pipelines)
    settings = {"ess": check_count(ess, "ess"), "seed": seed, "budget": check_count(budget, "budget")}
    done = sweep(_explain, [job | settings for job in jobs], n_jobs, cache, progress)
    labels = pd.DataFrame(keys, columns=["month", "pipeline"])[["pipeline", "month"]]
    failed = done.error.notna()
    if failed.all():
        raise InputError(f"Every month failed. The first, {keys[0][0]}, with: {done.error.iloc[0]}")
    tables = {
        (name, month): table
        for (month, name), table, bad in zip(keys, done.result, failed, strict=True)
        if not bad
    }
    table = pd.concat(tables, names=["pipeline", "month", "variable"]).reset_index()
    return Timeline(table, labels.assign(error=done.error)[failed])


def _jobs(
    probes: Any, months: Any, pipelines: Any
) -> tuple[list[tuple[pd.Period, str]], list[dict[str, Any]]]:
    """Each job's (month, pipeline name), and its inputs."""
    if isinstance(probes, Mapping) and months is None and pipelines is None:
        pairs = [key if isinstance(key, tuple) else (key, "") for key in probes]
        keys = [(as_month(month, "A key of probes"), str(name)) for month, name in pairs]
        jobs: list[dict[str, Any]] = [{"probe": probe} for probe in probes.values()]
    elif callable(probes) and pd.api.types.is_list_like(months):
        months = [as_month(month, "months") for month in months]
        if pipelines is not None and not isinstance(pipelines, Mapping):
            pipelines = {name: name for name in ([pipelines] if isinstance(pipelines, str) else pipelines)}
        extra = (
            {"": {}} if pipelines is None else {str(name): {"pipeline": x} for name, x in pipelines.items()}
        )
        keys = [(month, name) for name in extra for month in months]
        jobs = [{"probe": probes, "month": month} | extra[name] for month, name in keys]
    else:
        raise InputError(
            "explain_months needs a function with a list of months, or a mapping to probes by itself."
        )
    if not keys or len(set(keys)) < len(keys):
        raise InputError("explain_months needs at least one month, and no month twice for a pipeline.")
    return keys, jobs


def _explain(probe: Any, ess: int, seed: int, budget: int, **where: Any) -> pd.DataFrame:
    probe = probe(*where.values()) if where else probe
    check_kind(probe, "Each month's probe", Probe, "Probe(G, prior)")
    explanation = probe.explain(ess=ess, seed=seed, budget=budget, progress=False)
    table = explanation.shift.loc[probe.prior.variables]
    return table.assign(**explanation._facts, evaluations=explanation.diagnostics.evaluations)
