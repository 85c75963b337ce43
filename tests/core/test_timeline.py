import pandas as pd
import pytest

from sroml.core.errors import InputError
from sroml.core.timeline import clock_times, comparable, following_labels, oldest_first

DAYS = pd.date_range("2023-01-02", "2023-12-31")
HALF_HOURS = pd.date_range("2023-01-02", "2023-03-31", freq="30min")


@pytest.mark.parametrize(
    "dates",
    [
        DAYS[DAYS.day_of_week.isin([0, 2, 4])],
        DAYS[DAYS.day_of_week < 6],
        DAYS[DAYS.day_of_week == 0].tz_localize("Europe/Berlin"),
        HALF_HOURS[(HALF_HOURS.hour >= 9) & (HALF_HOURS.hour < 17) & (HALF_HOURS.day_of_week < 5)],
        DAYS[::2],
        *(pd.date_range("2015", periods=90, freq=step) for step in ("SMS", "SME", "ME", "BME", "2W", "4W")),
    ],
)
def test_labels_go_on_as_they_began_despite_a_gap(dates):
    assert following_labels(dates[:-20].delete(5), 20).tolist() == dates[-20:].tolist()


def test_a_row_out_of_place_stands_for_the_nearest_usual_one():
    fridays = pd.date_range("2018-01-05", "2019-04-12", freq="W-FRI").append(pd.to_datetime(["2019-04-18"]))
    assert following_labels(fridays, 1)[0] == pd.Timestamp("2019-04-26")
    midnights = DAYS[:100].tz_localize("Europe/Berlin").tz_convert("UTC")
    assert following_labels(midnights[:-3], 3).tolist() == midnights[-3:].tolist()


def test_text_with_offsets_keeps_its_local_time_and_its_order():
    hours = pd.date_range("2023-10-29", periods=6, freq="h", tz="Europe/Berlin")
    table = pd.Series(range(6), hours.astype(str))
    assert clock_times(table.index).tolist() == hours.tz_localize(None).tolist()
    assert oldest_first(table[::-1]).equals(table)


def test_covariates_match_a_period_only_if_dated_at_its_start():
    months = pd.period_range("2020-01", periods=3, freq="M")
    assert comparable(pd.Index(months.to_timestamp().date), months).equals(months)
    with pytest.raises(InputError, match="2020-01-31, after the start of 2020-01"):
        comparable(months.to_timestamp(how="end"), months)
