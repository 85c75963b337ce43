import io

import numpy as np
import pandas as pd
import pytest

import sroml as sr


@pytest.mark.parametrize(
    "text",
    [
        "DATE,T10\n2024-01-01,.\n2024-01-02,-0.25\n",
        "observation_date,T10\n2024-01-02,−0.25\n2024-01-01,\n",
        "observation_date;T10\n01.01.2024;#N/A\n02.01.2024;(0,25)\n",
        "Title:  A spread\nUnits:  Percent\n\nDATE         T10\n2024-01-01     .\n2024-01-02 -0.25\n",
    ],
)
def test_a_missing_first_observation_is_kept(text):
    series = sr.read_fred(io.StringIO(text))
    assert series.name == "T10"
    assert list(series.index) == list(pd.date_range("2024-01-01", periods=2))
    np.testing.assert_array_equal(series, [np.nan, -0.25])


def test_several_series():
    text = "observation_date,GDP,UNRATE\n2024-01-01,1.5,3.7\n"
    assert sr.read_fred(io.StringIO(text)).iloc[0].to_dict() == {"GDP": 1.5, "UNRATE": 3.7}
    assert sr.read_fred(io.StringIO(text), "unrate").tolist() == [3.7]
    with pytest.raises(sr.InputError, match="'GDP', 'UNRATE'"):
        sr.read_fred(io.StringIO(text), "CPI")


@pytest.mark.parametrize("name", ["macro/NFCI.csv", "macro/USREC.csv", "user_files/fred_DGS10.csv"])
def test_real_files(data_folder, name):
    expected = pd.read_csv(data_folder / name, index_col=0, parse_dates=True, na_values=".").iloc[:, 0]
    pd.testing.assert_series_equal(
        sr.read_fred(data_folder / name), expected.astype(float).rename_axis("date")
    )
