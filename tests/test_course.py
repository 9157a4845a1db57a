"""Every lesson runs, says what is true of its outputs, and has exercises that check themselves."""

import re
from pathlib import Path

import nbclient
import nbformat
import pytest

COURSE = Path(__file__).parent.parent / "notebooks"
LESSONS = sorted(COURSE.glob("*.ipynb"))
CLAIMS = {
    "01-tour": [r"<Inspector", r"[1-9]\d+ of \d+ prompt tokens were cached"],
    "02-tokens": [
        r"b'1', b'7', b'8', b'9'",
        r"\['a', '', (''. )*'🦊'\]",
        "less likely: True",
        r"heal=False: '\d",
        r"heal=True: 'Paris",
    ],
    "03-samplers": [
        r"0\.6\d 0\.3\d 0\.00 0\.00 after \[TopP",
        r"0\.0[1-9] 0\.00 after \[MinP\(p=0.2\), Temp",
        r"0\.00 0\.00 after \[Temperature\(t=0.5\), MinP",
        r"\[Temperature\(t=2.*\], mean logprob -(\d\d|[89])\n",
        r"\[MinP.*mean logprob -[123]\n",
        "<DiffLab(?!.*nothing)",
    ],
    "04-controllers": ["in capitals: False", "in capitals: True", r"taken back: \{' the'\}"],
    "05-masks": [r"\b1\d,\d{3} tokens allowed", "the same mask"],
    "06-grammars": [
        r"after \[1 (?!.*b'\]\]')",
        r"after \[\[1 .*b'\]\]'",
        r"fast=False: (.*) in 1[3-9] passes\s+fast=True: \1 in [1-6] passes",
        "'country': 'AU'",
        "refuses 'Aust'",
        "received.*'AT'.*from.*'AU'",
        "again.*'DE'",
    ],
    "07-forks": [
        "one sequence: 2 slots\na thousand forks: 2 slots\ntwo more tokens: 4 slots",
        "12 passes",
        r"'running', 'swapped'\]",
        "the same as alone: True",
    ],
    "08-conditioning": ["truth: 5.9%, masking: 50.0%", r"  0\.829"],
    "09-search": [
        "greedy: ax, with probability 0.24\nbeam search: bx, with probability 0.40",
        "likelier text: True",
        r" 1 particles: 2\d%",
        r"16 particles: (39|4\d)%",
    ],
    "10-comparing": ["under 30%: True", "over 85%: True", "from top-p: False", "<Explorer"],
    "11-sandbox": [
        r"points: \[3, 0, 0, 0\]",
        "step_seconds",
        "FileNotFound",
        r"a\.py fails: .*not fit",
        "b.py passes",
        "as native: True",
    ],
    "12-images": [
        "the same token ids: True",
        r"' Red': [67]\d of",
        r"' Blue': \d of",
        "images encoded: 2",
    ],
    "13-tools": [
        r"auto: \[\]",
        r"required: \[\('weather', \{'city': 'Oslo'\}\)\]",
        r"\b[1-4] tokens were drawn",
        "tool: snow\nassistant: There is snow in Oslo",
        "tool: sun\n",
        r"asked about: \['Oslo', 'Cairo'\]",
    ],
}
"""What each lesson's prose says of its outputs."""


def tagged(notebook, tag):
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", ())]


def outputs_of(cells):
    return [output for cell in cells for output in cell.get("outputs", [])]


def printed(cells):
    """A stream arrives in pieces, which end anywhere."""
    return "".join(output.get("text", "") for output in outputs_of(cells))


def text_of(cells):
    displayed = (output.get("data", {}).get("text/plain", "") for output in outputs_of(cells))
    return "\n".join([printed(cells), *displayed])


@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_a_lesson_has_the_courses_form(path):
    notebook, number = nbformat.read(path, as_version=4), int(path.name[:2])
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    assert re.match(rf"# {number}\. .*\?\n", prose)
    assert "**Predict:**" in prose
    assert all((COURSE / link).exists() for link in re.findall(r"\]\((?!http)([^)#]+)", prose))
    assert path == LESSONS[number - 1]
    assert number == len(LESSONS) or f"({LESSONS[number].name})" in prose
    has_exercises = 2 <= number <= 9
    assert bool(tagged(notebook, "check")) == has_exercises
    assert (COURSE / "solutions" / f"{path.stem}.py").exists() == has_exercises


@pytest.mark.real
@pytest.mark.notebook
@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_a_lesson_runs_and_its_checks_tell_the_solutions_from_the_stubs(path):
    notebook = nbformat.read(path, as_version=4)
    lesson, checks = list(notebook.cells), tagged(notebook, "check")
    again = [nbformat.v4.new_code_cell(check.source) for check in checks]
    if checks:
        notebook.cells += [nbformat.v4.new_code_cell(f"%run -i solutions/{path.stem}.py"), *again]
    nbclient.execute(notebook, cwd=COURSE, timeout=600)
    shown = text_of(lesson)
    assert [claim for claim in CLAIMS[path.stem] if not re.search(claim, shown)] == []
    assert "Warning" not in shown
    assert all(printed([check]).startswith("Not yet: ") for check in checks)
    assert [printed([check]) for check in again] == ["Right.\n"] * len(checks)
