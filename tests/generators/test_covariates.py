import numpy as np
import pandas as pd
import pytest
import torch

from sroml.core.errors import InputError
from sroml.core.timeline import following_labels
from sroml.generators import LSTMGAN, Gaussian


@pytest.fixture(scope="module")
def model(shop):
    return Gaussian(kind="amounts").fit(*shop)


def test_every_way_to_give_the_next_row_agrees(model, shop):
    demand, covariates = shop
    row = covariates.iloc[100]
    for given in [
        covariates,
        covariates.iloc[::-1, ::-1].assign(other=np.nan),
        covariates[100:],
        covariates[100:101].reset_index(drop=True),
        row,
    ]:
        assert torch.equal(model.condition(demand[:100], given), model.condition(demand[:100], dict(row)))
    assert not torch.equal(model.condition(demand[:101], covariates), model.condition(demand[:100], row))


def test_a_horizon_reads_the_rows_ahead_and_holds_only_what_never_changed(model, shop):
    ahead = shop[1][700:703]
    rows = torch.cat([model.condition(None, row) for _, row in ahead.iterrows()])
    assert torch.equal(model.condition(None, shop[1], horizon=3), rows)
    assert torch.equal(model.condition(None, ahead.to_dict("list"), horizon=3), rows)
    steady = Gaussian(kind="amounts").fit(shop[0], shop[1].assign(open=1)[["open"]])
    assert len(steady.condition(None, {"open": 1}, horizon=3)) == 3
    assert model.simulate(steps=10, covariates=shop[1]).index.equals(shop[1].index[700:])


def test_fit_matches_by_date_and_name_and_ignores_units_and_later_rows(model, shop):
    demand, covariates = shop
    changed = covariates.assign(temperature=32 + 1.8 * covariates["temperature"])
    other = Gaussian(kind="amounts").fit(demand, changed[:700].iloc[::-1, ::-1])
    np.testing.assert_allclose(
        other.sample(covariates=changed), model.sample(covariates=covariates), atol=1e-8
    )


def test_arrays_series_and_periods_work(shop):
    demand, heat = shop[0], shop[1]["temperature"]
    expected = Gaussian(kind="amounts").fit(demand, heat).sample(covariates=heat)
    arrays = Gaussian(kind="amounts").fit(demand.to_numpy()[:, [1, 0, 2]], heat.to_numpy())
    for given in (heat.to_numpy(), [heat.iloc[700]]):
        np.testing.assert_allclose(arrays.sample(covariates=given), expected.iloc[:, [1, 0, 2]], atol=1e-8)
    unnamed = pd.Series(heat.to_numpy())
    plain = Gaussian(kind="amounts").fit(demand.reset_index(drop=True), unnamed)
    np.testing.assert_allclose(plain.sample(covariates=unnamed), expected)
    np.testing.assert_allclose(
        Gaussian(kind="amounts").fit(demand.to_period(), heat).sample(covariates=heat), expected
    )


def test_a_declared_level_that_training_lacks_is_average_and_a_constant_does_nothing(shop):
    covariates = shop[1][["day"]].assign(open=True)
    covariates.loc[covariates.index[-1], "day"] = "Holiday"
    model = Gaussian(kind="amounts").fit(shop[0], covariates)
    assert not model.condition(None, {"day": "Holiday", "open": False}).any()


def test_useless_covariates_cost_next_to_nothing(shop):
    demand, covariates = shop
    noise = pd.DataFrame(np.random.default_rng(0).standard_normal((710, 30)), covariates.index)
    plain, cluttered = (
        Gaussian().fit(demand[:200], given).screen(demand, given).energy_score
        for given in (covariates, covariates.join(noise))
    )
    assert cluttered < 1.03 * plain < 0.7 * Gaussian().fit(demand[:200]).screen(demand).energy_score


def test_a_gan_keeps_the_little_spread_that_its_covariates_leave():
    noise = np.random.default_rng(0).standard_normal((700, 3))
    heat = pd.DataFrame({"heat": noise[:, 0]})
    demand = pd.DataFrame(500 + noise @ [[10, 100], [20, 0], [0, 5]], columns=["soup", "ice"])
    models = LSTMGAN().fit_many(demand, heat, seeds=range(9))  # single fits scatter widely
    spreads = [model.sample(covariates={"heat": 1.0}).std() for model in models]
    np.testing.assert_allclose(np.median(spreads, axis=0), [20, 5], rtol=0.35)


def test_bad_covariates_are_named(model, shop):
    demand, covariates = shop
    row, gap = dict(covariates.iloc[0]), covariates.copy()
    gap.iloc[5, 0] = np.nan
    for call, message in [
        (lambda: model.sample(), "Pass covariates="),
        (lambda: model.screen(), "pass covariates="),
        (
            lambda: model.sample(covariates=covariates[:700]),
            "no row for the date after the history, which ends at 2022-12-04",
        ),
        (lambda: model.sample(covariates=covariates[699:700]), "no row for the date after the history"),
        (lambda: model.sample(covariates=row | {"day": "Funday"}), "'day' is 'Funday'"),
        (lambda: model.sample(covariates=row | {"wind": None}), "'wind' is NaN"),
        (lambda: model.sample(covariates=row | {"wind": "calm"}), "'wind' must hold numbers"),
        (lambda: model.sample(covariates=row | {"day": ["Monday"] * 2}, horizon=2), "only 1 of the 2"),
        (lambda: Gaussian().fit(demand, row), "must be a table"),
        (lambda: model.sample(covariates={"day": "Monday"}), "lack 'temperature', 'wind'"),
        (lambda: model.simulate(steps=11, covariates=covariates), "only 10 of the 11 rows"),
        (lambda: model.condition_on(None, torch.zeros(1, 1), pd.Index(["day"])), "'day' are categorical"),
        (lambda: Gaussian().fit(demand, gap), "'temperature' is NaN or infinite at 2021-01-09"),
        (lambda: Gaussian().fit(demand, covariates[1:]), "no row for '2021-01-04'"),
        (lambda: Gaussian().fit(demand, covariates.reset_index(drop=True)), "cannot be matched"),
        (lambda: Gaussian().fit(demand, covariates.tz_localize("UTC")), "cannot be matched"),
        (lambda: Gaussian().fit(demand, covariates.assign(date=covariates.index)), "too many for a category"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


@pytest.mark.parametrize(
    ("dates", "following"),
    [
        (["2024-01-10", "2024-01-11", "2024-01-12", "2024-01-16", "2024-01-18", "2024-01-19"], "2024-01-22"),
        (["2024-01-31", "2024-02-29", "2024-03-31"], "2024-04-30"),
        (["2024-01-31", "2024-02-29", "2024-03-28", "2024-04-30"], "2024-05-31"),
        (["2024-01-05", "2024-01-12", "2024-01-26", "2024-02-02"], "2024-02-09"),
    ],
)
def test_paths_go_on_at_the_usual_step(dates, following):
    assert following_labels(pd.DatetimeIndex(dates), 2)[0] == pd.Timestamp(following)
