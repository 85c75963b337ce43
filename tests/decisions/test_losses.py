"""One contract for every loss."""

import numpy as np
import pandas as pd
import pytest
import torch

import sroml as sr
from sroml.decisions.outcomes import AffineOutcomes, Latent, Outcomes

OMEGA = np.array([[2.0, 1, 0], [1, 2, 0], [0, 0, 1]])
FORMULAS = [
    (sr.QuadraticUtility(4), lambda w, y, r: np.mean(2 * r**2 - r)),
    (sr.MeanVariance(4), lambda w, y, r: 2 * r.var() - r.mean()),
    (sr.MeanVariance(0, 2), lambda w, y, r: 2 * np.linalg.norm(w * y.std(0)) - r.mean()),
    (sr.MeanVariance(0, 2, "identity"), lambda w, y, r: 2 * np.linalg.norm(w) - r.mean()),
    (sr.MeanVariance(0, 2, OMEGA), lambda w, y, r: 2 * np.sqrt(w @ OMEGA @ w) - r.mean()),
    (sr.CVaR(0.87), lambda w, y, r: min(t + np.maximum(-r - t, 0).mean() / 0.13 for t in -r)),
    (sr.LogUtility(), lambda w, y, r: -np.log(1 + r).mean()),
    (sr.ExponentialUtility(3), lambda w, y, r: (np.exp(-3 * r).mean() - 1) / 3),
    (
        sr.Newsvendor([1, 2, 3], 0.5),
        lambda w, y, r: np.maximum([1, 2, 3] * (y - w), 0.5 * (w - y)).mean(0).sum(),
    ),
    (sr.Loss(lambda w, y: (y @ w) ** 4, convex=True), lambda w, y, r: np.mean(r**4)),
    (
        sr.LogUtility() / 2 + 3 * sr.QuadraticUtility(0),
        lambda w, y, r: -np.log(1 + r).mean() / 2 - 3 * r.mean(),
    ),
]
every_loss = pytest.mark.parametrize(("loss", "formula"), FORMULAS, ids=[repr(loss) for loss, _ in FORMULAS])


@pytest.fixture
def batch():
    stream = torch.Generator().manual_seed(0)
    w, offset, loading, z = (
        torch.randn(*shape, generator=stream).double() for shape in [(4, 3), (4, 3), (4, 3, 2), (50, 2)]
    )
    return 0.3 * w, AffineOutcomes(0.05 * offset, 0.1 * loading, Latent(z))


@every_loss
def test_the_formula_holds_in_every_form(batch, loss, formula):
    decisions, affine = batch
    expected = [formula(w, y, y @ w) for w, y in zip(decisions.numpy(), affine.values.numpy(), strict=True)]
    aligned = loss.aligned(pd.RangeIndex(3))
    np.testing.assert_allclose(aligned.value(decisions, affine), expected)
    np.testing.assert_allclose(aligned.value(decisions, Outcomes(affine.values)), expected)
    assert loss(decisions[0], affine.values[0]).item() == pytest.approx(expected[0])


@every_loss
def test_gradients_and_convexity(batch, loss, formula):
    decisions, affine = batch
    draws = affine.values[0]
    assert torch.autograd.gradcheck(loss, (decisions[0].requires_grad_(), draws.clone().requires_grad_()))
    assert (
        loss.is_convex
        and loss(decisions.mean(0), draws) <= sum(loss(w, draws) for w in decisions) / 4 + 1e-12
    )


@every_loss
def test_a_weight_counts_as_a_repeated_draw(batch, loss, formula):
    decisions, affine = batch
    repeats = torch.arange(50) % 4
    weighted = AffineOutcomes(
        affine.offset, affine.loading, Latent(affine.latent.values, repeats.double() / repeats.sum())
    )
    repeated = affine.values.repeat_interleave(repeats, 1).numpy()
    expected = [formula(w, y, y @ w) for w, y in zip(decisions.numpy(), repeated, strict=True)]
    for outcomes in weighted, Outcomes(weighted.values, weighted.weights):
        np.testing.assert_allclose(loss.aligned(pd.RangeIndex(3)).value(decisions, outcomes), expected)


def test_costs_are_matched_by_name():
    draws = pd.DataFrame(0.0, range(5), ["a", "b"])
    cost = sr.TransactionCost({"b": 0.02, "a": 0.01})(
        pd.Series({"b": 0.7, "a": 0.3}), draws, holdings={"a": 1}
    )
    assert cost.item() == pytest.approx(0.7 * 0.01 + 0.7 * 0.02)


def test_ruin_is_costly_but_finite():
    loss = sr.LogUtility()(torch.ones(1).double(), torch.tensor([[-1.5], [0.1]]).double())
    assert 100 < loss.item() < np.inf


def test_sums_know_whether_they_are_convex():
    assert sum([sr.CVaR(), sr.LogUtility()]).is_convex
    assert not (sr.CVaR() - sr.LogUtility()).is_convex and not (sr.CVaR() + (lambda w, y: y @ w)).is_convex
    assert repr(sr.CVaR(0.9) + 2 * sr.LogUtility()) == "CVaR(level=0.9) + 2 * LogUtility()"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sr.CVaR(95), "fraction"),
        (lambda: sr.QuadraticUtility(-1), "at least 0"),
        (lambda: sr.MeanVariance(1, omega="full"), "diag"),
        (lambda: sr.TransactionCost(-0.1), "rate"),
        (lambda: sr.Newsvendor(np.nan, 1), "underage"),
        (lambda: sr.Loss("cvar"), "torch function"),
        (lambda: sr.CVaR() * sr.CVaR(), "finite number"),
    ],
)
def test_bad_settings(make, message):
    with pytest.raises(sr.InputError, match=message):
        make()
