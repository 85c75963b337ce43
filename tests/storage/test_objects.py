import json
import zipfile

import numpy as np
import pytest

import sroml as sr
from sroml.core.declaration import Declaration
from sroml.storage.classes import CLASSES
from sroml.sweeps.fingerprint import fingerprint
from tests.storage.make_fixtures import FIXTURES, KINDS, OWN_CODE, SOLVED_AFRESH, result

# The models are tiny and barely trained, and say so.
pytestmark = pytest.mark.filterwarnings("ignore::sroml.core.errors.SromlWarning")

RECORDED = {
    f"{results.parent.name}/{kind}": expected
    for results in sorted(FIXTURES.glob("*/results.json"))
    for kind, expected in json.loads(results.read_text()).items()
}
EXPLANATIONS = [name for name in RECORDED if name.endswith(("explanation", "ensemble", "surrogate"))]


def opened(name):
    return sr.load(FIXTURES / f"{name}.sroml", *OWN_CODE)


def classes_in(path):
    with zipfile.ZipFile(path) as archive:
        return {x["name"] for x in json.loads(archive.read("records.json")) if x["kind"] == "sroml"}


def is_public(name):
    return name.partition(".")[0] in sr.__all__


@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_object_gives_the_same_results(kind, tmp_path):
    path = sr.save(original := KINDS[kind][0](), tmp_path / "saved")
    assert all(name in CLASSES and is_public(name) for name in classes_in(path))
    loaded = sr.load(path, *OWN_CODE)
    assert type(loaded) is type(original) and repr(loaded) == repr(original)
    np.testing.assert_array_equal(result(kind, loaded), result(kind, original))


@pytest.mark.parametrize("name", RECORDED)
def test_old_files_give_their_results_and_can_be_saved_again(name, tmp_path):
    kind = name.partition("/")[2]
    again = sr.load(sr.save(opened(name), tmp_path / "saved"), *OWN_CODE)
    tolerance = 1e-2 if kind in SOLVED_AFRESH else 1e-7
    np.testing.assert_allclose(result(kind, again), RECORDED[name], rtol=1e-5, atol=tolerance)


@pytest.mark.parametrize("name", EXPLANATIONS)
def test_old_explanations_extend(name):
    earlier = opened(name)
    later = earlier.extend(progress=False)
    assert later.diagnostics.passed and later.diagnostics.ess >= int(2 * earlier.diagnostics.ess)
    assert later.temperatures.equals(earlier.temperatures) and later.verdict == earlier.verdict
    error = earlier.states.std() / earlier.diagnostics.ess**0.5
    assert ((later.states.mean() - earlier.states.mean()).abs() < 4 * error).all()


@pytest.mark.parametrize("kind", ["own_code", "solution", "network", "trees", "var_prior"])
def test_using_an_object_does_not_change_its_key_in_a_sweep(kind):
    before = fingerprint(original := KINDS[kind][0]())
    result(kind, original)
    assert fingerprint(original) == before


def test_files_name_every_public_class_and_no_other():
    public = [getattr(sr, name) for name in sr.__all__]
    assert {x for x in public if isinstance(x, type) and issubclass(x, Declaration)} <= {*CLASSES.values()}
    assert [name for name in CLASSES if not is_public(name)] == []


def test_a_working_part_is_not_saved_under_its_own_name(tmp_path):
    with pytest.raises(sr.InputError, match="working parts"):
        sr.save(opened("format1/network").inputs, tmp_path / "saved")
