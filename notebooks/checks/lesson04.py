"""The checks of lesson 4. They run controllers greedily on toys, so one text is right."""

import random
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate

from exercises import checking

import workbench as wb
from checks.comparing import Function, compare, own_errors

Step = Callable[[wb.SequenceView], wb.Action]

_LIMITS = wb.Limits(steps=200, stalled_actions=50, branches=10)


class _Stepping(wb.Controller):
    """A controller whose `step` is a function."""

    def __init__(self, function: Step) -> None:
        self.function = function

    def step(self, seq: wb.SequenceView) -> wb.Action:
        return self.function(seq)


def _compare_tokens(
    toy: wb.LM, prompts: list[str], answer: Function, right: Step, mistakes: Mapping[str, Step]
) -> None:
    @own_errors
    def written(make: Function, prompt: str) -> list[str]:
        run = toy.run(make(), prompt, sampler=[wb.Greedy()], max_tokens=6, limits=_LIMITS)
        return [toy.vocab.decode([token]) for token in run.outputs[0].tokens]

    def by(step: Step) -> Function:
        return partial(written, partial(_Stepping, step))

    compare(
        partial(written, answer),
        by(right),
        [(prompt,) for prompt in prompts],
        {sentence: by(step) for sentence, step in mistakes.items()},
        describe=lambda prompt: f"after the prompt {prompt!r}, your controller",
    )


def _arbitrary(tokens: Sequence[str], text: str) -> dict[str, float]:
    """Probabilities that change from text to text, and are the same at every call."""
    dice = random.Random(text)
    return {token: 0.1 + dice.random() for token in tokens}


@checking()
def three_numbers(answer: Function) -> None:
    def until(
        done: Callable[[wb.SequenceView], bool], allowed: Callable[[bytes], bool] = bytes.isdigit
    ) -> Step:
        return lambda seq: wb.Stop() if done(seq) else wb.Sample(mask=seq.vocab.where(allowed))

    def three(seq: wb.SequenceView) -> bool:
        return len(seq.generated) == 3

    tokens = ["a", "b", "1", "2", "12", "345", "6a"]
    _compare_tokens(
        wb.toy(tokens, partial(_arbitrary, tokens)),
        ["a", "b", "ab", "ba", "aa", "bb"],
        answer,
        until(three),
        {
            "It needs both a mask and a `Stop`.": lambda seq: wb.Sample(),
            "It stops at the right place, but has no mask.": until(three, bool),
            "It masks, but never returns `wb.Stop()`.": until(lambda seq: False),
            "It stops a token late: `step` is called before each token is added.": until(
                lambda seq: len(seq.generated) > 3
            ),
            "`seq.tokens` includes the prompt. Count `seq.generated`.": until(
                lambda seq: len(seq.tokens) == 3
            ),
            "You count characters, and a token can have several. Count `seq.generated`.": until(
                lambda seq: len(seq.generated_text) >= 3
            ),
            "You count characters, and can miss 3 altogether. Count `seq.generated`.": until(
                lambda seq: len(seq.generated_text) == 3
            ),
            "Every byte of a token must be a digit, not just the first.": until(
                three, lambda token: token[:1].isdigit()
            ),
        },
    )


@checking()
def never_twice(answer: Function) -> None:
    def without(ids: Callable[[wb.SequenceView], Sequence[int]]) -> Step:
        return lambda seq: wb.Sample(mask=~seq.vocab.only(ids(seq)))

    prompt_too = "At the first step nothing is generated yet. `seq.tokens` has the prompt too."
    _compare_tokens(
        wb.toy(
            "abcd", lambda text: _arbitrary("abcd", text) | {text[-1]: 2 if len(text) < 5 else 0.01}
        ),
        ["a", "cb", "abd", "dc"],
        answer,
        without(lambda seq: seq.tokens[-1:]),
        {
            "It has no mask, and this toy likes to repeat itself.": lambda seq: wb.Sample(),
            prompt_too: without(lambda seq: [seq.generated[-1]]),
            "It may repeat the prompt's last token. `seq.tokens` has the prompt too.": without(
                lambda seq: seq.generated[-1:]
            ),
            "You forbid every token of the text. Forbid only the last.": without(
                lambda seq: seq.tokens
            ),
            "You forbid every generated token. Forbid only the text's last.": without(
                lambda seq: seq.generated
            ),
            "A mask holds the tokens that are allowed. Turn it round with `~`.": (
                lambda seq: wb.Sample(mask=seq.vocab.only(seq.tokens[-1:]))
            ),
        },
    )


def _reciting(tokens: list[str]) -> wb.LM:
    """A toy that writes these tokens, whether or not "bad" is replaced, and else ends the text."""
    following = dict(zip(accumulate(tokens, initial=""), tokens, strict=False))
    return wb.toy(
        sorted({*tokens, "good"}),
        lambda text: {following.get(text.replace("good", "bad"), "<eos>"): 1},
    )


@checking()
def never_bad(answer: Function) -> None:
    @own_errors
    def written(make: Function, tokens: list[str]) -> str:
        return _reciting(tokens).run(make(), max_tokens=20, limits=_LIMITS).text

    def by(step: Step) -> Function:
        return partial(written, partial(_Stepping, step))

    def taking_back(count: int, word: str = "good") -> Function:
        splice = wb.Splice(word, backtrack=count)
        return by(lambda seq: splice if seq.generated_text.endswith("bad") else wb.Sample())

    def last_token_alone(seq: wb.SequenceView) -> wb.Action:
        found = seq.vocab.decode(seq.generated[-1:]) == "bad"
        return wb.Splice("good", backtrack=1) if found else wb.Sample()

    words = ["bad"], ["b", "ad"], ["b", "a", "d"], ["ba", "d", " or ", "bad"], ["s", "ad"]
    compare(
        partial(written, answer),
        lambda tokens: "".join(tokens).replace("bad", "good"),
        [(["it ", "is ", *word, "!"],) for word in words],
        {
            "No `Splice` came. If you have one, its condition was never true: compare with the "
            'string "bad".': by(lambda seq: wb.Sample()),
            'This toy has the space in the word before. Force "good", with none.': (
                taking_back(1, " good")
            ),
            "It forces the new word, but does not take the old one back.": taking_back(0),
            "It always takes back one token, and the word may be several.": taking_back(1),
            "`backtrack` counts tokens, not letters.": taking_back(3),
            "It looks at the last token alone, and the word may be several.": by(last_token_alone),
        },
        describe=lambda tokens: f"when the model writes {tokens}, your controller",
    )
