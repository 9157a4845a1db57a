"""The checks of lesson 11, on the parts of a grader. None of them starts the sandbox."""

from collections.abc import Iterable

from exercises import checking

import workbench as wb
from checks.comparing import Function, compare


@checking()
def follows_rules(answer: Function) -> None:
    def no_a(tokens: list[str]) -> bool:
        return "a" not in "".join(tokens).lower()

    compare(
        answer,
        lambda tokens: len(tokens) == 3 and no_a(tokens),
        [
            (["The", " dog", " sits"],),
            (["The", " cat", " sits"],),
            (["The", " dog", " sits", " down"],),
            (["The", " dog"],),
            (["Ants", " dig", " holes"],),
            (["Dogs", " sit", " back"],),
            (["Un", "kind", " words"],),
            (["Not", " a", " dog"],),
            ([],),
        ],
        {
            "A capital A counts too. Use `.lower()`.": (
                lambda tokens: len(tokens) == 3 and "a" not in "".join(tokens)
            ),
            'You ask whether a whole token is "a". Look inside the tokens.': (
                lambda tokens: len(tokens) == 3 and "a" not in tokens
            ),
            "You let too many tokens pass. There must be exactly three.": (
                lambda tokens: len(tokens) >= 3 and no_a(tokens)
            ),
            "You let too few tokens pass. There must be exactly three.": (
                lambda tokens: len(tokens) <= 3 and no_a(tokens)
            ),
            "Both rules must hold, so join them with `and`.": (
                lambda tokens: len(tokens) == 3 or no_a(tokens)
            ),
            "You count words. Count the tokens, since a word can have several.": (
                lambda tokens: len("".join(tokens).split()) == 3 and no_a(tokens)
            ),
            "You look only at the first token. Every token must be free of the letter.": (
                lambda tokens: len(tokens) == 3 and no_a(tokens[:1])
            ),
            "You do not test the number of tokens.": no_a,
            "You do not look for the letter.": lambda tokens: len(tokens) == 3,
        },
    )


def _grade(name: str) -> int:
    """Stands in for a grader that runs the file in the sandbox."""
    if name == "endless.py":
        raise wb.LimitError("it went past its time limit")
    if name == "raises.py":
        raise wb.ControllerError("its step raised an error")
    if name == "empty.py":
        raise wb.InputError("it has no controller")
    if name == "shows_your_bug.py":
        raise ZeroDivisionError("a bug in the grader")
    return {"good.py": 3, "fair.py": 1}[name]


@checking()
def grade_all(answer: Function) -> None:
    def catching(*caught: type[Exception], skip: bool = False, stop: bool = False) -> Function:
        def grade_all(names: list[str], grade: Function) -> dict[str, int]:
            points = {}
            for name in names:
                try:
                    points[name] = grade(name)
                except caught:
                    if not skip:
                        points[name] = 0
                    if stop:
                        break
            return points

        return grade_all

    def right(names: list[str], grade: Function) -> object:
        try:
            return catching(wb.WorkbenchError)(names, grade)
        except ZeroDivisionError as bug:
            return bug

    folders = (
        ["good.py", "fair.py"],
        ["good.py", "endless.py", "fair.py"],
        ["raises.py", "good.py"],
        ["empty.py", "good.py"],
        ["good.py", "shows_your_bug.py"],
    )
    stops = "A broken file ends your loop."
    compare(
        answer,
        right,
        [(names, _grade) for names in folders],
        {
            "A guest's error stops all the grading. Catch `wb.WorkbenchError`.": catching(),
            "Going past a limit is only one way to fail. Catch `wb.WorkbenchError`.": (
                catching(wb.LimitError)
            ),
            "A file can fail before it runs as a controller. Catch `wb.WorkbenchError`.": (
                catching(wb.ControllerError)
            ),
            "You hide the grader's own bug, which should be raised. Catch `wb.WorkbenchError` "
            "alone.": catching(Exception),
            "A file that fails is left out. Give it 0 points.": (
                catching(wb.WorkbenchError, skip=True)
            ),
            f"{stops} Put the `try` inside it, and go on to the next file.": (
                catching(wb.WorkbenchError, stop=True)
            ),
            f"{stops} Put the `try` inside it, give that file 0 points, and go on.": (
                catching(wb.WorkbenchError, skip=True, stop=True)
            ),
        },
        describe=lambda names, grade: f"grade_all({names}, grade)",
    )


@checking()
def largest_gap(answer: Function) -> None:
    def gaps(
        texts: list[str], expected: dict[str, float], among: Iterable[str] | None = None
    ) -> list[float]:
        every = {*texts, *expected} if among is None else set(among)
        return [texts.count(text) / len(texts) - expected.get(text, 0) for text in every]

    def largest(found: list[float]) -> float:
        return max(map(abs, found))

    def strict(texts: list[str], expected: dict[str, float]) -> float:
        if missing := set(texts) - set(expected):
            raise KeyError(*missing)
        return largest(gaps(texts, expected))

    compare(
        answer,
        lambda texts, expected: largest(gaps(texts, expected)),
        [
            (["0", "0", "0", "1"], {"0": 0.5, "1": 0.5}),
            (["00", "10", "10", "11", "11"], {"00": 0.6, "10": 0.2, "11": 0.2}),
            (["00", "00", "00", "10"], {"00": 0.4, "10": 0.3, "11": 0.3}),
            (["10", "11"], {"00": 0.4, "10": 0.3, "11": 0.3}),
            (["01", "01", "00", "11"], {"00": 0.5, "11": 0.5}),
            (["0", "1"], {"0": 0.5, "1": 0.5}),
            (["00", "01"], dict.fromkeys(["00", "01", "10", "11"], 0.25)),
        ],
        {
            "A text can also come too seldom. Take the `abs` of each difference.": (
                lambda texts, expected: max(gaps(texts, expected))
            ),
            "A text can also come too often. Take the `abs` of each difference.": (
                lambda texts, expected: -min(gaps(texts, expected))
            ),
            "You miss a text that never came. Go through the expected texts too.": (
                lambda texts, expected: largest(gaps(texts, expected, texts))
            ),
            "You miss a text that should never come. Go through the written texts too.": (
                lambda texts, expected: largest(gaps(texts, expected, expected))
            ),
            "A text that is not in `expected` has probability 0: use `expected.get(text, 0)`.": (
                strict
            ),
            "You add the gaps up. Return the largest.": lambda texts, expected: sum(
                map(abs, gaps(texts, expected))
            ),
            "That is the total variation, of all the texts together. Return the largest gap.": (
                lambda texts, expected: sum(map(abs, gaps(texts, expected))) / 2
            ),
            "You compare a count with a probability. Divide it by the number of texts.": (
                lambda texts, expected: max(
                    abs(texts.count(text) - expected.get(text, 0)) for text in {*texts, *expected}
                )
            ),
        },
    )
