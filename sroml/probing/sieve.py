"""A cheap imitation of G that discards hopeless global proposals before they are evaluated."""

import numpy as np

from sroml.core.declaration import Declaration
from sroml.core.threads import quiet_blas
from sroml.probing.crowd import Crowd
from sroml.probing.target import Target

_LANDMARKS = 160
_CAUTION = 1.5  # the imitation's errors are taken to be this many times their held-out size
_WORTHWHILE = 1.6  # the least factor by which it must raise the effective draws of an evaluation
_NEAR = 2.0  # nats. Further from its event than this, a crowd would be turned away as well.
_UNSEEN = 0.25  # proposals let through whatever the imitation says, for each that it favours


class Sieve(Declaration):
    """Keeps a proposal with a chance that falls as its predicted G rises, down to `floor`.

    The chance is part of the proposal's density, so a poor imitation costs speed and never accuracy.
    """

    centre: np.ndarray
    landmarks: np.ndarray
    width: float
    coefficients: np.ndarray
    betas: np.ndarray
    floor: float = 0.0

    def _features(self, positions: np.ndarray) -> np.ndarray:
        points = (positions - self.centre) / self.width
        marks = (self.landmarks - self.centre) / self.width
        squares = np.einsum("nd,nd->n", points, points)[:, None]
        # Multiquadric kernels: they follow kinks, and grow linearly where the data end.
        kernels = np.sqrt(1 + squares + (marks**2).sum(1) - 2 * points @ marks.T)
        return np.hstack([np.ones_like(squares), squares, points, kernels])

    @quiet_blas
    def log_chance(self, positions: np.ndarray, target: Target) -> np.ndarray:
        energy = target.penalties(self._features(positions) @ self.coefficients) @ self.betas
        return np.log(self.floor + (1 - self.floor) * np.exp(-energy) + 1e-300)


@quiet_blas
def fit_sieve(crowd: Crowd, rng: np.random.Generator, *, on_trial: bool) -> Sieve | None:
    """Regress the events' quantities on the positions evaluated lately. None without enough of either.

    One that is `on_trial` must also pay on the positions held out.
    """
    target = crowd.target
    pressure = target.is_event * crowd.betas
    if not pressure.any() or np.median(target.penalties(crowd.values) @ pressure) > _NEAR:
        return None
    if sum(len(batch) for batch, _ in target.recent) < 8 * (_LANDMARKS + crowd.positions.shape[1]):
        return None
    positions, values = (np.concatenate(part) for part in zip(*target.recent, strict=True))
    order = rng.permutation(len(positions))
    held, used = np.split(order, [len(order) // 5])
    width = float(np.sqrt(crowd.positions.var(0).sum()))
    sieve = Sieve(crowd.positions.mean(0), positions[used[:_LANDMARKS]], width, np.empty(0), crowd.betas)
    features = sieve._features(positions)
    gram = features[used].T @ features[used]
    ridge = 1e-8 * len(used) * np.eye(len(gram))
    coefficients = np.linalg.solve(gram + ridge, features[used].T @ values[used])
    errors = np.quantile(np.abs(features[held] @ coefficients - values[held]), 0.68, axis=0)
    # An error of σ blurs exp(−β·gap²) into the same shape at a higher temperature.
    betas = pressure / (1 + 2 * pressure * (_CAUTION * errors) ** 2)
    sieve = sieve._with(coefficients=coefficients, betas=betas)
    sieve = sieve._with(floor=_UNSEEN * float(np.exp(sieve.log_chance(positions, target)).mean()) + 1e-3)
    # It saves evaluations, but each good proposal that it is wrong about then weighs more.
    chances = np.exp(sieve.log_chance(positions[held], target))
    energy = target.penalties(values[held]) @ pressure
    squares = np.exp(-2 * (energy - energy.min()))
    pays = squares.sum() > _WORTHWHILE * chances.mean() * (squares / chances).sum()
    return sieve if pays or not on_trial else None
