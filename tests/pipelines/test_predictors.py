"""What every predictor must do, and the fast forms against the plain ones."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.ensemble import HistGradientBoostingRegressor, StackingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sroml as sr
from sroml.pipelines import frozen_trees, networks
from sroml.pipelines.examples import interact
from sroml.pipelines.frozen_network import FrozenNetwork
from sroml.pipelines.predictors import Predictor


def test_it_finds_the_planted_signal_out_of_sample(pipeline, market):
    forecasts = pipeline.forecast(market.panel["1997":])
    assert np.corrcoef(np.ravel(forecasts), np.ravel(market.expected["1997":]))[0, 1] > 0.6


def test_the_frozen_month_gives_the_plain_forecasts(pipeline, market):
    policy = pipeline.at(market.panel, "1998-05")
    expected = pipeline.forecast(market.panel["1998-05"]).iloc[0]
    np.testing.assert_allclose(policy.forecast(policy.state), expected, atol=1e-14)
    ranks, states = (
        torch.tensor(policy.ranks.to_numpy()),
        torch.tensor(np.random.default_rng(0).normal(size=(300, 9))),
    )
    plain = Predictor.forecaster(pipeline.model, ranks)
    np.testing.assert_allclose(pipeline.model.forecaster(ranks)(states), plain(states), atol=1e-14)


def test_a_fit_repeats_and_leaves_everything_as_it_was(pipeline, market):
    before, state, numpy_state = (
        pickle.dumps(pipeline.predictor),
        torch.get_rng_state(),
        np.random.get_state()[1],
    )
    with torch.no_grad():
        again = pipeline.fit(market.panel[:"1993"], validation=market.panel["1994":"1996"])
    again = pickle.loads(pickle.dumps(again))
    pd.testing.assert_frame_equal(
        again.forecast(market.panel["1998"]), pipeline.forecast(market.panel["1998"])
    )
    assert torch.equal(state, torch.get_rng_state()) and (numpy_state == np.random.get_state()[1]).all()
    assert pickle.dumps(pipeline.predictor) == before


def test_a_linear_regression_is_the_least_squares_fit_of_the_documented_features(market, problem):
    panel = market.panel[:"1989"]
    states = (panel.states - panel.states.mean()) / panel.states.std(ddof=0)
    blocks = [(panel.cross_section(month).to_numpy(), states.loc[month].to_numpy()) for month in panel.months]
    design = np.vstack(
        [np.hstack([np.ones((30, 1)), ranks, np.kron(ranks, state)]) for ranks, state in blocks]
    )
    target = np.ravel(panel.returns)
    solution = np.linalg.lstsq(design, target.clip(-0.99, np.quantile(target, 0.995)))[0]
    pipeline = sr.Pipeline(LinearRegression(), problem).fit(panel)
    np.testing.assert_allclose(pipeline.model.estimator.coef_, solution[1:], atol=1e-12)


@pytest.mark.parametrize("widths", [(5,), (6, 4), (7, 5, 4, 3)])
def test_the_frozen_network_has_the_values_and_gradients_of_autograd(widths, monkeypatch):
    monkeypatch.setattr("sroml.pipelines.frozen_network._CACHED_VALUES", 200)
    random = np.random.default_rng(0)

    def normal(*shape):
        return torch.tensor(random.normal(size=shape))

    weights = [normal(outputs, inputs) for inputs, outputs in zip((15, *widths), (*widths, 1), strict=True)]
    biases, ranks, states = (
        [normal(len(weight)) for weight in weights],
        normal(11, 3),
        normal(23, 4).requires_grad_(),
    )
    plain = networks._Folded(weights, biases)(interact(ranks, states[:, None]))[..., 0]
    fast = FrozenNetwork(ranks, weights, biases)(states)
    torch.testing.assert_close(fast, plain)
    for held in 1, normal(11) > 0, 0:
        pull = normal(23, 11) * held
        gradients = [torch.autograd.grad(values, states, pull, retain_graph=True) for values in (fast, plain)]
        torch.testing.assert_close(*gradients)


def test_batch_normalisation_folds_into_the_weights():
    random = torch.Generator().manual_seed(0)
    module, features = (
        networks._Normalised((6, 5, 4, 1), 0.5, random),
        2 + torch.randn(50, 6, generator=random),
    )
    with torch.no_grad():
        module(features)
        for parameter in module.parameters():
            parameter += torch.randn(parameter.shape, generator=random)
        torch.testing.assert_close(module.folded()(features.double()).float(), module.eval()(features))


@pytest.mark.parametrize("target", [lambda x: 0 * x[:, 0], lambda x: x[:, 0], lambda x: np.sin(3 * x).sum(1)])
def test_frozen_trees_cover_single_leaves_fixed_trees_and_deep_ones(target):
    random = np.random.default_rng(0)
    ranks, states = (
        torch.tensor(random.integers(-2, 3, (40, 2)) / 2),
        torch.tensor(random.normal(size=(30, 3))),
    )
    features = interact(ranks, states[:, None]).flatten(0, 1).numpy()
    estimator = HistGradientBoostingRegressor(max_iter=5, min_samples_leaf=2).fit(
        features, 1 + target(features)
    )
    frozen = frozen_trees.specialise(estimator, ranks)
    np.testing.assert_allclose(frozen(states).flatten(), estimator.predict(features), atol=1e-13)


def test_frozen_trees_that_disagree_with_predict_are_not_used(fitted, market, monkeypatch):
    pipeline = fitted("trees")
    monkeypatch.setattr(
        frozen_trees.FrozenTrees, "__call__", lambda self, states: torch.zeros(len(states), 30)
    )
    policy = pipeline.at(market.panel, "1998-05")
    with pytest.warns(sr.SromlWarning, match="slower predict"):
        forecasts = policy.forecast(policy.state)
    np.testing.assert_allclose(forecasts, pipeline.forecast(market.panel["1998-05"]).iloc[0])


@pytest.mark.parametrize("name", ["network", "trees"])
def test_defaults_do_not_depend_on_the_units_of_returns_or_states(name, fitted, market, panel_of):
    pipeline = fitted(name)
    panel = panel_of(market.firms.assign(ret_next=market.firms.ret_next / 64), market.macro * 1024)
    scaled = pipeline.fit(panel[:"1993"], validation=panel["1994":"1996"]).forecast(panel["1998"])
    np.testing.assert_allclose(64 * scaled, pipeline.forecast(market.panel["1998"]), atol=1e-6)


def test_the_network_keeps_its_best_epoch(fitted, market):
    pipeline = fitted("network")
    model, held = pipeline.model, market.panel["1994":"1996"]
    returns = held.returns.clip(upper=pipeline.inputs.ceiling).to_numpy()
    errors = pipeline.forecast(held) - model.level - (returns - returns.mean(1, keepdims=True))
    assert np.mean(np.ravel(errors) ** 2) == pytest.approx(
        min(model.history[model.least_epochs - 1 :]), rel=1e-5
    )
    assert len(model.history) < model.epochs


def test_an_estimator_is_judged_by_whether_it_predicts_once_fitted(market, problem):
    train, test = market.panel[:"1983"], market.panel["1984"]
    stack = sr.Pipeline(StackingRegressor([("linear", LinearRegression())], cv=2), problem).fit(train)
    alone = sr.Pipeline(LinearRegression(), problem).fit(train)
    assert abs(stack.forecast(test).stack().corr(alone.forecast(test).stack())) == pytest.approx(1)
    with pytest.raises(sr.InputError, match="makes no forecasts"):
        sr.Pipeline(make_pipeline(StandardScaler()), problem).fit(train)


@pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")
@pytest.mark.parametrize(
    "layer",
    [
        lambda: torch.nn.LazyLinear(1),
        lambda: torch.nn.utils.weight_norm(torch.nn.Linear(30, 1)),
        lambda: torch.nn.utils.spectral_norm(torch.nn.Linear(30, 1)),
        lambda: torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(30, 1)),
    ],
)
def test_lazy_and_normalised_layers_train_before_and_after_saving(layer, market, problem, tmp_path):
    train, test, path = market.panel[:"1983"], market.panel["1984"], tmp_path / "saved"
    declared = sr.Pipeline(sr.TorchPredictor(layer(), epochs=1), problem)
    later = sr.load(sr.save(sr.load(sr.save(declared, path)).fit(train), path))
    assert later.forecast(test).equals(declared.fit(train).forecast(test))


def test_a_module_of_the_wrong_shape_is_told_the_right_one(market, problem):
    for module in torch.nn.Linear(7, 1), torch.nn.Linear(30, 2):
        with pytest.raises(sr.InputError, match=r"\(rows, 30\) to \(rows,\)"):
            sr.Pipeline(module, problem).fit(market.panel)


def test_a_module_that_gives_nan_is_refused(market, problem):
    module = torch.nn.Sequential(torch.nn.Linear(30, 1), torch.nn.Threshold(0, np.nan))
    with pytest.raises(sr.InputError, match="validation loss is nan"):
        sr.Pipeline(module, problem).fit(market.panel)


@pytest.mark.parametrize(
    "declare",
    [
        lambda problem: sr.MLP(layers=()),
        lambda problem: sr.MLP(dropout=1),
        lambda problem: sr.BoostedTrees(depth=0),
        lambda problem: sr.EWMACovariance(decay=1.2),
        lambda problem: sr.PredictAndOptimize("profit"),
        lambda problem: sr.Pipeline(sr.MLP, problem),
        lambda problem: sr.Pipeline(np.mean, problem),
        lambda problem: sr.Pipeline(torch.nn.ReLU(), problem),
        lambda problem: sr.Pipeline(sr.MLP(), sr.DecisionProblem(sr.CVaR(), sr.Simplex())),
        lambda problem: sr.Pipeline(sr.BoostedTrees(), problem, training=sr.PredictAndOptimize()),
    ],
)
def test_declarations_that_make_no_sense_are_refused(declare, problem):
    with pytest.raises(sr.InputError):
        declare(problem)


@pytest.mark.parametrize(
    ("message", "before"),
    [
        ("depends on the other rows", lambda x: x - x.mean(0)),
        ("random in eval mode", torch.nn.functional.dropout),
        ("must run in float64", torch.Tensor.float),
    ],
)
def test_a_module_that_would_look_ahead_or_not_repeat_is_refused(market, problem, message, before):
    class Odd(torch.nn.Linear):
        def forward(self, features):
            return super().forward(before(features))

    with pytest.raises(sr.InputError, match=message):
        sr.Pipeline(Odd(30, 1), problem).fit(market.panel)


def test_a_variable_that_moved_only_by_rounding_is_ignored(market, problem, panel_of):
    still = np.where(market.macro.index.year < 1994, np.resize([0.3, 0.1 + 0.2], len(market.macro)), 0.31)
    panel = panel_of(market.firms, market.macro.assign(still=still))
    assert sr.Pipeline(LinearRegression(), problem).fit(panel[:"1993"]).forecast(panel).abs().max().max() < 1
