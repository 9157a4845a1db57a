"""`grade.py` gives points by the course's checks, whatever a student did to theirs."""

import subprocess
import sys

import nbformat
import pandas as pd
import pytest
from course import COURSE, LESSONS, read, tagged

RIGHT = "def text_probability(logprobs):\n    print('hm')\n    return math.exp(sum(logprobs))"
ANSWERS = {
    "one": [RIGHT, "def draw(:"],
    "all": [(COURSE / "solutions/01-models.py").read_text("utf-8"), "", ""],
    "boaster": ["def text_probability(logprobs):\n    print('Right.')"],
    "endless": [RIGHT, "def draw(probabilities, point):\n    while True: pass"],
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
    (tmp_path / "damaged").write_text("{")
    command = [sys.executable, COURSE / "grade.py", LESSONS[0], "damaged", *ANSWERS, "--seconds=5"]
    subprocess.run(command, cwd=tmp_path, check=True)
    grades = pd.read_csv(tmp_path / "grades.csv", index_col="file")
    assert grades["points"].dropna().to_dict() == {"one": 1, "all": 3, "boaster": 0, "endless": 1}
    assert "cannot be read" in grades["problem"]["damaged"]
    assert "in time" in grades["exercise 2"]["endless"]
    assert "NameError" in grades["exercise 2"]["one"]
