import datetime

import numpy as np
import pandas as pd
import pytest

from sroml.core.errors import InputError
from sroml.core.months import as_month, as_months

MONTHS = pd.period_range("2019-11", periods=4, freq="M")
STARTS = MONTHS.to_timestamp()
ENDS = STARTS + pd.offsets.MonthEnd(0)


@pytest.mark.parametrize(
    "written",
    [
        MONTHS,
        pd.Series(MONTHS),
        STARTS,
        ENDS,
        ENDS.to_period("D"),
        STARTS.tz_localize("Asia/Tokyo"),  # still the month before in UTC
        (ENDS + pd.Timedelta(hours=23)).tz_localize("America/New_York"),  # already the next in UTC
        list(ENDS.date),
        MONTHS.astype(str),
        pd.Categorical(MONTHS.astype(str)),
        ENDS.strftime("%Y-%m-%d"),
        ENDS.strftime("%m/%d/%Y"),
        ENDS.strftime("%b %Y"),
        ["2019m11", "2019m12", "2020m1", "2020m2"],
        [201911, 201912, 202001, 202002],
        np.array([201911.0, 201912.0, 202001.0, 202002.0]),
        [20191130, 20191231, 20200131, 20200229],
    ],
)
def test_every_way_to_write_months_gives_the_same_index(written):
    assert as_months(written, "dates").equals(MONTHS)
    assert as_month(list(written)[2], "date") == MONTHS[2]


def test_order_and_repeats_are_kept():
    assert as_months([202002, 201911, 202002], "dates").equals(MONTHS[[3, 0, 3]])


def test_days_before_the_month_are_not_taken_for_months():
    with pytest.raises(InputError, match="year first"):
        as_months(["01/02/2020", "01/03/2020", "01/04/2020"], "dates")


@pytest.mark.parametrize(
    "value",
    ["2020", 2020, 7, 202013, "2020Q1", pd.Period("2020Q1"), "April", None, pd.NaT, np.nan, True, 2020.25],
)
def test_what_names_no_single_month_is_refused(value):
    with pytest.raises(InputError, match="the anchor must give a month"):
        as_month(value, "the anchor")


def test_a_missing_date_is_named():
    with pytest.raises(InputError, match="row 1"):
        as_months([datetime.date(2020, 1, 1), None], "dates")
