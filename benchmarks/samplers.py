"""The samplers against rejection sampling and emcee, on cheap nine-dimensional behaviours.

python -m benchmarks.samplers [--quick]
"""

import sys
import time

import emcee
import numpy as np
import pandas as pd
import torch
from arviz_stats.base import array_stats
from scipy import stats

import sroml as sr
from benchmarks.harness import show

DIMENSION, ESS, RARITY = 9, 400, 1e-4
PRIOR = sr.GaussianPrior(np.zeros(DIMENSION), np.eye(DIMENSION))
STATE = sr.Policy(lambda states: states)
SAMPLERS = {"MALA": sr.MALA(), "Ensemble": sr.Ensemble()}

# Each formula runs on tensors and on arrays, so that emcee pays nothing for torch.
RARE = {
    "half-space": (lambda x: x.sum(1) / DIMENSION**0.5, stats.norm.isf(RARITY)),
    "two tails": (lambda x: abs(x[:, 0]), stats.norm.isf(RARITY / 2)),
    "outside a ball": (lambda x: (x**2).sum(1), stats.chi2(DIMENSION).isf(RARITY)),
}
CHEAP = {
    "linear": (lambda x: -x.sum(1), 1.5),
    "narrow ridge": (lambda x: (x.sum(1) - 5) ** 2, 0.1),
    "banana": (lambda x: (x[:, 1] - x[:, 0] ** 2 / 2 - 1) ** 2, 0.2),
}


def against_rejection(seeds):
    """Rejection sampling needs 1 / probability evaluations for each independent state."""
    rows = {}
    for name, (function, bound) in RARE.items():
        for label, sampler in SAMPLERS.items():
            probe = sr.Probe(STATE.measure(function) >= bound, PRIOR)
            runs = [probe.explain(sampler=sampler, ess=ESS, seed=seed, progress=False) for seed in seeds]
            evaluations = np.mean([run.diagnostics.evaluations for run in runs])
            rows[name, label] = {
                "evaluations": evaluations,
                "rejection / ours": np.mean([ESS * run.share for run in runs]) / RARITY / evaluations,
                "probability / truth": np.mean([run.probability for run in runs]) / RARITY,
                "passed": all(run.diagnostics.passed for run in runs),
            }
    return pd.DataFrame.from_dict(rows, orient="index")


def our_rate(function, tau, sampler, seed):
    start = time.perf_counter()
    found = sr.Probe(function, PRIOR, tau).explain(sampler=sampler, ess=ESS, seed=seed, progress=False)
    return found.diagnostics.ess / (time.perf_counter() - start)


def emcee_rate(function, tau, walkers, move, steps):
    """Effective draws a second at the worst coordinate. Its burn-in and its diagnostics are not charged."""
    sampler = emcee.EnsembleSampler(
        walkers, DIMENSION, lambda x: -function(x) / tau - (x**2).sum(1) / 2, moves=move, vectorize=True
    )
    sampler.random_state = np.random.RandomState(0).get_state()
    state = sampler.run_mcmc(PRIOR.sample(walkers).to_numpy(), steps // 4, store=False)
    start = time.perf_counter()
    sampler.run_mcmc(state, steps)
    elapsed = time.perf_counter() - start
    return array_stats.ess(sampler.get_chain(), chain_axis=1, draw_axis=0).min() / elapsed


def against_emcee(seeds, steps):
    settings = {
        "emcee, 40 walkers": (40, emcee.moves.StretchMove()),
        "emcee, 256 walkers": (256, emcee.moves.StretchMove()),
        "emcee, 40, DE move": (40, emcee.moves.DEMove()),
        "emcee, 256, DE move": (256, emcee.moves.DEMove()),
    }
    rows = {}
    for name, (function, tau) in CHEAP.items():
        peers = {label: emcee_rate(function, tau, *setting, steps) for label, setting in settings.items()}
        ours = {
            label: np.median([our_rate(function, tau, sampler, seed) for seed in seeds])
            for label, sampler in SAMPLERS.items()
        }
        rows[name] = ours | peers
        rows[name]["Ensemble / stretch"] = ours["Ensemble"] / max(list(peers.values())[:2])
        rows[name]["Ensemble / best emcee"] = ours["Ensemble"] / max(peers.values())
    return pd.DataFrame(rows)


def main(quick):
    torch.set_num_threads(1)
    seeds = range(1 if quick else 5)
    show(f"{ESS} effective draws of a 1-in-10,000 event (target: 20)", against_rejection(seeds))
    show(
        "Effective draws a second, our warm-up included (target: 2)",
        against_emcee(seeds, 400 if quick else 4000),
    )


if __name__ == "__main__":
    main("--quick" in sys.argv)
