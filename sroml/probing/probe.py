"""A question about a decision rule, and the driver that answers it."""

import contextlib
import math
from typing import Any, NamedTuple

import numpy as np
import torch

from sroml.core.declaration import Declaration
from sroml.core.errors import ConvergenceWarning, InputError, check_count, check_kind, check_number, warn
from sroml.core.progress import progress_bar
from sroml.core.seeds import numpy_stream
from sroml.core.warm_starts import fresh_starts
from sroml.probing import gradients
from sroml.probing.behaviours import as_behaviour
from sroml.probing.crowd import POPULATIONS, Crowd
from sroml.probing.diagnostics import LEAST_ESS, Diagnostics
from sroml.probing.explanation import BUDGET, Explanation
from sroml.probing.moves import Moves
from sroml.probing.priors import MOST_NUMBERS, Prior
from sroml.probing.probability import event_probability
from sroml.probing.run import Run, Survey
from sroml.probing.samplers import MALA, Ensemble, Sampler
from sroml.probing.target import BudgetSpent, Target
from sroml.probing.tempering import Tempering

_LEAST_BUDGET = 500
_PARTICLES = 160  # in each population
_SIDE_ESS = 400
_LONG_CHAINS = 32  # in each population, where only long chains would show a walker that is stuck
_MOST_SURPRISES = 4
_SIDE_SHARE, _TEMPERING_SHARE, _TUNING_SHARE = 0.5, 0.75, 0.5  # of the evaluations left at the time


class Probe(Declaration):
    """Asks in which plausible states a behaviour shows: the law exp(−G/τ)·prior.

    Args:
        G: a behaviour such as `policy.entropy.high()`, or a torch function from (batch, k) to (batch,).
        prior: which states are plausible.
        tau: the temperature, in G's units. "auto" lowers it until nine states in ten show an event or,
            where G is no event, until the states are two nats from the prior.
    """

    G: Any
    prior: Prior
    tau: float | str = "auto"

    def _check(self) -> None:
        as_behaviour(self.G)
        check_kind(self.prior, "Probe's prior", Prior, "VARPrior().fit(table)")
        if not (isinstance(self.tau, str) and self.tau == "auto"):
            self._set(tau=check_number(self.tau, "Probe's tau, unless it is 'auto',", least=0, strict=True))
        if self.prior._law.dimension == 0:
            raise InputError("The prior leaves no variable free, so there is nothing to explain. Give fewer.")

    @fresh_starts()
    def explain(
        self,
        *,
        sampler: Sampler | None = None,
        ess: int = 400,
        seed: int = 0,
        budget: int = BUDGET,
        progress: bool = True,
    ) -> Explanation:
        """Sample until the gates pass, or warn if the budget ends first.

        Args:
            sampler: by default `MALA()` if all of G is differentiable, and otherwise `Ensemble()`.
            ess: the effective sample size to reach at the worst variable and for G (100 at the least).
            budget: the most states at which G may be evaluated, warm-up included.
        """
        ess, budget = self._checked(ess, budget)
        if sampler is not None:
            check_kind(sampler, "sampler", Sampler, "MALA() or Ensemble()")
            sampler.count(self.prior._law.dimension)
        rng = numpy_stream(seed, "warm-up")
        with progress_bar("Explaining", show=progress, unit=" states") as bar:
            target = Target(as_behaviour(self.G).terms, self.prior._law, budget, bar)
            start, at_anchor = _from_prior(target, rng), self._at_anchor(target)
            sampler = _choose(sampler, start)
            betas = None if isinstance(self.tau, str) else np.full(len(target.terms), 1 / self.tau)
            side = None
            if target.is_event.all() if betas is not None else sampler.bare:
                # A verdict, a probability and an automatic τ all need the automatic temperature.
                with target.limited(_SIDE_SHARE):
                    side = _sample(
                        start, sampler._with(bare=False, walkers=None, step=None), None, _SIDE_ESS, seed, rng
                    )
                betas = side.run.betas if betas is None else betas
            main = _sample(start, sampler, betas, ess, seed, rng)
        assert target.best is not None
        survey = Survey(
            terms=target.terms,
            prior_positions=start.positions,
            prior_values=start.values,
            anchor_values=at_anchor,
            best=target.best,
            finished=main.finished and (side is None or side.finished or self.tau != "auto"),
            unreachable=(side or main).unreachable,
            side_run=None if side is None else side.run,
        )
        return _answer(self, main.run, survey, target, ess, seed)

    @fresh_starts()
    def _extend(self, earlier: Explanation, ess: int, budget: int, progress: bool) -> Explanation:
        ess, budget = self._checked(ess, budget)
        survey, spent = earlier.survey, earlier.diagnostics.evaluations
        if not survey.finished:  # those chains are not on the target, so there is nothing to continue
            sampler = earlier.run.moves.sampler
            return self.explain(sampler=sampler, ess=ess, seed=earlier.seed, budget=budget, progress=progress)
        with progress_bar("Explaining", show=progress, unit=" states") as bar:
            target = Target(survey.terms, self.prior._law, spent + budget, bar)
            target.calibrate(survey.prior_positions, survey.prior_values)
            target.evaluations, target.best = spent, survey.best
            run = earlier.run.continued(target, ess, earlier.seed)
        if survey.unreachable and target.best.gap == 0:
            survey = survey._with(unreachable=False, finished=False)
        return _answer(self, run, survey._with(best=target.best), target, ess, earlier.seed)

    def _checked(self, ess: int, budget: int) -> tuple[int, int]:
        most = MOST_NUMBERS // (len(self.prior.variables) * 10)
        ess = max(check_count(ess, "ess", most=most), LEAST_ESS)
        return ess, check_count(budget, "budget", least=_LEAST_BUDGET)

    def _at_anchor(self, target: Target) -> np.ndarray | None:
        table, anchor = self.prior._outline.table, self.prior._anchor
        if table.anchor.isna().all() or not anchor.between(table.lower, table.upper).all():
            return None
        with torch.no_grad():
            values = torch.cat(target.quantities(torch.tensor(anchor.to_numpy()[None]))).detach().numpy()
        if (position := target.law.position(anchor.to_numpy())) is not None:
            target.keep_best(position[None], values[None])
        return values


