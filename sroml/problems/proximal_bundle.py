"""The proximal bundle method: the decision faces every generator that the oracle has met so far."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sroml.core.errors import check_count
from sroml.problems.algorithm import Algorithm, Game, Status
from sroml.problems.ascent import Maxima
from sroml.problems.bundle import Bundle, LocalBundle
from sroml.problems.cuts import Cuts
from sroml.problems.initialisation import Start
from sroml.problems.oracle import FOLLOWING, OPENING, SEARCHING, STARTS, distinct

GAP = 0.005  # converged: the worst loss found exceeds the bound by at most this share of the sharpness
AIM = 0.001  # the share that the decision's steps aim for
NOMINAL_GAP, NOMINAL_AIM = 1e-5, 1e-8  # the same with no sharpness, as shares of the loss's scale
RELAXING = 10.0  # the aim loosens this much for each further 60 + 2d steps, in d decisions
STEPS, SEARCHES = 1500, 40
CONFIRMING = 0.02  # at a trial it need only be exact to this share of the decrease that it is to confirm
RUGGED = 2  # a search that finds a worse generator asks for this many more
WALL = 100.0  # a scale this many times the loss and its gentlest slope was measured on a wall


@dataclass
class Progress:
    """One date's state."""

    bundle: Bundle
    scale: float
    sharpness: float
    trial: np.ndarray | None = None  # the decision to try next, if one may be better
    closed: bool = False  # whether the gap was small enough, when no trial was left
    searches: int = 0  # since the centre was last moved
    confirmations: int = 0  # searches in a row that left the gap closed
    extra: int = 0  # confirmations asked for beyond the usual ones

    @property
    def local_scale(self) -> float:
        """How much the loss varies among good decisions, away from steep walls such as penalties."""
        nearby = WALL * max(self.bundle.gentlest, abs(self.bundle.total))
        return min(self.scale, max(nearby, 1e-6 * self.scale))

    @property
    def tolerance(self) -> float:
        """A loss with very many kinks closes its last digits slowly, so the aim relaxes as steps add up."""
        relaxed = RELAXING ** min(max(self.bundle.steps / (60 + 2 * len(self.bundle.centre)) - 1, 0), 9)
        scale = self.local_scale
        nominal = min(NOMINAL_AIM * relaxed, NOMINAL_GAP / 2) * scale
        return max(nominal, min(AIM * relaxed, GAP / 2) * min(self.sharpness, 10 * scale))

    def is_closed(self) -> bool:
        bundle, allowed = self.bundle, max(GAP * self.sharpness, NOMINAL_GAP * self.local_scale)
        if bundle.total - bundle.lower_bound <= allowed:
            return True
        bundle.propose(np.inf)  # measures the gap afresh
        return bool(bundle.gap <= allowed)


@dataclass
class State:
    dates: list[Progress]
    known: Maxima  # at each centre
    turn: int = 0


