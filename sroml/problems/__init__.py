"""Decision problems, ambiguity, the robust algorithms, and solutions."""

from sroml.problems.balls import Ambiguity, Ball, Ellipsoid, L2Ball, LpBall, RelativeBall
from sroml.problems.certificate import Certificate
from sroml.problems.first_order import FirstOrder
from sroml.problems.minimax import Minimax
from sroml.problems.outcome_ball import OutcomeBall
from sroml.problems.problem import DecisionProblem
from sroml.problems.proximal_bundle import ProximalBundle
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
    "ProximalBundle",
    "RelativeBall",
    "Solution",
]
