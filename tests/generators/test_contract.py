"""What every generator must do."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

from sroml.core.errors import InputError, SromlWarning
from sroml.core.latent import latent_draws
from sroml.decisions.outcomes import AffineOutcomes, Latent
from sroml.generators import LSTMGAN, EnergyLSTM, FilteredBootstrap, Gaussian, GenerativeModel, Generator

BUILT_IN = {
    "gaussian": Gaussian(),
    "garch": FilteredBootstrap(),
    "ewma": FilteredBootstrap("ewma"),
    "gan": LSTMGAN(window=3, epochs=3),
    "energy": EnergyLSTM(window=3, epochs=3),
}


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.head = torch.nn.GRU(4, 3), torch.nn.Linear(5, 4)

    def forward(self, z, x):
        return 0.02 * self.head(torch.cat([self.gru(50 * x)[1].expand(len(z), -1), z], 1)).sinh()


def last_three(history):
    return history.tail(3)


def fitted(kind, /, *data, **keywords):
    with warnings.catch_warnings():  # three epochs do not pass the screen
        warnings.simplefilter("ignore", SromlWarning)
        return kind.fit(*data, **keywords)


@pytest.fixture(scope="module", params=list(BUILT_IN))
def kind(request):
    return BUILT_IN[request.param]


@pytest.fixture(scope="module", params=[*BUILT_IN, "paper", "wrapped"])
def model(request, returns):
    if request.param != "wrapped":
        return fitted(
            BUILT_IN.get(request.param, LSTMGAN.paper(window=3, epochs=3)), returns[:500]
        ).as_returns()
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return GenerativeModel(Recurrent(), 2, returns.columns, last_three, kind="returns")


@pytest.fixture(scope="module")
def planner(kind, shop):
    return fitted(kind, *shop, kind="amounts")


def batch(model, histories, horizon=1, covariates=None, size=0.02):
    """Perturbed parameters, latent draws and contexts, with a row for each history."""
    contexts = [model.condition(history, covariates, horizon) for history in histories]
    noise = torch.from_numpy(np.random.default_rng(0).standard_normal((len(histories), len(model.theta))))
    theta = model.theta + size * model.theta.abs().mean() * noise
    latent = Latent(latent_draws(30, horizon * model.latent_dim, 0))
    return theta, latent, None if contexts[0] is None else torch.stack(contexts)


def test_parameters_round_trip(model):
    assert isinstance(model, Generator) and model.theta.dtype == torch.float64
    assert sum(np.prod(model.parameter_shapes[name]) for name in model.parameter_names) == len(model.theta)
    before = model.theta
    moved = model.with_parameters(before + 1)
    assert type(moved) is type(model)
    assert torch.equal(moved.theta, before + 1) and torch.equal(model.theta, before)
    with pytest.raises(InputError, match="theta must be"):
        model.with_parameters(before[1:])


@pytest.mark.parametrize("horizon", [1, 5])
def test_each_row_is_the_model_with_those_parameters_alone(model, returns, horizon):
    histories = [returns[:500], returns[:530], returns[:90]]
    theta, latent, x = batch(model, histories, horizon)
    values = model.generate(theta, latent, x, horizon).values
    assert values.shape == (3, 30, 4) and values.dtype == torch.float64
    for row, history in enumerate(histories):
        alone = model.with_parameters(theta[row]).sample(history, latent.values, horizon=horizon)
        np.testing.assert_allclose(values[row], alone, atol=1e-14)


@pytest.mark.parametrize("horizon", [1, 5])
def test_gradients_match_finite_differences(model, returns, horizon):
    theta, latent, x = batch(model, [returns[:500], returns[:530]], horizon)
    assert torch.autograd.gradcheck(
        lambda theta: model.generate(theta, latent, x, horizon).values,
        theta.requires_grad_(),
        eps=1e-7,
        atol=1e-7,
        fast_mode=True,
    )


@pytest.mark.parametrize("horizon", [1, 3])
def test_paths_and_weights_come_with_the_outcomes(model, returns, horizon):
    theta, latent, x = batch(model, [returns[:500], returns[:530]], horizon)
    weighted = Latent(latent.values, torch.arange(30.0).double() / 435)
    plain, kept = (model.generate(theta, weighted, x, horizon, paths) for paths in (False, True))
    assert plain.paths is None and kept.paths.shape == (2, 30, horizon, 4)
    torch.testing.assert_close((1 + kept.paths).prod(2) - 1, plain.values)
    for outcomes in (plain, kept):
        torch.testing.assert_close(outcomes.mean, weighted.weights @ plain.values)


def test_a_rollout_feeds_each_draw_back(kind, returns):
    model, steps = fitted(kind, returns[:500], kind="returns"), 6
    z = latent_draws(3, steps * model.latent_dim, 0, independent=True)
    compounded = model.sample(returns, z, horizon=steps)
    summed = model.sample(returns, z, horizon=steps, compound=False)
    for draw in range(3):
        history = returns.reset_index(drop=True)
        for step in z[draw].split(model.latent_dim):
            history = pd.concat([history, model.sample(history, step[None])], ignore_index=True)
        np.testing.assert_allclose(compounded.iloc[draw], (1 + history[-steps:]).prod() - 1, atol=2e-5)
        np.testing.assert_allclose(summed.iloc[draw], history[-steps:].sum(), atol=2e-5)


def test_returns_are_affine_in_the_shocks(kind, returns):
    model = fitted(kind, returns)
    outcomes = model.generate(*batch(model, [returns, returns[:99]]))
    assert isinstance(outcomes, AffineOutcomes)
    torch.testing.assert_close(outcomes.variances, outcomes.values.var(1, correction=0))


def test_samples_are_labelled_seeded_and_leave_everything_as_found(model, returns):
    state, kept = torch.get_rng_state(), returns.copy()
    draws = model.sample(returns, 50, seed=3)
    assert draws.shape == (50, 4) and draws.columns.equals(returns.columns)
    assert_frame_equal(draws, model.sample(returns.iloc[::-1, ::-1], 50, seed=3))
    assert_frame_equal(draws, pickle.loads(pickle.dumps(model)).sample(returns, 50, seed=3))
    assert_frame_equal(draws, model.to("cpu").sample(returns, 50, seed=3))
    assert not draws.equals(model.sample(returns, 50, seed=4))
    assert torch.equal(state, torch.get_rng_state()) and returns.equals(kept)


def test_a_path_continues_the_dates(model, returns):
    path = model.simulate(returns, 7)
    assert path.index.equals(pd.bdate_range(returns.index[-1], periods=8)[1:])
    assert path.columns.equals(returns.columns) and path.abs().max().max() < 1
    assert_frame_equal(path, model.simulate(returns, 7))


def test_two_threads_share_a_model(model, returns):
    theta, latent, x = batch(model, [returns] * 8)

    def work(row):
        return model.generate(theta[row, None], latent, x if x is None else x[:1]).values

    with ThreadPoolExecutor(2) as threads:
        together = torch.cat(list(threads.map(work, range(8))))
    torch.testing.assert_close(together, model.generate(theta, latent, x).values)


def test_it_follows_its_device(kind, returns):
    """The meta device holds no values, but like a GPU it refuses tensors left on the CPU."""
    model = fitted(kind, returns, kind="returns")
    theta, latent, x = batch(model, [returns], horizon=2)
    moved = model.to("meta")
    shocks = Latent(model._shocks(latent).values.to("meta"))
    moved._set(_shocks=lambda _: shocks, _scaling=model._scaling, _weights=getattr(model, "_weights", None))
    outcomes = moved.generate(theta.to("meta"), latent, x if x is None else x.to("meta"), 2)
    assert moved.theta.is_meta and outcomes.values.is_meta and outcomes.values.shape == (1, 30, 4)
    with pytest.raises(InputError, match="'abacus' cannot be used"):
        model.to("abacus")


def test_fit_is_pure_and_ignores_the_order_and_units_of_columns(kind, returns):
    state = torch.get_rng_state()
    with torch.no_grad():
        model = fitted(kind, returns)
    assert kind.training is None and model == fitted(kind, returns) and model == fitted(model, returns)
    assert torch.equal(state, torch.get_rng_state())
    other = fitted(kind, returns.iloc[::-1, ::-1] / 4).sample(draws=20)
    np.testing.assert_allclose(4 * other[returns.columns], model.sample(draws=20), atol=1e-6)


AWKWARD = {
    "one asset": lambda table: table["A"],
    "constant column": lambda table: table.assign(cash=1e-4),
    "all constant": lambda table: 0 * table,
    "duplicate column": lambda table: table.assign(twin=table["A"]),
    "more assets than dates": lambda table: pd.DataFrame(table.to_numpy().reshape(40, 60)),
    "float32 array": lambda table: table.to_numpy(np.float32),
    "integers": lambda table: (1000 * table).astype(int),
    "time zone": lambda table: table.tz_localize("Asia/Tokyo"),
    "periods": lambda table: table.to_period("D"),
}


@pytest.mark.parametrize("change", AWKWARD)
def test_awkward_tables_keep_their_scale(kind, returns, change):
    table = AWKWARD[change](returns)
    model = fitted(kind, table)
    draws, spread = model.sample(table, 500), model.training.std().round(15)
    assert (draws.std() <= 3 * spread + 1e-15).all() and model.simulate(table, 2).notna().all().all()
    if not isinstance(kind, LSTMGAN):  # which is still near its random start
        assert (draws.std() >= spread / 5).all() and model.screen().passed


def test_bad_input_is_named(kind, returns):
    gap = returns.copy()
    gap.iloc[-2, 1] = np.nan
    model = fitted(kind, returns)
    for call, message in [
        (lambda: kind.theta, "call fit"),
        (lambda: kind.sample(returns), "call fit"),
        (lambda: kind.screen(returns), "call fit"),
        (lambda: kind.fit(gap), "NaN in column 'B' at 2022-04-18"),
        (lambda: kind.fit(returns[:1]), "needs at least"),
        (lambda: kind.fit(returns, seed=-1), "seed"),
        (lambda: kind.fit(pd.concat([returns, returns[:1]])), "duplicates"),
        (lambda: model.sample(returns.rename(columns={"A": "Z"})), "unknown labels 'Z'"),
        (lambda: model.sample(returns, 10**9), "the limit is"),
        (lambda: model.sample(returns, torch.zeros(5, 99)), "draws must have the shape"),
        (lambda: model.sample(returns, covariates={"rain": 1}), "without covariates"),
        (lambda: model.condition_on(returns, torch.zeros(1, 1), None), "no covariates"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    if not isinstance(kind, Gaussian):
        with pytest.raises(InputError, match="NaN in column 'B'"):
            model.sample(gap)


def test_rows_before_a_listing_are_left_out(kind, returns):
    model, listed = fitted(kind, returns), returns.copy()
    listed.iloc[:-20, 0] = np.nan
    assert_frame_equal(model.sample(listed, 5), model.sample(returns[-20:], 5))


def test_covariates_move_means_and_spreads(planner):
    def draws(**row):
        return planner.sample(draws=2000, covariates={"temperature": 15, "day": "Monday", "wind": 3} | row)

    usual, hot, windy, saturday = draws(), draws(temperature=25), draws(wind=6), draws(day="Saturday")
    assert (hot - usual)["soup"].mean() == pytest.approx(-15, abs=1)
    assert (windy - usual).mean().abs().max() < 1
    assert (saturday - usual)["bread"].mean() == pytest.approx(30, abs=8 if "GAN" in repr(planner) else 3)
    assert saturday["bread"].std() / usual["bread"].std() == pytest.approx(3, rel=0.25)


@pytest.mark.parametrize("horizon", [1, 3])
def test_demand_stays_nonnegative_under_any_parameters(planner, shop, horizon):
    theta, latent, x = batch(planner, [shop[0]] * 5, horizon, shop[1], size=10)
    assert planner.generate(theta, latent, x, horizon).values.min() == 0
    assert planner.sample(covariates=shop[1], horizon=horizon)["soup"].mean() < 70 * horizon
    assert planner.simulate(steps=10, covariates=shop[1]).min().min() >= 0


def test_states_are_conditioned_on_as_a_batch(planner, shop):
    states = torch.tensor([[5.0, 1.0], [25.0, 4.0]], dtype=torch.float64)
    x = planner.condition_on(shop[0], states, None, {"day": ["Friday"] * 2}, horizon=2)
    for row, (temperature, wind) in enumerate(states.tolist()):
        held = {"wind": [wind] * 2, "day": ["Friday"] * 2, "temperature": [temperature] * 2}
        alone = planner.condition(shop[0], held, 2)
        torch.testing.assert_close(x[row], alone)
    theta, latent = planner.theta.expand(2, -1), Latent(latent_draws(10, planner.latent_dim, 0))
    assert torch.autograd.gradcheck(
        lambda s: (
            planner.generate(theta, latent, planner.condition_on(None, s, None, {"day": "Friday"})).mean
        ),
        states.requires_grad_(),
    )
