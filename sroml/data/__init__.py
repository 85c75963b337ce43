"""Readers of users' files, the firm panel and data sets."""

from sroml.data import datasets
from sroml.data.fred import read_fred
from sroml.data.french import read_french
from sroml.data.goyal_welch import read_goyal_welch
from sroml.data.panel import Panel
from sroml.data.prices import read_prices, to_returns

__all__ = ["Panel", "datasets", "read_fred", "read_french", "read_goyal_welch", "read_prices", "to_returns"]
