"""The allocation layer against cvxpy on random problems, degenerate and ill-conditioned ones included.

    python -m benchmarks.allocation_accuracy [--problems 10000] [--quick]

A miss is an infeasible answer, a loss above cvxpy's, or an answer that changes with the warm start.
"""

import argparse
import warnings
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pandas as pd

import sroml as sr
from benchmarks.harness import show
from sroml.decisions.allocation import AllocationLayer, FactorCovariance

RISKS = ("factors", "sample", "singular", "duplicates", "ill-conditioned", "scaled", "riskless")
SETS = ("simplex", "caps", "groups", "turnover", "long-short", "cash", "neutral", "everything")
FORECASTS = ("plain", "negative", "ties", "equal", "zero", "large")


@dataclass
class Problem:
    risk: str
    limits: str
    root: np.ndarray  # the covariance is rootᵀ·root
    covariance: object
    omega: object
    omega_root: np.ndarray
    aversion: float
    kappa: float
    rate: float
    feasible_set: object
    holdings: np.ndarray
    forecasts: np.ndarray  # the last row is the one compared

    def layer(self):
        loss = sr.MeanVariance(self.aversion, self.kappa, self.omega) + sr.TransactionCost(self.rate)
        return AllocationLayer(loss, self.feasible_set, self.covariance, self.holdings)

    def loss(self, weights):
        risk = self.aversion / 2 * cp.sum_squares(self.root @ weights) if self.aversion else 0
        doubt = self.kappa * cp.norm(self.omega_root @ weights) if self.kappa else 0
        costs = self.rate * cp.norm1(weights - self.holdings) if self.rate else 0
        return risk + doubt + costs - self.forecasts[-1] @ weights


