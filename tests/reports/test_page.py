import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import sroml as sr
from sroml.reports.page import shown, write_report

AWKWARD = ["<b>A&B</b>", "$x_1$", "{{ 7 * 6 }}", '"é" 株']

# The report forbids scripts, so a page of the test's own looks at it through a frame.
VIEWER = """<iframe src="report.html" style="width: {width}px; height: 800px"></iframe><pre></pre><script>
onload = () => {{
  const page = frames[0].document;
  document.querySelector("pre").textContent = JSON.stringify({{
    labels: [...page.querySelectorAll("tbody th")].map(cell => cell.innerText),
    headings: [...page.querySelectorAll("h2")].map(heading => heading.textContent),
    images: [...page.images].map(image => image.naturalWidth),
    fetched: frames[0].performance.getEntriesByType("resource").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  }});
}};
</script>"""


def write(path, text="Words"):
    table = pd.DataFrame({text: [text]}, pd.Index([text], name=text))
    facts = {text: text}
    return write_report(
        path,
        title=text,
        question=text,
        answer=[text],
        figures={},
        tables={text: table},
        diagnostics=facts,
        settings=facts,
    )


@pytest.mark.parametrize("label", AWKWARD)
def test_every_string_stays_text(tmp_path, label):
    plain, page = (write(tmp_path / "r.html", text).read_text("utf-8") for text in ("Words", label))
    assert html.unescape(page) == plain.replace("Words", label)
    assert page.count("<") == plain.count("<")


def test_an_interrupted_write_leaves_the_old_page(tmp_path, monkeypatch):
    old = write(tmp_path / "r.html").read_bytes()

    def interrupted(file):
        raise KeyboardInterrupt

    monkeypatch.setattr("os.fsync", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path / "r.html", "New")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [old]


def test_bad_paths(tmp_path):
    for path in (tmp_path, tmp_path / "absent" / "r.html"):
        with pytest.raises(sr.InputError, match="folder"):
            write(path)


def test_values():
    values = [np.True_, None, np.nan, 12345, 12345.6, 0.0123456, -0.0, -np.inf, pd.Timestamp("2024-01-02")]
    assert list(map(shown, values)) == [
        "yes",
        "–",
        "–",
        "12345",
        "12,346",
        "0.01235",
        "0",
        "-inf",
        "2024-01-02",
    ]


@pytest.mark.parametrize("width", [1200, 380])
def test_a_report_in_a_real_browser(tmp_path, width):
    browser = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if browser is None:
        pytest.skip("needs Chromium or Chrome on PATH")
    labels = [*AWKWARD[:3], "long" * 40]
    returns = pd.DataFrame(np.random.default_rng(0).normal(0, 0.01, (30, 4)), columns=labels)
    sr.EqualWeight().backtest(returns, start=0).report(tmp_path / "report.html")
    (tmp_path / "viewer.html").write_text(VIEWER.format(width=width))
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    flags += " disable-component-update allow-file-access-from-files dump-dom"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " no-sandbox"  # Chromium will not start as root otherwise
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    run = subprocess.run(
        [*command, (tmp_path / "viewer.html").as_uri()], capture_output=True, timeout=120, check=True
    )
    seen = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", run.stdout.decode())[1]))
    assert set(labels) < set(seen["labels"])
    assert seen["headings"] == ["Answer", "Figures", "Tables", "Diagnostics", "Settings"]
    assert len(seen["images"]) == 3 and min(seen["images"]) > 1000
    assert (seen["fetched"], seen["overflow"]) == (0, 0)
