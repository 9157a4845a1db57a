"""The checks of lesson 8, on conditioning, masking and rejection."""

import math
from collections import Counter
from collections.abc import Callable

from exercises import checking
from scipy.stats import chisquare

import workbench as wb
from checks.comparing import Function, compare

_VALID = "00", "10", "11"
_SAMPLES = 4000
"""Enough to fail a controller that starts again only once, and so writes 00 in 3 runs of 8."""
_TRACED_SAMPLES = 40
_LEVEL = 0.001


@checking()
def condition(answer: Function) -> None:
    def right(probabilities: dict[str, float], valid: list[str]) -> dict[str, float]:
        total = sum(probabilities[text] for text in valid)
        return {text: probabilities[text] / total for text in valid}

    pets = {"cat": 0.3, "dog": 0.1, "fox": 0.6}
    bits = {"0": 0.4, "1": 0.25, "00": 0.2, "01": 0.1, "10": 0.05}
    compare(
        answer,
        right,
        [(pets, ["cat", "dog"]), (pets, ["fox"]), (bits, ["10", "0", "01"]), (pets, list(pets))],
        {
            "These do not add up to 1. Divide each by the sum over the valid texts.": (
                lambda odds, valid: {text: odds[text] for text in valid}
            ),
            "You give every valid text the same share. They keep their proportions.": (
                lambda odds, valid: dict.fromkeys(valid, 1 / len(valid))
            ),
            "You divide by how many valid texts there are. Divide by their total probability.": (
                lambda odds, valid: {text: odds[text] / len(valid) for text in valid}
            ),
            "You hand out the lost probability in equal parts. Divide, to keep the proportions.": (
                lambda odds, valid: {
                    text: odds[text] + (1 - sum(map(odds.get, valid))) / len(valid)
                    for text in valid
                }
            ),
            "You kept the texts that are not valid. Leave them out of the dict.": (
                lambda odds, valid: {text: odds[text] / sum(map(odds.get, valid)) for text in odds}
            ),
            "The shares are right. Leave the texts that are not valid out of the dict.": (
                lambda odds, valid: dict.fromkeys(odds, 0.0) | right(odds, valid)
            ),
        },
    )


@checking()
def masked_share(answer: Function) -> None:
    def next_bits(text: str, valid: list[str]) -> list[list[str]]:
        """For each step, the next bit of every valid text that is still within reach."""
        return [[one[at] for one in valid if one[:at] == text[:at]] for at in range(len(text))]

    def choices(text: str, valid: list[str]) -> list[int]:
        return [len(set(bits)) for bits in next_bits(text, valid)]

    languages = (
        ["00", "10", "11"],
        ["000", "100", "101", "110", "111"],
        ["010", "011"],
        ["0000", "0001", "0010", "0111"],
        ["101"],
    )
    compare(
        answer,
        lambda text, valid: 1 / math.prod(choices(text, valid)),
        [(text, valid) for valid in languages for text in valid],
        {
            "That is the conditional share. Masking decides bit by bit, and does not look ahead.": (
                lambda text, valid: 1 / len(valid)
            ),
            "You halve at every step. Where the mask allows only one bit, that bit is certain.": (
                lambda text, valid: 0.5 ** len(text)
            ),
            "You count the valid texts that are left. Count their different next bits.": (
                lambda text, valid: 1 / math.prod(map(len, next_bits(text, valid)))
            ),
            "You look at all the valid texts. Only those that start with the prefix count.": (
                lambda text, valid: 1 / math.prod(len(set(b)) for b in zip(*valid, strict=True))
            ),
            "The mask removes EOS and renormalizes, so each of two bits has 0.5, not 0.45.": (
                lambda text, valid: 0.45 ** choices(text, valid).count(2)
            ),
            "That is the probability of the last step alone. Multiply those of all the steps.": (
                lambda text, valid: 1 / choices(text, valid)[-1]
            ),
        },
    )


