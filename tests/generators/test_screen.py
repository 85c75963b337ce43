import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import norm

from sroml.generators import EnergyLSTM, FilteredBootstrap, Gaussian, energy_score


@pytest.fixture(scope="module")
def table():
    stream = np.random.default_rng(0)
    values = stream.normal(0, 0.005, (800, 4)) + stream.normal(0, 0.01, (800, 1))
    return pd.DataFrame(values, pd.bdate_range("2020-01-01", periods=800))


def test_the_energy_score_of_one_normal_is_its_closed_form():
    draws = np.sort(np.random.default_rng(0).standard_normal(100_000))
    exact = 0.7 * (2 * norm.cdf(0.7) - 1) + 2 * norm.pdf(0.7) - np.pi**-0.5
    assert energy_score(draws, [0.7]) == pytest.approx(exact, rel=0.01)


def test_the_energy_score_matches_by_name():
    draws = pd.DataFrame({"a": [3.0, 3.0], "b": [14.0, 14.0]})
    assert energy_score(draws, pd.Series({"b": 10, "a": 0})) == 5


@pytest.mark.parametrize(
    ("damage", "check"),
    [
        (lambda mean, factor: (mean, 3 * factor), "spread"),
        (lambda mean, factor: (mean, factor * torch.tensor([[1], [1], [1], [0.05]])), "collapse"),
        (lambda mean, factor: (mean, factor.norm(dim=1).diag()), "correlation"),
        (lambda mean, factor: (mean + 0.015, factor), "lower tail"),
        (lambda mean, factor: (mean - 0.015, factor), "upper tail"),
        (lambda mean, factor: (mean + 0.015, factor), "energy"),
        (lambda mean, factor: (mean, factor / factor.max() * 1e308), "finite"),
    ],
)
def test_each_check_catches_its_own_fault(table, damage, check):
    model = Gaussian().fit(table[:500])
    assert model.screen(table).passed
    theta = torch.cat([part.flatten() for part in damage(*model.parameters.values())])
    screen = model.with_parameters(theta).screen(table)
    assert not screen.passed and not screen.table.loc[check, "passed"]
    assert "FAILED" in repr(screen) and check in screen.faults


def test_it_finds_the_held_out_rows(table):
    for data in (table, table.to_numpy()):
        model = FilteredBootstrap().fit(data[:500])
        whole, alone, training = model.screen(data), model.screen(data[500:]), model.screen(data[100:300])
        assert whole == alone and (whole.rows, whole.held_out) == (300, True)
        assert (training.rows, training.held_out) == (199, False)


@pytest.mark.parametrize("rows", [1, 5, 25, 100])
def test_a_true_model_passes_on_few_rows(table, rows):
    model = Gaussian().fit(table)
    assert all(model.screen(model.simulate(steps=rows, seed=seed)).passed for seed in range(10))


def test_small_counts_pass():
    counts = np.random.default_rng(0).poisson([0.3, 2, 4, 5], (400, 4))
    assert all(kind.fit(counts[:300]).screen(counts).passed for kind in (Gaussian(), FilteredBootstrap()))


def test_the_recommended_generator_passes_on_real_stocks(data_folder):
    prices = pd.read_csv(data_folder / "stocks/us_large50_daily_adjclose.csv", index_col=0, parse_dates=True)
    returns = prices.pct_change().dropna().loc[:"2023"].iloc[-1200:]
    for pool in np.split(returns.columns, 5):
        assert FilteredBootstrap().fit(returns[pool][:1000]).screen(returns[pool]).passed


@pytest.mark.parametrize("kind", [Gaussian(), FilteredBootstrap(), EnergyLSTM(patience=5)])
def test_covariates_help_on_the_real_restaurant(data_folder, kind):
    covariates = pd.read_csv(data_folder / "demand/yaz_data.csv", index_col=0, parse_dates=True)
    demand = pd.read_csv(data_folder / "demand/yaz_target.csv").set_index(covariates.index)[:600]
    informed = kind.fit(demand[:450], covariates).screen(demand, covariates)
    assert (
        informed.passed
        and informed.energy_score < 0.9 * Gaussian().fit(demand[:450]).screen(demand).energy_score
    )
