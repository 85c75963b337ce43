import io

import numpy as np
import pandas as pd
import pytest

import sroml as sr

CLASSIC = """yyyymm,Index,D12,E12,b/m,tbl,AAA,BAA,lty,ntis,Rfree,infl,svar,CRSP_SPvw
199912,990.00,19,49,0.2,0.01,0.04,0.06,0.03,NaN,0.001,0.001,0.002,0.01
200001,"1,000.00",20,50,0.3,0.02,0.05,0.08,0.06,-0.01,0.002,0.004,0.003,0.05
200002,"1,100.00",21,51,0.3,0.02,0.05,0.08,0.06,-0.01,0.003,0.005,NaN,0.02
"""
JANUARY = {
    "dp": np.log(0.02), "ep": np.log(0.05), "bm": 0.3, "ntis": -0.01, "tbl": 0.02,
    "tms": 0.04, "dfy": 0.03, "svar": 0.003, "infl": 0.004,
}  # fmt: skip


def read(*series, text=CLASSIC, **options):
    return sr.read_goyal_welch(io.StringIO(text), *series, **{"hindsight": True} | options)


@pytest.mark.parametrize(
    "text",
    [
        CLASSIC,
        CLASSIC.upper(),
        CLASSIC.replace("Index", "price").replace("CRSP_SPvw", "d/p"),
        CLASSIC.replace("1,", "1;").translate(str.maketrans(",.", ";,")).replace('"1;', '"1.'),
        CLASSIC.replace("199912", "1999-12-31")
        .replace("200001", "2000-01-31")
        .replace("200002", "2000-02-29"),
    ],
)
def test_the_nine_predictors(text):
    macro = read(text=text)
    assert macro.index.equals(pd.period_range("2000-01", "2000-02", freq="M"))
    assert list(macro) == list(JANUARY)
    assert macro.iloc[0].to_dict() == pytest.approx(JANUARY)
    assert np.isnan(macro.loc["2000-02", "svar"])


def test_other_series():
    assert read("risk_free").tolist() == [0.001, 0.002, 0.003]
    assert read(["market_excess", "aaa"]).loc["2000-01"].tolist() == pytest.approx([0.048, 0.05])
    assert read(lag_inflation=True)["infl"].tolist() == [0.001, 0.004]


@pytest.mark.parametrize(
    ("series", "text", "message"),
    [
        ("riskless", CLASSIC, "risk_free"),
        (None, CLASSIC.replace("BAA", "other"), "'baa' for the series 'dfy'"),
        (None, CLASSIC.replace(",50,", ",-50,"), "E12 is -50 on line 3"),
        (None, CLASSIC.replace("200002", "200001"), "duplicate rows for 2000-01"),
        (None, CLASSIC.replace("200002", "200013"), "line 4"),
        ("tbl", "yyyyq,tbl\n20001,0.01\n20002,0.02\n", "not monthly"),
    ],
)
def test_refusals(series, text, message):
    with pytest.raises(sr.InputError, match=message):
        read(series, text=text)


def interpolated(first, layout):
    """A file whose dividends and earnings are measured each quarter, or before 1935 each year."""
    months = pd.period_range(first, periods=37, freq="M")
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.uniform(1, 2, (37, 5)), months, ["price", "d12", "e12", "infl", "lty"])
    measured = months.month % np.where(months.year < 1935, 12, 3) == 0
    table.loc[~measured, ["d12", "e12"]] = np.nan
    table = table.interpolate()
    if layout == "classic":
        return table.rename(columns={"price": "Index", "d12": "D12", "e12": "E12"})
    return table.assign(
        **{"e/p": table.e12 / table.price, "d/y": table.d12 / table.price.shift(), "cay": 1.0}
    )


def as_text(table):
    return table.set_axis(table.index.strftime("%Y%m")).to_csv(index_label="yyyymm")


@pytest.mark.parametrize("layout", ["classic", "newer"])
@pytest.mark.parametrize(
    ("month", "dividends", "earnings"),
    [
        ("1934-11", "1933-12", "1933-12"),
        ("1935-01", "1934-12", "1933-12"),
        ("1935-02", "1934-12", "1934-12"),
        ("1935-09", "1935-09", "1935-06"),
        ("1935-10", "1935-09", "1935-06"),
        ("1935-11", "1935-09", "1935-09"),
    ],
)
def test_a_month_holds_the_latest_figures_that_were_out(layout, month, dividends, earnings):
    table, month = interpolated("1933-12", layout), pd.Period(month)
    price, d12, e12 = table.loc[month].iloc[0], table.loc[dividends].iloc[1], table.loc[earnings].iloc[2]
    expected = {"dp": np.log(d12 / price), "ep": np.log(e12 / price), "de": np.log(d12 / e12), "e12": e12}
    expected |= {"e/p": e12 / price, "d/y": d12 / table.iloc[:, 0][month - 1], "infl": table.infl[month - 1]}
    for rows in (table, table[:month], table[::-1]):
        known = sr.read_goyal_welch(io.StringIO(as_text(rows)), list(expected))
        assert known.loc[month].to_dict() == pytest.approx(expected)


def test_hindsight_is_given_only_when_asked_for():
    table = interpolated("1999-12", "newer")
    with pytest.raises(sr.InputError, match="hindsight=True"):
        read("cay", text=as_text(table), hindsight=False)
    np.testing.assert_allclose(read(["e/p", "cay"], text=as_text(table)), table[["e/p", "cay"]])
    np.testing.assert_allclose(
        read("infl", text=as_text(table), hindsight=False, lag_inflation=False), table.infl
    )


def test_a_workbook_gives_its_monthly_sheet(tmp_path):
    table = pd.read_csv(io.StringIO(CLASSIC), thousands=",")
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        table.assign(yyyymm=[1998, 1999, 2000]).to_excel(book, sheet_name="Annual", index=False)
        table.to_excel(book, sheet_name="Monthly", index=False)
    pd.testing.assert_frame_equal(sr.read_goyal_welch(tmp_path / "book.xlsx", hindsight=True), read())


def test_real_layouts_and_vintages_agree(data_folder):
    names = ("PredictorData2024.csv", "Data2024.xlsx", "PredictorData2018.xlsx")
    classic, newer, older = (sr.read_goyal_welch(data_folder / "goyal_welch" / name) for name in names)
    assert classic.index.equals(pd.period_range("1926-12", "2024-12", freq="M"))
    assert classic.notna().all(axis=None)
    assert ((newer - classic).abs().max() < 0.01 * classic.std()).all()
    for macro in (classic, newer, older):  # September's earnings over November's price
        assert macro.loc["2008-11", "ep"] == pytest.approx(np.log(45.95 / 896.24), abs=1e-4)
    assert (older.corrwith(classic) > 0.98).all()


def test_remade_columns_are_the_files_own_where_nothing_is_late(data_folder):
    names = ["d/p", "d/y", "e/p", "d/e", "ygap", "e12"]
    path = data_folder / "goyal_welch/Data2024.xlsx"
    known, filed = (
        sr.read_goyal_welch(path, names, hindsight=flag).loc["1990-03"::3] for flag in (False, True)
    )
    late = known.e12 / filed.e12
    undone = known.assign(
        **{"e/p": known["e/p"] / late, "d/e": known["d/e"] * late, "ygap": known.ygap - np.log(late)}
    )
    np.testing.assert_allclose(undone[names[:-1]], filed[names[:-1]], rtol=1e-6)
