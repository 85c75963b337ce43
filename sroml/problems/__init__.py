from sroml.problems.problem import DecisionProblem

__all__ = ["DecisionProblem"]
