"""The one driver of every solve. Dates share each evaluation, and each stops by its own rule."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sroml.decisions.program import Program
from sroml.problems.algorithms import Algorithm
from sroml.problems.ascent import SAME_PEAK, Adversary, Party, Peaks
from sroml.problems.bundle import Bundle
from sroml.problems.objective import Objective
from sroml.problems.opening import Opening

GAP = 0.005  # converged: the worst loss found exceeds the bound by at most this share of the sharpness
AIM = 0.001  # the share that the decision steps aim for
NOMINAL_AIM, NOMINAL_GAP = 1e-8, 1e-5  # the same with no adversary, as shares of the loss's scale
KEPT = 5  # adversaries that follow the decision as it moves
STEPS, ROUNDS = 1500, 40


@dataclass
class Answer:
    """One date's result. Losses include trading costs."""

    decision: np.ndarray
    slope: np.ndarray  # of the worst loss at the decision
    nominal: float
    worst: float
    lower_bound: float
    converged: bool
    move: Tensor | None = None
    algorithm: str = "nominal"
    threshold: float = 0.0
    heuristic: bool = False


class Contest:
    """Decisions against adversaries. Rows count the dates in this contest."""

    def __init__(
        self,
        objective: Objective,
        adversary: Adversary | None,
        dates: Tensor,
        openings: list[Opening],
        algorithm: Algorithm,
        tick: Callable[[], Any],
    ) -> None:
        self.objective, self.adversary, self.dates = objective, adversary, dates
        self.algorithm, self.tick = algorithm, tick
        self.bundles = [Bundle(o.program, o.start, o.metric, objective.loss.is_convex) for o in openings]
        self.scales = np.array([opening.scale for opening in openings])
        self.sharpness, self.found = np.zeros(len(dates)), np.zeros(len(dates))
        size = 0 if adversary is None else len(objective.centre)
        self.points = objective.theta.new_zeros(len(dates), KEPT, size)  # the adversaries at each centre
        self.kept = torch.zeros(len(dates), KEPT, dtype=torch.bool, device=dates.device)

    def run(self) -> list[Answer]:
        rows = list(range(len(self.dates)))
        published = self.algorithm.decision_step is not None
        if published:
            self._run_published()
        self._open(rows)
        # Searches in a row that found nothing worse. Each sign of a rugged ball calls for more of them.
        quiet, signs = np.zeros((2, len(rows)), dtype=int)
        for turn in range(1, ROUNDS + 1):
            self._descend([row for row in rows if not quiet[row]], move=not published)
            if self.adversary is None:
                break
            self._search(rows, turn)
            quiet[rows] = [quiet[row] + 1 if self._is_closed(row) else 0 for row in rows]
            signs[rows] += [2 * (not quiet[row] or self._has_lower_peak(row)) for row in rows]
            rows = [
                row
                for row in rows
                if (quiet[row] < 2 + min(signs[row], 6) if quiet[row] else self._has_steps(row))
            ]
            if published or not self.algorithm.remembers or not rows:
                break
        return self._answers()

    def _open(self, rows: list[int]) -> None:
        if self.adversary is None:
            values, slopes = self.objective.at_nominal(self.dates, self._centres(rows))
            self._learn(rows, values[:, None], slopes[:, None])
            return
        points = self.points[:, 0]
        if not self.kept.any():
            points = self.adversary.linearised(self.dates, self._centres(rows))
        self.points[:, 0], self.kept[:, 0] = points, True
        self._search(rows, 0)
        for bundle, sharpness in zip(self.bundles, self.sharpness, strict=True):
            # The adversary adds a term like a norm of the decision, whose curvature is about this.
            units = bundle.program.units
            length = np.clip(np.linalg.norm(bundle.centre / units), 0.02, 1)
            bundle.opening_metric = bundle.metric = bundle.metric + np.diag(sharpness / (length * units) ** 2)

    def _descend(self, rows: list[int], move: bool) -> None:
        """Step each decision until its planes leave no room for a better one."""
        while rows:
            trials = {row: self._propose(row) for row in rows}
            rows = [row for row in rows if trials[row] is not None and move and self._has_steps(row)]
            if not rows:
                return
            decisions = self.objective.theta.new_tensor(np.array([trials[row] for row in rows]))
            points, values, slopes = self._answer(rows, decisions)
            planes = zip(rows, values.cpu().numpy(), slopes.cpu().numpy(), strict=True)
            moved = [
                at for at, (row, *plane) in enumerate(planes) if self.bundles[row].judge(trials[row], *plane)
            ]
            if moved and self.adversary is not None:
                self._keep(
                    [rows[at] for at in moved], Peaks(points[moved], values[moved], slopes[moved]), sort=False
                )
            puzzled = [at for at, row in enumerate(rows) if self.bundles[row].puzzled]
            if puzzled and self.adversary is not None:  # those generators may be worse at the centre too
                self._challenge(
                    [rows[at] for at in puzzled], points[puzzled], values[puzzled] > -torch.inf, 0, 1
                )
            self.tick()

    def _propose(self, row: int) -> Any:
        bundle = self.bundles[row]
        # A loss with very many kinks closes its last digits slowly, and they are worth less than the time.
        patience = 10 ** max(bundle.steps / (60 + 2 * len(bundle.centre)) - 1, 0)
        scale = self._scale(row)
        aim = min(NOMINAL_AIM * patience, NOMINAL_GAP / 2) * scale
        return bundle.propose(max(aim, min(AIM * patience, GAP / 2) * min(self.sharpness[row], scale * 10)))

    def _answer(self, rows: list[int], decisions: Tensor) -> Peaks:
        """The answers to trial decisions, (rows, adversaries, ...)."""
        if self.adversary is None:
            values, slopes = self.objective.at_nominal(self.dates[rows], decisions)
            return Peaks(values, values[:, None], slopes[:, None])
        # An answer need only be as exact as the gain that it is to confirm.
        gains = decisions.new_tensor([self.bundles[row].promise for row in rows])
        tolerances = (0.02 * gains).maximum(self._tolerances(rows))
        chosen = (
            self.kept[rows]
            if self.algorithm.remembers
            else self.kept[rows] & (self.kept[rows].cumsum(1) == 1)
        )
        return self._each(rows, decisions, self.points[rows], chosen, tolerances, self.algorithm.answer)

    def _search(self, rows: list[int], turn: int) -> None:
        """Look for worse generators at each centre, from those kept and from fresh starts."""
        assert self.adversary is not None
        centres, count = self._centres(rows), getattr(self.algorithm, "starts", 4)
        fresh = self.points[rows, :0]
        if turn > 0 and self.algorithm.remembers:
            fresh = self.adversary.restarts(self.dates[rows], centres, count, turn)
        elif turn > 0 or self.algorithm.remembers:
            fresh = self.adversary.random_starts(self.dates[rows], count, turn)
        if turn == 0:
            first = self.adversary.at(self.dates[rows], centres, self.points[rows, 0]).values
            self.sharpness[rows] = (first - self._nominal(rows)).abs().cpu().numpy()
        looseness = 0.25 if turn else 30  # the opening search may be rough
        self._challenge(rows, fresh, self.kept.new_ones(fresh.shape[:2]), 60, looseness)
        self.tick()

    def _challenge(
        self, rows: list[int], starts: Tensor, chosen: Tensor, steps: int, looseness: float
    ) -> None:
        """Climb at each centre from the generators kept and from the chosen starts, and keep the worst."""
        starts, chosen = torch.cat([self.points[rows], starts], 1), torch.cat([self.kept[rows], chosen], 1)
        climb, tolerances = partial(Adversary.climb, steps=steps), looseness * self._tolerances(rows)
        peaks = self._keep(
            rows, self._each(rows, self._centres(rows), starts, chosen, tolerances, climb), sort=True
        )
        self._learn(rows, peaks.values, peaks.slopes)

    def _each(
        self,
        rows: list[int],
        decisions: Tensor,
        starts: Tensor,
        chosen: Tensor,
        tolerances: Tensor,
        method: Callable[..., Peaks],
    ) -> Peaks:
        """Run a method from the chosen starts. The other places get the value −∞."""
        owner = chosen.nonzero()[:, 0]
        party = Party(self.dates[rows][owner], decisions[owner], starts[chosen], tolerances[owner], owner)
        values = starts.new_full(chosen.shape, -torch.inf)
        slopes = starts.new_zeros(*chosen.shape, decisions.shape[1])
        starts[chosen], values[chosen], slopes[chosen] = method(self.adversary, party)
        return Peaks(starts, values, slopes)

    def _keep(self, rows: list[int], peaks: Peaks, sort: bool) -> Peaks:
        """Keep the worst generators at each centre, and one only of those that climbed the same peak."""
        points, values, slopes = peaks
        products = points @ points.mT
        lengths = products.diagonal(dim1=1, dim2=2)
        near = lengths[:, None] + lengths[:, :, None] - 2 * products <= SAME_PEAK * lengths[:, None]
        rank = values.argsort(dim=1, descending=True, stable=True).argsort(1)
        values = values.masked_fill((near & (rank[:, None] < rank[:, :, None])).any(2), -torch.inf)
        if sort:
            order = values.argsort(dim=1, descending=True, stable=True)[:, :KEPT]
            owner = torch.arange(len(rows), device=order.device)[:, None]
            points, values, slopes = points[owner, order], values[owner, order], slopes[owner, order]
        self.points[rows], self.kept[rows] = points, values > -torch.inf
        worst = values.amax(1)
        self.found[rows] = worst.cpu().numpy()
        self.sharpness[rows] = (worst - self._nominal(rows)).relu().cpu().numpy()
        return Peaks(points, values, slopes)

    def _run_published(self) -> None:
        """Projected gradient steps of fixed size, as in the paper."""
        assert self.algorithm.steps is not None
        decisions, points = self._centres(list(range(len(self.dates)))), self.points[:, 0]
        programs = [bundle.program for bundle in self.bundles]
        projectors = [Program.without_costs(program.region) for program in programs]
        for _ in range(self.algorithm.steps):
            if self.adversary is None:
                slopes = self.objective.at_nominal(self.dates, decisions)[1]
            else:
                points = self.algorithm.published_answer(self.adversary, self.dates, decisions, points)
                slopes = self.adversary.at(self.dates, decisions, points).slopes
            for bundle, projector, slope in zip(self.bundles, projectors, slopes.cpu().numpy(), strict=True):
                slope = slope + bundle.program.rates * np.sign(bundle.centre - bundle.program.holdings)
                nearest = projector.nearest(bundle.centre - self.algorithm.decision_step * slope)
                bundle.centre = bundle.centre if nearest is None else nearest
            decisions = self._centres(list(range(len(self.dates))))
            self.tick()
        self.points[:, 0], self.kept[:, 0] = points, True

    def _answers(self) -> list[Answer]:
        rows = list(range(len(self.dates)))
        nominal = self._nominal(rows).tolist()
        moves = (
            None if self.adversary is None else self.adversary.geometry.moves(self.dates, self.points[:, 0])
        )
        answers = []
        for row, bundle in enumerate(self.bundles):
            hurt = moves is not None and self.found[row] > nominal[row]
            costs = bundle.program.costs(bundle.centre)
            worst = (self.found[row] if hurt else nominal[row]) + costs
            answers.append(
                Answer(
                    bundle.centre,
                    bundle.slope,
                    nominal[row] + costs,
                    float(worst),
                    float(min(bundle.lower_bound, worst)),
                    self._is_closed(row),
                    moves[row].clone() if moves is not None and hurt else None,
                    "nominal" if moves is None else self.algorithm.name,
                )
            )
        return answers

    def _is_closed(self, row: int) -> bool:
        bundle, allowed = self.bundles[row], max(GAP * self.sharpness[row], NOMINAL_GAP * self._scale(row))
        if bundle.total - bundle.lower_bound > allowed:
            bundle.propose(np.inf)  # measures the gap afresh
            return bool(bundle.gap <= allowed)
        return True

    def _scale(self, row: int) -> float:
        """How much the loss varies among good decisions, away from steep walls such as penalties."""
        bundle = self.bundles[row]
        return min(
            self.scales[row], max(100 * bundle.gentlest, 100 * abs(bundle.total), 1e-6 * self.scales[row])
        )

    def _has_lower_peak(self, row: int) -> bool:
        heights = self.bundles[row].held[:, 0]
        return bool(heights[heights > -np.inf].min() < self.found[row] - 0.05 * self.sharpness[row])

    def _has_steps(self, row: int) -> bool:
        return self.bundles[row].steps <= (self.algorithm.steps or STEPS)

    def _learn(self, rows: list[int], values: Tensor, slopes: Tensor) -> None:
        for row, *plane in zip(rows, values.cpu().numpy(), slopes.cpu().numpy(), strict=True):
            self.bundles[row].learn(*plane)

    def _centres(self, rows: list[int]) -> Tensor:
        return self.objective.theta.new_tensor(np.array([self.bundles[row].centre for row in rows]))

    def _nominal(self, rows: list[int]) -> Tensor:
        return self.objective.value(self._centres(rows), self.objective.nominal(self.dates[rows]))

    def _tolerances(self, rows: list[int]) -> Tensor:
        return self.objective.theta.new_tensor(AIM / 5 * self.sharpness[rows] + 1e-12 * self.scales[rows])
