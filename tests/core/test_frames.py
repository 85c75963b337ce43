"""Through the public calls, a Polars table with shuffled columns gives what the pandas one does."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

import sroml as sr

RANDOM = np.random.default_rng(0)
DAYS = pd.DatetimeIndex(pd.bdate_range("2023-01-02", periods=120), freq=None, name="date")
KNOWN = pd.DataFrame(
    {"x": RANDOM.normal(size=120), "z": RANDOM.normal(size=120), "day": DAYS.day_name()}, DAYS
)
RETURNS = pd.DataFrame(RANDOM.normal(1e-3, [0.01, 0.02, 0.04], (120, 3)), DAYS, list("ABC"))
RETURNS["A"] += 0.01 * KNOWN["x"]
HELD = pd.Series({"A": 0.7, "B": 0.2, "C": 0.1})
PROBLEM = sr.DecisionProblem(sr.QuadraticUtility(10) + sr.TransactionCost(0.002), sr.Simplex())


def polars(table):
    """With the labels as a column, the columns reversed, and so too the rows."""
    return pl.from_pandas(table.reset_index().iloc[::-1, ::-1])


def wide(vector):
    return pl.DataFrame([vector[::-1].to_dict()])


def same(one, other):
    check = assert_frame_equal if one.ndim == 2 else assert_series_equal
    check(one, other, check_like=True, check_freq=False, check_names=False, atol=1e-6)


@pytest.mark.parametrize(
    "spell",
    [
        lambda table: table,
        lambda table: table.lazy(),
        lambda table: table.cast({"date": pl.Date}).rename({"date": "Day"}),
        lambda table: table.with_columns(pl.col("date").dt.strftime("%Y-%m-%d")).rename({"date": "Day"}),
        lambda table: table.with_columns(pl.col("date").dt.strftime("%Y%m%d").cast(int)),
        lambda table: table.cast({"A": pl.Decimal(20, 10)}),
    ],
)
def test_dates_and_numbers_in_every_type(spell):
    prices = (1 + RETURNS).cumprod()
    same(sr.to_returns(spell(polars(prices))), RETURNS[1:])


def test_zones_and_nulls_are_kept():
    prices = (1 + RETURNS).cumprod().mask(RETURNS > 0.05).tz_localize("Asia/Tokyo")
    same(sr.to_returns(polars(prices)), sr.to_returns(prices))


@pytest.mark.parametrize("vector", [polars, wide])
def test_fit_sample_solve_and_trade(vector):
    past = RETURNS[:100]
    model = sr.FilteredBootstrap().fit(past, covariates=KNOWN)
    same(
        sr.FilteredBootstrap().fit(polars(past), covariates=polars(KNOWN)).sample(past, covariates=KNOWN),
        model.sample(past, covariates=KNOWN),
    )
    same(model.sample(polars(past), covariates=polars(KNOWN)), model.sample(past, covariates=KNOWN))
    row = {"day": "Friday", "z": 0.0, "x": 2.0}
    same(model.sample(past, covariates=pl.DataFrame([row])), model.sample(past, covariates=row))

    solution = PROBLEM.under(model).solve(past, covariates=KNOWN, holdings=HELD)
    other = PROBLEM.under(model).solve(polars(past), covariates=polars(KNOWN), holdings=vector(HELD))
    same(other.decision, solution.decision)
    same(solution.trades(1e4, prices=vector(100 * HELD)), solution.trades(1e4, prices=100 * HELD))


def test_backtests():
    problem = PROBLEM.under(sr.Gaussian().fit(RETURNS[:100], covariates=KNOWN))
    options = {"start": DAYS[100], "rebalance": 10, "known_ahead": True, "draws": 50}
    expected = problem.backtest(RETURNS, covariates=KNOWN, holdings=HELD, **options)
    found = problem.backtest(polars(RETURNS), covariates=polars(KNOWN), holdings=wide(HELD), **options)
    same(found.returns, expected.returns)
    fixed = sr.Strategy(lambda history: polars(HELD)).backtest(polars(RETURNS), start=DAYS[100])
    same(
        fixed.returns, sr.walk_forward(sr.Strategy(lambda _: HELD), polars(RETURNS), start=DAYS[100]).returns
    )
    same(fixed.returns, RETURNS[100:] @ HELD)


@pytest.mark.parametrize("matrix", [polars, lambda table: pl.from_pandas(table.iloc[::-1, ::-1])])
def test_the_allocation_layer_and_its_bounds(matrix):
    def weights(covariance, upper, forecasts):
        problem = sr.DecisionProblem(sr.MeanVariance(10), sr.Simplex(upper=upper))
        return problem.layer(covariance)(forecasts)

    covariance, upper = RETURNS.cov(), HELD + 0.1
    same(
        weights(matrix(covariance), wide(upper), polars(RETURNS[:4])).sort_index(),
        weights(covariance, upper, RETURNS[:4]),
    )
    same(
        weights(covariance, polars(upper), polars(RETURNS.mean())), weights(covariance, upper, RETURNS.mean())
    )
    same(sr.EWMACovariance()(polars(RETURNS)), sr.EWMACovariance()(RETURNS))


def test_panels_priors_and_policies():
    market = sr.datasets.simulate_market(firms=5, months=60)
    firms, macro = market.firms.assign(date=market.firms.date.dt.to_timestamp()), market.macro.to_timestamp()
    panel = sr.Panel(
        pl.from_pandas(firms.iloc[::-1, ::-1]), polars(macro), date="date", asset="asset", target="ret_next"
    )
    same(panel.returns, market.returns)
    same(panel.cross_section("1982-01"), market.panel.cross_section("1982-01"))
    same(sr.calm_and_stress(polars(macro))[1], sr.calm_and_stress(macro)[1])

    state = macro.iloc[30]
    prior, other = (sr.VARPrior().fit(table) for table in (macro, polars(macro)))
    same(other.anchored(wide(state)).mean, prior.anchored(state).mean)
    assert sr.GaussianPrior(wide(HELD), polars(RETURNS.cov())) == sr.GaussianPrior(
        HELD[::-1], RETURNS.cov().iloc[::-1, ::-1]
    )

    policy = sr.Policy(
        lambda states: pl.from_pandas(states[["C", "A"]]),
        takes="pandas",
        variables=list("ABC"),
        labels=list("AC"),
    )
    same(policy(polars(RETURNS)), RETURNS[["A", "C"]])


def test_a_stress_is_matched_by_name():
    problem = PROBLEM.under(sr.Gaussian().fit(RETURNS, covariates=KNOWN[["x", "z"]]))
    states = KNOWN[["x", "z"]][:3]
    found, expected = (
        problem.stressed_by(table).solve(covariates={"x": 0, "z": 0}) for table in (polars(states), states)
    )
    same(found.decision, expected.decision)


def test_a_grid_has_a_job_in_each_row():
    grid = pl.DataFrame({"b": [1, 2], "date": DAYS[:2].to_list(), "a": ["x", "y"]})
    table = sr.sweep(lambda a, b, date: f"{a * b}{date.day}", grid, n_jobs=1)
    assert table["result"].tolist() == ["x2", "yy3"]


def test_an_unknown_name_is_refused():
    with pytest.raises(sr.InputError, match="unknown labels 'D'"):
        sr.Gaussian().fit(RETURNS).sample(polars(RETURNS).rename({"C": "D"}))
