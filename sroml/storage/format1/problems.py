"""What has changed in problems and solutions since format 1."""

from collections.abc import Callable
from typing import Any

STEPS: dict[type, Callable[..., dict[str, Any]]] = {}
