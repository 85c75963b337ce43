import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def returns():
    values = np.random.default_rng(0).normal(0.001, [0.01, 0.02, 0.03, 0.04], (80, 4))
    return pd.DataFrame(values, pd.bdate_range("2024-01-01", periods=80), list("ABCD"))


@pytest.fixture
def changing(returns):
    """C lists in row 45, and D's last return is in row 57."""
    table = returns.copy()
    table.iloc[:45, 2] = table.iloc[58:, 3] = np.nan
    return table
