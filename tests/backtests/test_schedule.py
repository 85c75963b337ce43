import datetime

import numpy as np
import pandas as pd
import pytest

import sroml as sr
from sroml.backtests.schedule import action_rows, periods_per_year, rows_held, start_row

DAYS = pd.bdate_range("2024-01-01", periods=300)
MONTHS = pd.period_range("2020-01", periods=30, freq="M")


@pytest.mark.parametrize("zone", [None, "America/New_York", "Asia/Tokyo"])
@pytest.mark.parametrize(
    "start",
    ["2024-02", "1 Feb 2024", datetime.date(2024, 2, 1), np.datetime64("2024-02-01"), pd.Period("2024-02")],
)
def test_a_start_with_no_zone_is_local(start, zone):
    assert start_row(DAYS.tz_localize(zone), start) == 23


def test_other_starts():
    assert start_row(DAYS, "2024-01-06") == 5  # a Saturday
    assert start_row(DAYS.tz_localize("Asia/Tokyo"), pd.Timestamp("2024-01-01 16:00", tz="UTC")) == 2
    assert start_row(DAYS, pd.Timestamp("2024-01-02", tz="America/New_York")) == 1
    assert [start_row(MONTHS, start) for start in ("2021", "2020-03-31", MONTHS[4])] == [12, 2, 4]
    assert start_row(pd.Index([10, 20, 30]), 20) == 1


@pytest.mark.parametrize(
    ("index", "start"),
    [(DAYS, 100), (DAYS, "2030"), (DAYS, "soon"), (DAYS, "01/02/2024"), (DAYS, None), (pd.RangeIndex(5), -1)],
)
def test_bad_starts(index, start):
    with pytest.raises(sr.InputError, match="start"):
        start_row(index, start)


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (DAYS.delete([3, 40, 41]), 252),
        (DAYS.tz_localize("Europe/Berlin"), 252),
        (DAYS.astype(str), 252),
        (DAYS.to_period("D"), 252),
        (pd.date_range("2024", periods=60), 365),
        (pd.date_range("2024", periods=30, freq="W-FRI"), 52),
        (MONTHS.delete([5, 6, 20]), 12),
        (MONTHS[:1], 12),
        (MONTHS.strftime("%Y%m").astype(int), 12),
        (pd.date_range("2020", periods=30, freq="BME"), 12),
        (pd.date_range("2020", periods=9, freq="QE"), 4),
        (pd.period_range("2000", periods=9, freq="Y"), 1),
        (pd.date_range("2024-01-01 09:00", periods=160, freq="bh"), 252 * 8),
        (pd.date_range("2020", periods=40, freq="SMS"), 24),
        (pd.date_range("2020", periods=40, freq="4W"), 13),
        (pd.bdate_range("2024", periods=60, freq="C", weekmask="Tue Wed Thu Fri"), 208),
        (pd.RangeIndex(2000, 2100), None),
        (pd.Index(["a", "b"]), None),
    ],
)
def test_frequencies(index, expected):
    assert periods_per_year(index) == expected


def test_calendar_schedules():
    dates = DAYS[action_rows(DAYS, 10, "quarter", "rebalance")]
    assert list(dates.astype(str)) == ["2024-01-15", "2024-04-01", "2024-07-01", "2024-10-01", "2025-01-01"]
    assert (rows_held(DAYS, "month"), rows_held(MONTHS, "year"), rows_held(MONTHS, "week")) == (21, 12, 1)
