"""Decision problems, ambiguity, the two robust algorithms, and solutions."""

from sroml.problems.algorithms import FirstOrder, Minimax
from sroml.problems.balls import Ambiguity, Ball, Ellipsoid, L2Ball, LpBall, RelativeBall
from sroml.problems.certificate import Certificate
from sroml.problems.outcome_ball import OutcomeBall
from sroml.problems.problem import DecisionProblem
from sroml.problems.solution import Solution

__all__ = [
    "Ambiguity",
    "Ball",
    "Certificate",
    "DecisionProblem",
    "Ellipsoid",
    "FirstOrder",
    "L2Ball",
    "LpBall",
    "Minimax",
    "OutcomeBall",
    "RelativeBall",
    "Solution",
]
