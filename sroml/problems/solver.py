"""Solving a batch of dates, with the algorithm that rho calls for on each."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from sroml.decisions.program import Program
from sroml.problems.algorithms import Algorithm, FirstOrder, Minimax, thresholds
from sroml.problems.ascent import Adversary
from sroml.problems.contest import Answer, Contest
from sroml.problems.objective import Objective
from sroml.problems.opening import open_dates


def solve_dates(
    objective: Objective,
    adversary: Adversary | None,
    dates: Tensor,
    programs: list[Program],
    algorithm: Algorithm | None,
    tick: Callable[[], Any],
) -> list[Answer]:
    """Solve each date in its own convex program. With no algorithm given, rho chooses one for each."""
    openings = open_dates(objective, dates, programs)
    if adversary is None:
        return Contest(objective, None, dates, openings, algorithm or Minimax(), tick).run()
    starts = objective.theta.new_tensor(np.array([opening.start for opening in openings]))
    limits = thresholds(
        adversary, dates, starts, starts.new_tensor([opening.scale for opening in openings])
    ).tolist()
    rho = adversary.geometry.radius
    answers: dict[int, Answer] = {}

    def run(method: Algorithm, rows: list[int]) -> None:
        if rows:
            contest = Contest(
                objective, adversary, dates[rows], [openings[row] for row in rows], method, tick
            )
            answers.update(zip(rows, contest.run(), strict=True))

    everyone = list(range(len(dates)))
    if algorithm is not None:
        run(algorithm, everyone)
    else:
        run(FirstOrder(), [row for row in everyone if rho <= limits[row]])
        for row in [row for row, answer in answers.items() if not answer.converged]:
            limits[row] = np.nextafter(rho, 0)  # the search has refuted the linearisation at this radius
        run(Minimax(), [row for row in everyone if rho > limits[row]])
    for row in everyone:
        answers[row].threshold = float(limits[row])
    return [answers[row] for row in everyone]
