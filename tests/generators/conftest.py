import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def returns():
    """Four correlated assets whose common volatility clusters."""
    stream, rows = np.random.default_rng(0), 600
    shocks = (stream.standard_normal((rows, 4)) + stream.standard_normal((rows, 1))) / 2**0.5
    variance, values = 1.0, np.empty_like(shocks)
    for row, shock in enumerate(shocks):
        values[row] = shock * variance**0.5
        variance = 0.05 + 0.15 * (values[row] ** 2).mean() + 0.8 * variance
    dates = pd.bdate_range("2020-01-01", periods=rows)
    return pd.DataFrame(4e-4 + values * [0.01, 0.02, 0.015, 0.03], dates, ["D", "B", "A", "C"])


@pytest.fixture(scope="session")
def shop():
    """Demand and its covariates, which run 10 days further. Soup falls by 1.5 a degree; on Saturdays
    bread is up by 30 and three times as uncertain; truffles often sell nothing."""
    stream, dates = np.random.default_rng(1), pd.date_range("2021-01-04", periods=710)
    covariates = pd.DataFrame(
        {
            "temperature": stream.normal(15, 6, 710),
            "day": dates.day_name(),
            "wind": stream.gamma(3, size=710),
        },
        dates,
    )
    saturday, noise = covariates["day"] == "Saturday", stream.standard_normal((3, 710))
    demand = pd.DataFrame(
        {
            "soup": 70 - 1.5 * covariates["temperature"] + 4 * noise[0],
            "bread": 50 + 30 * saturday + (4 + 8 * saturday) * noise[1],
            "truffles": (1 + 2 * noise[2]).clip(0),
        }
    )
    return demand[:700], covariates
