"""The user's own code, which a file refers to by name."""

from collections.abc import Mapping
from typing import Any

from sroml.core.errors import InputError


def name_of(code: Any) -> str:
    return getattr(code, "__name__", type(code).__name__)


def match(needed: Mapping[str, Any], given: tuple[Any, ...], named: Mapping[str, Any]) -> dict[str, Any]:
    """The user's code for each key that the file needs: by keyword, or else by its own name, in order."""
    found: dict[Any, Any] = {}
    loose: list[Any] = []
    for key, code in [*((None, code) for code in given), *named.items()]:
        if isinstance(code, Mapping):
            found |= code
        elif key in needed:
            found[key] = code
        else:
            loose += code if isinstance(code, list | tuple | set) else [code]
    for key, entry in needed.items():
        alike = [code for code in loose if name_of(code) == entry["name"]]
        if key not in found and alike:
            found[key] = alike[0]
            loose.remove(alike[0])
        if key in found and entry["is"] == "class" and not isinstance(found[key], type):
            found[key] = type(found[key])
    missing = {key: entry for key, entry in needed.items() if not callable(found.get(key))}
    if missing:
        described = [f"the {entry['is']} {entry['name']} (in {entry['in']})" for entry in missing.values()]
        raise InputError(
            f"The file holds no code, and needs your own: {', '.join(described)}. "
            f"Hand it back, as in sr.load(path, {', '.join(f'{key}=...' for key in missing)})."
        )
    return found
