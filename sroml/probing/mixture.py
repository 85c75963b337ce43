"""The Gaussian mixture that global proposals are drawn from."""

import itertools
from functools import cached_property

import numpy as np

from sroml.core.declaration import Declaration

_MOST_COMPONENTS = 16
_WORTHWHILE = 0.03  # nats of held-out log density that a round of splits must gain
_SNUGGEST = 0.6  # nats that splits within one mode may gain in all
_VALLEY = 0.2  # two components are apart if the density between them falls below this share of their peaks
_BRIDGE_SHARE, _WIDE_SHARE, _PRIOR_SHARE = 0.35, 0.1, 0.02
_PARTS = ("means", "axes", "spreads")


class Mixture(Declaration):
    """Components with weights (c,), means (c, d), principal axes (c, d, d) in columns and spreads (c, d)."""

    weights: np.ndarray
    means: np.ndarray
    axes: np.ndarray
    spreads: np.ndarray

    @classmethod
    def standard(cls, dimension: int) -> Mixture:
        return cls(np.ones(1), np.zeros((1, dimension)), np.eye(dimension)[None], np.ones((1, dimension)))

    @cached_property
    def _whiteners(self) -> np.ndarray:
        return self.axes / self.spreads[:, None, :]

    @cached_property
    def roots(self) -> np.ndarray:
        """Symmetric ones, so that draws do not hang on which axes rounding has chosen among equals."""
        return self.axes * self.spreads[:, None, :] @ self.axes.mT

    @cached_property
    def pooled_root(self) -> np.ndarray:
        """A root of the average covariance within a component: the shape of local moves."""
        stacked = (np.sqrt(self.weights)[:, None, None] * self.roots.mT).reshape(-1, self.means.shape[1])
        return np.linalg.qr(stacked).R.T

    def split_density(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log density (n,), less d/2·log 2π, and each component's share of it (c, n)."""
        scores = (points - self.means[:, None]) @ self._whiteners
        levels = np.log(self.weights) - np.log(self.spreads).sum(1)
        joint = levels[:, None] - np.einsum("cnd,cnd->cn", scores, scores) / 2
        top = joint.max(0)
        shares = np.exp(joint - top)
        total = shares.sum(0)
        return top + np.log(total), shares / total

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return self.split_density(points)[0]

    def noise(self, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A centred draw from each of these components."""
        noise = rng.standard_normal((len(components), self.means.shape[1]))
        for component in np.unique(components):
            chosen = components == component
            noise[chosen] = noise[chosen] @ self.roots[component].T
        return noise

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        components = np.searchsorted(self.weights.cumsum()[:-1], rng.random(count))
        return self.means[components] + self.noise(components, rng)

    def modes(self, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Each point's mode. Components share one if no valley parts their points."""
        components, modes = self.split_density(points)[1].argmax(0), np.arange(len(self.weights))
        for pair in map(list, itertools.combinations(np.unique(components), 2)):
            chosen = (components == pair[0]) | (components == pair[1])
            if modes[pair[0]] != modes[pair[1]] and self._touch(pair, points[chosen], weights[chosen]):
                modes[modes == modes[pair].max()] = modes[pair].min()
        return modes[components]

    def _touch(self, pair: list[int], points: np.ndarray, weights: np.ndarray) -> bool:
        """Judged along the line that tells the two components apart best."""
        roots, (first, second) = self.roots[pair], self.means[pair]
        line = np.linalg.lstsq((roots @ roots.mT).sum(0), second - first)[0]
        separation = (second - first) @ line
        if separation < 2:  # under two standard deviations apart, there is no room for a valley
            return True
        along = (points - first) @ line / separation
        density = np.histogram(along, np.linspace(-0.1, 1.1, 7), weights=weights)[0]
        return bool(density.min() >= _VALLEY * min(density[0], density[-1]))

    def part(self, chosen: np.ndarray) -> Mixture:
        return Mixture(self.weights[chosen], *(getattr(self, name)[chosen] for name in _PARTS))

    def joined(self, other: Mixture, share: float) -> Mixture:
        """This mixture with `share` of its weight given to another."""
        weights = np.concatenate([(1 - share) * self.weights, share * other.weights])
        means, axes, spreads = (np.concatenate([getattr(x, name) for x in (self, other)]) for name in _PARTS)
        return Mixture(weights, means, axes, spreads)

    @cached_property
    def defended(self) -> Mixture:
        """With a wider copy of each component, and last the prior, so that no state is out of reach."""
        prior = Mixture.standard(self.means.shape[1])
        widened = np.where(
            self.spreads < 1, np.minimum(np.sqrt(self.spreads), 3 * self.spreads), self.spreads
        )
        widened *= 1 + 1 / np.sqrt(2 * self.means.shape[1])
        # A small mode is offered more than its share, or walkers would be slow to find and to leave it.
        level = self.weights**0.6 / (self.weights**0.6).sum()
        wide = Mixture(level, self.means, self.axes, widened)
        return self._with(weights=level)._bridged().joined(wide, _WIDE_SHARE).joined(prior, _PRIOR_SHARE)

    def _bridged(self) -> Mixture:
        """With one Gaussian over all components, to cover their joints. It gets less, the more it wastes."""
        if len(self.weights) == 1:
            return self
        centre = self.weights @ self.means
        offsets = np.sqrt(self.weights)[:, None] * (self.means - centre)
        axes, spreads, _ = np.linalg.svd(np.hstack([self.pooled_root, offsets.T]), full_matrices=False)
        waste = np.log(spreads).sum() - self.weights @ (np.log(self.spreads).sum(1) - np.log(self.weights))
        share = np.clip(np.exp(-waste), 0.01, _BRIDGE_SHARE)
        return self.joined(Mixture(np.ones(1), centre[None], axes[None], spreads[None]), share)


def fit_mixture(points: np.ndarray, weights: np.ndarray) -> Mixture:
    """Fit weighted points (n, d) whose two halves are independent.

    Components are split for as long as a fit to the first half predicts the second half better. Within
    one mode that stops early: a snug chain of components has gaps at its joints, which walkers desert.
    """
    half = len(points) // 2
    train, test = _distinct(points[:half], weights[:half]), _distinct(points[half:], weights[half:])
    whole = _distinct(points, weights)
    best = _maximise(*train, np.ones((1, len(train[0]))))
    score, snugness = best.log_density(test[0]) @ test[1], 0.0
    while 2 * len(best.weights) <= _MOST_COMPONENTS:
        candidate = _improve(*train, _halved(best, *train), rounds=5)
        gain = candidate.log_density(test[0]) @ test[1] - score
        if gain < _WORTHWHILE or len(candidate.weights) <= len(best.weights):
            break
        snugness += gain
        if snugness > _SNUGGEST:
            if len(np.unique(candidate.modes(*whole))) <= len(np.unique(best.modes(*whole))):
                break
            snugness -= gain
        best, score = candidate, score + gain
    return _improve(*whole, best.split_density(whole[0])[1], rounds=min(len(best.weights), 3))


def _distinct(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Copies of a point merged, so that they do not pass for evidence."""
    _, first, group = np.unique(points.sum(1), return_index=True, return_inverse=True)
    return points[first], np.bincount(group, weights) / weights.sum()


def _improve(points: np.ndarray, weights: np.ndarray, shares: np.ndarray, rounds: int) -> Mixture:
    mixture = _maximise(points, weights, shares)
    for _ in range(rounds - 1):
        mixture = _maximise(points, weights, mixture.split_density(points)[1])
    return mixture


def _maximise(points: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> Mixture:
    masses = shares * weights
    masses = masses[masses.sum(1) > 1e-4]
    totals = masses.sum(1)
    masses /= totals[:, None]
    means = masses @ points
    centred = points - means[:, None]
    variances, axes = np.linalg.eigh((centred * masses[:, :, None]).mT @ centred)
    counts = 1 / (masses**2).sum(1, keepdims=True)
    return Mixture(totals / totals.sum(), means, axes, np.sqrt(_denoised(variances, counts)))


def _denoised(variances: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Principal variances (c, d) from so many points (c, 1), corrected for sampling noise.

    A behaviour bends few directions, and the rest share one variance. Those that differ by no more than
    chance (the Marchenko-Pastur band) are pooled. Chance has made the narrow ones too narrow.
    """
    ratio = variances.shape[1] / counts
    usual = np.median(variances, axis=1, keepdims=True) / (1 - np.minimum(ratio, 1) / 3)
    band = (variances >= usual * (1 - np.sqrt(ratio)) ** 2) & (variances <= usual * (1 + np.sqrt(ratio)) ** 2)
    pooled = (variances * band).sum(1, keepdims=True) / np.maximum(band.sum(1, keepdims=True), 1)
    narrow = np.minimum(variances / (1 - np.minimum(ratio + 2 / counts, 0.7)) ** 2, np.maximum(variances, 1))
    enough = counts > 1.5 * variances.shape[1] + 2
    return np.where(
        enough, np.where(band & (band.sum(1, keepdims=True) > 1), pooled, narrow).clip(1e-24), 1.0
    )


def _halved(mixture: Mixture, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each component's shares (2c, n), cut in two across the direction in which it looks most two-humped."""
    halves = []
    for place, shares in enumerate(mixture.split_density(points)[1]):
        masses = shares * weights / max(shares @ weights, 1e-300)
        centred = points - masses @ points
        scores = centred @ mixture._whiteners[place]
        heavy = masses * (scores**2).sum(1)
        telling = np.column_stack([np.linalg.eigh((scores.T * heavy) @ scores)[1], heavy @ scores])
        views = np.column_stack([centred, scores, scores @ telling])
        views /= np.sqrt(masses @ (views * views)) + 1e-300
        squares = views * views
        # Kurtosis less squared skewness is least, 1, for a law with just two values.
        side = views[:, np.argmin(masses @ (squares * squares) - (masses @ (squares * views)) ** 2)] > 0
        side ^= side[masses.argmax()]  # in an order that does not hang on an axis' sign
        halves += [shares * side, shares * ~side]
    return np.array(halves)
