"""A solve's step against cvxpy, on random limits with kinks."""

import os

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import sroml as sr
from sroml.decisions.master import SLACK, MasterProblem
from sroml.decisions.projection import project
from sroml.decisions.region import Distance


def random_program(size, stream):
    scale = stream.choice([1, 1000])
    holdings = scale * stream.dirichlet(np.full(size, 0.3)).round(3)
    limits = sr.Box(scale * stream.choice([0, -0.2]), scale * max(0.5, 2 / size)) & sr.Budget(scale)
    extras = [
        sr.Leverage(scale * stream.choice([1, 1.6])),
        sr.Turnover(scale * stream.uniform(0.1, 1.5)),
        sr.GroupLimits(list(np.arange(size) % 3), upper=0.55 * scale),
    ]
    for extra in extras:
        limits = limits & extra if stream.random() < 0.6 else limits
    rates = stream.choice([0, 0.3]) * stream.choice([0, 0.5, 1], size) / scale
    return limits, holdings, rates, np.full(size, float(scale))


@pytest.mark.parametrize("seed", range(int(os.environ.get("SROML_SEEDS", "1")) * 8))
@pytest.mark.parametrize("size", [2, 7, 70])
def test_a_step_is_feasible_nearly_best_and_its_bound_holds(size, seed, monkeypatch):
    stream, labels = np.random.default_rng([size, seed]), pd.RangeIndex(size)
    limits, holdings, rates, units = random_program(size, stream)
    w = cp.Variable(size)
    plain = sr.decisions.feasible_sets._intersect(limits.members, labels, holdings)
    if cp.Problem(cp.Minimize(0), plain.constraints(w)).solve(cp.CLARABEL) == np.inf:
        with pytest.raises(sr.InputError, match="empty"):
            limits.region(labels, holdings)
        return
    monkeypatch.setattr(MasterProblem, "_conic_step", None)  # the fallback would hide a failure
    region = limits.region(labels, holdings)
    master, step = MasterProblem(region, units, (Distance(rates, holdings),)), None
    centre = project(region, holdings)
    root = stream.normal(size=(size, size)) / units
    metric = root @ root.T / size + np.diag(0.1 / units**2)
    slopes, offsets = (
        stream.normal(size=(60, size)) / units + stream.normal(size=size) / units,
        -stream.random(60),
    )
    offsets[0] = 0
    for cuts in (1, 20, 60):
        step = master.step(centre, metric, slopes[:cuts], offsets[:cuts], step)
        height = cp.max(offsets[:cuts] + slopes[:cuts] @ (w - centre))
        change = height + rates @ cp.abs(w - holdings) - master.cost(centre)
        whole = change + cp.quad_form(w - centre, metric) / 2
        best, least = (
            cp.Problem(cp.Minimize(x), region.constraints(w)).solve(cp.CLARABEL) for x in (whole, change)
        )
        w.value = step.point
        assert max(np.max(limit.violation()) for limit in region.constraints(w)) <= 1e-9 * units[0]
        assert whole.value <= (1 - 3 * SLACK) * best + 1e-6 and step.bound() <= least + 1e-6
