import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sroml as sr

NAMES = ["x", "y", "z"]
MEAN = pd.Series([1.0, -2.0, 0.5], NAMES)
COVARIANCE = pd.DataFrame([[1.0, 0.6, 0.0], [0.6, 4.0, -0.5], [0.0, -0.5, 0.25]], NAMES, NAMES)
GAUSSIAN = sr.GaussianPrior(MEAN, COVARIANCE)


def simulate(persistence=0.7, months=400):
    rng, rows = np.random.default_rng(0), [np.zeros(3)]
    transition = np.array([[persistence, 0.2, 0], [0, 0.5, 0], [0.1, 0, 0.3]])
    for _ in range(months - 1):
        rows.append(transition @ rows[-1] + rng.standard_normal(3))
    table = pd.DataFrame(rows, pd.period_range("1990-01", periods=months, freq="M"), NAMES)
    return table.assign(y=1000 * table.y, z=np.exp(table.z.clip(-4, 4)) / 100)


HISTORY = simulate()
VAR = sr.VARPrior().fit(HISTORY)


@pytest.mark.parametrize(
    "prior", [GAUSSIAN, VAR, VAR.ahead("2000-01"), VAR & sr.GaussianPrior({"w": 0}, 1, -1, 1)]
)
def test_every_prior_keeps_the_contract(prior):
    draws = prior.sample(500, seed=1)
    assert list(draws.columns) == list(prior.variables) and len(draws) == 500
    assert draws.equals(prior.sample(500, seed=1)) and not draws.equals(prior.sample(500, seed=2))
    assert (prior.given(x=0.3).sample(50).x == 0.3).all()
    assert prior.within(x=(0.1, None)).within(x=(0, 0.2)).sample(500).x.between(0.1, 0.2).all()
    assert prior.sample(500, seed=1).equals(draws)


def test_given_is_the_conditional_law():
    draws, rest = GAUSSIAN.given(y=1).sample(40_000), ["x", "z"]
    slope = COVARIANCE.loc[rest, "y"] / 4
    assert np.allclose(draws[rest].mean(), MEAN[rest] + 3 * slope, atol=0.02)
    assert np.allclose(draws[rest].cov(), COVARIANCE.loc[rest, rest] - 4 * np.outer(slope, slope), atol=0.02)


def test_a_box_matches_rejection_and_works_far_in_the_tail():
    plain = GAUSSIAN.sample(200_000, seed=5).query("x > 1.5 and -3 < y < -1 and z < 0.5")
    boxed = GAUSSIAN.within(x=(1.5, None), y=(-3, -1), z=(None, 0.5)).sample(5000)
    assert all(stats.ks_2samp(plain[name], boxed[name]).pvalue > 1e-3 for name in NAMES)
    far = GAUSSIAN.within(x=(11, 12)).sample(5000).x
    assert stats.kstest(far, stats.truncnorm(10, 11, loc=1).cdf).pvalue > 1e-3


def test_many_ranks_can_be_drawn_although_the_box_has_little_mass():
    draws = sr.GaussianPrior(np.zeros(140), (0.8 * np.eye(140) + 0.2) / 3, -1, 1).sample(200)
    assert draws.abs().max().max() <= 1 and 0.4 < draws.std().mean() < 0.55


def test_the_order_of_labels_changes_nothing():
    shuffled = sr.GaussianPrior(MEAN[::-1], COVARIANCE.iloc[[1, 0, 2]])
    assert np.allclose(shuffled.sample(10)[NAMES], GAUSSIAN.sample(10))


def test_the_var_matches_statsmodels():
    from scipy.linalg import solve_discrete_lyapunov
    from statsmodels.tsa.api import VAR as Reference

    fitted, anchor = Reference(HISTORY.to_numpy()).fit(1), HISTORY.loc["2000-01"].to_numpy()
    long_run = solve_discrete_lyapunov(fitted.coefs[0], fitted.sigma_u, method="bilinear")
    assert VAR.estimator == "least squares"
    assert np.allclose(VAR.mean, fitted.mean()) and np.allclose(VAR.covariance, long_run, rtol=1e-5)
    anchored = VAR.anchored("2000-01", weight=3)
    assert np.allclose(anchored.mean, (fitted.mean() + 3 * anchor) / 4)
    assert np.allclose(anchored.covariance, long_run / 4, rtol=1e-5)
    assert np.allclose(VAR.anchored(HISTORY.loc["2000-01"][::-1], weight=3).mean, anchored.mean)
    ahead = VAR.ahead("2000-01", months=3)
    assert np.allclose(ahead.mean, fitted.forecast(anchor[None], 3)[-1])
    assert np.allclose(ahead.covariance, fitted.mse(3)[-1], rtol=1e-5)


