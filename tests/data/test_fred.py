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
    series = sr.read_fred(io.StringIO(text), lag=0)
    assert series.name == "T10"
    assert list(series.index) == list(pd.date_range("2024-01-01", periods=2))
    np.testing.assert_array_equal(series, [np.nan, -0.25])


def read(table, **options):
    return sr.read_fred(io.StringIO(table.rename_axis("observation_date").to_csv()), **options)


@pytest.mark.parametrize("count", [2, 30])
@pytest.mark.parametrize("step", ["D", "B", "W-FRI", "2W-WED", "MS", "ME", "QS", "2QS", "YS"])
def test_a_figure_is_dated_after_the_period_in_which_it_comes_out(step, count):
    dates = pd.date_range("2021-02-01", periods=count + 2, freq=step)
    series = pd.Series(np.arange(count), dates[:count], float, "X")
    assert read(series).to_dict() == dict(zip(dates[2:], series, strict=True))
    assert read(series, lag=1).to_dict() == dict(zip(dates[1:-1], series, strict=True))


def test_a_figure_stands_over_a_holiday_but_not_over_a_gap():
    days = pd.bdate_range("2024-01-01", periods=60)
    series = pd.Series(np.arange(60.0), days, name="X")
    known = read(series.mask((series == 10) | series.between(20, 49)))
    assert known[days[11:14]].tolist() == [9, 9, 11]
    assert known[days[27:52]].isna().all() and known[days[52]] == 50
    months = pd.Series([1, 2, np.nan, 4, 5, 6], pd.date_range("2024", periods=6, freq="MS"), name="X")
    np.testing.assert_array_equal(read(months), months)


def test_each_series_of_a_file_moves_by_its_own_period():
    months = pd.Series(np.arange(1.0, 13), pd.date_range("2024", periods=12, freq="MS"))
    known = read(pd.DataFrame({"UNRATE": months, "GDP": months[::3], "USREC": months}))
    assert known.loc["2024-07":"2024-10", "UNRATE"].tolist() == [5, 6, 7, 8]
    assert known.loc["2024-07":"2024-10", "GDP"].tolist() == [1, 1, 1, 4]
    assert known["GDP"][:"2024-06"].isna().all()
    assert known["USREC"].first_valid_index() == pd.Timestamp("2026-01-01")


def test_a_months_own_figure_cannot_predict_its_return():
    months = pd.period_range("2000-01", periods=200, freq="M")
    returns = pd.DataFrame({"bond": np.random.default_rng(0).normal(0, 0.02, 200)}, months)
    figures = returns["bond"].rename("X").to_timestamp()

    def sharpe(**options):
        known = read(figures, **options)
        model = sr.Gaussian().fit(returns[2:150], covariates=known)
        problem = sr.DecisionProblem(sr.QuadraticUtility(10), sr.Box(-1, 1)).under(model)
        return problem.backtest(returns[2:], start=months[150], covariates=known, draws=50).summary()[
            "sharpe"
        ]

    assert sharpe(lag=0) > 3 and abs(sharpe()) < 1.2


def test_regimes_are_learned_from_the_months_that_the_figures_describe():
    random = np.random.default_rng(0)
    months, weeks = pd.date_range("2000", "2009", freq="MS"), pd.date_range("2000", "2009", freq="W-FRI")
    macro = pd.DataFrame({"m": random.normal(size=len(months))}, months)
    files = (
        (macro["m"] > 1).astype(int).rename("USREC"),
        pd.Series(random.normal(size=len(weeks)), weeks, name="NFCI"),
    )
    labels = sr.RegimeClassifier().fit(macro, *map(read, files)).labels
    assert labels.equals(sr.RegimeClassifier().fit(macro, *files).labels)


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
        sr.read_fred(data_folder / name, lag=0), expected.astype(float).rename_axis("date")
    )
