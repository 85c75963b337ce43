import importlib
import json
import pkgutil

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

import sroml as sr
from sroml.core.fingerprint import fingerprint
from sroml.storage.names import our_classes
from tests.storage import make_fixtures as made
from tests.storage.make_fixtures import FIXTURES, KINDS, OWN_CODE, result

# The models are tiny and barely trained, and say so.
pytestmark = pytest.mark.filterwarnings("ignore::sroml.core.errors.SromlWarning")


@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_object_gives_the_same_results(kind, tmp_path):
    original = KINDS[kind][0]()
    loaded = sr.load(sr.save(original, tmp_path / "saved"), *OWN_CODE)
    assert type(loaded) is type(original) and repr(loaded) == repr(original)
    np.testing.assert_array_equal(result(kind, loaded), result(kind, original))


def with_covariates():
    covariates = made.macro().shift(1).dropna()
    returns = made.returns().loc[covariates.index]
    model = sr.Gaussian().fit(returns, covariates)
    return made.ALLOCATION.under(model).at(returns, covariates)


def torch_pipeline():
    module = torch.nn.Sequential(torch.nn.Linear(50, 2), torch.nn.Tanh(), torch.nn.Linear(2, 1))
    return made.pipeline(module)


OTHERS = {
    "panel": (lambda: made.market().panel[:"1985"], lambda panel: panel.returns),
    "layer": (lambda: made.ALLOCATION.layer(made.returns().cov()), lambda layer: layer(made.returns())),
    "policy of a problem": (with_covariates, lambda policy: policy(made.macro().iloc[-2:])),
    "pipeline with an estimator": (lambda: made.pipeline(Ridge()), made.weights),
    "pipeline with a module": (torch_pipeline, made.weights),
    "pipeline's backtest": (
        lambda: made.network().backtest(made.market().panel["1988":]),
        lambda b: b.decisions,
    ),
    "certificate": (lambda: made.problem().solve(draws=64).certificate(), lambda found: found.bound),
}


@pytest.mark.parametrize("kind", OTHERS)
def test_other_objects_give_the_same_results(kind, tmp_path):
    make, outcome = OTHERS[kind]
    loaded = sr.load(sr.save(original := make(), tmp_path / "saved"))
    np.testing.assert_array_equal(outcome(loaded), outcome(original))


@pytest.mark.parametrize("kind", ["own_code", "solution", "network", "trees", "var_prior"])
def test_using_an_object_does_not_change_its_key_in_a_sweep(kind):
    before = fingerprint(original := KINDS[kind][0]())
    result(kind, original)
    assert fingerprint(original) == before


@pytest.mark.parametrize("kind", KINDS)
def test_files_in_format_1_still_give_their_results(kind):
    recorded = json.loads((FIXTURES / "format1" / "results.json").read_text())
    loaded = sr.load(FIXTURES / "format1" / f"{kind}.sroml", *OWN_CODE)
    solved = kind in ("problem", "own_code")  # these are solved afresh, to the solver's tolerance
    np.testing.assert_allclose(result(kind, loaded), recorded[kind], rtol=1e-5, atol=1e-2 if solved else 1e-7)


def test_no_two_classes_share_a_name():
    for module in pkgutil.walk_packages(sr.__path__, "sroml."):
        importlib.import_module(module.name)
    names = [kind.__name__ for kind in set(our_classes())]
    assert len(names) > 50 and [name for name in names if names.count(name) > 1] == []
