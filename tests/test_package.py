"""The package as users get it."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import sroml as sr

ROOT = Path(__file__).parents[1]
HEAVY = [
    "numba",
    "cvxpy",
    "scipy",
    "sklearn",
    "pyro",
    "statsmodels",
    "matplotlib",
    "jinja2",
    "joblib",
    "daqp",
    "skops",
    "arviz_stats",
    "narwhals",
    "polars",
]


def test_every_folders_names_are_exported():
    folders = [getattr(sr, path.parent.name) for path in ROOT.glob("sroml/*/__init__.py")]
    assert sorted(sr.__all__) == sorted(name for folder in folders for name in getattr(folder, "__all__", ()))


def test_a_wheel_works_outside_the_checkout_and_imports_lightly(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "sroml", source / "sroml", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=source, check=True)
    zipfile.ZipFile(next(source.glob("dist/*.whl"))).extractall(tmp_path / "site")
    assert (tmp_path / "site/sroml/py.typed").exists()

    script = f"""
import sys, sroml as sr
assert sr.__file__.startswith({str(tmp_path / "site")!r})
assert not [name for name in {HEAVY} if name in sys.modules]
model = sr.Gaussian().fit(sr.datasets.load_returns("industries"))
sr.DecisionProblem(sr.CVaR(), sr.Simplex()).under(model).solve().report("page.html")
"""
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    assert "<html" in (tmp_path / "page.html").read_text("utf-8")
