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
    return sr.read_goyal_welch(io.StringIO(text), *series, **options)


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


def test_a_workbook_gives_its_monthly_sheet(tmp_path):
    table = pd.read_csv(io.StringIO(CLASSIC), thousands=",")
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        table.assign(yyyymm=[1998, 1999, 2000]).to_excel(book, sheet_name="Annual", index=False)
        table.to_excel(book, sheet_name="Monthly", index=False)
    pd.testing.assert_frame_equal(sr.read_goyal_welch(tmp_path / "book.xlsx"), read())


def test_real_layouts_and_vintages_agree(data_folder):
    names = ("PredictorData2024.csv", "Data2024.xlsx", "PredictorData2018.xlsx")
    classic, newer, older = (sr.read_goyal_welch(data_folder / "goyal_welch" / name) for name in names)
    assert classic.index.equals(pd.period_range("1926-12", "2024-12", freq="M"))
    assert classic.notna().all(axis=None)
    assert ((newer - classic).abs().max() < 0.01 * classic.std()).all()
    assert (older.corrwith(classic) > 0.98).all()