def random_risk(kind, count, rng):
    """A root of the covariance, and the covariance as the layer is given it."""
    dates = {"factors": rng.integers(1, 12), "singular": max(1, count // 3)}.get(kind, 2 * count + 2)
    root = (rng.normal(size=(dates, count)) + rng.normal(size=(dates, 1))) * 0.05 / dates**0.5
    if kind == "factors":
        diagonal = rng.uniform(1e-4, 3e-3, count)
        return np.vstack([root, np.diag(diagonal**0.5)]), FactorCovariance(diagonal, root)
    if kind == "duplicates":
        root = root[:, rng.integers(0, max(1, count // 2), count)]
    if kind == "ill-conditioned":
        spectrum = np.logspace(0, -rng.choice([6, 9, 12]) / 2, count)
        root = 0.1 * spectrum[:, None] * np.linalg.qr(rng.normal(size=(count, count))).Q
    if kind == "scaled":
        root = root * 10 ** rng.uniform(-5, 1, count)
    if kind == "riskless":
        root = root * (rng.random(count) < 0.7)
    return root, root.T @ root


def random_set(kind, count, holdings, rng):
    """Sets that hold equal weights or the holdings, often with no slack at all."""
    members = pd.Series(rng.integers(0, 4, count)).astype(str)
    share = members.value_counts(normalize=True)
    slack = rng.choice([0, 0.05, 0.2])
    groups = sr.GroupLimits(members, lower=share - slack, upper=share + rng.choice([slack, 0.1]))
    turnover = sr.Turnover(rng.choice([0, 0.1, 0.5, 2]))
    reach = np.abs(holdings - 1 / count).sum() + rng.choice([0, 0.2])
    return {
        "simplex": sr.Simplex(),
        "caps": sr.Simplex(rng.choice([0, 0.5]) / count, 1 / rng.integers(1, count + 1)),
        "groups": sr.Simplex() & groups,
        "turnover": sr.Simplex() & turnover,
        "long-short": sr.Budget(1) & sr.Leverage(rng.choice([1, 1.6, 3])),
        "cash": sr.Box(0, 1) & sr.Budget(upper=1),
        "neutral": sr.Box(-0.5, 0.5) & sr.Budget(0) & sr.Leverage(2),
        "everything": sr.Box(-0.1, 2 / count) & sr.Budget(1) & sr.Leverage(1.3) & groups & sr.Turnover(reach),
    }[kind]


def random_problem(seed):
    rng = np.random.default_rng(seed)
    count = int(rng.choice([1, 2, 3, 5, 10, 20, 40, 80], p=[0.02, 0.05, 0.08, 0.15, 0.25, 0.25, 0.15, 0.05]))
    risk, limits, kind = (str(rng.choice(kinds)) for kinds in (RISKS, SETS, FORECASTS))
    root, covariance = random_risk(risk, count, rng)
    holdings = rng.random(count) * (rng.random(count) < 0.5) + 1e-3 * (np.arange(count) == 0)
    holdings /= holdings.sum()
    omega = str(rng.choice(["diag", "identity", "matrix"], p=[0.6, 0.2, 0.2]))
    omega_root = np.eye(count) if omega == "identity" else np.diag(np.linalg.norm(root, axis=0))
    if omega == "matrix":
        omega_root = root if rng.random() < 0.5 else random_risk("sample", count, rng)[0]
        omega = omega_root.T @ omega_root
    plain = 0.005 + 0.01 * rng.normal(size=(3, count))
    forecasts = {
        "plain": plain,
        "negative": -np.abs(plain),
        "ties": plain.round(2),
        "equal": plain[:, :1].repeat(count, 1),
        "zero": plain * [[1], [1], [0]],
        "large": plain * 100,
    }[kind]
    aversion, kappa = rng.choice([0, 0.1, 10, 10, 1000]), rng.choice([0, 0, 0.01, 0.25, 0.25, 1, 10])
    rate, feasible_set = rng.choice([0, 0, 0.002]), random_set(limits, count, holdings, rng)
    return Problem(
        risk,
        limits,
        root,
        covariance,
        omega,
        omega_root,
        aversion,
        kappa,
        rate,
        feasible_set,
        holdings,
        forecasts,
    )


def compare(problem):
    """How the layer's answer differs from cvxpy's, and from its own without a warm start."""
    layer = problem.layer()
    ours, cold = layer(problem.forecasts)[-1], problem.layer()(problem.forecasts[-1])
    region = problem.feasible_set.region(layer.labels, problem.holdings)
    weights = cp.Variable(len(ours))
    loss, limits = problem.loss(weights), region.constraints(weights)
    scale = np.abs(problem.forecasts[-1]).max() + problem.aversion * np.square(problem.root).sum(0).mean()
    scale = scale + problem.kappa * np.abs(problem.omega_root).max() + problem.rate or 1.0
    oracle = cp.Problem(cp.Minimize(loss / scale), limits)
    for tolerance in (1e-13, 1e-10, 1e-8):
        try:
            with warnings.catch_warnings(action="ignore"):
                oracle.solve(cp.CLARABEL, tol_gap_abs=tolerance, tol_gap_rel=tolerance, tol_feas=tolerance)
        except cp.SolverError:
            continue
        if oracle.status == cp.OPTIMAL:
            break
    theirs, their_loss = weights.value, loss.value
    their_breach = max(np.max(limit.violation()) for limit in limits)
    weights.value = ours
    excess = (loss.value - their_loss) / scale
    breach = max(np.max(limit.violation()) for limit in limits)
    in_bounds = ((region.lower <= ours) & (ours <= region.upper)).all()
    drift = np.abs(ours - cold).max()
    # cvxpy's point can gain a little by breaking a limit.
    worse = excess > 1e-10 + 100 * their_breach
    return {
        "risk": problem.risk,
        "limits": problem.limits,
        "miss": bool(worse or breach > 1e-9 or not in_bounds or drift > 1e-8),
        "fallback": layer._solver.fallbacks > 0,
        "unique": layer._solver.warm,
        "distance": np.abs(ours - theirs).max(),
        "excess": excess,
        "breach": breach,
        "drift": drift,
    }


def summary(results):
    unique = results[results.unique]
    return pd.Series(
        {
            "problems": len(results),
            "misses": results.miss.sum(),
            "fallbacks": results.fallback.sum(),
            "unique optimum": len(unique),
            "of which within 1e-6": (unique.distance <= 1e-6).sum(),
            "further, with a loss below cvxpy's": ((unique.distance > 1e-6) & (unique.excess <= 0)).sum(),
            "worst excess loss": results.excess.max(),
            "worst breach": results.breach.max(),
            "worst warm-start drift": results.drift.max(),
        }
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=10_000)
    parser.add_argument("--quick", action="store_const", const=100, dest="problems")
    results = pd.DataFrame(compare(random_problem(seed)) for seed in range(parser.parse_args().problems))
    show("By covariance", results.groupby("risk").apply(summary).T.assign(all=summary(results)))
    if results.miss.any():
        show("Misses, by seed", results[results.miss])
        raise SystemExit(1)


if __name__ == "__main__":
    main()
