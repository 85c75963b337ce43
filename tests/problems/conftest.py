import numpy as np
import pandas as pd
import pytest
import torch

import sroml as sr
from tests.problems.oracles import PaperLSTM


@pytest.fixture(scope="session")
def returns():
    stream = np.random.default_rng(7)
    spread = np.array([0.01, 0.012, 0.015, 0.02, 0.025, 0.03])
    values = (0.6 * stream.standard_normal((400, 1)) + 0.8 * stream.standard_normal((400, 6))) * spread
    values += 0.06 * spread - values.mean(0)
    return pd.DataFrame(values, pd.bdate_range("2020-01-01", periods=400), list("ABCDEF"))


@pytest.fixture(scope="session")
def gaussian(returns):
    return sr.Gaussian().fit(returns.iloc[:300])


@pytest.fixture(scope="session")
def network(returns):
    """A user's own recurrent generator, whose worst case has several peaks."""
    with torch.random.fork_rng():
        torch.manual_seed(3)
        module = PaperLSTM(6, hidden=4, noise=4)
    return sr.GenerativeModel(module, 4, returns.columns, lambda history: history.to_numpy()[-5:])


@pytest.fixture(scope="session")
def restaurant():
    """Demand for three dishes, and the weather and weekday that drive it."""
    stream, days = np.random.default_rng(1), pd.date_range("2022-01-01", periods=400)
    weather = pd.DataFrame(
        {"heat": stream.normal(15, 6, 400), "rain": stream.gamma(2, 2, 400), "day": days.day_name()}, days
    )
    level = (
        np.array([20, 40, 60])
        + np.outer(weather.heat - 15, [0.8, 0, -1])
        + 8 * (days.day_of_week == 5)[:, None]
    )
    return pd.DataFrame(
        (level + stream.normal(0, [3, 5, 8], (400, 3))).clip(0), days, ["salad", "fish", "stew"]
    ), weather
