"""The code in the README, the docs and the notebooks runs, and their links lead somewhere."""

import re
from pathlib import Path

import nbclient
import nbformat
import pytest
import tiny

import workbench as wb

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
CLAIMS = {
    "06-engine.ipynb": ["12 passes", "'running', 'swapped']", "the same as alone: True"],
    "05-comparing.ipynb": ["under 30%: True", "over 85%: True", "<Explorer"],
    "04-conditioning.ipynb": ["truth: 5.9%, masking: 50.0%", "  0.829", "do not fit"],
    "03-inspector.ipynb": [
        "'country': 'AU'",
        "refuses 'Aust'",
        "'country': 'AT'",
        "B was branched",
    ],
}
"""What a notebook's prose says of its outputs."""


def code_of(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), flags=re.DOTALL | re.MULTILINE)


@pytest.mark.real
@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda p: p.name)
def test_a_pages_code_runs(page, monkeypatch, tmp_path):
    loaded = {name: tiny.pretrained(name) for name in [tiny.SMOLLM]}
    monkeypatch.setattr(wb, "load", loaded.__getitem__)
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in code_of(page):
        exec(compile(block, page.name, "exec"), names)
    assert names["wb"] is wb


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_and_source_files_exist(page):
    text = page.read_text()
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists()
        if heading:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), flags=re.MULTILINE)
            assert heading in [
                re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
            ]
    for source in re.findall(r"`(\w+/\w+\.py)`", text):
        assert (ROOT / source).exists() or list(ROOT.glob(f"workbench/**/{source}"))


@pytest.mark.real
@pytest.mark.notebook
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_a_notebook_runs_top_to_bottom(path):
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    nbclient.execute(notebook, cwd=path.parent, timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = [output.get("data", {}) for output in outputs]
    inspectors = [data for data in shown if "<Inspector" in data.get("text/plain", "")]
    assert inspectors or path.name != "01-tour.ipynb"
    printed = "".join(output.get("text", "") for output in outputs)
    printed += "".join(data.get("text/plain", "") for data in shown)
    assert [claim for claim in CLAIMS.get(path.name, ()) if claim not in printed] == []
    assert not [output for output in outputs if "Warning" in output.get("text", "")]
