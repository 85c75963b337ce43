"""The tutorials and every Python block of the docs run, and the pages point at things that exist."""

import re
import runpy
from pathlib import Path

import jupytext
import pytest

from docs.write_reference import reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def name(path):
    return path.name


@pytest.mark.parametrize("tutorial", sorted(ROOT.glob("tutorials/*.py")), ids=name)
def test_a_tutorial_runs_and_opens_as_a_notebook(tutorial, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(tutorial), run_name="__main__")
    assert capsys.readouterr().out
    assert {cell.cell_type for cell in jupytext.read(tutorial).cells} == {"markdown", "code"}


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=name)
def test_a_pages_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "page.py"
    script.write_text("\n".join(BLOCK.findall(page.read_text("utf-8"))), "utf-8")
    assert "sr" in runpy.run_path(str(script), run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    for target, section in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text("utf-8"))
    ):
        linked = page.parent / target if target else page
        assert linked.exists()
        if section:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert section in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_reference_is_current():
    assert (ROOT / "docs" / "api.md").read_text("utf-8") == reference(), "run make reference"
