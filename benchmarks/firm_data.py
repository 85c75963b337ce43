"""The real firm panel, as the probing benchmark and the probing study both use it."""

from pathlib import Path

import pandas as pd

import sroml as sr
from benchmarks.harness import data_file

OUTPUT = Path(__file__).parents[1] / "output"


def goyal_welch(series=None):
    return sr.read_goyal_welch(data_file("goyal_welch/PredictorData2024.csv"), series)


def real_panel(most_firms=None):
    """S&P 500 survivors, or those of them with the longest histories."""
    firms = pd.read_parquet(data_file("firm_panel/sp500_price_characteristics.parquet"))
    longest = firms.groupby("ticker").size().sort_values(ascending=False, kind="stable").index[:most_firms]
    macro = goyal_welch().loc["1985":]
    firms, rates = firms[firms.ticker.isin(longest)], goyal_welch("risk_free")
    return sr.Panel(firms, macro, date="date", asset="ticker", target="ret_next", risk_free=rates)


def allocation(risk_aversion=10, kappa=0.25, omega="diag"):
    return sr.DecisionProblem(sr.MeanVariance(risk_aversion, kappa, omega), sr.Simplex())
