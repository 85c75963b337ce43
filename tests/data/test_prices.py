import gzip
import io
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import sroml as sr
from sroml.data.files import cells

DATES = pd.DatetimeIndex(["2024-01-12", "2024-01-15", "2024-02-01"], name="date").as_unit("us")
PRICES = [998.5, 1001.25, 1234.0]
PLAIN = "Date,A,B\n2024-01-12,998.5,10\n2024-01-15,1001.25,11\n2024-02-01,1234,12\n"
WIDE = pd.DataFrame({"A": PRICES, "B": [10.0, 11.0, 12.0]}, DATES)


@pytest.fixture
def write(tmp_path):
    def write(text, name="A.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def column(dates=("2024-01-12", "2024-01-15", "2024-02-01"), prices=("998.5", "1001.25", "1234")):
    return "Date;Close\n" + "".join(f"{date};{price}\n" for date, price in zip(dates, prices, strict=True))


LAYOUTS = {
    "plain": PLAIN,
    "windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "old mac": PLAIN.replace("\n", "\r"),
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "spaces": PLAIN.replace(",", "   "),
    "padded": PLAIN.replace(",", " , "),
    "german": "sep=;\n" + PLAIN.replace(",", ";").replace(".", ","),
    "title": 'Prices, as of "today\nExported,2024-03-01\n\n' + PLAIN,
    "footnote": PLAIN + "\n,,\nSource: our own records\n",
    "empty rows": PLAIN.replace("\n", "\n,,\n \n"),
    "trailing separator": PLAIN.replace("\n", ",\n"),
    "units": PLAIN.replace("B\n", "B\n,USD,USD\n"),
    "no date name": PLAIN.removeprefix("Date"),
    "dates last, newest first": "A,B,Day\n1234,12,2024-02-01\n1001.25,11,2024-01-15\n998.5,10,2024-01-12",
    "row numbers": ",Date,A,B\n0,2024-01-12,998.5,10\n1,2024-01-15,1001.25,11\n2,2024-02-01,1234,12",
    "yfinance": "Price,Adj Close,Adj Close,Close,Close\nTicker,A,B,A,B\nDate,,,,\n"
    "2024-01-12,998.5,10,1,1\n2024-01-15,1001.25,11,1,1\n2024-02-01,1234,12,1,1",
    "yfinance by ticker": "Ticker,A,A,B,B\nPrice,Open,Close,Open,Close\nDate,,,,\n"
    "2024-01-12,1,998.5,1,10\n2024-01-15,1,1001.25,1,11\n2024-02-01,1,1234,1,12",
    "joined names": "Date,A.Close,A.Adjusted,B.Close,B.Adjusted\n"
    "2024-01-12,1,998.5,1,10\n2024-01-15,1,1001.25,1,11\n2024-02-01,1,1234,1,12",
    "some volumes": "Date,A Close,A Volume,B Close\n"
    "2024-01-12,998.5,1,10\n2024-01-15,1001.25,1,11\n2024-02-01,1234,1,12",
    "long": "<TICKER>,<DATE>,<OPEN>,<CLOSE>\nA,20240112,1,998.5\nA,20240115,1,1001.25\nA,20240201,1,1234\n"
    "B,20240112,1,10\nB,20240115,1,11\nB,20240201,1,12",
}
EXPORTS = {
    "yahoo": "Date,Open,High,Low,Close,Adj Close,Volume\n2024-01-12,1,1,1,1,998.5,1\n"
    "2024-01-15,1,1,1,1,1001.25,1\n2024-02-01,1,1,1,1,1234,null",
    "nasdaq": "Date,Close/Last,Volume\n02/01/2024,$1234.00,N/A\n01/15/2024,$1001.25,5\n01/12/2024,$998.50,5",
    "investing": '"Date","Price","Vol.","Change %"\n"Feb 01, 2024","1,234.00","1.2M","23.2%"\n'
    '"Jan 15, 2024","1,001.25","","0.3%"\n"Jan 12, 2024","998.50","3K","0.1%"',
    "investing.de": '"Datum","Zuletzt","Eröffn.","+/- %"\n"01.02.2024","1.234,00","1","23,2%"\n'
    '"15.01.2024","1.001,25","1","0,3%"\n"12.01.2024","998,50","1","0,1%"',
    "ariva": "Datum;Erster;Schlusskurs;Stuecke\n2024-02-01;1;1.234;1.000\n2024-01-15;1;1.001,25;\n"
    "2024-01-12;1;998,5;2",
    "stooq.pl": "Data,Otwarcie,Zamknięcie\n2024-01-12,1,998.5\n2024-01-15,1,1001.25\n2024-02-01,1,1234",
    "capitals": "DATE,CLOSE (USD),OPEN\n2024-01-12,998.5,1\n2024-01-15,1001.25,1\n2024-02-01,1234,1",
}


@pytest.mark.parametrize("text", LAYOUTS.values(), ids=LAYOUTS)
def test_layouts_of_several_assets(write, text):
    assert_frame_equal(sr.read_prices(write(text)), WIDE)


@pytest.mark.parametrize("text", EXPORTS.values(), ids=EXPORTS)
def test_exports_of_one_asset_give_the_best_close(write, text):
    assert_frame_equal(sr.read_prices(write(text)), WIDE[["A"]])


@pytest.mark.parametrize(
    "dates",
    [
        "12/01/2024|15/01/2024|01/02/2024",
        "1/12/2024|1/15/2024|2/1/2024",
        "1/12/24|1/15/24|2/1/24",
        "12.01.24|15.01.24|01.02.24",
        "2024/1/12|2024/1/15|2024/2/1",
        "12-Jan-24|15-Jan-24|1-Feb-24",
        "12 janv. 2024|15 janv. 2024|1 févr. 2024",
        "Friday, January 12th, 2024|Monday, January 15th, 2024|Thursday, February 1st, 2024",
        "2024年1月12日|2024年1月15日|2024年2月1日",
        "45303|45306|45323",
        "1705017600|1705276800|1706745600",
        "1705017600000|1705276800000|1706745600000000",
        "1705093200.5|1705352400.0|1706821200.0",
        "1705017600000000000|1705276800000000000|1706745600000000000",
        "202401121600|202401151600|202402011600",
        "2024-01-12 04-PM|2024-01-15 04-PM|2024-02-01 12-AM",
        "2024-01-12 23:00 EST|2024-01-15 23:00 EST|2024-02-01 23:00 EST",
        "20240112.0|20240115.0|20240201.0",
        "2024-01-12 00:00:00+09:00|2024-01-15 00:00:00+09:00|2024-02-01T00:00:00+10:00",
        "1/12/2024 4:00 PM|1/15/2024 4:00 PM|2/1/2024 1:00 PM",
    ],
)
def test_date_spellings(write, dates):
    assert_frame_equal(sr.read_prices(write(column(dates.split("|")))), WIDE[["A"]])


@pytest.mark.parametrize("storage", ["auto", "python"])
@pytest.mark.parametrize(
    "prices",
    [
        "998,50 €|1\u00a0001,25 €|1 234 €",
        "998.5|1'001.25|1'234",
        "9.985e2|1.00125E+3|+1234.",
        "US$ 998.5|US$ 1,001.25|US$ 1,234",
    ],
)
def test_number_spellings_with_and_without_arrow(write, prices, storage):
    with pd.option_context("mode.string_storage", storage):
        assert sr.read_prices(write(column(prices=prices.split("|"))))["A"].tolist() == PRICES


@pytest.mark.parametrize(
    ("text", "argument", "value", "date", "price"),
    [
        (column(["01/02/2024"], [5]), "dayfirst", True, "2024-02-01", 5),
        (column(["01/02/2024"], [5]), "dayfirst", False, "2024-01-02", 5),
        (column(["24-01-12", "24-01-15"], [5, 6]), "date_format", "%y-%m-%d", "2024-01-12", 5),
        (column(["Jan 24", "Feb 24"], [5, 6]), "date_format", "%b %y", "2024-01-01", 5),
        (column(["2024-01-12"], ["1.234"]), "decimal", ",", "2024-01-12", 1234),
        (column(["2024-01-12"], ["1.234"]), "decimal", ".", "2024-01-12", 1.234),
        ('Date,A\n2024-01-12,"1,234"', "decimal", ".", "2024-01-12", 1234),
        ("Date,Close,Adj Close\n2024-01-12,5,", "column", "close", "2024-01-12", 5),
        ("Date,Bid,Ask\n2024-01-12,5,6", "column", "ask", "2024-01-12", 6),
        ("Date,Price,Gold\n2024-01-12,5,6", "column", ["Gold", "Price"], "2024-01-12", 6),
        ("Date,Ticker,px,size\n2024-01-12,A,5,6", "column", "px", "2024-01-12", 5),
        ("Traded,Settled,Close\n2024-01-12,2024-01-15,5", "date", "settled", "2024-01-15", 5),
    ],
)
def test_the_argument_that_an_error_names_settles_it(write, text, argument, value, date, price):
    with pytest.raises(sr.InputError, match=f"{argument}="):
        sr.read_prices(write(text))
    prices = sr.read_prices(write(text), **{argument: value})
    assert (prices.index[0], prices.iloc[0, 0]) == (pd.Timestamp(date), price)


def test_what_only_seems_ambiguous(write):
    assert sr.read_prices(write(column(["01.02.2024"], [5]))).index[0].month == 2
    assert sr.read_prices(write(column(["1/31/65"], [5]))).index[0].year == 1965
    assert sr.read_prices(write("Date,A\n2024-01-12,1.234")).iloc[0, 0] == 1.234
    assert sr.read_prices(write("Date;Open;Close\n2024-01-12;1.233,5;1.234")).iloc[0, 0] == 1234


def test_tickers_that_look_like_fields_or_missing_values(write):
    tickers = ["LOW", "NAV", "NA", "7203", "Small Value"]
    prices = sr.read_prices(write(f"Date,{','.join(tickers)}\n2024-01-12,1,2,3,4,5"))
    assert prices.iloc[0].to_dict() == dict(zip(tickers, range(1, 6), strict=True))


def test_one_assets_bars_in_an_unknown_language_are_not_four_assets(write):
    steps = np.random.default_rng(0).normal(0, 0.01, (60, 4))
    walks = pd.DataFrame(100 * np.exp(steps.cumsum(0)), pd.date_range("2024", periods=60))
    walks.columns = ["Avaus", "Ylin", "Alin", "Päätös"]
    assert sr.read_prices(write(walks.to_csv())).shape == (60, 4)
    ends = pd.DataFrame({"Avaus": walks["Alin"].shift().bfill(), "Päätös": walks["Alin"]})
    bars = write(ends.assign(Ylin=ends.max(axis=1) + 0.2, Alin=ends.min(axis=1) - 0.2).to_csv())
    with pytest.raises(sr.InputError, match="column="):
        sr.read_prices(bars)
    np.testing.assert_allclose(sr.read_prices(bars, column="Päätös").iloc[:, 0], walks["Alin"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("Date,A\n", "no rows"),
        ("Date\n2024-01-12", "no rows"),
        ("Week,A\nfirst,1\nsecond,2", "'first' on line 2, column 1"),
        ("Our prices\nA,Date\n1,1.7E+12\n2,1.8E+12", "'1.7E.12' on line 3, column 2"),
        (column(["1705017600", "17052768", "1706745600"]), "'17052768' on line 3"),
        (column(["2024-01-12 10:00", "2024-01-12 25:00", "2024-01-12 12:00"]), "25:00' on line 3"),
        (PLAIN.split("\n", 1)[1], "column names"),
        (PLAIN + "Total,3233.75,33", "'Total' on line 5"),
        (PLAIN + "2024-02-02,12", "2 cells on line 5"),
        (PLAIN + "2024-02-02,1,235.5,13", "4 cells on line 5"),
        (PLAIN + "2024-01-15,1,2", "duplicate rows for 2024-01-15, on lines 3, 5"),
        (PLAIN + PLAIN, "line 5"),
        (PLAIN.replace("01-15", "02-30"), "'2024-02-30' on line 3"),
        (PLAIN.replace("2024-01-12", "2024-O1-12"), "line 2"),
        (PLAIN.replace("2024-01-12", ""), "line 2"),
        (PLAIN.replace("2024-01-15", "15/01/2024"), "line 3"),
        (PLAIN.replace(",11", ",#DIV/0!"), "'#DIV/0!' on line 3, column 'B'"),
        (PLAIN.replace(",11", ",1e999"), "line 3"),
        (PLAIN.replace(",11", ",11%"), "line 3"),
        (PLAIN.replace(",11", ',"11,5"'), "'11,5' on line 3"),
        (PLAIN.replace("A,B", "A,A"), "several columns named 'A'"),
        (PLAIN.replace("A,B", ",B"), "no name for column 2"),
        ("Date,Ticker,Close\n2024-01-12,A,1\n2024-01-12,A,2", "duplicate rows for 2024-01-12 for A"),
    ],
)
def test_faults_are_located(write, text, message):
    with pytest.raises(sr.InputError, match=message):
        sr.read_prices(write(text))


def test_gaps_stay_gaps_and_text_columns_are_named(write):
    with pytest.warns(sr.SromlWarning, match="'Note'"):
        prices = sr.read_prices(write("Date,A,Note\n2024-01-12,,x\n2024-01-15,2,\n2024-02-01,n/a,y"))
    np.testing.assert_array_equal(prices, [[np.nan], [2], [np.nan]])


def test_times_are_kept_when_a_day_has_several(write):
    stamps = ["2024-03-08 09:30:00-05:00", "2024-03-08 10:30:00-05:00", "2024-03-11 09:30:00-04:00"]
    assert list(sr.read_prices(write(column(stamps))).index) == list(map(pd.Timestamp, stamps))


def test_several_files(write, tmp_path):
    first, second = write(EXPORTS["yahoo"]), write(column(["2024-01-15"], [11]), "BRK.B.CSV")
    expected = pd.DataFrame({"A": PRICES, "BRK.B": [np.nan, 11, np.nan]}, DATES)
    for files in ([first, second], tmp_path, str(tmp_path / "*")):
        assert_frame_equal(sr.read_prices(files), expected)
    assert list(sr.read_prices({"x": first, "y": second})) == ["x", "y"]
    with pytest.raises(sr.InputError, match="Several files have prices of 'A'"):
        sr.read_prices([first, first])
    with pytest.raises(sr.InputError, match="names one asset"):
        sr.read_prices({"x": write(PLAIN)})


def test_compressed_and_open_files(tmp_path):
    (tmp_path / "p.csv.gz").write_bytes(gzip.compress(PLAIN.encode()))
    with zipfile.ZipFile(tmp_path / "p.zip", "w") as archive:
        archive.writestr("p.csv", PLAIN)
    for file in (tmp_path / "p.csv.gz", tmp_path / "p.zip", io.StringIO(PLAIN), io.BytesIO(PLAIN.encode())):
        assert_frame_equal(sr.read_prices(file), WIDE)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings(write, encoding):
    path = write(PLAIN.replace("A", "Nestlé"), encoding=encoding)
    with pytest.raises(sr.InputError, match="encoding="):
        sr.read_prices(path)
    assert list(sr.read_prices(path, encoding=encoding)) == ["Nestlé", "B"]


def test_workbooks(tmp_path):
    path, small = tmp_path / "p.xlsx", WIDE * 0 + 1.234
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["Some words"]}).to_excel(book, sheet_name="Notes", index=False)
        WIDE.to_excel(book, sheet_name="Large", startrow=2, startcol=1)
    assert_frame_equal(sr.read_prices(path), WIDE)
    with pd.ExcelWriter(path, mode="a") as book:
        small.to_excel(book, sheet_name="Small")
    with pytest.raises(sr.InputError, match="sheet="):
        sr.read_prices(path)
    assert_frame_equal(sr.read_prices(path, sheet="small"), small)


