import dataclasses
import datetime
import functools
import json
import os
import pickle
import threading
import zipfile

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.cluster import Birch, FeatureAgglomeration
from sklearn.datasets import fetch_openml
from sklearn.ensemble import RandomForestRegressor, StackingRegressor, VotingRegressor
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, SplineTransformer, StandardScaler
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

import sroml as sr
from tests.storage.make_fixtures import FIXTURES

DAYS = pd.date_range("2020-03-27", periods=3, name="day")
MIXED = pd.DataFrame(
    {
        "float": np.float32([1, np.nan, np.inf]),
        "flag": [True, False, True],
        "text": ["<b>é", None, "c"],
        "object": pd.array([(1, 2), None, "a"], dtype=object),
        "nullable": pd.array([1, None, 3], dtype="Int64"),
        "category": pd.Categorical(["b", None, "a"], ["b", "a"], ordered=True),
        "time": DAYS.insert(1, pd.NaT)[:3],
        "zoned": DAYS.tz_localize("Europe/London"),
        "month": DAYS.to_period("M"),
        "span": DAYS - DAYS[0],
    }
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.sroml"


def replace_member(path, name, content):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for member, data in (members | {name: content}).items():
            archive.writestr(member, data)


def rewrite(path, name, change):
    change(content := json.loads(zipfile.Path(path, name).read_text()))
    replace_member(path, name, json.dumps(content))


@pytest.mark.parametrize(
    "value",
    [
        {1: (None, True, -0.0), ("a", 2.5): [float("nan"), -float("inf"), 2**80], "record": {3}},
        [np.float32(0.1), np.int8(-3), np.bool_(True), np.str_("a"), np.datetime64("2020-01"), 1j, b"\0"],
        [DAYS[0], DAYS[0].tz_localize("Asia/Tokyo"), pd.Timestamp("2020-01-01 10:00+05:30"), pd.NaT, pd.NA],
        [
            pd.Period("2020Q1"),
            datetime.date(2020, 1, 2),
            datetime.datetime(2020, 1, 2, 3),
            pd.Timedelta(days=1),
        ],
        [np.eye(2).T, np.zeros((0, 3)), np.array(["a", "bc"]), np.arange(6, dtype=np.uint16)[::-2]],
        [torch.eye(2).T, torch.tensor(3), torch.float32, torch.Size([2]), range(3), slice(1, None)],
    ],
)
def test_plain_values_keep_their_types(value, path):
    assert repr(sr.load(sr.save(value, path))) == repr(value)


@pytest.mark.parametrize(
    "table",
    [
        MIXED,
        MIXED.iloc[:0],
        MIXED[[]],
        MIXED[["object"]],
        MIXED[["float", "flag", "float"]].set_index(DAYS),
        MIXED.set_index(["month", "text"]).T,
        MIXED.set_index(pd.date_range("2020", periods=3, freq="ME", tz="America/New_York")),
        *(MIXED.set_index(column) for column in MIXED),
    ],
)
def test_tables_come_back_exactly(table, path):
    loaded, columns = sr.load(sr.save([table, [column for _, column in table.items()]], path))
    pd.testing.assert_frame_equal(loaded, table, check_exact=True, check_index_type=True)
    for column, (_, expected) in zip(columns, table.items(), strict=True):
        pd.testing.assert_series_equal(column, expected, check_exact=True)


def test_what_was_shared_is_still_shared(path):
    first, second = sr.load(sr.save([limits := sr.Simplex(), limits & sr.Leverage(1)], path))
    assert first is second.parts[0]


@dataclasses.dataclass
class Sizes:
    hidden: int


class Net(nn.Module):
    def __init__(self, sizes):
        super().__init__()
        self.sizes, self.squash, self.memory = sizes, torch.tanh, nn.LSTM(2, sizes.hidden)
        self.attention = nn.TransformerEncoderLayer(sizes.hidden, 2, 4, activation="gelu")
        self.head = nn.Sequential(nn.BatchNorm1d(sizes.hidden), nn.Dropout(), nn.Linear(sizes.hidden, 3))
        self.register_buffer("offset", torch.arange(3.0))
        self.head[2].bias.requires_grad_(False)

    def forward(self, z, x):
        return self.squash(self.head(self.attention(self.memory(z)[0]))) + self.offset


def test_a_module_needs_only_its_classes(path):
    model = sr.GenerativeModel(Net(Sizes(4)), latent_dim=2)
    sr.save(model, path)
    with pytest.raises(sr.InputError, match=r"class Net \(in GenerativeModel.module\).*Sizes.*Net=\.\.\."):
        sr.load(path)
    random = torch.get_rng_state()
    for loaded in (
        sr.load(path, Sizes, Net),
        sr.load(path, [Net, Sizes]),
        sr.load(path, Sizes, Net=model.module),
    ):
        assert loaded.parameter_names == model.parameter_names
        np.testing.assert_array_equal(loaded.sample(None, 6), model.sample(None, 6))
    assert torch.equal(torch.get_rng_state(), random)


class Symmetric(nn.Module):
    def forward(self, weight):
        return weight + weight.T


def used(layer):
    layer(torch.zeros(2, 3))
    return layer


def square():
    return nn.Linear(3, 3)


LAYERS = {
    "lazy": lambda: nn.Sequential(nn.LazyLinear(3), nn.LazyBatchNorm1d()),
    "lazy, used": lambda: used(nn.LazyLinear(3)),
    "weight norm": lambda: parametrizations.weight_norm(square()),
    "spectral norm": lambda: parametrizations.spectral_norm(square()),
    "orthogonal": lambda: parametrizations.orthogonal(square()),
    "own": lambda: parametrize.register_parametrization(square(), "weight", Symmetric()),
    "two at once": lambda: parametrizations.weight_norm(parametrizations.spectral_norm(square()), "bias"),
    "recurrent": lambda: parametrizations.weight_norm(nn.GRU(3, 3), "weight_hh_l0"),
    "old weight norm": lambda: nn.utils.weight_norm(square()),
    "old spectral norm": lambda: nn.utils.spectral_norm(square()),
    "pruned": lambda: prune.l1_unstructured(prune.l1_unstructured(square(), "weight", 2), "weight", 2),
}


@pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")
@pytest.mark.parametrize("kind", LAYERS)
def test_layers_that_torch_rewires_go_on_training_alike(kind, path):
    def trained(layer):
        torch.manual_seed(0)
        inputs = torch.randn(4, 3)
        for _ in range(2):
            layer.zero_grad()
            layer(inputs)[0].sin().sum().backward()
            torch.optim.SGD(layer.parameters(), 0.1).step()
        return layer.eval()(inputs)[0], layer.state_dict()

    with torch.random.fork_rng():
        loaded = sr.load(sr.save(layer := LAYERS[kind](), path), Symmetric)
        torch.testing.assert_close(trained(loaded), trained(layer), rtol=0, atol=0)


@pytest.mark.parametrize(
    "value",
    [
        pd.interval_range(0, 2),
        np.zeros(2, [("a", "f8")]),
        np.zeros(2, np.longdouble),
        torch.eye(2).to_sparse(),
        torch.ones(2, dtype=torch.bfloat16),
        torch.ones(2, dtype=torch.complex128),
        pd.Series([1.0, 0.0], dtype="Sparse[float]"),
        pd.Series([[1], [2]]),
        Birch(),
    ],
)
def test_a_value_is_refused_when_saved_or_else_comes_back(value, path):
    try:
        sr.save(value, path)
    except sr.InputError:
        assert not path.exists()
    else:
        assert repr(sr.load(path)) == repr(value)


def test_lambdas_and_partials_are_handed_back_in_order_or_by_keyword(path):
    functions = [lambda w, y: y @ w, lambda w, y: -y @ w, functools.partial(torch.add, alpha=2)]
    sr.save([sr.Loss(function) for function in functions], path)
    with pytest.raises(sr.InputError, match=r"sr.load\(path, loss_f_2=..., partial=...\)"):
        sr.load(path, functions[0])
    by_keyword = sr.load(path, loss_f_2=functions[1], partial=functions[2], loss_f=functions[0])
    assert [loss.f for loss in by_keyword] == [loss.f for loss in sr.load(path, *functions)] == functions


def doubled(values):
    return 2 * values


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(StandardScaler(), FunctionTransformer(doubled), Ridge()),
        RandomForestRegressor(2, random_state=0),
        KNeighborsRegressor(2),
        VotingRegressor([("ridge", Ridge()), ("neighbours", KNeighborsRegressor(2))]),
        StackingRegressor([("ridge", Ridge())], cv=2),
        make_pipeline(SplineTransformer(), FeatureAgglomeration(), SelectKBest(f_regression, k=1), Ridge()),
        MLPRegressor(hidden_layer_sizes=(2,), max_iter=2, random_state=0),
    ],
)
def test_estimators_predict_the_same(estimator, path):
    features = np.random.default_rng(0).normal(size=(20, 2))
    sr.save(estimator.fit(features, features[:, 0]), path)
    np.testing.assert_array_equal(sr.load(path, doubled).predict(features), estimator.predict(features))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_trees_from_scikit_learn_1_7_0_predict_what_they_did_there(path):
    trees = (FIXTURES / "scikit-learn-1.7.0" / "trees.skops").read_bytes()
    replace_member(sr.save(Ridge(), path), "0.skops", trees)
    forecasts = sr.load(path).predict(np.random.default_rng(0).normal(size=(3, 2)))
    np.testing.assert_allclose(forecasts, [0.03182775, 0.20190984, -0.14405554], atol=1e-8)