class _Sampled(NamedTuple):
    run: Run
    finished: bool
    unreachable: bool


def _from_prior(target: Target, rng: np.random.Generator) -> Crowd:
    """The particles of warm-up: more for more variables, and fewer for a small budget."""
    size = min(max(_PARTICLES, 8 * target.law.dimension), max(target.budget // (20 * POPULATIONS), 8))
    positions = target.law.draw(POPULATIONS * (size + size % 2), rng)
    values = target.evaluate(positions)
    target.calibrate(positions, values)
    return Crowd(target, positions, values, np.zeros(len(target.terms)))


def _choose(asked: Sampler | None, start: Crowd) -> Sampler:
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


def _sample(
    start: Crowd, sampler: Sampler, betas: np.ndarray | None, ess: int, seed: int, rng: np.random.Generator
) -> _Sampled:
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
    return _Sampled(run, finished and not refuted, tempering.unreachable and not refuted)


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


def _settled(tempering: Tempering, betas: np.ndarray | None, rng: np.random.Generator) -> Run:
    """As many walkers as the sampler asks for, with their moves tuned."""
    crowd, moves, target = tempering.crowd, tempering.moves, tempering.target
    sampler, size = moves.sampler, len(crowd) // POPULATIONS
    walkers = sampler.count(target.law.dimension) or (size if tempering.balanced else _LONG_CHAINS)
    if sampler.bare and walkers > size:
        positions = target.law.draw(min(POPULATIONS * walkers, target.left // 8 * 8), rng)
        crowd = Crowd(target, positions, target.evaluate(positions), crowd.betas)
        size = len(positions) // POPULATIONS
    walkers = sampler.walkers or min(walkers, size)
    crowd = crowd.rows(np.arange(POPULATIONS * walkers) * size // walkers, betas)
    with contextlib.suppress(BudgetSpent), target.limited(_TUNING_SHARE):
        for moves in moves.settling(crowd, rng):  # noqa: B007, B020 (the last that the budget allows)
            pass
    return Run.starting(crowd, moves)


def _answer(probe: Probe, run: Run, survey: Survey, target: Target, ess: int, seed: int) -> Explanation:
    acceptance = float(run.acceptances.mean()) if len(run.acceptances) else math.nan
    diagnostics = Diagnostics(
        run.rhat, run.ess, acceptance, target.evaluations, survey.finished and run.passes(ess)
    )
    probability = error = None
    if target.is_event.all():
        probability, error = (
            (0.0, 0.0) if survey.unreachable else event_probability(survey.side_run or run, target)
        )
    if not diagnostics.passed:
        fault = (
            f"R-hat is {run.rhat:.3f} (at most 1.05 passes), with {run.ess:.0f} of {ess:,} effective draws"
        )
        warn(
            f"The probe of {as_behaviour(probe.G)} did not pass its gates "
            f"in {target.evaluations:,} evaluations: "
            f"{fault if survey.finished else 'warm-up did not reach its temperature'}. "
            "Give it a larger budget, as in explanation.extend(budget=...), or ask for a looser behaviour.",
            ConvergenceWarning,
        )
    return Explanation(probe, diagnostics, probability, error, ess, seed, run, survey)
