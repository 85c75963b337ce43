"""Errors, label alignment, seeds and progress."""

from sroml.core.errors import ConvergenceWarning, InputError, SromlWarning

__all__ = ["ConvergenceWarning", "InputError", "SromlWarning"]
