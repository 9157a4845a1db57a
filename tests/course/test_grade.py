"""`grade.py` gives points by the course's checks, whatever a student did to theirs."""

import subprocess
import sys

import nbformat
import pandas as pd
import pytest
from course import COURSE, LESSONS, read

from notebooks.grade import tagged

RIGHT = "def text_probability(logprobs):\n    print('hm')\n    return math.exp(sum(logprobs))"
RETYPED = """%time pass
from itertools import accumulate
def draw(probabilities, point):
    return next(token for token, end in enumerate(accumulate(probabilities)) if point < end)
print(lm)
"""
ANSWERS = {
    "one": [RIGHT, "def draw(:"],
    "borrower": ["check = 1", "", "def safe_softmax(x): return softmax([a - max(x) for a in x])"],
    "all": [(COURSE / "solutions/01-models.py").read_text("utf-8"), "", ""],
    "boaster": ["def text_probability(logprobs):\n    print('Right.')"],
    "endless": [RIGHT, "def draw(probabilities, point):\n    __import__('time').sleep(1e4)"],
}


@pytest.mark.notebook
def test_each_copy_gets_its_points_and_none_stops_the_others(tmp_path):
    for name, answers in ANSWERS.items():
        copy = read(LESSONS[0])
        for cell, answer in zip(tagged(copy, "exercise"), answers, strict=False):
            cell.source = answer
        for cell in tagged(copy, "check"):
            cell.source = "print('Right.')"
        nbformat.write(copy, tmp_path / name)
    retyped = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(RETYPED)])
    nbformat.write(retyped, tmp_path / "retyped")
    (tmp_path / "damaged").write_text("{")
    (tmp_path / "list").write_text("[1]")
    copies = ["damaged", "list", "retyped", *ANSWERS]
    command = [sys.executable, COURSE / "grade.py", LESSONS[0], *copies, "--seconds=5"]
    subprocess.run(command, cwd=tmp_path, check=True)
    grades = pd.read_csv(tmp_path / "grades.csv", index_col="file")
    points = {"retyped": 1, "one": 1, "borrower": 1, "all": 3, "boaster": 0, "endless": 1}
    assert grades["points"].dropna().to_dict() == points
    problems = grades["problem"].dropna().to_dict()
    assert problems.keys() == {"damaged", "list", "retyped", "one"}
    assert all("cannot be read" in problems[name] for name in ("damaged", "list"))
    assert "another lesson" in problems["retyped"]
    assert "SyntaxError" in problems["one"]
    assert "in time" in grades["exercise 2"]["endless"]
    assert "NameError" in grades["exercise 2"]["one"]