def workbook(rows, **settings):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for name, value in settings.items():
        setattr(book, name, value)
    return book


def saved(book):
    book.save(file := io.BytesIO())
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([["2024-01-12", 1, 2], ["2024-01-15", 1, "#REF!"]], "'#REF!' on line 3, column 'B'"),
        ([["2024-01-12", 1, "#REF!"], ["2024-01-15", 1, "#REF!"]], "'#REF!' on line 2, column 'B'"),
        ([["2024-01-12", 1, "=B2*2"], ["2024-01-15", 1, "=B3*2"]], "'=B2.2' on line 2, column 'B'.*save it"),
        ([["2024-01-12", 1, 2], ["=A2+1", "=B2", "=C2"]], "'=A2.1' on line 3"),
    ],
)
def test_broken_cells_of_a_workbook_are_named(rows, message):
    with pytest.raises(sr.InputError, match=message):
        sr.read_prices(saved(workbook([["Date", "A", "B"], *rows])))


def test_formulas_give_their_stored_values():
    rows = [["Date", "A"], ["2024-01-12", "=1+1"], ["2024-01-15", '=""'], ["2024-01-16", "#N/A"]]
    with zipfile.ZipFile(saved(workbook(rows))) as bare, zipfile.ZipFile(file := io.BytesIO(), "w") as full:
        for name in bare.namelist():
            text = re.sub(rb"(1\+1</f>)<v ?/>", rb"\1<v>2</v>", bare.read(name))
            full.writestr(name, text.replace(b'<c r="B3"', b'<c r="B3" t="str"'))
    np.testing.assert_array_equal(sr.read_prices(file)["A"], [2, np.nan, np.nan])


