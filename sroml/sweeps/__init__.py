"""Running a function over a grid of inputs, in parallel and with a cache."""

from sroml.sweeps.sweep import sweep

__all__ = ["sweep"]