def test_an_explosive_history_still_gives_a_valid_prior():
    history = simulate(persistence=1.02, months=120)
    prior = sr.VARPrior().fit(history)
    assert prior.estimator == "Yule-Walker" and "Yule-Walker" in repr(prior) and prior.spectral_radius < 1
    assert np.allclose(prior.covariance, history.cov(ddof=0), rtol=1e-6)


def test_positive_variables_stay_positive():
    assert VAR.sample(5000).z.min() >= 0 > sr.VARPrior(bounds=None).fit(HISTORY).sample(5000).z.min()
    logged = sr.VARPrior(log="z", bounds=None).fit(HISTORY).sample(5000).z
    assert np.log(logged).std() == pytest.approx(np.log(HISTORY.z).std(), rel=0.1)
    assert VAR.upper.x == pytest.approx(HISTORY.x.max() + HISTORY.x.std())


@pytest.mark.parametrize(
    "index",
    [
        HISTORY.index.to_timestamp(),
        HISTORY.index.to_timestamp(how="end").tz_localize("Asia/Tokyo"),
        HISTORY.index.strftime("%Y%m").astype(int),
    ],
)
def test_months_may_be_written_in_any_way(index):
    prior = sr.VARPrior().fit(HISTORY.set_axis(index).iloc[::-1]).anchored(200001)
    assert np.allclose(prior.mean, VAR.anchored("2000-01-31").mean)


def test_daily_rows_one_variable_and_degenerate_columns():
    daily = HISTORY[["x"]].set_axis(pd.date_range("2020-01-01", periods=400))
    assert sr.VARPrior().fit(daily).anchored("2020-02-03").anchor.x == daily.x["2020-02-03"]
    draws = sr.VARPrior().fit(HISTORY.assign(same=2 * HISTORY.x, flat=0.1)).anchored("2000-01").sample(100)
    assert np.allclose(draws.same, 2 * draws.x, atol=1e-6) and (draws.flat == 0.1).all()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: sr.VARPrior().sample(5), "not fitted"),
        (lambda: sr.VARPrior().fit(HISTORY.iloc[:8]), "longer history"),
        (lambda: sr.VARPrior().fit(HISTORY.mask(HISTORY.x["1995-03"] == HISTORY)), "'x' at 1995-03"),
        (lambda: sr.VARPrior(log=["x"]).fit(HISTORY), "log of 'x'"),
        (lambda: sr.VARPrior(log=["w"]).fit(HISTORY), "'w'"),
        (lambda: sr.VARPrior(bounds="wide"), "bounds"),
        (lambda: VAR.anchored("1980-01"), "1990-01 to 2023-04"),
        (lambda: VAR.anchored("2000-01", weight=-1), "weight"),
        (lambda: VAR.given(w=1), "'w'"),
        (lambda: VAR.given(z=-1), "outside"),
        (lambda: VAR.within(z=(-2, -1)), "leaves nothing"),
        (lambda: VAR.within(z=(2, 1)), "low below high"),
        (lambda: VAR & GAUSSIAN, "duplicates"),
        (lambda: VAR.sample(10**9), "at most"),
        (lambda: sr.GaussianPrior(MEAN, -COVARIANCE), "semidefinite"),
        (lambda: sr.GaussianPrior(MEAN, COVARIANCE, lower=1, upper={"y": 0}), "'y'"),
        (lambda: sr.GaussianPrior([0, 0], np.ones((2, 2)), [1, -9], [9, 0]).sample(5), "no mass"),
    ],
)
def test_bad_input_is_named(mistake, message):
    with pytest.raises(sr.InputError, match=message):
        mistake()


def test_months_ahead_are_months_whatever_the_rows():
    values = np.random.default_rng(0).standard_normal((80, 1)).cumsum(0)
    quarterly, daily = (
        sr.VARPrior().fit(pd.DataFrame(values, pd.date_range("2000", periods=80, freq=freq)))
        for freq in ("QE", "D")
    )
    assert quarterly.ahead([1.0], months=6).mean.equals(daily.ahead([1.0], rows=2).mean)
    for prior in (quarterly, daily):
        with pytest.raises(sr.InputError, match="rows="):
            prior.ahead([1.0], months=2)
