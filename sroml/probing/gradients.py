"""Whether a behaviour's gradient can guide a sampler."""

import numpy as np
import torch

from sroml.probing.crowd import Crowd
from sroml.probing.target import Target

SMOOTH = 0.05
"""The largest mismatch at which a function counts as differentiable."""
_PATHS = 3


def _declared(target: Target) -> bool | None:
    """What the policies and quantities say of themselves; None if a user's function is among them."""
    leaves = [leaf for term in target.terms for leaf in term.quantity._leaves()]
    claims = [leaf._differentiable() for leaf in leaves]
    claims += [policy.differentiable for leaf in leaves for policy in leaf._policies()]
    return False if False in claims else None if None in claims else True


def mismatch(prior: Crowd) -> float:
    """The share of each quantity's change between prior draws that autograd fails to predict, at worst.

    It is infinite where autograd fails or finds no slope at all.
    """
    target, positions, values = prior.target, prior.positions, prior.values
    if (declared := _declared(target)) is not None:
        return 0.0 if declared else np.inf
    points = int(np.clip(target.budget // (40 * _PATHS * len(target.terms)), 5, 65))
    worst = 0.0
    for place, order in enumerate(np.argsort(values, axis=0).T):
        # From its lowest draws to its highest, a quantity has the most change to account for.
        paths = np.linspace(positions[order[:_PATHS]], positions[order[-_PATHS:]], points, axis=1)
        along_paths = paths.reshape(-1, paths.shape[-1])
        try:
            with torch.inference_mode(False), torch.enable_grad():
                leaf = torch.from_numpy(target.transform.states(along_paths)).requires_grad_()
                along = target.quantities(leaf)[place]
                slope = torch.autograd.grad(along.sum(), leaf)[0].nan_to_num(0, 0, 0).numpy()
        except RuntimeError, TypeError, ValueError:  # the same function has just run without gradients
            return np.inf
        if not slope.any():
            return np.inf
        slope = target.transform.pull_back(slope, along_paths).reshape(paths.shape)
        predicted = ((slope[:, 1:] + slope[:, :-1]) / 2 * np.diff(paths, axis=1)).sum(-1)
        actual = np.diff(along.detach().numpy().reshape(_PATHS, points), axis=1)
        worst = max(worst, np.abs(actual - predicted).sum() / max(np.abs(actual).sum(), 1e-300))
    return worst
