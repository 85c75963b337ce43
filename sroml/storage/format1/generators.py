"""What has changed in generators since format 1.

They had no kinds. Returns were told from other outcomes by their looks, and those that had never been
negative were cut off at zero. A model keeps that reading, its means and its "floor", so its draws stay.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from sroml.core.declaration import Declaration
from sroml.generators.fitted import FittedModel
from sroml.problems import DecisionProblem
from sroml.storage.layouts import fill, to_stored


def fitted(
    module: None, outcomes: Any, context: None, covariates: dict[str, Any] | None, **fields: Any
) -> dict[str, Any]:
    if covariates is not None:
        covariates = {name: x for name, x in covariates.items() if name not in ("weekly", "restless")}
    training, floor = fields["training"], fields["constants"].get("floor")
    if training is None:
        kinds = {}
    elif _looked_like_returns(training.to_numpy()):
        kinds = dict.fromkeys(training, "returns")
    else:
        floored = [False] * training.shape[1] if floor is None else (floor == 0).tolist()
        kinds = {label: "amounts" if cut else "values" for label, cut in zip(training, floored, strict=True)}
    return fields | {"covariates": covariates, "kinds": kinds}


def problem(**fields: Any) -> dict[str, Any]:
    """A built-in loss said for itself whether rows compound, however they looked."""
    model, terms = fields["model"], [term for _, term in fields["loss"].terms if term.paired]
    if not terms or model is None or model.training is None:
        return fields
    if any(term.portfolio for term in terms):
        kinds = dict.fromkeys(model.kinds, "returns")
    else:
        kinds = {label: "values" if kind == "returns" else kind for label, kind in model.kinds.items()}
    return fields | {"model": changed(model, kinds=kinds)}


def with_compounding(saved: DecisionProblem, context: Tensor | None) -> DecisionProblem:
    """A solution's problem over a horizon. Whether a module's rows compounded shows only in its draws."""
    model = saved.generator
    if model.training is not None or any(term.paired for _, term in saved.loss.terms):
        return saved
    latent, x = model.noise(64, independent=True), None if context is None else context[:1]
    rows = model.generate(model.theta[None], latent, x).values[0].numpy()
    return changed(saved, model=changed(model, kind="returns" if _looked_like_returns(rows) else "values"))


def changed[Saved: Declaration](saved: Saved, **fields: Any) -> Saved:
    return fill(object.__new__(type(saved)), to_stored(saved) | fields)


def _looked_like_returns(values: np.ndarray) -> bool:
    has_prices = len(values) >= 10 and np.abs(values).min(0).max() > 0.5
    small = np.median(np.abs(values)) <= 0.5 and not has_prices
    return bool(small and (values < 0).any() and (values % 1 > 0).any())


STEPS: dict[type, Callable[..., dict[str, Any]]] = {FittedModel: fitted, DecisionProblem: problem}
