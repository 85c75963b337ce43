"""Walking any rule forward through time, and what it earned."""

from sroml.backtests.backtest import Backtest
from sroml.backtests.baselines import EqualWeight, MinimumVariance, Strategy
from sroml.backtests.comparison import compare
from sroml.backtests.decider import Choice, Situation
from sroml.backtests.driver import walk_forward
from sroml.backtests.rule import Rule

__all__ = [
    "Backtest",
    "Choice",
    "EqualWeight",
    "MinimumVariance",
    "Rule",
    "Situation",
    "Strategy",
    "compare",
    "walk_forward",
]