@checking()
def exact(answer: Callable[[], wb.Controller]) -> None:
    # A few traced runs come first: they show how the controller works, and end a loop early.
    traced = _run(answer, _TRACED_SAMPLES, trace=True)
    _assert_valid(traced, _TRACED_SAMPLES)
    assert traced.usage.sampled_tokens, (
        f"{_TRACED_SAMPLES} runs on `bits` drew no token at all.\n"
        "You choose the text yourself. Let the model draw the bits, with `wb.Sample`."
    )
    counts = _assert_valid(_run(answer, _SAMPLES, trace=False), _SAMPLES)
    if _fits(counts, 1 / 3, 1 / 3, 1 / 3):
        return
    shares = ", ".join(f"{text!r} in {counts[text] / _SAMPLES:.0%}" for text in _VALID)
    found = f"{_SAMPLES:,} runs on `bits` gave {shares}. Each should come in 33%."
    mistake = _distortion(counts, traced)
    raise AssertionError(f"{found}\n{mistake}" if mistake else found)


def _run(answer: Callable[[], wb.Controller], n: int, *, trace: bool) -> wb.Run:
    bits = wb.toy("01", lambda text: {"0": 0.45, "1": 0.45, "<eos>": 0.1})
    bits.show_progress = False
    limits = wb.Limits(stalled_actions=100 if trace else 5000, branches=20 * n)
    try:
        return bits.run(answer(), n=n, seed=0, max_tokens=6, trace=trace, limits=limits)
    except wb.WorkbenchError as error:
        if isinstance(error, wb.LimitError) and "stalled_actions" in str(error):
            raise AssertionError(
                "A run on `bits` went on and on. It should stop at '00', '10' or '11'.\n"
                "The controller keeps acting, and the text gets no further. Stop at a valid text."
            ) from None
        raise AssertionError(f"A run on `bits` raised: {str(error).splitlines()[0]}") from None


def _assert_valid(run: wb.Run, n: int) -> Counter[str]:
    """Count the first output of each of the `n` runs, all of which have to be valid."""
    should = "It should give '00', '10' or '11'."
    answers = {output.branch[0]: output for output in reversed(run.outputs)}
    if len(answers) < n:
        raise AssertionError(
            f"A run on `bits` gave no answer. {should}\n"
            "A pruned branch is gone for good. Backtrack and try again instead."
        )
    for _, output in sorted(answers.items()):
        if output.text not in _VALID:
            found = f"A run on `bits` gave {output.text!r}. {should}"
            raise AssertionError(f"{found}\n{_invalidity(output)}")
    return Counter(output.text for output in answers.values())


def _invalidity(output: wb.Output) -> str:
    if len(output.text) > 2:
        return "The controller goes on after two bits. Return `wb.Stop()` at a valid text."
    if len(output.text) == 2:
        return "That text is not allowed. Look at the two bits before you stop."
    if output.finish_reason == "eos":
        return "The model drew EOS before it had two bits. Mask it with `~seq.vocab.eos`."
    return "The controller stops before it has two bits."


def _fits(counts: Counter[str], *shares: float) -> bool:
    due = [share * counts.total() for share in shares]
    return bool(chisquare([counts[text] for text in _VALID], due).pvalue >= _LEVEL)


def _distortion(counts: Counter[str], traced: wb.Run) -> str | None:
    """The mistake, if both the shares and what the traced runs took back point to one."""
    taken_back = {len(traced.path(one)) for one in traced.records if one.backtracked}
    lengths = {length - traced.usage.prompt_tokens for length in taken_back}
    if _fits(counts, 1 / 2, 1 / 4, 1 / 4):
        if not lengths:
            return "That is what masking gives: every first '0' ends as '00'. Some have to go back."
        if lengths == {2}:
            return "You take back only the second bit, so a first '0' always stays. Take back both."
    if 1 in lengths and _fits(counts, 3 / 8, 5 / 16, 5 / 16):
        return "Those are the shares of starting again once and then masking. Repeat until valid."
    if 1 in lengths and max(counts.values()) > 0.45 * counts.total():
        forced = {one.kind for one in traced.records} >= {"forced", "sampled"}
        return "You replace a rejected text by bits of your own. Draw afresh." if forced else None
    return None
