"""The prior that a first-order vector autoregression learns from history."""

import dataclasses
import warnings
from collections.abc import Mapping
from dataclasses import KW_ONLY
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from sroml.core.errors import InputError, check_count, check_number, listing
from sroml.core.labels import as_history, as_table, as_vector, check_labels, row_name
from sroml.core.months import as_month, as_months
from sroml.probing.links import Links
from sroml.probing.priors import MOST_VARIABLES, Outline, Prior, as_range


class _Dynamics(NamedTuple):
    """z' − centre = transition·(z − centre) + noise, for z the standardised variables."""

    estimator: str
    transition: np.ndarray
    centre: np.ndarray
    noise: np.ndarray


class VARPrior(Prior):
    """The long-run law of a VAR(1) fitted to history, which `anchored` and `ahead` tie to a date.

    Args:
        log: variables to model in logarithms. States stay in their natural units.
        bounds: "history" keeps each variable within one standard deviation of its historical range, and
            positive if it always was. A dict of `name: (low, high)` replaces some of those; None drops all.
    """

    log: Any = ()
    bounds: Any = "history"
    _: KW_ONLY
    history: pd.DataFrame | None = None
    anchor: pd.Series | None = dataclasses.field(default=None, repr=False)
    weight: float = 0.0
    horizon: int | None = None

    def _check(self) -> None:
        self._set(log=tuple(self.log) if pd.api.types.is_list_like(self.log) else (self.log,))
        if isinstance(self.bounds, Mapping):
            self._set(bounds={name: as_range(pair, name) for name, pair in self.bounds.items()})
        elif self.bounds is not None and not (isinstance(self.bounds, str) and self.bounds == "history"):
            raise InputError(
                f"VARPrior's bounds must be 'history', None or a dict of (low, high), not {self.bounds!r}."
            )

    def fit(self, table: Any) -> Self:
        """Learn from a table with a row for each month (or other regular period)."""
        history = _by_month(as_history(table, "VARPrior's table"))
        count = check_count(history.shape[1], "The number of state variables", most=MOST_VARIABLES)
        named = [*self.log, *(self.bounds if isinstance(self.bounds, Mapping) else ())]
        check_labels(pd.Index(named), history.columns, "VARPrior's log or bounds", partial=True)
        if (pairs := _consecutive(history.index).sum()) < (needed := 2 * count + 4):
            raise InputError(
                f"VARPrior needs at least {needed + 1} consecutive rows for {count} variables, "
                f"but the table has {pairs + 1}. Give a longer history."
            )
        if signed := [name for name in self.log if history[name].min() <= 0]:
            raise InputError(
                f"VARPrior cannot take the log of {listing(signed)}: some values are not positive."
            )
        return self._narrowed(history=history, anchor=None, weight=0.0, horizon=None)

    def anchored(self, at: Any, weight: float = 1) -> Self:
        """Pulled towards a date of the history, or towards a state.

        The mean becomes (long-run mean + weight·anchor) / (1 + weight), and the covariance is divided by
        1 + weight.
        """
        weight = check_number(weight, "The anchor's weight", least=0)
        return self._narrowed(anchor=self._state(at), weight=weight, horizon=None)

    def ahead(self, at: Any, months: int | None = None, *, rows: int | None = None) -> Self:
        """The forecast law after a date of the history or after a state: `months` later, or `rows` (one)."""
        if months is not None and rows is not None:
            raise InputError("ahead takes months or rows, not both.")
        if months is not None:
            apart = _months_apart(self._fitted.index)
            if not apart or check_count(months, "months") % apart:
                raise InputError(
                    f"The prior's rows do not fall {months} months apart. Count them with rows=."
                )
            rows = months // apart
        return self._narrowed(
            anchor=self._state(at),
            weight=0.0,
            horizon=check_count(1 if rows is None else rows, "rows", most=100_000),
        )

    @property
    def estimator(self) -> str:
        """Which was used: "least squares", or "Yule-Walker" where that gives no usable long-run law."""
        return self._dynamics.estimator

    @property
    def spectral_radius(self) -> float:
        """The persistence of the slowest direction, below 1."""
        return _radius(self._dynamics.transition)

    @property
    def mean(self) -> pd.Series:
        """The normal law's mean, before bounds and conditions. Variables in `log` are in logarithms."""
        return self._outline.table["mean"].rename(None)

    @property
    def covariance(self) -> pd.DataFrame:
        """The normal law's covariance, on the same terms as `mean`."""
        return pd.DataFrame(self._outline.covariance, self.variables, self.variables)

    @property
    def lower(self) -> pd.Series:
        """The box's lower side."""
        return self._outline.table["lower"]

    @property
    def upper(self) -> pd.Series:
        """The box's upper side."""
        return self._outline.table["upper"]

    def __repr__(self) -> str:
        if self.history is None:
            return super().__repr__()
        first, last = map(row_name, self.history.index[[0, -1]])
        text = f"VARPrior of {self.history.shape[1]} variables, fitted to {first}..{last} by {self.estimator}"
        if self.anchor is not None:
            at = "a given state" if self.anchor.name is None else self.anchor.name
            unit = "month" if _months_apart(self.history.index) == 1 else "row"
            ahead = f", {self.horizon} {unit}{'s' * (self.horizon != 1)} ahead of {at}"
            text += ahead if self.horizon else f", anchored at {at} with weight {self.weight:g}"
        text += f", with {listing(self.log)} in logs" if self.log else ""
        return text + self._conditions

    @property
    def _fitted(self) -> pd.DataFrame:
        if self.history is None:
            raise InputError("This VARPrior is not fitted. Use the result of VARPrior().fit(table).")
        return self.history

    @property
    def _links(self) -> Links:
        return Links.of(pd.DataFrame({"logged": self._fitted.columns.isin(self.log)}))

    def _state(self, at: Any) -> pd.Series:
        history = self._fitted
        if not pd.api.types.is_list_like(at):
            label = _row_label(history.index, at)
            return history.loc[label].rename(row_name(label))
        at = at.iloc[0] if isinstance(at, pd.DataFrame) and len(at) == 1 else at
        state = pd.Series(as_vector(at, "The anchor", history.columns), history.columns)
        as_table(state.to_frame("state"), "The anchor")
        if signed := [name for name in self.log if state[name] <= 0]:
            raise InputError(
                f"The anchor must be positive for {listing(signed)}, which the prior takes in logs."
            )
        return state

    @cached_property
    def _standard(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The standardised history, with the level and the unit (zero for a constant) that undo that."""
        values = self._links.normal(self._fitted.to_numpy())
        varies = np.ptp(values, axis=0) > 0
        level, unit = np.where(varies, values.mean(0), values[0]), varies * values.std(0)
        return (values - level) / np.where(varies, unit, 1), level, unit

    @cached_property
    def _dynamics(self) -> _Dynamics:
        scores, pairs = self._standard[0], _consecutive(self._fitted.index)
        before, after = scores[:-1][pairs], scores[1:][pairs]
        return _least_squares(before, after) or _yule_walker(scores, before, after)

    def _describe(self) -> Outline:
        history, (_, level, unit) = self._fitted, self._standard
        anchor = level if self.anchor is None else self._links.normal(self.anchor.to_numpy())
        mean, covariance = self._moments((anchor - level) / np.where(unit > 0, unit, 1))
        table = pd.DataFrame({"mean": level + unit * mean, "logged": self._links.logged}, history.columns)
        table["scale"] = history.std() * (unit > 0)
        table["anchor"] = np.nan if self.anchor is None else self.anchor
        table["lower"], table["upper"] = -np.inf, np.inf
        if self.bounds is not None:
            lower = history.min() - table.scale
            table["lower"] = lower.where(history.min() < 0, lower.clip(lower=0)).where(unit > 0, -np.inf)
            table["upper"] = (history.max() + table.scale).where(unit > 0, np.inf)
        for name, pair in self.bounds.items() if isinstance(self.bounds, Mapping) else ():
            table.loc[name, ["lower", "upper"]] = pair
        return Outline(table, np.outer(unit, unit) * (covariance + covariance.T) / 2, history)

    def _moments(self, anchor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        from scipy.linalg import solve_discrete_lyapunov

        _, transition, centre, noise = self._dynamics
        long_run = solve_discrete_lyapunov(transition, noise)
        if self.horizon is None:
            return (centre + self.weight * anchor) / (1 + self.weight), long_run / (1 + self.weight)
        power = np.linalg.matrix_power(transition, self.horizon)
        return centre + power @ (anchor - centre), long_run - power @ long_run @ power.T


def _least_squares(before: np.ndarray, after: np.ndarray) -> _Dynamics | None:
    """None if its long-run law is missing or is an extrapolation: slower than the sample, or outside it."""
    from statsmodels.regression.linear_model import OLS  # its VAR refuses one, or constant, variables

    design = np.column_stack([np.ones(len(before)), before])
    with warnings.catch_warnings(action="ignore"):  # duplicate columns leave the fitted values unique
        fit = OLS(after, design).fit()
    solution = fit.params.reshape(design.shape[1], -1)
    transition, residuals = solution[1:].T, after - design @ solution
    if _radius(transition) >= 1 - 1 / len(before):
        return None
    centre = np.linalg.solve(np.eye(len(transition)) - transition, solution[0])
    if (centre < before.min(0) - 1).any() or (centre > before.max(0) + 1).any():
        return None
    return _Dynamics("least squares", transition, centre, residuals.T @ residuals / fit.df_resid)


def _yule_walker(scores: np.ndarray, before: np.ndarray, after: np.ndarray) -> _Dynamics:
    """Always stationary: its long-run law has the sample's own mean and covariance."""
    variance, lagged = scores.T @ scores / len(scores), after.T @ before / len(scores)
    transition = lagged @ np.linalg.pinv(variance, rcond=1e-12, hermitian=True)
    return _Dynamics("Yule-Walker", transition, np.zeros(len(variance)), variance - transition @ lagged.T)


def _radius(transition: np.ndarray) -> float:
    return float(np.abs(np.linalg.eigvals(transition)).max())


def _by_month(history: pd.DataFrame) -> pd.DataFrame:
    """Indexed by month if each row names a month of its own. Daily or numbered rows stay as they are."""
    try:
        months = as_months(history.index, "The index")
    except InputError:
        return history
    return history.set_axis(months).sort_index() if months.is_unique else history


def _months_apart(index: pd.Index) -> int:
    """The months from one row to the next: none for shorter periods, and one for numbered rows."""
    if isinstance(index, pd.PeriodIndex) and (steps := np.diff(index.asfreq("M").asi8)).all():
        return int(steps.min())
    if not pd.api.types.is_integer_dtype(index) or index.min() > 10**7:
        return 0
    return 12 if index.min() >= 1500 and index.max() <= 2200 else 1


def _consecutive(index: pd.Index) -> np.ndarray:
    """For each row but the last, whether the next one follows it without a gap."""
    steps = np.diff(
        index.asi8 if isinstance(index, pd.PeriodIndex) and index.freqstr == "M" else range(len(index))
    )
    return steps == steps.min(initial=2**62)


def _row_label(index: pd.Index, at: Any) -> Any:
    if isinstance(index, pd.PeriodIndex) and index.freqstr == "M":
        at = as_month(at, "The anchor")
    if at in index and isinstance(place := index.get_loc(at), int | np.integer):
        return index[place]
    raise InputError(
        f"The anchor {row_name(at)} is not one row of the prior's history ({row_name(index[0])} to "
        f"{row_name(index[-1])}). Choose such a date, or pass the state itself, as in table.loc[date]."
    )