def test_a_workbook_counts_days_from_its_own_day_zero_and_hidden_sheets_only_if_named():
    book = workbook([["Date", "A"], [43841, 5], [43844, 6]], epoch=openpyxl.utils.datetime.MAC_EPOCH)
    old = book.copy_worksheet(book.active)
    old.title, old.sheet_state, old["B2"] = "Old", "hidden", 7
    assert sr.read_prices(saved(book))["A"].to_dict() == {DATES[0]: 5, DATES[1]: 6}
    assert sr.read_prices(saved(book), sheet="old")["A"].tolist() == [7, 6]


@pytest.mark.parametrize("name", ["PERMNO", "gvkey", "ISIN", "Composite FIGI", "SEDOL"])
def test_a_lasting_identifier_wins_over_a_ticker(write, name):
    rows = [
        "10001,20240112,OLD,7,10",
        "10001,20240115,NEW,7,11",
        "10002,20240112,X,8,50",
        "10003,20240115,X,9,5",
    ]
    path = write("\n".join([f"{name},date,TICKER,PERMCO,PRC", *rows]))
    expected = pd.DataFrame({"10001": [10.0, 11], "10002": [50, np.nan], "10003": [np.nan, 5]}, DATES[:2])
    assert_frame_equal(sr.read_prices(path), expected)
    assert sr.read_prices(path, asset="ticker")["X"].tolist() == [50, 5]


