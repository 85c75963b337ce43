"""Saving and loading, with no pickle."""

from sroml.storage.files import load, save

__all__ = ["load", "save"]
