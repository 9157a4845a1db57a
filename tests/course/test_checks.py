"""Each exercise's check passes right answers, and names the mistake in wrong ones."""

import re

import pytest
from course import COURSE, each_lesson, expected, read

from notebooks.grade import imports_of, tagged


@pytest.fixture
def verdict(path, monkeypatch, capsys):
    """What an exercise's check prints, after the lesson's imports, its stubs and some answers."""
    monkeypatch.syspath_prepend(COURSE)
    monkeypatch.chdir(COURSE)
    notebook = read(path)
    imports = imports_of(notebook)
    stubs = [cell.source for cell in tagged(notebook, "exercise")]

    def verdict(exercise, answers):
        names = {"__name__": "__main__"}
        exec("\n".join([imports, *stubs, answers]), names)
        capsys.readouterr()
        exec(checks(path)[exercise], names)
        return capsys.readouterr().out

    return verdict


def checks(path):
    sources = [cell.source for cell in tagged(read(path), "check")]
    return {re.match(r"check\.(\w+)\(", source)[1]: source for source in sources}


def solution(path, old=None, new=None):
    source = (COURSE / "solutions" / f"{path.stem}.py").read_text("utf-8")
    if old is None:
        return source
    assert source.count(old) == 1, old
    return source.replace(old, new)


@each_lesson
def test_the_solution_and_other_right_answers_pass(path, verdict):
    others = expected(path)["ALSO_RIGHT"]
    assert others.keys() == checks(path).keys()
    for exercise, edits in others.items():
        for edit in [(), *edits]:
            assert verdict(exercise, solution(path, *edit)) == "Right.\n", (exercise, edit)


@each_lesson
def test_the_untouched_cell_fails(path, verdict):
    for exercise in checks(path):
        said = verdict(exercise, "")
        assert said.startswith("Not yet: ")
        assert "\n    at: " not in said, "the check itself raised"


@each_lesson
def test_a_wrong_answer_is_shown_an_input_and_told_its_mistake(path, verdict):
    wrong = expected(path)["WRONG"]
    assert wrong.keys() == checks(path).keys()
    for exercise, edits in wrong.items():
        mistakes = set()
        for old, new, pattern in edits:
            said = verdict(exercise, solution(path, old, new))
            assert re.fullmatch(r"Not yet: .+\n\S.+\n", said), (new, said)
            assert re.search(pattern, said, re.DOTALL), (new, said)
            mistakes.add(said.splitlines()[1])
        assert len(mistakes) >= 3, exercise