def test_what_shares_an_identifier_is_kept_apart(write):
    issues = "gvkey,iid,datadate,tic,prccd\n001004,01,20240112,A,1\n001004,02,20240112,B,2"
    assert sr.read_prices(write(issues)).iloc[0].to_dict() == {"001004-01": 1, "001004-02": 2}
    formatted = 'permno,date,ticker,prc\n"10,001",20240112,,1\n10001.0,20240115,,2'
    assert sr.read_prices(write(formatted))["10001"].tolist() == [1, 2]
    for second in ("X1", ""):
        with pytest.raises(sr.InputError, match="asset="):
            sr.read_prices(write(f"ISIN,Date,Symbol,Close\nX1,20240112,A.L,1\n{second},20240112,A.DE,2"))


def walk(factor, rows):
    steps = np.random.default_rng(0).normal(0, 0.02, (30, 2))
    prices = pd.DataFrame(100 * np.exp(steps.cumsum(0)), pd.date_range("2024", periods=30), ["A", "B"])
    prices.iloc[rows, 1] *= factor
    return prices


@pytest.mark.parametrize("factor", [100, 0.01, 1000])
@pytest.mark.parametrize("rows", [slice(9, 10), slice(9, 14), slice(9, None), slice(9)])
def test_a_change_of_unit_is_named(factor, rows):
    with pytest.raises(sr.InputError, match=r"column 'B' at 2024-01-10.*pence"):
        sr.to_returns(walk(factor, rows))


