"""The separate modes among sampled positions."""

import numpy as np

from sroml.probing.mixture import fit_mixture

_LEAST_SHARE = 0.005


def find_modes(positions: np.ndarray) -> np.ndarray:
    """Each position's mode, numbered from the largest. The two halves of the rows must be independent."""
    some = positions[:: max(1, len(positions) // 4000)]
    mixture = fit_mixture(some, np.ones(len(some)))
    shares = mixture.split_density(positions)[1]
    groups = shares.argmax(0)
    # A few stray states, or copies of one, are no mode: they go to the next best component.
    distinct = np.unique(positions.sum(1), return_index=True)[1]
    counts = np.bincount(groups[distinct], minlength=len(shares))
    kept = (counts >= max(5, _LEAST_SHARE * len(distinct))) | (counts == counts.max())
    modes = mixture.part(kept).modes(positions, np.ones(len(positions)))
    return np.argsort(np.argsort(-np.bincount(modes), kind="stable"))[modes]
