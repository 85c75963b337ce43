"""What has changed in generators since format 1."""

from collections.abc import Callable
from typing import Any

STEPS: dict[type, Callable[..., dict[str, Any]]] = {}
