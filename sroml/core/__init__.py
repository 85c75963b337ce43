"""Errors, label alignment, seeds, progress and the parallel sweep."""

from sroml.core.errors import ConvergenceWarning, InputError, SromlWarning
from sroml.core.sweep import sweep

__all__ = ["ConvergenceWarning", "InputError", "SromlWarning", "sweep"]
