import io
import zipfile

import numpy as np
import pandas as pd
import pytest

import sroml as sr

PORTFOLIOS = """This file was made from the 202401 database.
It holds the firm’s returns, by industry.

Missing data are indicated by -99.99 or -999.

  Average Value Weighted Returns -- Monthly
,Food ,Mines
192607,   1.50, -99.99
192608,  -2.00,   4.00

  Average Equal Weighted Returns -- Monthly
,Food,Mines
192607,   2.50,   -999
192608,  -3.00,   5.00

  Average Value Weighted Returns -- Annual
,Food,Mines
  1927,  10.00,  20.00

  Number of Firms in Portfolios
,Food,Mines
192607,     40,      0

  For portfolios formed in June of year t
  Value Weight Average of BE/ME
,Food,Mines
192607,   0.75, -99.99

Copyright 2024 The authors
"""
FACTORS = "An introduction.\n\n,Mkt-RF,RF\n202311,8.5,0.4\n\n"
FACTORS += " Annual Factors: January-December \n,Mkt-RF,RF\n2023,21.5,5\n"


def read(*table, text=PORTFOLIOS):
    return sr.read_french(io.StringIO(text), *table)


@pytest.mark.parametrize(
    "text",
    [
        PORTFOLIOS,
        PORTFOLIOS.replace("\n", "\r\n"),
        PORTFOLIOS.replace("\n", ",,\n"),
        PORTFOLIOS.translate(str.maketrans(",.", ";,")),
        PORTFOLIOS.replace("\n,", "\n       ").replace(",", " "),
        PORTFOLIOS.replace("\n192608", "\n\n192608"),
    ],
)
def test_returns_are_fractions_and_codes_are_missing(text):
    months = pd.period_range("1926-07", periods=2, freq="M", name="month")
    expected = pd.DataFrame({"Food": [0.015, -0.02], "Mines": [np.nan, 0.04]}, months)
    pd.testing.assert_frame_equal(read(text=text), expected)
    assert read("number of firms", text=text).iloc[0].tolist() == [40, 0]


def test_tables_by_name():
    np.testing.assert_array_equal(read("equal weighted monthly"), [[0.025, np.nan], [-0.03, 0.05]])
    assert read("annual").loc[pd.Period("1927", "Y")].tolist() == [0.1, 0.2]
    assert read("BE/ME").iloc[0, 0] == read(-1).iloc[0, 0] == 0.75
    assert read(2).attrs["title"] == "Average Value Weighted Returns -- Annual"


def test_factors_have_no_first_title():
    assert read("monthly", text=FACTORS).iloc[0, 0] == 0.085
    assert read("annual", text=FACTORS).iloc[0, 0] == 0.215
    daily = read(text=",Mom\n20240102,1.5\n20240103,-1\n")
    assert daily["Mom"].to_dict() == {pd.Timestamp("2024-01-02"): 0.015, pd.Timestamp("2024-01-03"): -0.01}


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("        Food   Mines  Oil    Cnstr", ["Food", "Mines", "Oil", "Cnstr"]),
        ("         <= 0  Lo 30 Med 40  Hi 30", ["<= 0", "Lo 30", "Med 40", "Hi 30"]),
        ("       Mkt-RF  Lo 30 Med 40 Hi-Lo2", ["Mkt-RF", "Lo 30", "Med 40", "Hi-Lo2"]),
        ("SMALL LoBM ME1 BM2 ME2 BM1 BIG HiBM", ["SMALL LoBM", "ME1 BM2", "ME2 BM1", "BIG HiBM"]),
        (
            "            Small          Big\n          Low      2    Low      2",
            ["Small Low", "Small 2", "Big Low", "Big 2"],
        ),
    ],
)
def test_the_fixed_width_form(header, names):
    text = f"""Made from the 202401 database, by sorts.
Missing data are indicated by -99.99 or -999.

  Average Value Weighted Returns -- Monthly
{header}
192607   1.50 -99.99   0.25-100.00
192608  -2.00   4.00   3.00   1.00

  Average Value Weighted Returns -- Annual
{header}
  1927  10.00  20.00  30.00  40.00

  Number of Firms in Portfolios
{header}
192607     40      0      7   1200

Copyright 2024 The authors
"""
    returns = read("value weighted monthly", text=text)
    assert list(returns) == names and str(returns.index[1]) == "1926-08"
    np.testing.assert_allclose(returns, [[0.015, np.nan, 0.0025, -1], [-0.02, 0.04, 0.03, 0.01]])
    assert read("annual", text=text).loc["1927"].tolist() == [0.1, 0.2, 0.3, 0.4]
    assert read("firms", text=text).iloc[0].tolist() == [40, 0, 7, 1200]
    with pytest.raises(sr.InputError, match="cells on line"):
        read(text=text.replace("   3.00   1.00", "   3.00"))


def test_the_zip_as_downloaded(tmp_path):
    with zipfile.ZipFile(tmp_path / "p_CSV.zip", "w") as archive:
        archive.writestr("p.CSV", PORTFOLIOS.encode("cp1252"))
    pd.testing.assert_frame_equal(sr.read_french(tmp_path / "p_CSV.zip"), read())
    pd.testing.assert_frame_equal(sr.read_french(io.BytesIO((tmp_path / "p_CSV.zip").read_bytes())), read())


@pytest.mark.parametrize(
    ("table", "text", "message"),
    [
        ("monthly", PORTFOLIOS, "table='monthly' matches 2"),
        ("daily", PORTFOLIOS, "3: Number of Firms"),
        (9, PORTFOLIOS, "matches 0"),
        (0, PORTFOLIOS.replace("192608,  -2", "Total,  -2"), "line 9"),
        (0, PORTFOLIOS.replace("192607,   1", "l92607,   1"), "line 8"),
        (0, PORTFOLIOS.replace("-2.00,   4.00", "-2.0"), "line 9"),
    ],
)
def test_refusals(table, text, message):
    with pytest.raises(sr.InputError, match=message):
        read(table, text=text)


def test_real_monthly_returns_compound_to_the_annual_ones(data_folder):
    paths = sorted((data_folder / "french").glob("[0-9]*"))
    assert paths
    for path in paths:
        monthly, annual = sr.read_french(path), sr.read_french(path, "value weighted annual")
        compounded = (1 + monthly).groupby(monthly.index.asfreq("Y")).prod(min_count=12) - 1
        assert (compounded - annual).abs().stack().quantile(0.99) < 1e-3, path.name


def test_the_real_risk_free_rate_agrees_with_goyal_and_welch(data_folder):
    factors = sr.read_french(data_folder / "french/F-F_Research_Data_5_Factors_2x3.csv")
    rate = sr.read_goyal_welch(data_folder / "goyal_welch/PredictorData2024.csv", "risk_free")
    assert factors.shape == (738, 6)
    assert (factors["RF"] - rate).abs().max() < 1e-3
