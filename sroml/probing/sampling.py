"""The phases of sampling: draws from the prior, warm-up, and the run."""

import contextlib
from typing import NamedTuple

import numpy as np

from sroml.core.errors import InputError
from sroml.probing import gradients
from sroml.probing.crowd import POPULATIONS, Crowd
from sroml.probing.moves import Moves
from sroml.probing.run import Chains
from sroml.probing.samplers import MALA, Ensemble, Sampler
from sroml.probing.target import BudgetSpent, Target
from sroml.probing.tempering import Tempering

_PARTICLES = 160  # in each population
_LONG_CHAINS = 32  # in each population, where only long chains would show a walker that is stuck
_MOST_SURPRISES = 4
_TEMPERING_SHARE, _TUNING_SHARE = 0.75, 0.5  # of the evaluations left at the time


class Sampled(NamedTuple):
    run: Chains
    finished: bool
    unreachable: bool


def from_prior(target: Target, rng: np.random.Generator) -> Crowd:
    """The particles of warm-up: more for more variables, and fewer for a small budget."""
    size = min(max(_PARTICLES, 8 * target.transform.dimension), max(target.budget // (20 * POPULATIONS), 8))
    positions = target.transform.draw(POPULATIONS * (size + size % 2), rng)
    values = target.evaluate(positions)
    target.calibrate(positions, values)
    return Crowd(target, positions, values, np.zeros(len(target.terms)))


def choose_sampler(asked: Sampler | None, start: Crowd) -> Sampler:
    if asked is not None and not asked.needs_gradient:
        return asked
    mismatch = gradients.mismatch(start)
    if asked is None:
        return MALA() if mismatch <= gradients.SMOOTH else Ensemble()
    if mismatch == np.inf:
        raise InputError(
            f"{asked!r} needs G's gradient, but G has none. Leave sampler out, or pass Ensemble()."
        )
    return asked


def sample(
    start: Crowd, sampler: Sampler, betas: np.ndarray | None, ess: int, seed: int, rng: np.random.Generator
) -> Sampled:
    """Warm up and run. `betas` is None for an automatic temperature."""
    target = start.target
    tempering = Tempering(start, Moves.first(sampler, start.positions.shape[1]), rng)
    finished = _warm_up(tempering, betas)
    for retries in reversed(range(_MOST_SURPRISES + 1)):
        may_retry = finished and retries > 0 and target.left > 10 * len(start) + target.evaluations
        run = _settled(tempering, betas, rng).continued(target, ess, seed, until_surprised=may_retry)
        assert target.best is not None
        refuted = tempering.unreachable and target.best.gap == 0
        # After either of these the run so far becomes warm-up, since its states lack what it has just found.
        if refuted and retries:
            finished = _warm_up(tempering, betas)
        elif may_retry and run.surprised:
            with contextlib.suppress(BudgetSpent), target.limited(_TUNING_SHARE):
                tempering.learn_from(run.crowd(target))
        else:
            break
    return Sampled(run, finished and not refuted, tempering.unreachable and not refuted)


def _warm_up(tempering: Tempering, betas: np.ndarray | None) -> bool:
    """Whether it reached its temperature, or ruled the events out."""
    bare, finished = tempering.moves.sampler.bare, False
    with contextlib.suppress(BudgetSpent), tempering.target.limited(_TEMPERING_SHARE):
        if betas is not None and not bare:
            tempering.to_temperature(betas)
        finished = betas is not None or tempering.automatic()
        if not bare:
            tempering.polish()
    return finished


def _settled(tempering: Tempering, betas: np.ndarray | None, rng: np.random.Generator) -> Chains:
    """As many walkers as the sampler asks for, with their moves tuned."""
    crowd, moves, target = tempering.crowd, tempering.moves, tempering.target
    sampler, size = moves.sampler, len(crowd) // POPULATIONS
    walkers = sampler.count(target.transform.dimension) or (size if tempering.balanced else _LONG_CHAINS)
    if sampler.bare and walkers > size:
        positions = target.transform.draw(min(POPULATIONS * walkers, target.left // 8 * 8), rng)
        crowd = Crowd(target, positions, target.evaluate(positions), crowd.betas)
        size = len(positions) // POPULATIONS
    walkers = sampler.walkers or min(walkers, size)
    crowd = crowd.rows(np.arange(POPULATIONS * walkers) * size // walkers, betas)
    with contextlib.suppress(BudgetSpent), target.limited(_TUNING_SHARE):
        for moves in moves.settling(crowd, rng):  # noqa: B007, B020 (the last that the budget allows)
            pass
    return Chains.starting(crowd, moves)
