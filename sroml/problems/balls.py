"""Balls around a generator's parameters, and the ambiguity that they describe."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from sroml.core.declaration import Declaration
from sroml.core.errors import InputError, check_kind, check_number, listing
from sroml.core.labels import as_matrix, check_labels, check_unique
from sroml.generators.generator import Generator
from sroml.problems.geometry import Geometry
from sroml.problems.objective import Objective


class Ball(Declaration):
    """The shape of the parameters' error. A new ball subclasses this and writes `geometry`."""

    def geometry(self, radius: float, objective: Objective, reference: Callable[[], Objective]) -> Geometry:
        """How to move in this ball. `reference()` is the objective on a separate set of draws."""
        raise NotImplementedError


class L2Ball(Ball):
    """‖θ − θ̂‖₂ ≤ rho, the paper's choice."""

    def geometry(self, radius: float, objective: Objective, reference: Callable[[], Objective]) -> Geometry:
        return Geometry(2, radius)


class LpBall(Ball):
    """‖θ − θ̂‖ₚ ≤ rho, for 1 ≤ p ≤ `math.inf`. With p = 1 few parameters move; with infinity, all of them."""

    p: float

    def _check(self) -> None:
        if self.p != math.inf:
            check_number(self.p, "LpBall's p", least=1)

    def geometry(self, radius: float, objective: Objective, reference: Callable[[], Objective]) -> Geometry:
        return Geometry(self.p, radius)


class RelativeBall(Ball):
    """‖(θ − θ̂) / θ̂‖₂ ≤ rho: each parameter against its own size. One that is zero stays zero."""

    def geometry(self, radius: float, objective: Objective, reference: Callable[[], Objective]) -> Geometry:
        return Geometry(2, radius, objective.centre.abs())


class Ellipsoid(Ball):
    """(θ − θ̂)ᵀ·matrix⁻¹·(θ − θ̂) ≤ rho², where `matrix` is like the covariance of the parameters' error.

    It has a row for each number that may move. A DataFrame is matched to the outcomes by name.
    """

    matrix: Any

    def geometry(self, radius: float, objective: Objective, reference: Callable[[], Objective]) -> Geometry:
        size, labels = len(objective.centre), objective.model.labels
        if np.shape(self.matrix) != (size, size):
            raise InputError(
                f"Ellipsoid's matrix has shape {tuple(np.shape(self.matrix))}, but {size} numbers may move. "
                "Choose "
                f"them with Ambiguity(parameters=[...]), from {listing(objective.model.parameter_names)}."
            )
        if labels is None or len(labels) != size:
            labels = self.matrix.columns if isinstance(self.matrix, pd.DataFrame) else pd.RangeIndex(size)
        values, vectors = np.linalg.eigh(as_matrix(self.matrix, "Ellipsoid's matrix", labels))
        return Geometry(2, radius, objective.theta.new_tensor(vectors * np.sqrt(values.clip(0)) @ vectors.T))


class Ambiguity(Declaration):
    """All generators whose parameters lie within `rho` of the fitted ones, as `ball` measures it.

    `parameters` names those that may move, from the model's `parameter_names`. By default all do.
    """

    ball: Ball
    rho: float
    parameters: Any = None

    def _check(self) -> None:
        check_kind(self.ball, "Ambiguity's ball", Ball, "sr.L2Ball()")
        self._set(rho=check_number(self.rho, "Ambiguity's rho", least=0))
        if self.parameters is not None:
            self._set(
                parameters=(self.parameters,) if isinstance(self.parameters, str) else tuple(self.parameters)
            )
            check_unique(pd.Index(self.parameters), "Ambiguity's parameters")

    def movable(self, model: Generator) -> tuple[str, ...]:
        names = model.parameter_names if self.parameters is None else self.parameters
        check_labels(pd.Index(names), pd.Index(model.parameter_names), "Ambiguity's parameters", partial=True)
        if not names and self.rho > 0:
            raise InputError(f"{self!r} has no parameter to move in {model!r}. Name some, or set rho=0.")
        return names
