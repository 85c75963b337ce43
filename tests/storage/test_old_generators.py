"""Generators of format 1 had no kinds, and keep the reading that they were given then.

The fixture has `cases()` and their `results`, from the release that wrote format 1. Never write it again.
"""

import numpy as np
import pandas as pd
import pytest

import sroml as sr
from tests.storage.make_fixtures import FIXTURES, Shift, shortfall


def cases():
    stream = np.random.default_rng(0)
    stocks = pd.DataFrame(stream.normal([0, 0.002, 0.004, 0.03, 0.005], 0.03, (60, 5)))
    stocks.iloc[-8:, 0] = 0.0
    bills, spares = pd.DataFrame(stream.uniform(0, 0.02, (60, 2))), pd.DataFrame(stream.poisson(0.3, (60, 2)))
    orders = sr.DecisionProblem(sr.Newsvendor(3, 1), sr.Box())
    earning = sr.DecisionProblem(sr.QuadraticUtility(10), sr.Simplex())
    own = sr.DecisionProblem(sr.Loss(shortfall, convex=True), sr.Simplex())
    return {
        "means pulled to the median": sr.FilteredBootstrap("ewma").fit(stocks),
        "cut off at zero": sr.FilteredBootstrap().fit(spares),
        "small amounts": sr.Gaussian().fit(bills),
        "bills in a portfolio": earning.under(sr.Gaussian().fit(bills)),
        "orders against small values": orders.under(sr.Gaussian().fit(stocks)),
        "own loss on returns": own.under(sr.Gaussian().fit(stocks)),
        "solution under a module": own.under(sr.GenerativeModel(Shift(), 3)).solve(horizon=4, draws=32),
    }


def results(saved):
    if isinstance(saved, sr.Solution):
        return saved.scenarios()[0].to_numpy()
    if isinstance(saved, sr.DecisionProblem):
        return np.array(saved.evaluate({0: 0.4, 1: 0.6}, horizon=4, draws=32))
    return saved.sample(draws=8, horizon=4).to_numpy()


@pytest.mark.parametrize("again", [False, True])
def test_they_give_their_results_over_a_horizon(again, tmp_path):
    pairs = sr.load(FIXTURES / "format1_generators.sroml", Shift, shortfall)
    if again:
        pairs = sr.load(sr.save(pairs, tmp_path / "saved"), Shift, shortfall)
    assert len(pairs) == 7
    for name, (saved, expected) in pairs.items():
        np.testing.assert_allclose(results(saved), expected, rtol=1e-7, atol=1e-10, err_msg=name)
