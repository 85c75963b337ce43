import io

import numpy as np
import pandas as pd
import pytest

import sroml as sr

DAYS = pd.bdate_range("2024-03-04", periods=10)
ZONES = ["America/New_York", "Asia/Tokyo", "Australia/Sydney"]


def read(text, **options):
    return sr.read_prices(io.StringIO(text), **options)


def dates(*cells, **options):
    return list(read("Date;A\n" + "".join(f"{cell};1\n" for cell in cells), **options).index)


def closes(hour, spell):
    rows = [
        (spell((day + pd.Timedelta(hours=hour)).tz_localize(zone)), zone, number)
        for zone in ZONES
        for number, day in enumerate(DAYS, 1)
    ]
    return pd.DataFrame(rows, columns=["Date", "Ticker", "Close"])


def check_lined_up(prices):
    assert list(prices.index) == list(DAYS)
    np.testing.assert_array_equal(prices[ZONES].T, [range(1, 11)] * 3)


@pytest.mark.parametrize("hour", [0, 16])
@pytest.mark.parametrize("spelling", [None, "%Y-%m-%d %H:%M:%S%z", "ISO8601", "mixed"])
def test_daily_closes_line_up_by_their_own_day(hour, spelling):
    long = closes(hour, str)
    check_lined_up(read(long.to_csv(index=False), date_format=spelling))
    check_lined_up(
        read(long.pivot(index="Date", columns="Ticker", values="Close").to_csv(), date_format=spelling)
    )


@pytest.mark.parametrize("spell", [lambda time: time.tz_convert("UTC"), lambda time: int(time.timestamp())])
def test_closes_in_utc_line_up_and_midnights_ask_for_their_zone(spell):
    check_lined_up(read(closes(16, spell).to_csv(index=False)))
    midnights = closes(0, spell).to_csv(index=False)
    with pytest.raises(sr.InputError, match=r"line 12.*timezone="):
        read(midnights)
    check_lined_up(read(midnights, timezone="Australia/Sydney"))


def test_series_joined_across_zones_do_not_give_empty_returns():
    joined = pd.concat({zone: pd.Series(1.0, DAYS.tz_localize(zone)) for zone in ZONES}, axis=1, sort=True)
    with pytest.raises(sr.InputError, match="time zones"):
        sr.to_returns(joined)


def test_dayfirst_is_obeyed_among_mixed_spellings():
    fridays = list(pd.date_range("2010-02-05", periods=5, freq="7D"))
    cells = ["5/2/10", "2010-02-12", "19-02-2010", "26 Feb 2010", "2010-03-05"]
    assert dates(*cells, date_format="mixed", dayfirst=True) == dates(*cells, date_format="mixed") == fridays
    assert dates("5/2/10", "5.3.2010", date_format="mixed", dayfirst=False)[1] == pd.Timestamp("2010-05-03")


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["5/2/10", "12-2-2010"], {"date_format": "mixed"}, "'5/2/10' on line 2.*dayfirst="),
        (["5/2/10", "2-19-2010"], {"date_format": "mixed", "dayfirst": True}, "'2-19-2010' on line 3"),
        (["5/2/2010", "2/19/2010"], {"dayfirst": True}, "'2/19/2010' on line 3.*dayfirst=True"),
        (["5/2/2010"], {"date_format": "%m/%d/%Y", "dayfirst": True}, "contradicts"),
        (["5/2/2010"], {"date_format": "%Q"}, "date_format='%Q'"),
        (["5/2/2010"], {"date_format": "%Y-%m-%d"}, "'5/2/2010' on line 2"),
        (["2010-02-05"], {"date": "Day"}, "'Date', 'A'"),
        (["2010-02-05"], {"timezone": "Paris"}, "timezone"),
        (["2023-10-29 02:00", "2023-10-29 02:00"], {}, "lines 2, 3.*timezone="),
        (
            ["2023-03-26 01:00", "2023-03-26 02:00"],
            {"timezone": "CET"},
            "line 3, a time that the clocks skip",
        ),
        (["2023-03-26 01:00Z", "2023-03-26 02:00"], {}, "no zone on line 3"),
    ],
)
def test_refusals(cells, options, message):
    with pytest.raises(sr.InputError, match=message):
        dates(*cells, **options)


