"""What an algorithm is, and the one loop that drives them all."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from torch import Tensor

from sroml.core.declaration import Declaration
from sroml.core.errors import check_count
from sroml.problems.initialisation import Start
from sroml.problems.oracle import Oracle

type Status = Literal["converged", "iteration limit", "search limit", "stalled", "linearisation failed"]


@dataclass(frozen=True, eq=False)
class Game:
    """The minimax problem (3.5) on some dates, one a row. They share each evaluation of the generator."""

    oracle: Oracle
    dates: Tensor
    starts: list[Start]
    points: Tensor | None = None  # of the ball, one a row, if bad generators are known already


class Algorithm(Declaration):
    """Its settings, and how it starts, steps and stops. `steps` limits the decision's steps."""

    steps: int | None = None

    def _check(self) -> None:
        if self.steps is not None:
            check_count(self.steps, f"{type(self).__name__}'s steps")

    def init(self, game: Game) -> Any:
        raise NotImplementedError

    def step(self, game: Game, state: Any, rows: list[int]) -> Any:
        # The state after these rows have moved on.
        raise NotImplementedError

    def terminate(self, game: Game, state: Any, row: int) -> Status | None:
        # Why this row stops here, or None if it goes on.
        raise NotImplementedError


def iterate(algorithm: Algorithm, game: Game, tick: Callable[[], Any]) -> tuple[Any, list[Status]]:
    """The last state, and why each row stopped."""
    state, rows = algorithm.init(game), list(range(len(game.dates)))
    stopped: dict[int, Status] = {}
    while True:
        stopped |= {row: status for row in rows if (status := algorithm.terminate(game, state, row))}
        if not (rows := [row for row in rows if row not in stopped]):
            return state, [stopped[row] for row in sorted(stopped)]
        state = algorithm.step(game, state, rows)
        tick()
