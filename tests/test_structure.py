"""Rules about the source that the linters cannot check."""

import ast
from pathlib import Path

import grimp

import sroml

PACKAGE = Path(sroml.__file__).parent
NAMED_TUPLES = {"_asdict", "_fields", "_make", "_replace"}  # public, despite their looks


def folders():
    """The syntax trees of each top folder's files."""
    return {
        folder.parent.name: {path: ast.parse(path.read_text()) for path in folder.parent.rglob("*.py")}
        for folder in PACKAGE.glob("*/__init__.py")
    }


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def defined_in(nodes):
    stored = [node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)]
    names = {getattr(node, "id", None) or getattr(node, "attr", None) for node in stored}
    return names | {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}


def fields_in(nodes):
    lines = [line for node in nodes if isinstance(node, ast.ClassDef) for line in node.body]
    return {line.target.id for line in lines if isinstance(line, ast.AnnAssign)}


def foreign_uses(package):
    """Private names that a folder takes from another, other than as a subclass does, through `self`."""
    nodes = {name: [x for tree in files.values() for x in ast.walk(tree)] for name, files in package.items()}
    defined = {name: defined_in(own) for name, own in nodes.items()}
    for folder, files in package.items():
        foreign = {
            name for name in set().union(*defined.values()) - defined[folder] if name and is_private(name)
        }
        fields = fields_in(nodes[folder])
        for path, tree in files.items():
            # `x._with(field=...)` is a folder's own affair where it declares that field.
            own = {
                call.func
                for call in ast.walk(tree)
                if isinstance(call, ast.Call) and getattr(call.func, "attr", None) in ("_with", "_set")
                if {keyword.arg for keyword in call.keywords} <= fields
            }
            for node in ast.walk(tree):
                if isinstance(node, ast.ImportFrom) and node.module.split(".")[:2] != ["sroml", folder]:
                    used = [alias.name for alias in node.names if is_private(alias.name)]
                elif isinstance(node, ast.Attribute) and node not in own:
                    through_self = ast.unparse(node.value) in ("self", "cls", "super()")
                    used = [node.attr] * (node.attr in foreign - NAMED_TUPLES and not through_self)
                else:
                    continue
                yield from (f"{path}:{node.lineno} uses {name}" for name in used)


def test_no_private_name_is_used_from_another_folder():
    assert list(foreign_uses(folders())) == []


def test_a_private_name_from_another_folder_is_found():
    low = "class A:\n  size: int\n  def _with(self): ...\n  def _hook(self): ...\ndef _help(): ..."
    high = "from sroml.low import _help\na._hook()\na._with(size=1)\nself._hook()"
    package = {"low": {"a.py": ast.parse(low)}, "high": {"b.py": ast.parse(high)}}
    assert list(foreign_uses(package)) == ["b.py:1 uses _help", "b.py:2 uses _hook", "b.py:3 uses _with"]


def test_no_file_imports_from_a_folder_that_holds_it():
    """The folder's `__init__` imports the file. `lint-imports` finds every other circle, but not this one."""
    graph = grimp.build_graph("sroml", cache_dir=None)
    imports = [(file, x) for file in graph.modules for x in graph.find_modules_directly_imported_by(file)]
    assert [(file, x) for file, x in imports if file.startswith(f"{x}.")] == []