def test_crashes_and_squeezes_pass():
    for factor in (0.3, 0.1, 0.03, 0.003, 12):
        assert sr.to_returns(walk(factor, slice(9, None)))["B"].iloc[8] + 1 == pytest.approx(factor, rel=0.1)
    with pytest.warns(sr.SromlWarning, match="last price"):
        assert sr.to_returns(walk(0.01, -1))["B"].iloc[-1] == pytest.approx(-0.99, abs=1e-3)


def test_real_prices_pass(data_folder):
    for name in ("returns/stocks74_prices.csv.gz", "stocks/us_large50_daily_adjclose.csv"):
        prices = pd.read_csv(data_folder / name, index_col=0, parse_dates=True)
        np.testing.assert_allclose(sr.to_returns(prices), prices.pct_change()[1:], atol=1e-12)


def test_files_that_cannot_be_read(write, tmp_path, monkeypatch):
    (tmp_path / "cut.csv.gz").write_bytes(gzip.compress(PLAIN.encode())[:-12])
    for files in (
        tmp_path / "no.csv",
        str(tmp_path / "*.tsv"),
        tmp_path / "cut.csv.gz",
        write("x", "p.xlsx"),
        WIDE,
        [],
    ):
        with pytest.raises(sr.InputError):
            sr.read_prices(files)
    monkeypatch.setattr(cells, "MOST_BYTES", 10)
    with pytest.raises(sr.InputError, match="limit"):
        sr.read_prices(write(PLAIN))


