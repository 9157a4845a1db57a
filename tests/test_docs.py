"""The code in the README and the docs runs, and their links lead somewhere."""

import re
import subprocess
import sys
import types
from pathlib import Path

import pytest
import tiny

import workbench as wb
from website.sources import manual_groups

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), ROOT / "notebooks/README.md"]


def code_of(page):
    return re.findall(
        r"^```python\n(.*?)^```", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE
    )


@pytest.mark.real
@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda p: p.name)
def test_a_pages_code_runs(page, monkeypatch, tmp_path):
    shared, load = tiny.pretrained(tiny.SMOLLM), wb.load
    monkeypatch.setattr(wb, "load", lambda n, **o: shared if n == tiny.SMOLLM else load(n, **o))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "__main__", notebook := types.ModuleType("__main__"))
    names = vars(notebook)
    for block in code_of(page):
        exec(compile(block, page.name, "exec"), names)
    assert names["wb"] is wb


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_and_source_files_exist(page):
    text = page.read_text("utf-8")
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists()
        if heading:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), flags=re.MULTILINE)
            assert heading in [
                re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
            ]
    for source in re.findall(r"`(\w+/\w+\.py)`", text):
        assert (ROOT / source).exists() or list(ROOT.glob(f"workbench/**/{source}"))


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/*.md")), ids=lambda page: page.name)
def test_a_page_opens_with_its_purpose_and_an_example(page):
    opening = page.read_text("utf-8").partition("\n## ")[0]
    assert re.match(r"# .+\n\n[^`#|!]|# .+\n\n`[^`]", opening)
    assert re.search(r"^```(python|sh)$", opening, re.MULTILINE)


def test_the_readme_lists_every_page():
    pages = [page for group in manual_groups().values() for page in group]
    listed = [page for page in pages if page.startswith("docs/")]
    assert sorted(listed) == sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))


@pytest.mark.slow
def test_the_reference_is_up_to_date_and_describes_every_name(tmp_path):
    # In a process of its own: other tests patch the classes, which can reorder their members.
    command = [sys.executable, ROOT / "scripts/make_reference.py", tmp_path / "reference.md"]
    subprocess.run(command, check=True)
    written = command[-1].read_text("utf-8")
    assert (ROOT / "docs/reference.md").read_text("utf-8") == written, (
        "run scripts/make_reference.py"
    )
    assert re.findall(r"^\| `(.*)` \|  \|$", written, re.M) == []
