"""The course's notebooks, and what `expected/` says of each.

A file there has `CLAIMS`, a regex on the outputs for each thing that the lesson's prose says of
them, and `WRONG` and `ALSO_RIGHT`, which map an exercise to edits of the solution. An edit is the
old text and the new, and in `WRONG` also a regex for what the check must say.
"""

import runpy
from pathlib import Path

import nbformat
import pytest

ROOT = Path(__file__).parent.parent.parent
COURSE = ROOT / "notebooks"
LESSONS = sorted(COURSE.glob("[0-9]*.ipynb"))

each_lesson = pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)


def read(path):
    return nbformat.read(path, as_version=4)


def expected(path):
    return runpy.run_path(str(Path(__file__).parent / "expected" / f"{path.stem}.py"))


def prose(notebook):
    return "\n\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
