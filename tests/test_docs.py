import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
SHORT_RUN = {"inventory.py": ["--steps", "1000", "--seeds", "1"]}
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if PYTHON_BLOCK.search(page.read_text("utf-8"))
]


@pytest.fixture(autouse=True)
def as_a_script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["script.py"])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page):
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in PYTHON_BLOCK.finditer(text):
        # Padded, so that a traceback has the page's line numbers.
        exec(compile("\n" * text.count("\n", 0, block.start(1)) + block[1], page, "exec"), namespace)


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda example: example.name)
def test_an_example_runs_and_reports(example, capsys):
    sys.argv += SHORT_RUN.get(example.name, [])
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out


def test_the_site_builds_without_warnings(tmp_path):
    subprocess.run([sys.executable, "-m", "sphinx", "--fail-on-warning", "--quiet", ROOT / "docs", tmp_path], check=True)
    assert "total_timesteps" in (tmp_path / "api.html").read_text("utf-8")
