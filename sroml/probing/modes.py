"""The separate modes among sampled positions."""

import itertools

import numpy as np

from sroml.probing.mixture import fit_mixture

_VALLEY = 0.15  # two groups are separate if the density between them falls below this share of their peaks
_LEAST_SHARE = 0.005


def find_modes(positions: np.ndarray) -> np.ndarray:
    """Each position's mode, numbered from the largest. The two halves of the rows must be independent."""
    from scipy.sparse.csgraph import connected_components

    some = positions[:: max(1, len(positions) // 4000)]
    mixture = fit_mixture(some, np.ones(len(some)))
    shares = mixture.split_density(positions)[1]
    groups = shares.argmax(0)
    # A few stray states, or copies of one, are no mode: they go to the next best component.
    distinct = np.unique(positions.sum(1), return_index=True)[1]
    counts = np.bincount(groups[distinct], minlength=len(shares))
    kept = (counts >= max(5, _LEAST_SHARE * len(distinct))) | (counts == counts.max())
    groups = shares[kept].argmax(0)
    joined = np.zeros((kept.sum(), kept.sum()), dtype=bool)
    for one, other in itertools.combinations(range(len(joined)), 2):
        joined[one, other] = _touch(positions[groups == one], positions[groups == other])
    modes = connected_components(joined, directed=False)[1][groups]
    return np.argsort(np.argsort(-np.bincount(modes), kind="stable"))[modes]


def _touch(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether no valley parts two groups, seen along the line that tells them apart best."""
    scatter = sum(np.atleast_2d(np.cov(group.T)) for group in (one, other))
    line = np.linalg.lstsq(scatter, other.mean(0) - one.mean(0))[0]
    views = [one @ line, other @ line]
    between = np.linspace(views[0].mean(), views[1].mean(), 50)
    spreads = [max(view.std(), 1e-12) for view in views]
    density = sum(
        len(view) / spread * np.exp(-(((between - view.mean()) / spread) ** 2) / 2)
        for view, spread in zip(views, spreads, strict=True)
    )
    return bool(density.min() > _VALLEY * min(density[0], density[-1]))
