"""The two samplers as the slides give them: preconditioned MALA, and emcee's stretch move."""

import emcee
import numpy as np
import torch

WALKERS, STEPS, DISCARDED = 40, 4000, 1000


class Density:
    """log of exp(−G/τ)·prior. It counts the states inside the box, since only those need evaluating.

    The rest are evaluated too and then rejected, as Moreau's warm start needs batches of one size.
    """

    def __init__(self, behaviour, prior, tau):
        self.behaviour, self.tau, self.needed, self.evaluated = behaviour, tau, 0, 0
        self.mean, self.lower, self.upper, self.covariance = (
            torch.tensor(part.to_numpy()) for part in (prior.mean, prior.lower, prior.upper, prior.covariance)
        )
        self.precision = torch.linalg.inv(self.covariance)

    def __call__(self, states):
        inside = ((states >= self.lower) & (states <= self.upper)).all(1)
        self.needed, self.evaluated = self.needed + int(inside.sum()), self.evaluated + len(states)
        gaps, energy = states - self.mean, self.behaviour(states.clamp(self.lower, self.upper)) / self.tau
        return torch.where(inside, -energy - ((gaps @ self.precision) * gaps).sum(1) / 2, -torch.inf)


def mala(density, start, steps, step, tuning=0):
    """Chains (chain, draw, variable) and the step size, tuned for the first `tuning` steps to accept 55%."""
    random, root = torch.Generator().manual_seed(0), torch.linalg.cholesky(density.covariance)

    def look(states):
        states = states.detach().requires_grad_()
        value = density(states)
        return value.detach(), torch.autograd.grad(value.sum(), states)[0].nan_to_num(0, 0, 0) @ root

    states, draws = torch.tensor(start), []
    value, slope = look(states)
    for count in range(steps):
        noise = torch.randn(states.shape, generator=random, dtype=torch.float64)
        forth = noise + step / 2 * slope
        proposal = states + step * forth @ root.T
        new_value, new_slope = look(proposal)
        back = forth + step / 2 * new_slope
        ratio = new_value - value + (noise.square().sum(1) - back.square().sum(1)) / 2
        accepted = torch.rand(len(states), generator=random).log() < ratio
        states[accepted], value[accepted], slope[accepted] = (
            x[accepted] for x in (proposal, new_value, new_slope)
        )
        if count < tuning:
            step *= np.exp((float(accepted.double().mean()) - 0.55) / (1 + count) ** 0.5)
        draws.append(states.numpy().copy())
    return np.stack(draws, 1), step


def stretch(density, start, steps):
    """Chains (walker, draw, variable), with emcee's default scale of 2."""
    sampler = emcee.EnsembleSampler(*start.shape, lambda x: density(torch.tensor(x)).numpy(), vectorize=True)
    sampler.run_mcmc(emcee.State(start, random_state=np.random.RandomState(0).get_state()), steps)
    return sampler.get_chain().swapaxes(0, 1)
