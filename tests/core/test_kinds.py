import json

import numpy as np
import pandas as pd
import pytest

import sroml as sr
from sroml.core.kinds import could_be_returns, marked_returns


@pytest.fixture(scope="module")
def returns():
    steps = np.random.default_rng(0).normal(0, 0.01, (300, 3))
    prices = pd.DataFrame(np.exp(steps.cumsum(0)), pd.bdate_range("2020", periods=300), list("ABC"))
    prices.iloc[:5, 0] = np.nan
    return sr.to_returns(prices)


def test_any_part_of_a_table_of_returns_is_declared(returns):
    for part in (returns, returns[-20:], returns.dropna()[["C", "A"]], returns.fillna(0).add_prefix("x")):
        assert marked_returns(part) == dict.fromkeys(part, "returns")
    assert marked_returns(returns["B"]) == {"B": "returns"}
    json.dumps(returns.attrs)  # as to_parquet does


def test_nothing_computed_from_returns_is_declared(returns):
    growth = (1 + returns).cumprod()
    for table in (
        100 * returns,
        growth,
        np.log1p(returns),
        returns.rolling(9).std(),
        returns.abs(),
        -returns,
    ):
        table.attrs = returns.attrs  # which most of these keep anyway
        assert not marked_returns(table)
    wider = pd.concat([returns, returns.add_prefix("twice ") * 2], axis=1).assign(
        rain=0.25, shut=0.0, day="Mon"
    )
    assert list(marked_returns(wider)) == list("ABC")


def test_the_data_sets_declare_their_returns_only():
    tables = sr.datasets.load_returns(), sr.datasets.simulate_market(5, 30).returns
    assert all(list(marked_returns(table)) == list(table) for table in tables)
    assert marked_returns(sr.datasets.load_risk_free()) and not marked_returns(sr.datasets.load_macro())


def test_data_rule_returns_out_only_where_they_cannot_be():
    columns = {
        "stock": [0.01, -0.02, np.nan],
        "bill": [0.004, 0.005, 0.004],
        "coin": [3.0, -0.7, 0.9],
        "count": [0, 1, 0],
        "load": [0.5, -1.5, 0.2],
        "spares": [0, 0, 12.5],
    }
    assert could_be_returns(pd.DataFrame(columns).to_numpy()).tolist() == [True] * 3 + [False] * 3
