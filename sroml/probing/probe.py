"""A question about a decision rule, and its answer."""

import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from sroml.core.declaration import Declaration
from sroml.core.errors import ConvergenceWarning, InputError, check_count, check_kind, check_number, warn
from sroml.core.progress import progress_bar
from sroml.core.seeds import numpy_stream
from sroml.core.warm_starts import fresh_starts
from sroml.probing import presentation
from sroml.probing.behaviours import as_behaviour
from sroml.probing.diagnostics import LEAST_ESS, Diagnostics
from sroml.probing.findings import Findings
from sroml.probing.priors import MOST_NUMBERS, Prior
from sroml.probing.probability import event_probability
from sroml.probing.run import Chains, Survey
from sroml.probing.samplers import Sampler
from sroml.probing.sampling import choose_sampler, from_prior, sample
from sroml.probing.target import Target

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BUDGET = 2_000_000
"""The default limit on evaluations of G."""
_LEAST_BUDGET = 500
_SIDE_ESS = 400
_SIDE_SHARE = 0.5  # of the evaluations left at the time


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
        if self.prior._transform.dimension == 0:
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
            sampler.count(self.prior._transform.dimension)
        rng = numpy_stream(seed, "warm-up")
        with progress_bar("Explaining", show=progress, unit=" states") as bar:
            target = Target(as_behaviour(self.G).terms, self.prior._transform, budget, bar)
            start, at_anchor = from_prior(target, rng), self._at_anchor(target)
            sampler = choose_sampler(sampler, start)
            betas = None if isinstance(self.tau, str) else np.full(len(target.terms), 1 / self.tau)
            side = None
            if target.is_event.all() if betas is not None else sampler.bare:
                # A verdict, a probability and an automatic τ all need the automatic temperature.
                with target.limited(_SIDE_SHARE):
                    side = sample(
                        start, sampler._with(bare=False, walkers=None, step=None), None, _SIDE_ESS, seed, rng
                    )
                betas = side.run.betas if betas is None else betas
            main = sample(start, sampler, betas, ess, seed, rng)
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
            target = Target(survey.terms, self.prior._transform, spent + budget, bar)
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
        if (position := target.transform.position(anchor.to_numpy())) is not None:
            target.keep_best(position[None], values[None])
        return values


class Explanation(Findings):
    """Plausible states that show a behaviour, with the evidence for them.

    Attributes:
        probe: the question.
        diagnostics: `rhat`, `ess`, `acceptance`, `evaluations` and `passed`.
        probability: the prior mass of the event; 0 if it is unreachable, and None if G is no event.
        probability_error: its standard error.
    """

    probe: Probe

    @property
    def _prior(self) -> Prior:
        return self.probe.prior

    def extend(self, *, ess: int | None = None, budget: int = BUDGET, progress: bool = True) -> Explanation:
        """Continue the same chains to a total `ess`, with up to `budget` more evaluations.

        By default `ess` is twice that reached, or what was first asked for if the gates did not pass.
        """
        if ess is None:
            ess = int(2 * self.diagnostics.ess) if self.diagnostics.passed else self.ess_asked
        return self.probe._extend(self, ess, budget, progress)

    def summary(self) -> str:
        """The answer in plain sentences."""
        return presentation.Sentences("\n".join([presentation.question(self), *presentation.answer(self)]))

    def plot(self, name: str | None = None, *, classifier: Any = None) -> Figure:
        """All panels, or one of "shift", "behaviour", "states", "regimes", "analogues" and "traces".

        A `classifier` adds the regimes, and a `RegimeClassifier` also puts the NFCI behind the analogues.
        """
        return presentation.plot(self, name, classifier)

    def report(self, path: str | os.PathLike[str], *, classifier: Any = None) -> Path:
        """Write one self-contained HTML page."""
        return presentation.report(self, path, classifier, automatic=self.probe.tau == "auto")

    def __repr__(self) -> str:
        return str(self.summary())


def _answer(probe: Probe, run: Chains, survey: Survey, target: Target, ess: int, seed: int) -> Explanation:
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
    return Explanation(diagnostics, probability, error, ess, seed, run, survey, probe)
