"""A restaurant's daily orders under a shared capacity. See docs/study-deciding.md."""

import sys
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linprog

import sroml as sr
from benchmarks.harness import data_file, show
from benchmarks.study_paper import interval, run

TEST, VALIDATION, REFIT = 165, 84, 28
LOSS = sr.Newsvendor(underage=3, overage=1)
LEVELS = np.array([0.02, 0.15, 0.3, 0.45, 0.6, 0.75])  # the last is best when there is room
RADII, PENALTIES = (0.0, 0.05, 0.2), (0.0, 0.003, 0.01, 0.03)


def restaurant():
    """Demand, and what is taken as known before each day."""
    known = pd.read_csv(data_file("demand/yaz_data.csv"), index_col=0, parse_dates=True)
    demand = pd.read_csv(data_file("demand/yaz_target.csv")).set_index(known.index)
    known["recent"] = demand.sum(axis=1).rolling(28, min_periods=1).mean().shift()
    return demand[1:], known.drop(columns=["year", "weekend"])[1:]


def order_costs(orders, demand):
    short = demand - orders
    return (LOSS.underage * short.clip(lower=0) - LOSS.overage * short.clip(upper=0)).sum(axis=1)


def within(quantiles, capacity):
    """Orders from quantiles at `LEVELS`. With equal costs, the best that fit share one level."""
    ladder = np.vstack([np.zeros(quantiles.shape[1]), np.sort(quantiles.clip(min=0), axis=0)])
    return np.array([np.interp(capacity, ladder.sum(axis=1), product) for product in ladder.T])


def line(inputs, demand, level, penalty):
    """The intercept and slopes of scikit-learn's QuantileRegressor, from the much smaller dual program."""
    days, width = inputs.shape
    lasso = days * penalty * np.eye(width + 1)[1:]
    rows = np.vstack([np.c_[np.ones(days), inputs], lasso, -lasso])
    targets = np.r_[demand, np.zeros(2 * width)]
    return -linprog(
        -targets, A_eq=rows.T, b_eq=np.zeros(width + 1), bounds=(level - 1, level)
    ).eqlin.marginals


class QuantileRegression(sr.Rule):
    """A linear quantile regression with a lasso penalty, for each product and level."""

    penalty: float
    capacity: float
    design: pd.DataFrame
    coefficients: Any = None

    @property
    def portfolio(self):
        return False

    def score(self, decisions, outcomes, holdings):
        return order_costs(decisions, outcomes).to_numpy()

    def refitted(self, situation):
        history = situation.history
        inputs = self.design.loc[history.index].to_numpy()
        lines = np.array(
            [[line(inputs, history[product], level, self.penalty) for product in history] for level in LEVELS]
        )
        return QuantileRegression(self.penalty, self.capacity, self.design, lines)

    def decide(self, situations):
        for situation in situations:
            yield sr.Choice(within(self.coefficients @ [1, *self.design.loc[situation.date]], self.capacity))


def design(known):
    """Dummies, and measurements standardised on the rows before the validation window."""
    table = pd.get_dummies(known, dtype=float)
    measured = table.loc[:, table.nunique() > 2]
    early = measured[: -TEST - VALIDATION]
    return table.assign(**((measured - early.mean()) / early.std()))


def sample_quantile(capacity, by_weekday):
    def orders(history, date):
        alike = history[history.index.weekday == date.weekday()] if by_weekday else history
        return within(alike.quantile(LEVELS).to_numpy(), capacity)

    return sr.Strategy(orders, loss=LOSS)


def daily_costs(method, setting, window):
    """The cost of each day's orders, and the share of days on which they filled the capacity."""
    demand, known = restaurant()
    capacity = demand[:-TEST].sum(axis=1).quantile(0.8)
    rows, days = (demand, TEST) if window == "test" else (demand[:-TEST], VALIDATION)
    start = rows.index[-days]
    if method == "sroml":
        model = sr.FilteredBootstrap().fit(rows[:-days], known, kind="amounts", progress=False)
        problem = sr.DecisionProblem(LOSS, sr.Box(lower=0) & sr.Budget(upper=capacity)).under(model)
        problem = problem.robust_to(sr.Ambiguity(sr.OutcomeBall(), setting))
        result = problem.backtest(rows, start=start, refit=REFIT, covariates=known, progress=False)
    elif method == "quantile regression":
        result = QuantileRegression(setting, capacity, design(known)).backtest(rows, start=start, refit=REFIT)
    else:
        result = sample_quantile(capacity, method == "weekday quantile").backtest(rows, start=start)
    orders = result.decisions
    costs = order_costs(orders, rows[-days:])
    full = np.mean(orders.sum(axis=1) > capacity - 0.01)
    return {"cost": costs.mean(), "capacity": capacity, "days full": full, "daily": costs}


def costs_of(settings, window):
    jobs = [{"method": method, "setting": setting, "window": window} for method, setting in settings]
    return run(daily_costs, jobs, "restaurant").drop(columns="window").set_index(["method", "setting"])


def main(quick):
    grids = {"sroml": RADII, "quantile regression": PENALTIES}
    tried = [(method, value) for method, grid in grids.items() for value in grid[: 1 if quick else None]]
    validation = costs_of(tried, "validation")["cost"]
    show("Validation: mean daily cost", validation)

    chosen = validation.groupby("method").idxmin()
    others = [("sroml", 0.0), ("weekday quantile", 0.0), ("sample quantile", 0.0)]
    table = costs_of(dict.fromkeys([*chosen[list(grids)], *others]), "test")
    daily = table.pop("daily")
    # Neighbouring days are alike, so the interval is over whole weeks, counted back from the last day.
    extra = daily.map(lambda costs: (costs - daily.iloc[0]).to_numpy()[TEST % 7 :].reshape(-1, 7).mean(1))
    table["extra cost, 95% interval"] = extra.map(lambda weeks: interval(weeks, 2))
    show(f"The last {TEST} days", table)


if __name__ == "__main__":
    main("--quick" in sys.argv)
