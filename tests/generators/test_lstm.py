import numpy as np
import pandas as pd
import pytest
import torch

from sroml.core.errors import InputError, SromlWarning
from sroml.core.latent import latent_draws
from sroml.generators import LSTMGAN, EnergyLSTM, Gaussian
from sroml.generators.encoder import encode, encode_in_torch, with_ones
from sroml.generators.gan_training import train_compiled, train_in_torch
from tests.generators.transcription import Network, train

undertrained = pytest.mark.filterwarnings("ignore:LSTMGAN.* fails the validity screen")


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 2e-4)])
@pytest.mark.parametrize(
    ("hidden", "lanes", "size"), [(8, 1, 1), (8, 77, 1), (3, 5, 1), (13, 12, 1), (2, 3, 40)]
)
def test_the_compiled_encoder_matches_torch(dtype, tolerance, hidden, lanes, size):
    stream = np.random.default_rng(0)
    shapes = (2, hidden + 7, 4 * hidden), (2, lanes, 4, 5), (2, lanes, 2 * hidden)
    weights, rows, start = arguments = [
        torch.tensor(stream.standard_normal(shape), dtype=dtype, requires_grad=True) for shape in shapes
    ]
    ends = (
        encode(weights / 2, size * rows, start),
        encode_in_torch(weights / 2, with_ones(size * rows, 2), start),
    )
    own, expected = ((end, *torch.autograd.grad(end.sin().sum(), arguments)) for end in ends)
    torch.testing.assert_close(own, expected, atol=tolerance * size, rtol=tolerance)


def as_module(shape, network, relu=False):
    lstm, head = (part.T for part in shape.split(torch.tensor(network)))
    recurrent, driving, *biases = lstm.split([shape.hidden, shape.outcomes, 1, 1], 1)
    with torch.random.fork_rng():
        module = Network(shape.outcomes, shape.outputs, shape.hidden, shape.noise, relu)
    parts = driving, recurrent, *biases, head[:, :-1], head[:, -1]
    torch.nn.utils.vector_to_parameters(torch.cat([part.flatten() for part in parts]), module.parameters())
    return module


@pytest.mark.parametrize("head", ["linear", "relu"])
@pytest.mark.parametrize("route", ["compiled", "torch"])
def test_training_is_algorithm_3(returns, head, route):
    model, data = LSTMGAN(head=head, generator_rate=1e-3, critic_rate=6e-4)._prepare(
        returns[:200], None, 0, None
    )
    runs, epochs = [model._run_for(data, seed) for seed in (1, 2)], 3
    if route == "compiled":
        train_compiled(runs, epochs, model._settings, lambda _: None)
    else:
        train_in_torch(runs, epochs, model._settings, lambda _: None, torch.device("cpu"))

    fresh = model._run_for(data, 2)
    shapes = fresh.shape, fresh.critic_shape
    plain = as_module(shapes[0], fresh.networks[0], head == "relu"), as_module(shapes[1], fresh.networks[1])
    draws = zip(*map(torch.from_numpy, fresh.draw(epochs)), strict=True)
    train(*plain, torch.from_numpy(fresh.data.inputs), draws, rates=(1e-3, 6e-4))
    for shape, start, trained, expected in zip(shapes, fresh.networks, runs[1].networks, plain, strict=True):
        assert np.abs(trained - start).max() > 0.02
        torch.testing.assert_close(
            as_module(shape, trained).state_dict(), expected.state_dict(), atol=2e-5, rtol=0
        )


@undertrained
def test_the_published_generator_is_equation_b2(returns):
    table = 3 * returns  # large enough to be clipped
    model, z = LSTMGAN.paper(epochs=2).fit(table), latent_draws(50, 8, 0)
    logs = np.log1p(table).clip(-0.1, 0.1).to_numpy()
    mean, spread = logs[:100].mean(0), logs[:100].std(0)
    with torch.random.fork_rng():
        plain = Network(4, 4, noise=8, relu=True).double()
    torch.nn.utils.vector_to_parameters(model.theta, plain.parameters())
    window = torch.tensor((logs[-10:] - mean) / spread).expand(50, -1, -1)
    np.testing.assert_allclose(
        model.sample(table, z), np.expm1(plain(window, z).detach().numpy() * spread + mean)
    )
    assert (model.epochs, model.batch_size, model.generator_rate, model.critic_rate) == (2, 40, 5e-5, 3e-5)
    assert LSTMGAN.paper().epochs == 2000


@undertrained
def test_a_batch_gives_what_each_fit_gives(returns):
    kind, tables = LSTMGAN(epochs=2), [returns, returns, returns.iloc[:300, :3]]
    models = kind.fit_many(tables, seeds=[4, 5, 6])
    assert models == [kind.fit(table, seed=seed) for table, seed in zip(tables, [4, 5, 6], strict=True)]
    assert models[0] != models[1] and models[:2] == kind.fit_many(returns, seeds=range(4, 6))


def test_the_relu_head_fails_the_screen_and_the_linear_one_passes(returns):
    settings = {"epochs": 150, "generator_rate": 5e-4, "critic_rate": 1e-3}
    assert LSTMGAN(**settings).fit(returns).screen().passed
    with pytest.warns(SromlWarning, match="lower tail is 0.00"):
        relu = LSTMGAN(head="relu", **settings).fit(returns)
    assert not relu.screen(returns).passed
    assert (relu.sample().min() >= returns.mean() - 1e-15).all()


def test_energy_training_learns_a_planted_dependence_and_invents_none():
    noise = np.random.default_rng(0).standard_normal((1000, 2))
    planted = pd.DataFrame({"leader": noise[1:, 0], "follower": 0.9 * noise[:-1, 0] + 0.3 * noise[1:, 1]})
    for table, low, high in [(planted, 0.7, 0.85), (pd.DataFrame(noise), 0.98, 1.02)]:
        kinds = EnergyLSTM(window=2, epochs=40), Gaussian()
        own, plain = (kind.fit(table[:700]).screen(table).energy_score for kind in kinds)
        assert low < own / plain < high


def test_energy_lstm_leaves_no_mix_of_assets_riskless():
    table = np.random.default_rng(0).normal(0, 0.01, (300, 12))
    assert np.linalg.eigvalsh(EnergyLSTM(epochs=3).fit(table).sample().cov())[0] > 2e-5


@undertrained
def test_bad_settings_are_named(returns):
    for call, message in [
        (lambda: LSTMGAN(head="tanh"), "head must be one of"),
        (lambda: LSTMGAN(epochs=0), "epochs must be at least 1"),
        (lambda: EnergyLSTM(validation=1), "validation"),
        (lambda: LSTMGAN.paper().fit(100 + returns), "needs simple returns"),
        (lambda: LSTMGAN().fit_many([returns], seeds=[1, 2]), "1 tables for 2 seeds"),
        (lambda: LSTMGAN().fit_many(returns, seeds=20), "seeds must list"),
        (
            lambda: LSTMGAN(epochs=1).fit(returns).sample(returns[:9]),
            "last 10 rows, but the history has only 9",
        ),
    ]:
        with pytest.raises(InputError, match=message):
            call()
