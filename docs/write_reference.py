"""Writes docs/api.md from the docstrings of sroml's public names."""

import ast
import inspect
import textwrap
from annotationlib import Format
from pathlib import Path

import sroml as sr

SECTIONS = {
    "problems": "Problems",
    "decisions": "Losses, feasible sets and the allocation layer",
    "generators": "Generators",
    "backtests": "Backtests",
    "probing": "Probing",
    "pipelines": "Pipelines",
    "data": "Data",
    "storage": "Saving",
    "sweeps": "Sweeps",
    "core": "Errors",
}


def signature(thing):
    """The arguments and their defaults, without types."""
    if isinstance(thing, type) and issubclass(thing, BaseException):
        return ""
    parameters = inspect.signature(thing, annotation_format=Format.STRING).parameters
    arguments = [p.replace(annotation=p.empty) for p in parameters.values()]
    return str(inspect.Signature([p for p in arguments if p.name not in ("self", "cls")]))


def prose(docstring):
    """A docstring as Markdown, with its Args and Attributes as lists."""
    lines = []
    for line in inspect.cleandoc(docstring).splitlines():
        name, colon, rest = line.strip().partition(": ")
        if line in ("Args:", "Attributes:"):
            continue
        is_entry = (
            line.startswith("    ") and line[4] != " " and colon and name.replace(", ", "").isidentifier()
        )
        lines.append(f"- `{name}`: {rest}" if is_entry else line.replace("        ", "  ", 1))
    return "\n".join(lines)


def members(kind):
    """The documented public members that a class defines itself, or takes from a base that is not public."""
    for base in kind.__mro__:
        if base is not kind and (base.__name__ in sr.__all__ or not base.__module__.startswith("sroml")):
            return
        for node in ast.parse(textwrap.dedent(inspect.getsource(base))).body[0].body:
            if (
                isinstance(node, ast.FunctionDef)
                and node.name[0] != "_"
                and (text := ast.get_docstring(node))
            ):
                member = getattr(kind, node.name, None)
                yield f"`.{node.name}{signature(member) if callable(member) else ''}`\n\n{prose(text)}"


def entry(name, thing):
    if inspect.ismodule(thing):
        own = (
            item
            for item in inspect.getmembers(thing, inspect.isfunction)
            if item[1].__module__ == thing.__name__
        )
        return "\n\n".join(entry(f"{name}.{inner}", function) for inner, function in own if inner[0] != "_")
    parts = [f"### {name}", f"`sr.{name}{signature(thing)}`", prose(thing.__doc__)]
    return "\n\n".join([*parts, *(members(thing) if isinstance(thing, type) else ())])


def reference():
    parts = ["# API reference", "`make reference` writes this page from the docstrings."]
    for folder, title in SECTIONS.items():
        parts += [f"## {title}", *(entry(name, getattr(sr, name)) for name in getattr(sr, folder).__all__)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(reference(), encoding="utf-8")
