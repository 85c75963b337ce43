"""The validity screen: does a generator's output look like the data?"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from sroml.core.declaration import Declaration
from sroml.core.errors import InputError
from sroml.core.seeds import numpy_stream
from sroml.generators.history import rows_to_end_of
from sroml.generators.scores import energy_scores

_MOST_ROWS = {True: 1_000, False: 250}  # if held out, and if not: every fit pays for the latter
_MOST_OUTCOMES = 50  # wider tables are judged on an evenly spaced choice of columns
_TAIL = 0.1


class Screen(Declaration):
    """How a generator's draws compare with observed outcomes.

    Attributes:
        table: A row for each check: its value, the range that passes, whether it did, and its meaning.
        energy_score: The mean energy score of the rows judged, in the outcomes' units. Lower is better.
        rows: How many rows were judged.
        held_out: Whether they lie outside the training data.
    """

    table: pd.DataFrame
    energy_score: float
    rows: int
    held_out: bool

    @property
    def passed(self) -> bool:
        """Whether every check passed."""
        return bool(self.table["passed"].all())

    @property
    def faults(self) -> str:
        """The checks that failed, in words."""
        failed = self.table[~self.table["passed"]]
        return "; ".join(
            f"{name} is {check.value:.2f}, outside {check.low:.2f} to {check.high:.2f} ({check.meaning})"
            for name, check in failed.iterrows()
        )

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return (
            f"Screen {'passed' if self.passed else 'FAILED'} on {self.rows} "
            f"{'held-out' if self.held_out else 'training'} rows, with energy score {self.energy_score:.4g}\n"
            + self.table.to_string(float_format="{:.2f}".format)
        )


class _Check(NamedTuple):
    value: float
    low: float
    high: float
    meaning: str


def rows_to_screen(
    table: pd.DataFrame, training: pd.DataFrame, least_history: int
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Values that end with the table's, the positions to judge among them, and whether those are held out."""
    values, known = table.to_numpy(), rows_to_end_of(training, table)
    if known == 0:
        values, known = np.vstack([training.to_numpy(), values]), len(training)
    held_out = known < len(values)
    rows = np.arange(max(known, least_history) if held_out else least_history, len(values))
    if not len(rows):
        raise InputError(f"The screen needs more than {least_history} rows of outcomes, not {len(values)}.")
    if len(rows) > _MOST_ROWS[held_out]:  # at random, since an even stride could follow the days of the week
        rows = np.sort(numpy_stream(0, "screen").choice(rows, _MOST_ROWS[held_out], replace=False))
    return values, rows, held_out


def draws_to_screen(rows: int, outcomes: int, held_out: bool) -> int:
    """How many draws each row gets."""
    total = min(50_000 if held_out else 4_000, 2_000_000 // outcomes)
    return int(np.clip(total // rows, 4, 1_000))


def judge(
    draws: np.ndarray, observed: pd.DataFrame, training: np.ndarray, held_out: bool, seed: int
) -> Screen:
    """Compare draws (rows, count, n) with the observed rows."""
    actual, moving = observed.to_numpy(), np.flatnonzero(np.ptp(training, axis=0) > 0)
    kept, scores = moving[:: -(-len(moving) // _MOST_OUTCOMES) or 1], _energy_scores(draws, actual)
    checks = {"finite": _Check(float(np.isfinite(scores).mean()), 1, 1, "share of rows with finite draws")}
    if len(kept) and np.isfinite(scores).all():
        history = training[:, kept]
        picks = numpy_stream(seed, "screen").integers(len(training), size=draws.shape[:2])
        scaled = (values / history.std(0) for values in (draws[..., kept], actual[:, kept], history[picks]))
        checks |= _checks(observed.columns[kept], *scaled)
    table = pd.DataFrame(checks.values(), pd.Index(checks, name="check"))
    table.insert(3, "passed", table["value"].between(table["low"], table["high"]))
    return Screen(table, float(scores.mean()), len(actual), held_out)


def _energy_scores(draws: np.ndarray, actual: np.ndarray) -> np.ndarray:
    return energy_scores(torch.from_numpy(draws), torch.tensor(actual), partners=1).numpy()


def _checks(
    labels: pd.Index, draws: np.ndarray, actual: np.ndarray, resampled: np.ndarray
) -> dict[str, _Check]:
    """The ranges widen when rows are few, so that sampling error alone does not fail a model."""
    error, pooled = len(actual) ** -0.5, draws.reshape(-1, draws.shape[-1])
    own, plain = (_energy_scores(values, actual).mean() for values in (draws, resampled))
    checks = {
        "collapse": _collapse(draws, actual, labels, error),
        "energy": _Check(float(own / plain), 0, 1.25 + error, "energy score over that of resampled history"),
    }
    if len(actual) < 20:  # too few to have a spread, tails or correlations of their own
        return checks
    return {
        "spread": _spread(pooled, actual, labels, error),
        "lower tail": _tail(pooled, actual, error, "lowest"),
        "upper tail": _tail(-pooled, -actual, error, "highest"),
        "correlation": _correlation(pooled, actual, error),
    } | checks


def _mean_deviation(values: np.ndarray, axis: int = 0) -> np.ndarray:
    return np.abs(values - values.mean(axis, keepdims=True)).mean(axis)


def _spread(pooled: np.ndarray, actual: np.ndarray, labels: pd.Index, error: float) -> _Check:
    ratios = (_mean_deviation(pooled) + 0.01) / (_mean_deviation(actual) + 0.01)
    worst, limit = np.abs(np.log(ratios)).argmax(), 2 + 4 * error
    return _Check(ratios[worst], 1 / limit, limit, f"generated over observed, at worst for {labels[worst]}")


def _tail(pooled: np.ndarray, actual: np.ndarray, error: float, side: str) -> _Check:
    tenth = np.quantile(actual, _TAIL, axis=0, method="lower")
    edge = (tenth + np.where(actual > tenth, actual, np.inf).min(0)) / 2  # clear of ties, as in counts
    ratio = (pooled < edge).mean() / (actual < edge).mean()
    limit = 3 + 15 * error
    return _Check(ratio, 1 / limit, limit, f"draws in the {side} tenth of the data, over their due")


def _correlation(pooled: np.ndarray, actual: np.ndarray, error: float) -> _Check:
    def correlations(values: np.ndarray) -> np.ndarray:
        scores = (values - values.mean(0)) / values.std(0).clip(1e-12)
        return (scores.T @ scores / len(values))[np.triu_indices(values.shape[1], 1)]

    gaps = np.abs(correlations(pooled) - correlations(actual))
    return _Check(gaps.mean() if len(gaps) else 0.0, 0, 0.2 + 2 * error, "mean error of the correlations")


def _collapse(draws: np.ndarray, actual: np.ndarray, labels: pd.Index, error: float) -> _Check:
    """A collapsed generator ignores its noise: it is far surer of each row than its errors warrant."""
    errors = np.abs(actual - draws.mean(1)).mean(0)
    ratios = (_mean_deviation(draws, 1).mean(0) + 1e-3) / (errors + 1e-3)
    meaning = f"spread within a row over the error made, least for {labels[ratios.argmin()]}"
    return _Check(ratios.min(), 1 / (5 + 6 * error), np.inf, meaning)