def test_only_modelling_code_of_scikit_learn_loads_unasked(path):
    sr.save(FunctionTransformer(fetch_openml), path)
    with pytest.raises(sr.InputError, match=r"needs your own.*fetch_openml"):
        sr.load(path)


def test_an_estimator_cannot_name_code_that_was_not_handed_over(path):
    sr.save(FunctionTransformer(doubled), path)
    with pytest.raises(sr.InputError, match=r"needs your own.*doubled"):
        sr.load(path)
    rewrite(path, "manifest.json", lambda manifest: manifest["code"].clear())
    with pytest.raises(sr.InputError, match=r"needs '.*doubled'"):
        sr.load(path)


@pytest.mark.parametrize(
    "record",
    [{"kind": "torch", "name": "load"}, {"kind": "sroml", "name": "Path", "fields": {}}, {"kind": "pickle"}],
)
def test_a_file_reaches_only_listed_code(record, path):
    rewrite(sr.save(sr.Simplex(), path), "records.json", lambda records: records.insert(0, record))
    with pytest.raises(sr.InputError):
        sr.load(path)


def test_a_missing_field_takes_its_default_and_an_unknown_one_is_refused(path):
    sr.save(sr.MeanVariance(10, kappa=1), path)
    rewrite(path, "records.json", lambda records: records[0]["fields"].pop("omega"))
    assert sr.load(path) == sr.MeanVariance(10, kappa=1)
    rewrite(path, "records.json", lambda records: records[0]["fields"].update(skew=1))
    with pytest.raises(sr.InputError, match=r"'skew'.*newer"):
        sr.load(path)


def test_newer_truncated_damaged_and_foreign_files_are_refused(path):
    whole = sr.save(np.random.default_rng(0).normal(size=999), path).read_bytes()
    rewrite(path, "manifest.json", lambda manifest: manifest.update(format=3))
    with pytest.raises(sr.InputError, match="format 3, from a newer"):
        sr.load(path)
    flipped = whole[:4000] + bytes([whole[4000] ^ 1]) + whole[4001:]
    for content in (b"", whole[:30], whole[: len(whole) // 2], whole[:-1], flipped, pickle.dumps([1])):
        path.write_bytes(content)
        with pytest.raises(sr.InputError, match="truncated or damaged"):
            sr.load(path)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    sr.save(sr.CVaR(0.9), path)
    with pytest.raises(sr.InputError, match="lock, which cannot be saved"):
        sr.save([threading.Lock()], path)
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        sr.save(sr.CVaR(0.8), path)
    assert sr.load(path) == sr.CVaR(0.9) and list(path.parent.iterdir()) == [path]


def test_bad_paths_are_refused(path):
    for call in (lambda: sr.load(path), lambda: sr.save(1, path / "x"), lambda: sr.save(path, sr.Simplex())):
        with pytest.raises(sr.InputError, match=r"path|folder"):
            call()