def test_counts_since_1970():
    hours = list(pd.date_range("2024-01-01", periods=2, freq="h", tz="UTC"))
    assert dates(1704067200, 1704070800) == dates(1704067200, 1704070800, date_format="%s") == hours
    assert dates(0, 86400, date_format="%s") == list(pd.date_range("1970-01-01", periods=2))
    bars = "symbol,volume,open_time,close,close_time\n"
    bars += "A,1500000000,1704067200000,5,1704070799999\nA,1600000000,1704070800000,6,1704074399999"
    assert read(bars)["A"].to_dict() == dict(zip(hours, [5, 6], strict=True))


def test_hours_of_a_twelve_hour_clock():
    cells = [f"2019-03-14 {hour}" for hour in ("12-AM", "05-AM", "12-PM", "5pm", "11:30 PM", "24:00")]
    since = [(time - pd.Timestamp("2019-03-14")).total_seconds() / 3600 for time in dates(*cells)]
    assert since == [0, 5, 12, 17, 23.5, 24]


def older_export(times, step):
    rows = ['"MTU (CET/CEST)","Day-ahead Price [EUR/MWh]","Currency","BZN|DE-LU"']
    for price, time in enumerate(times.tz_localize(None)):
        if price and times[price].utcoffset() > times[price - 1].utcoffset():
            rows.append(f'"{time:%d.%m.%Y} 02:00 - {time:%d.%m.%Y} 03:00","","",""')
        rows.append(f'"{time:%d.%m.%Y %H:%M} - {time + step:%d.%m.%Y %H:%M}","{price - 2}.50","EUR",""')
    return rows


def newer_export(times, step):
    def spelled(time):
        return f"{time:%d/%m/%Y %H:%M:%S}" + (f" ({time:%Z})" if time.hour == 2 else "")

    rows = ["MTU (CET/CEST),Area,Sequence,Day-ahead Price (EUR/MWh),Intraday Price (EUR/MWh)"]
    return rows + [
        f"{spelled(time)} - {spelled(time + step)},BZN|NL,Without Sequence,{price - 2}.50,"
        for price, time in enumerate(times)
    ]


@pytest.mark.parametrize("export", [older_export, newer_export])
@pytest.mark.parametrize("day", ["2023-03-01", "2023-03-26", "2023-10-29"])
@pytest.mark.parametrize("minutes", [60, 15])
def test_entsoe_intervals_across_the_changes_of_the_clocks(export, day, minutes):
    step = pd.Timedelta(minutes=minutes)
    times = pd.date_range(day, periods=24, freq=step, tz="Europe/Berlin")
    header, *rows = export(times, step)
    for lines in ([header, *rows], [header.lower(), *rows[::-1]]):
        prices = read("\n".join(lines)).squeeze()
        assert list(prices.index.tz_convert("UTC")) == list(times.tz_convert("UTC"))
        assert list(prices.index.hour) == list(times.hour)
        assert prices.tolist() == [float(f"{price - 2}.5") for price in range(24)]


def test_each_asset_has_its_own_repeated_hour():
    times = pd.date_range("2023-11-05", periods=4, freq="h", tz="America/New_York")
    rows = [f"{time:%Y-%m-%d %H:%M},{asset},{price}" for price, time in enumerate(times) for asset in "AB"]
    prices = read("\n".join(["Date,Asset,Price", *rows]), timezone="America/New_York")
    assert prices.index.equals(times) and prices["A"].tolist() == prices["B"].tolist() == [0, 1, 2, 3]