class ProximalBundle(Algorithm):
    """The default algorithm: a variable-metric proximal bundle method, with rho choosing its adversary.

    `steps` limits the decision's steps. `starts` is the number of fresh starts in each search for a worse
    generator.
    """

    starts: int = STARTS

    def _check(self) -> None:
        super()._check()
        check_count(self.starts, "ProximalBundle's starts", most=1000)

    def init(self, game: Game) -> State:
        oracle, dates = game.oracle, game.dates
        centres = _stacked(game, [start.decision for start in game.starts])
        known = oracle.at(dates, centres, game.points)
        known = oracle.search(
            dates, centres, known, OPENING * oracle.sharpness(dates, centres, known).abs(), 0
        )
        kind = Bundle if oracle.adversary.objective.is_convex else LocalBundle
        sharpness = oracle.sharpness(dates, centres, known).relu().tolist()
        state = State([], known)
        for start, cuts, sharp in zip(game.starts, _cuts(centres, known), sharpness, strict=True):
            state.dates.append(
                Progress(kind(start.master, _first_metric(start, sharp), cuts), start.scale, sharp)
            )
            self._propose(state.dates[-1])
        return state

    def step(self, game: Game, state: State, rows: list[int]) -> State:
        # Dates wait for one another before a search, so that they share its evaluations.
        if moving := [row for row in rows if state.dates[row].trial is not None]:
            self._try(game, state, moving)
        else:
            self._search(game, state, rows)
        return state

    def terminate(self, game: Game, state: State, row: int) -> Status | None:
        date, oracle = state.dates[row], game.oracle
        if date.trial is not None or (oracle.confirmations and not date.searches):
            return None
        if date.closed and date.confirmations >= oracle.confirmations + date.extra * oracle.learns:
            return "converged"
        if not date.closed and not self._has_steps(date):
            return "iteration limit"
        if not oracle.learns:
            return "linearisation failed" if date.searches else "stalled"
        return "search limit" if state.turn >= SEARCHES else None

    def _has_steps(self, date: Progress) -> bool:
        return date.bundle.steps < (STEPS if self.steps is None else self.steps)

    def _propose(self, date: Progress) -> None:
        date.trial = date.bundle.propose(date.tolerance) if self._has_steps(date) else None
        date.closed = date.trial is None and date.is_closed()

    def _try(self, game: Game, state: State, rows: list[int]) -> None:
        """Ask the oracle about each trial, and take a serious or a null step."""
        dates = [state.dates[row] for row in rows]
        trials = _stacked(game, [date.trial for date in dates])
        needed = [max(CONFIRMING * date.bundle.predicted, FOLLOWING * date.sharpness) for date in dates]
        tolerances = trials.new_tensor(needed)
        found = game.oracle.follow(game.dates[rows], trials, _rows(state.known, rows), tolerances)
        serious, doubted = [], []
        for at, (date, cuts) in enumerate(zip(dates, _cuts(trials, found), strict=True)):
            if date.bundle.accepts(cuts):
                serious.append(at)
                date.searches = 0
            elif game.oracle.confirmations and date.bundle.contradicts_centre(cuts):
                doubted.append(at)
        if serious and game.oracle.confirmations:
            _keep(game, state, [rows[at] for at in serious], distinct(_rows(found, serious)))
        if doubted:  # those generators may be worse at the centre too
            again = [rows[at] for at in doubted]
            known, others = _rows(state.known, again), _rows(found, doubted)
            merged = game.oracle.merge(
                game.dates[again], _centres(game, state, again), known, others, tolerances[doubted]
            )
            _learn(game, state, again, merged)
        for date in dates:
            self._propose(date)

    def _search(self, game: Game, state: State, rows: list[int]) -> None:
        """Look for worse generators at each centre, and go on with the dates where there are some."""
        state.turn += 1
        centres, dates = _centres(game, state, rows), [state.dates[row] for row in rows]
        tolerances = centres.new_tensor([SEARCHING * date.sharpness + 1e-12 * date.scale for date in dates])
        found = game.oracle.search(
            game.dates[rows], centres, _rows(state.known, rows), tolerances, state.turn
        )
        _learn(game, state, rows, found)
        for date in dates:
            date.closed = date.is_closed()
            date.searches, date.confirmations = date.searches + 1, (date.confirmations + 1) * date.closed
            if not date.closed:
                date.extra = min(date.extra + RUGGED, game.oracle.adversary.geometry.extra_searches)
                if game.oracle.learns:
                    self._propose(date)


def _first_metric(start: Start, sharpness: float) -> np.ndarray:
    """The nominal curvature, and that of the adversary's term, which is like a norm of the decision."""
    return start.metric + np.diag(sharpness / (start.length * start.master.units) ** 2)


def _keep(game: Game, state: State, rows: list[int], found: Maxima) -> None:
    for whole, part in zip(state.known, found, strict=True):
        whole[rows] = part
    sharpness = game.oracle.sharpness(game.dates[rows], _centres(game, state, rows), found)
    for row, sharp in zip(rows, sharpness.relu().tolist(), strict=True):
        state.dates[row].sharpness = sharp


def _learn(game: Game, state: State, rows: list[int], found: Maxima) -> None:
    _keep(game, state, rows, found)
    for row, cuts in zip(rows, _cuts(_centres(game, state, rows), found), strict=True):
        state.dates[row].bundle.learn(cuts)


def _cuts(decisions: Tensor, found: Maxima) -> Iterator[Cuts]:
    arrays = (part.cpu().numpy().copy() for part in (decisions, found.values, found.slopes))
    return map(Cuts.at, *arrays, strict=True)


def _rows(found: Maxima, rows: list[int]) -> Maxima:
    index = torch.tensor(rows, device=found.values.device)
    return Maxima(*(part[index] for part in found))


def _centres(game: Game, state: State, rows: list[int]) -> Tensor:
    return _stacked(game, [state.dates[row].bundle.centre for row in rows])


def _stacked(game: Game, decisions: list) -> Tensor:
    return game.oracle.adversary.objective.theta.new_tensor(np.array(decisions))
