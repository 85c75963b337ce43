"""Generators: held-out energy scores on random stock pools, and the speed of fitting.

Pools of ten stocks, seeds 40 to 59; 1,000 training days and the 200 after them, all before 2024.
"""

import sys
import warnings

import numpy as np
import pandas as pd
import torch

import sroml as sr
from benchmarks.harness import data_file, seconds, show, timed
from tests.generators import transcription

TRAINING, HELD_OUT, TIMED_EPOCHS = 1000, 200, 10


def stock_pools(seeds):
    prices = sr.read_prices(data_file("stocks/us_large50_daily_adjclose.csv"))
    returns = sr.to_returns(prices).loc[:"2023"].tail(TRAINING + HELD_OUT)
    return [returns.iloc[:, np.random.default_rng(seed).choice(50, 10, replace=False)] for seed in seeds]


def plain_epoch_seconds(table):
    """Algorithm 3 in plain torch. Every epoch does the same work, so a few are timed."""
    series = torch.tensor(((table - table.mean()) / table.std()).to_numpy(), dtype=torch.float32)
    networks = transcription.Network(10, 10, noise=8), transcription.Network(10, 1)
    windows = len(series) - 10
    epochs = [(torch.randperm(windows), torch.randn(windows, 8)) for _ in range(TIMED_EPOCHS)]
    return seconds(lambda: transcription.train(*networks, series, epochs)) / TIMED_EPOCHS


def main(quick):
    warnings.simplefilter("ignore", sr.SromlWarning)  # failed screens are counted below
    seeds, gan = range(40, 42 if quick else 60), sr.LSTMGAN(epochs=20 if quick else 2000)
    pools = stock_pools(seeds)
    tables = [pool[:TRAINING] for pool in pools]
    others = [sr.FilteredBootstrap(), sr.EnergyLSTM(), sr.Gaussian()]
    for kind in [sr.LSTMGAN(epochs=1), *others]:  # compile and import
        kind.fit(tables[0])

    fits = {"LSTMGAN": timed(lambda: gan.fit_many(tables, seeds=seeds))}
    for kind in others:
        fits[type(kind).__name__] = timed(
            lambda kind=kind: list(map(kind.fit, tables, [None] * len(seeds), seeds, strict=True))
        )
    screens = pd.DataFrame(
        {
            name: [m.screen(pool) for m, pool in zip(models, pools, strict=True)]
            for name, (models, _) in fits.items()
        }
    )
    scores = screens.map(lambda screen: screen.energy_score)
    quality = {
        "energy score / LSTMGAN's": scores.div(scores["LSTMGAN"], axis=0).mean(),
        "pools better than LSTMGAN": scores.lt(scores["LSTMGAN"], axis=0).sum(),
        "training screens passed": {n: sum(m.screen().passed for m in ms) for n, (ms, _) in fits.items()},
        "held-out screens passed": screens.map(bool).sum(),
        "seconds a fit": {name: spent / len(seeds) for name, (_, spent) in fits.items()},
    }
    show(f"{len(seeds)} pools of 10 stocks", pd.DataFrame(quality))

    batch = fits["LSTMGAN"][1]
    times = pd.Series(
        {
            "fit_many": batch,
            "a loop over fit, from one fit": len(seeds) * seconds(lambda: gan.fit(tables[0]), repeats=1),
            f"a plain torch loop, from {TIMED_EPOCHS} epochs": (
                len(seeds) * gan.epochs * plain_epoch_seconds(tables[0])
            ),
        }
    )
    title = f"{len(seeds)} seeds of LSTMGAN, {gan.epochs} epochs, {torch.get_num_threads()} thread(s)"
    show(title, pd.DataFrame({"seconds": times, "times fit_many's": times / batch}))


if __name__ == "__main__":
    main(quick="--quick" in sys.argv)
