"""The prior probability of an event, from a run that was tilted towards it."""

import math

import numpy as np

from sroml.probing.diagnostics import effective_size
from sroml.probing.run import Chains, by_population
from sroml.probing.target import Target

_LEANING = 8  # the bridge trusts the proposals this much more, since the chains helped to fit them


def event_probability(run: Chains, target: Target) -> tuple[float, float]:
    """The event's prior mass and its standard error.

    It is Z·E[exp(G/τ)], both taken inside the event. The normaliser Z comes from bridge sampling
    between the chains and the global proposals, whose terms are bounded however badly the proposal fits.
    """
    from scipy.special import expit, logsumexp

    positions, values = by_population(run.positions), by_population(run.values)
    shown = ~target.misses(values).any(-1)
    if not shown.any() or not len(run.log_weights):
        return math.nan, math.nan
    proposed = np.stack([run.moves.log_proposal(part, target) for part in positions])
    sampled = target.log_density(positions, values, run.betas) - proposed
    balance = np.log((run.ess if run.ess > 0 else 1) / run.tried / _LEANING)
    log_z = logsumexp(run.log_weights) - np.log(run.tried)
    for _ in range(30):
        over, under = expit(run.log_weights - log_z + balance), expit(log_z - balance - sampled)
        log_z += np.log(over.sum() / run.tried / under[shown].mean()) - balance
    energy = np.where(shown, target.penalties(values) @ run.betas, -np.inf)
    undone = np.exp(energy - energy.max())
    reference = target.transform.reference
    mass = float(np.exp(log_z + energy.max() + np.log(undone[shown].mean()) - reference.log_mass))
    influence = undone / undone.mean() - shown * under / (shown * under).mean()
    chain_error = influence.std() / np.sqrt(effective_size(influence)) if np.ptp(influence) else 0
    # A term is at most 1. Large ones are rare and often go unseen, so the variance allows for one more.
    proposal_error = np.sqrt(max((over @ over + 1) / over.sum() ** 2 - 1 / run.tried, 0))
    # Accepted proposals are in the chains too, so the two errors are added as if fully correlated.
    return min(mass, 1.0), mass * float(np.hypot(chain_error + proposal_error, reference.mass_error))
