"""scikit-learn estimators, in skops' format."""

import importlib
import io
import re
import sys
import zipfile
from collections.abc import Iterable
from typing import Any

from sroml.core.errors import InputError, listing

# scikit-learn's modelling code loads without being handed over. These parts of it are not modelling code.
_OTHER_PARTS = {"datasets", "experimental", "externals", "utils"}
# What its estimators keep from elsewhere.
_HELPERS = (
    "sklearn._loss.",
    "sklearn.utils._bunch.",
    "sklearn.utils._metadata_requests.",
    "scipy.interpolate._bsplines.",
    "scipy.sparse._csc.",
    "scipy.sparse._csr.",
    "scipy.stats._continuous_distns.",
    "scipy.stats._discrete_distns.",
    "scipy.stats._distn_infrastructure.",
)
_NUMPY = {"numpy.dtype", "numpy.max", "numpy.mean", "numpy.median", "numpy.min"}


def is_estimator(value: Any) -> bool:
    return "sklearn.base" in sys.modules and isinstance(value, sys.modules["sklearn.base"].BaseEstimator)


def dump_estimator(estimator: Any, where: str) -> tuple[bytes, list[Any]]:
    """The content, and the user's code that it names."""
    import skops.io
    from skops.io.exceptions import UnsupportedTypeException

    subject, code = f"The {type(estimator).__name__} in {where}", []
    try:
        content = skops.io.dumps(estimator)
    except UnsupportedTypeException as error:
        raise InputError(f"{subject} cannot be saved as data. {error} Use another estimator.") from error
    for name in _foreign(skops.io.get_untrusted_types(data=content)):
        module, _, own_name = name.rpartition(".")
        if not hasattr(sys.modules.get(module), own_name):
            raise InputError(
                f"{subject} uses {name}, which cannot be found again by name. "
                "Define it with def or class at the top of a module."
            )
        code.append(getattr(sys.modules[module], own_name))
    return content, code


def load_estimator(content: bytes, code: Iterable[Any]) -> Any:
    import skops.io

    content = _with_full_module_names(content)
    handed = {f"{item.__module__}.{item.__name__}" for item in code if hasattr(item, "__name__")}
    names = skops.io.get_untrusted_types(data=content)
    if missing := [name for name in _foreign(names) if name not in handed]:
        raise InputError(f"An estimator in the file needs {listing(missing)}; hand exactly that to sr.load.")
    return skops.io.loads(content, trusted=names)


def _foreign(names: list[str]) -> list[str]:
    import sklearn

    trusted = (*_HELPERS, *(f"sklearn.{part}." for part in set(sklearn.__all__) - _OTHER_PARTS))
    return [
        name for name in names if name not in _NUMPY and not (name.startswith(trusted) and _is_home(name))
    ]


def _is_home(name: str) -> bool:
    """Whether the module defines the name, rather than importing it from anywhere at all."""
    module, _, own_name = name.rpartition(".")
    return getattr(getattr(importlib.import_module(module), own_name), "__module__", None) == module


def _with_full_module_names(content: bytes) -> bytes:
    """scikit-learn 1.7.0 calls the module of its compiled losses `_loss`, which cannot be imported."""
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(mended := io.BytesIO(), "w") as new:
        for name in old.namelist():
            member = old.read(name)
            if name == "schema.json":
                member = re.sub(rb'("__module__": ?)"_loss"', rb'\1"sklearn._loss._loss"', member)
            new.writestr(name, member)
    return mended.getvalue()
