"""The allocation layer against Moreau called directly, in factor form, warm-started and in its fastest form.

    python -m benchmarks.allocation [--quick]

Every call gets forecasts that neither side has seen. Times are for one row. Moreau always has the factor
form, and batches of at most 32, beyond which its time a row does not change.
"""

import argparse
import time
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

import sroml as sr
from benchmarks.harness import show
from benchmarks.moreau_direct import FORMS, MoreauLayer, fastest_form
from sroml.decisions.allocation import AllocationLayer, FactorCovariance

AVERSION, MONTHS = 10, 60


class Case(NamedTuple):
    kappa: float = 0.25
    spread: float = 0.006  # of the forecasts across assets
    jitter: float = 0.0003  # and from one row to the next
    limited: bool = False
    cold: bool = False
    batch: int = 32
    dense: bool = False


CASES = {
    "nearby": Case(),
    "nearby, dense matrix": Case(dense=True),
    "nearby, batch of 1,000": Case(batch=1000),
    "nearby, batch of 1": Case(batch=1),
    "nearby, more held": Case(spread=0.002, jitter=0.00015),
    "unrelated forecasts": Case(spread=0, jitter=0.006),
    "cold: a new layer a row": Case(cold=True, batch=1),
    "caps, groups, turnover": Case(limited=True),
    "all held": Case(kappa=10),
    "all held, dense matrix": Case(kappa=10, dense=True),
}


class Market:
    """A shrunk EWMA covariance of simulated one-factor returns, and a stream of forecasts."""

    def __init__(self, count, case):
        self.rng = rng = np.random.default_rng(count)
        common = 0.045 * rng.normal(size=(MONTHS, 1)) * rng.uniform(0.5, 1.5, count)
        returns = common + rng.normal(size=(MONTHS, count)) * rng.uniform(0.04, 0.12, count)
        decay = 0.94 ** np.arange(MONTHS)[:, None]
        root = (returns - returns.mean(0)) * np.sqrt(decay / decay.sum())
        self.covariance = FactorCovariance(0.1 * np.square(root).sum(0) + 1e-6, 0.9**0.5 * root)
        self.case, self.centre = case, 0.01 + case.spread * rng.normal(size=count)
        self.limits: Any = sr.Simplex()
        self.holdings = np.full(count, 1 / count)
        if case.limited:
            sectors = sr.GroupLimits([f"sector {asset % 10}" for asset in range(count)], upper=0.13)
            self.limits = sr.Simplex(upper=0.05) & sectors & sr.Turnover(0.5)
        self.region = self.limits.region(self.covariance.labels, self.holdings)

    def forecasts(self, batch):
        return torch.tensor(self.centre + self.case.jitter * self.rng.normal(size=(batch, len(self.centre))))

    def ours(self):
        covariance = self.covariance.to_numpy() if self.case.dense else self.covariance
        loss = sr.MeanVariance(AVERSION, self.case.kappa)
        return AllocationLayer(loss, self.limits, covariance, self.holdings)

    def theirs(self, form):
        return MoreauLayer(self.covariance, AVERSION, self.case.kappa, self.region, form, not self.case.cold)


def run(layer, forecasts, gradient):
    weights = layer(forecasts.requires_grad_(gradient))
    if gradient:
        weights.backward(forecasts.detach())


def seconds_a_row(layers, market, batch, gradient):
    """The median over one call of each layer."""
    times = []
    for layer in layers:
        forecasts, start = market.forecasts(batch), time.perf_counter()
        run(layer, forecasts, gradient)
        times.append(time.perf_counter() - start)
    return np.median(times) / batch


def time_moreau(market, quick):
    """Its times without and with the gradient, and how far its weights are from ours."""
    batch = min(market.case.batch, 2 if quick else 32)
    form = FORMS[0] if quick else fastest_form(market.theirs, lambda m: run(m, market.forecasts(2), True))
    layer, forecasts = market.theirs(form), market.forecasts(batch)
    difference = float((layer(forecasts) - market.ours()(forecasts)).abs().max())
    layers = [layer] * (5 if batch == 1 else 1)
    return [seconds_a_row(layers, market, batch, gradient) for gradient in (False, True)], difference


def time_ours(market, quick):
    batch, layer = market.case.batch, market.ours()
    run(layer, market.forecasts(batch), True)
    calls = 1 if quick else 5 if batch > 32 or market.case.dense else 20
    return [
        seconds_a_row(
            [market.ours() if market.case.cold else layer for _ in range(calls)], market, batch, both
        )
        for both in (False, True)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    quick = parser.parse_args().quick
    for count in (190,) if quick else (190, 500):
        rows, baselines = {}, {}
        for name, case in CASES.items():
            market, same = Market(count, case), case._replace(dense=False, batch=min(case.batch, 32))
            if same not in baselines:
                baselines[same] = time_moreau(market, quick)
            (theirs, difference), ours = baselines[same], time_ours(market, quick)
            rows[name] = {
                "held": int((market.ours()(market.forecasts(1)) > 0).sum()),
                "sroml µs": 1e6 * ours[0],
                "Moreau µs": 1e6 * theirs[0],
                "ratio": theirs[0] / ours[0],
                "with gradient: sroml µs": 1e6 * ours[1],
                "with gradient: Moreau µs": 1e6 * theirs[1],
                "with gradient: ratio": theirs[1] / ours[1],
                "weights differ by": difference,
            }
        show(f"{count} assets", pd.DataFrame(rows).T)


if __name__ == "__main__":
    main()
