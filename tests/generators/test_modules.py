"""Users' own modules."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from sroml.core.errors import InputError
from sroml.core.latent import latent_draws
from sroml.decisions.outcomes import Latent
from sroml.generators import GenerativeModel

Z = latent_draws(20, 2, 0)
X = latent_draws(6, 3, 1, independent=True)


@pytest.fixture(autouse=True)
def _seeded_layers():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


class Custom(nn.Module):
    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, z, x):
        return self.function(self, z, x)


def first(output):
    return output[0] if isinstance(output, tuple) else output


def assert_batches_like_the_module_itself(module, vectorises=True):
    model = GenerativeModel(module, 2)
    theta = torch.stack([model.theta, model.theta * 1.1]).requires_grad_()
    values = model.generate(theta, Latent(Z), torch.stack([X, -X])).values
    (gradient,) = torch.autograd.grad(values.sin().sum(), theta)
    for row, x in enumerate([X, -X]):
        plain = copy.deepcopy(module).double().eval()
        nn.utils.vector_to_parameters(theta[row].detach(), plain.parameters())
        expected = plain(Z, x)
        own = torch.autograd.grad(expected.sin().sum(), list(plain.parameters()), materialize_grads=True)
        torch.testing.assert_close(values[row], expected, atol=1e-12, rtol=0)
        torch.testing.assert_close(gradient[row], torch.cat([part.flatten() for part in own]))
    assert model._runner._vectorises == vectorises


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.LSTM(3, 4),
        lambda: nn.LSTM(3, 5, 2, batch_first=True, bidirectional=True, proj_size=2, dropout=0.5),
        lambda: nn.LSTM(3, 5, bias=False, proj_size=4),
        lambda: nn.GRU(3, 2, 2, bidirectional=True),
        lambda: nn.RNN(3, 4, bias=False),
        lambda: nn.RNN(3, 4, nonlinearity="relu"),
        lambda: nn.LSTMCell(3, 4),
        lambda: nn.GRUCell(3, 4, bias=False),
        lambda: nn.RNNCell(3, 4),
        lambda: nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.5), nn.LayerNorm(4)),
        lambda: nn.Sequential(nn.Linear(3, 4), nn.TransformerEncoderLayer(4, 2, 8)),
    ],
)
@pytest.mark.filterwarnings("ignore:.*(oneDNN|performance drop)")
def test_layers_are_batched_and_agree_with_torch(layer):
    def forward(self, z, x):
        return self.head(torch.cat([first(self.layer(x)).sum(0).expand(len(z), -1), z], 1))

    assert_batches_like_the_module_itself(Custom(forward, layer=layer(), head=nn.Linear(6, 3)))


def test_a_branch_on_a_value_falls_back_to_a_loop():
    def forward(self, z, x):
        return self.head(z) if x.sum() > 0 else self.head(z).exp()

    module = Custom(forward, head=nn.Linear(2, 3), unused=nn.Linear(1, 1))
    assert_batches_like_the_module_itself(module, vectorises=False)


def test_tied_parameters_move_together():
    layer = nn.Linear(2, 2)
    module = Custom(lambda self, z, x: self.two(self.one(z).tanh()), one=layer, two=layer)
    assert_batches_like_the_module_itself(module)


def test_float32_habits_still_give_float64():
    def forward(self, z, x):
        result = torch.zeros(len(z), 2)
        result[:, :] = z.float() @ self.mixing + self.shift.to(torch.float32)
        return result

    module = Custom(forward, mixing=torch.tensor([[1.0, 0.5], [0, 2]]), shift=nn.Parameter(torch.ones(2)))
    draws = GenerativeModel(module, 2).sample(None, Z)
    np.testing.assert_allclose(draws, Z @ module.mixing.double() + 1, atol=1e-14, rtol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_widened(dtype):
    module = Custom(lambda self, z, x: self.head(z.to(dtype)) + x.bfloat16(), head=nn.Linear(2, 3).to(dtype))
    draws = GenerativeModel(module, 2).sample(torch.ones(3, dtype=dtype), Z)
    np.testing.assert_allclose(draws, module.head.double()(Z).detach() + 1)


@pytest.mark.parametrize("family", [nn.utils, nn.utils.parametrizations], ids=["hook", "parametrization"])
@pytest.mark.parametrize("norm", ["weight_norm", "spectral_norm"])
@pytest.mark.filterwarnings("ignore:.*is deprecated")
def test_normalised_layers_follow_their_parameters(family, norm):
    module = Custom(lambda self, z, x: self.head(z), head=getattr(family, norm)(nn.Linear(2, 3)).double())
    module(Z, None)  # as training does, which leaves a weight that is no leaf
    model = GenerativeModel(module, 2)
    theta = torch.stack([model.theta, model.theta + 0.1])
    nn.utils.vector_to_parameters(theta[1], module.eval().parameters())
    np.testing.assert_allclose(model.generate(theta, Latent(Z), None).values[1], module(Z, None).detach())
    np.testing.assert_allclose(model.with_parameters(theta[1]).sample(None, Z), module(Z, None).detach())


def test_lazy_layers_get_their_shapes():
    module = Custom(lambda self, z, x: self.head(z), head=nn.LazyLinear(3))
    assert GenerativeModel(module, 2).parameter_shapes == {"head.weight": (3, 2), "head.bias": (3,)}
    with pytest.raises(InputError, match="Call it once"):
        GenerativeModel(Custom(lambda self, z, x: self.head(z + x), head=nn.LazyLinear(3)), 2)


def test_the_module_is_copied_in_eval_mode_and_cannot_spoil_its_inputs():
    module = Custom(lambda self, z, x: self.net(z.mul_(2)), net=nn.Sequential(nn.Linear(2, 3), nn.Dropout()))
    model, z = GenerativeModel(module, 2, list("abc")), Z.clone()
    before = model.sample(None, z)
    assert module.training and module.net[0].weight.dtype == torch.float32
    module.net[0].weight.data.zero_()
    np.testing.assert_array_equal(
        model.generate(model.theta[None], Latent(z), None).values[0].detach(), before
    )
    assert torch.equal(z, Z) and list(before.columns) == list("abc")


def test_frozen_parameters_stay_out_of_theta_and_none_at_all_is_fine():
    module = Custom(lambda self, z, x: self.head(z), head=nn.Linear(2, 3))
    module.head.weight.requires_grad_(False)
    model = GenerativeModel(module, 2)
    assert model.parameter_names == ("head.bias",)
    np.testing.assert_allclose(model.with_parameters(model.theta + 1).sample() - model.sample(), 1)
    bare = GenerativeModel(Custom(lambda self, z, x: 2 * z), 2)
    assert torch.equal(
        bare.generate(bare.theta.expand(3, 0), Latent(Z), None).values, 2 * Z.expand(3, -1, -1)
    )


def test_a_horizon_keeps_the_context_fixed():
    model = GenerativeModel(Custom(lambda self, z, x: x + z / 10), 1, kind="returns")
    draws = model.sample([0.01], Z, horizon=2)
    np.testing.assert_allclose(draws[0], (1.01 + Z / 10).prod(1) - 1)
    assert (
        model.sample([-3.0], Z, horizon=2, compound=True).eq(-1).all().all()
    )  # two total losses make no gain


def test_a_path_feeds_rows_back_through_the_context_function():
    model = GenerativeModel(Custom(lambda self, z, x: 2 * x + 0 * z), 1, ["a"], lambda table: table.iloc[-1])
    history = pd.DataFrame({"a": [5.0, 1.0]}, pd.period_range("2020-01", periods=2, freq="M"))
    path = model.simulate(history, 3)
    assert path["a"].tolist() == [2, 4, 8] and str(path.index[-1]) == "2020-05"


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda self, z, x: self.head(z).log(), "NaN or infinity"),
        (lambda self, z, x: self.head(z)[:, 0], r"returned shape \(1000,\)"),
        (lambda self, z, x: self.head(z).T, r"returned shape \(3, 1000\)"),
        (lambda self, z, x: (self.head(z), z), "returned tuple"),
        (lambda self, z, x: self.head(z)[:, :2], "returned 2 outcomes, but outcomes= has 3"),
        (lambda self, z, x: self.head(z[:, :1]), r"failed on z of shape \(1000, 2\)"),
        (lambda self, z, x: self.head(z) + x.sum(), "x=None"),
        (lambda self, z, x: nn.functional.dropout(self.head(z)), "random numbers of its own"),
    ],
)
def test_a_faulty_module_is_named(forward, message):
    model, state = (
        GenerativeModel(Custom(forward, head=nn.Linear(2, 3)), 2, list("abc")),
        torch.get_rng_state(),
    )
    with pytest.raises(InputError, match=message):
        model.sample()
    assert torch.equal(state, torch.get_rng_state())


def test_bad_declarations_are_named():
    module = Custom(lambda self, z, x: z)
    for call, message in [
        (lambda: GenerativeModel(lambda z, x: z, 2), "torch module"),
        (lambda: GenerativeModel(module, 0), "latent_dim"),
        (lambda: GenerativeModel(module, 2, ["a", "a"]), "duplicates"),
        (lambda: GenerativeModel(module, 2, 2), "list of labels"),
        (lambda: GenerativeModel(module, 2, context=X), "must be a function"),
        (lambda: GenerativeModel(module, 2, context=len).sample(), "needs a history"),
        (lambda: GenerativeModel(module, 2).sample([np.nan]), "NaN"),
        (lambda: GenerativeModel(module, 2).sample(covariates={"a": 1}), "no covariates"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
