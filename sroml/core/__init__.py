"""Errors, label alignment, seeds, progress and the parallel sweep."""

from sroml.core.errors import ConvergenceWarning, InputError, SromlWarning

__all__ = ["ConvergenceWarning", "InputError", "SromlWarning"]