@pytest.mark.parametrize(
    ("name", "position", "options"),
    [
        ("user_files/ariva_de_DAX.csv", 3, {"sep": ";", "decimal": ",", "thousands": "."}),
        ("user_files/investing_com_SP500.csv", 0, {"thousands": ","}),
        ("user_files/nasdaq_com_AAPL.csv", 0, {"converters": {"Close": lambda cell: float(cell[1:])}}),
        ("user_files/stooq_nvda_us_d.csv", 3, {}),
        ("user_files/yfinance_multiindex_AAPL.csv", 0, {"skiprows": [1, 2]}),
        ("stocks/us_large50_daily_adjclose.csv", slice(None), {}),
    ],
)
def test_real_files_against_pandas_told_their_layout(data_folder, name, position, options):
    expected = pd.read_csv(data_folder / name, index_col=0, parse_dates=True, **options).sort_index()
    prices = sr.read_prices(data_folder / name)
    assert list(prices.index) == list(expected.index)
    np.testing.assert_allclose(prices.squeeze(), expected.iloc[:, position], rtol=1e-14)


def test_returns_sort_dates_and_fill_nothing():
    prices = pd.DataFrame(
        {"A": [100, 110, 99, 0], "B": [np.nan, 2, np.nan, 3]}, pd.date_range("2024", periods=4)
    )
    returns = sr.to_returns(prices.iloc[::-1])
    assert list(returns.index) == list(prices.index[1:])
    np.testing.assert_allclose(returns, [[0.1, np.nan], [-0.1, np.nan], [-1, np.nan]])
    pd.testing.assert_series_equal(sr.to_returns(prices["A"]), returns["A"], check_freq=False)


@pytest.mark.parametrize(
    ("prices", "message"),
    [
        (WIDE.diff().fillna(-0.1), "column 'A' at 2024-01-12"),
        (WIDE.replace(11, 0), "column 'B' at 2024-01-15"),
        (WIDE.iloc[:1], "two"),
        (WIDE.set_axis(DATES.strftime("%d/%m/%Y")), "to_datetime"),
    ],
)
def test_returns_refuse(prices, message):
    with pytest.raises(sr.InputError, match=message):
        sr.to_returns(prices)


@pytest.mark.parametrize("name", ["Adj Close USD", "Split Adj Close", "Chiusura aggiustata"])
def test_a_plain_close_is_not_preferred_to_an_adjusted_one_of_unknown_name(write, name):
    path = write(f"Date,Close,{name}\n2024-01-02,100,50\n2024-01-03,51,51\n")
    with pytest.raises(sr.InputError, match="Name it with column="):
        sr.read_prices(path)
    assert sr.read_prices(path, column=name).A.tolist() == [50, 51]


def test_prices_with_dates_of_their_own_are_not_misdated(write):
    path = write("Date A,A,Date B,B\n2024-01-02,10,2024-01-03,20\n2024-01-03,11,2024-01-04,21\n")
    with pytest.raises(sr.InputError, match="other dates under 'Date B'"):
        sr.read_prices(path, date="Date A")


def test_tickers_two_rows_above_the_header(write):
    rows = PLAIN.replace("Date,A,B", ",A,B\n,Last Price,Last Price\nDates,PX_LAST,PX_LAST")
    assert_frame_equal(sr.read_prices(write(rows)), WIDE)
