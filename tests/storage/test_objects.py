import importlib
import json
import pkgutil

import numpy as np
import pytest

import sroml as sr
from sroml.storage.names import our_classes
from tests.storage.make_fixtures import FIXTURES, KINDS, OWN_CODE, result

# The models are tiny and barely trained, and say so.
pytestmark = pytest.mark.filterwarnings("ignore::sroml.core.errors.SromlWarning")


@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_object_gives_the_same_results(kind, tmp_path):
    made = KINDS[kind][0]()
    loaded = sr.load(sr.save(made, tmp_path / "saved"), *OWN_CODE)
    assert type(loaded) is type(made) and repr(loaded) == repr(made)
    np.testing.assert_array_equal(result(kind, loaded), result(kind, made))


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
    assert len(names) == len(set(names)) > 50
