"""One contract for every feasible set."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import sroml as sr
from sroml.decisions.projection import project

LABELS, HELD = pd.Index(list("abcd")), np.array([0.4, 0.6, 0, 0])
SECTORS = {"d": "oil", "a": "tech", "b": "tech", "c": "oil"}
SETS = [
    (sr.Simplex(0.1, {"c": 0.2}), lambda w: [cp.sum(w) == 1, w >= 0.1, w[2] <= 0.2]),
    (sr.Box(-0.2, [1, 0.1, 0.3, np.inf]), lambda w: [w >= -0.2, w[:3] <= [1, 0.1, 0.3]]),
    (sr.Budget(2), lambda w: [cp.sum(w) == 2]),
    (sr.Budget(upper=0.1, lower=-0.1), lambda w: [cp.abs(cp.sum(w)) <= 0.1]),
    (sr.Leverage(0.8), lambda w: [cp.norm1(w) <= 0.8]),
    (sr.Turnover(0.3) & sr.Leverage(1), lambda w: [cp.norm1(w - HELD) <= 0.3, cp.norm1(w) <= 1]),
    (sr.GroupLimits(SECTORS, upper={"oil": 0.1}), lambda w: [w[2] + w[3] <= 0.1]),
    (sr.GroupLimits(["x", "y", "x", "y"], lower=0.3), lambda w: [w[:2] + w[2:] >= 0.3]),
    (
        sr.GroupLimits({"one": ["a", "b"], "two": ["b", "d"]}, upper=0),
        lambda w: [w[0] + w[1] <= 0, w[1] + w[3] <= 0],
    ),
    (sr.Constraints(lambda w: [cp.norm(w) <= 0.5]), lambda w: [cp.norm(w) <= 0.5]),
]


@pytest.mark.parametrize(("feasible_set", "limits"), SETS, ids=[repr(pair[0]) for pair in SETS])
def test_the_nearest_point_matches_cvxpy(feasible_set, limits):
    region = feasible_set.region(LABELS, {"b": 0.6, "a": 0.4})
    low, high = region.box
    for point in np.random.default_rng(0).normal(size=(4, 4)):
        w = cp.Variable(4)
        for constraints in (limits(w), region.constraints(w)):
            cp.Problem(cp.Minimize(cp.sum_squares(w - point)), constraints).solve(solver=cp.CLARABEL)
            nearest = project(region, point)
            np.testing.assert_allclose(nearest, w.value, atol=1e-4)
        assert (nearest >= low - 1e-9).all() and (nearest <= high + 1e-9).all()


@pytest.mark.parametrize(
    ("feasible_set", "named", "innocent"),
    [
        (sr.Simplex(lower=0.3), ["needs 1.2 in total", "0.25 or less"], "Leverage"),
        (sr.Simplex(upper=0.2), ["0.25 or more"], "Leverage"),
        (sr.Box(1, 0), ["for 'a'"], "Leverage"),
        (
            sr.Simplex() & sr.Leverage(2) & sr.GroupLimits(SECTORS, upper=0.4),
            ["Simplex", "GroupLimits"],
            "Leverage",
        ),
        (sr.Leverage(2) & sr.Box(0, 0.3) & sr.Turnover(0.1), ["Box", "Turnover", "holdings"], "Leverage"),
        (sr.Simplex(upper=0.3) & sr.Leverage(2) & sr.MaxHoldings(3), ["Simplex", "MaxHoldings"], "Leverage"),
        (
            sr.Budget(1) & sr.Box(0, 9) & sr.Constraints(lambda w: [cp.norm(w) <= 0.1]),
            ["Budget", "Constraints"],
            "Box",
        ),
        (sr.Budget(1) & sr.Budget(2), ["total=1", "total=2"], "Box"),
        (sr.Simplex(upper={"z": 0.1}), ["unknown labels 'z'"], "Box"),
        (sr.GroupLimits({"z": "tech"}, upper=1), ["unknown labels 'z'"], "Box"),
        (sr.GroupLimits(SECTORS, upper={"tek": 1}), ["'tek'"], "Box"),
        (sr.Constraints(lambda w: [cp.norm(w) >= 1]), ["not convex"], "Box"),
    ],
    ids=repr,
)
def test_an_error_names_the_limits_at_fault(feasible_set, named, innocent):
    with pytest.raises(sr.InputError) as error:
        feasible_set.region(LABELS, HELD)
    assert all(name in str(error.value) for name in named) and innocent not in str(error.value)


def test_turnover_needs_holdings():
    with pytest.raises(sr.InputError, match="pass holdings"):
        (sr.Simplex() & sr.Turnover(0.2)).region(LABELS)


def test_and_would_drop_a_set():
    with pytest.raises(sr.InputError, match="with &"):
        _ = sr.Simplex() and sr.Leverage(1)


def test_a_declaration_keeps_its_own_copy():
    caps = {"a": 0.5}
    feasible_set = sr.Simplex(upper=caps)
    caps["a"] = 0.1
    assert feasible_set == sr.Simplex(upper={"a": 0.5}) != sr.Simplex(upper=caps)
    with pytest.raises(AttributeError):
        feasible_set.lower = 1
