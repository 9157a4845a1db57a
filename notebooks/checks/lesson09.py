"""The checks of lesson 9, on targets, potentials and beam search."""

import math
from collections.abc import Callable
from itertools import product
from operator import add, mul

from exercises import checking

from checks.comparing import Function, compare

Odds = dict[str, float]


@checking()
def target_shares(answer: Function) -> None:
    def shares(weigh: Callable[[float, float], float]) -> Function:
        def target(probabilities: Odds, scores: Odds) -> Odds:
            weights = {text: weigh(p, scores[text]) for text, p in probabilities.items()}
            return {text: weight / sum(weights.values()) for text, weight in weights.items()}

        return target

    pets = {"cat": 0.5, "dog": 0.3, "fox": 0.2}
    compare(
        answer,
        shares(lambda p, score: p * math.exp(score)),
        [
            ({"cat": 0.75, "dog": 0.25}, {"cat": 0.0, "dog": 1.0}),
            (pets, {"fox": 2.0, "cat": -1.0, "dog": 0.5}),
            (pets, {"cat": -math.inf, "dog": 0.0, "fox": 0.0}),
        ],
        {
            "You multiply by the score itself. Multiply by `math.exp(score)`.": shares(mul),
            "You left out the model's probabilities. Multiply each by `math.exp(score)`.": (
                shares(lambda p, score: math.exp(score))
            ),
            "You add `math.exp(score)` to the probability. Multiply the two.": (
                shares(lambda p, score: p + math.exp(score))
            ),
            "`math.exp` is for the score alone. Multiply its result by the probability.": (
                shares(lambda p, score: math.exp(p * score))
            ),
            "These do not add up to 1. Divide each by their sum.": (
                lambda odds, scores: {text: p * math.exp(scores[text]) for text, p in odds.items()}
            ),
        },
    )


@checking()
def even_ones(answer: Function) -> None:
    def ruling_out(goes: Callable[[str, bool], bool], score: float = -math.inf) -> Function:
        return lambda text, finished: score if goes(text, finished) else 0.0

    def odd(text: str) -> bool:
        return text.count("1") % 2 == 1

    def bad(text: str, finished: bool) -> bool:
        return finished and odd(text)

    texts = [
        "".join(bits) for length in (1, 2, 3, 4, 5, 0) for bits in product("01", repeat=length)
    ]
    inputs = [(text, finished) for text in texts for finished in (True, False)]
    verdict = "A potential returns a score, `0.0` or `-math.inf`, and not True or False."
    compare(
        answer,
        ruling_out(bad),
        inputs,
        {
            "You rule out nothing. A finished text with an odd count gets `-math.inf`.": (
                lambda text, finished: 0.0
            ),
            "You rule out unfinished texts too, but an odd count can still become even.": (
                ruling_out(lambda text, finished: odd(text))
            ),
            "You rule out the even counts. It is the odd ones that have to go.": (
                ruling_out(lambda text, finished: finished and not odd(text))
            ),
            "You rule out every unfinished text, so no particle could ever finish.": (
                ruling_out(lambda text, finished: not finished or odd(text))
            ),
            "You count the 0s. Count the 1s.": (
                ruling_out(lambda text, finished: finished and text.count("0") % 2 == 1)
            ),
            "A score of -1 only makes a text rarer. `-math.inf` rules it out.": ruling_out(bad, -1),
            f"{verdict} A score of 0 leaves a text as it is.": (
                lambda text, finished: not bad(text, finished)
            ),
            verdict: lambda text, finished: not odd(text),
        },
    )
    for text, finished in inputs:  # False equals 0.0, but SMC refuses it
        assert answer(text, finished) is not False, (
            f"even_ones({text!r}, {finished}) gave False. It should give 0.\n{verdict}"
        )


def _longer(beams: Odds, after: dict[str, Odds], join: Function = mul) -> Odds:
    return {
        text + token: join(so_far, p)
        for text, so_far in beams.items()
        for token, p in after[text].items()
    }


def _best(texts: Odds, width: int, sign: int = 1) -> Odds:
    return dict(sorted(texts.items(), key=lambda item: -sign * item[1])[:width])


@checking()
def beam_step(answer: Function) -> None:
    def best_of_each(beams: Odds, after: dict[str, Odds], width: int) -> Odds:
        each = [_best(_longer({text: p}, after), 1) for text, p in beams.items()]
        return _best({text: p for one in each for text, p in one.items()}, width)

    table = {"a": {"x": 0.3, "y": 0.7}, "b": {"x": 0.9, "y": 0.1}}
    three = {"ab": {"x": 0.15, "y": 0.5, "z": 0.35}, "ba": {"x": 1.0}, "bb": {"y": 0.2, "z": 0.8}}
    compare(
        answer,
        lambda beams, after, width: _best(_longer(beams, after), width),
        [
            ({"a": 0.6, "b": 0.4}, table, 2),
            ({"a": 0.9, "b": 0.1}, table, 2),
            ({"a": 0.6, "b": 0.4}, table, 1),
            ({"": 1.0}, {"": {"a": 0.6, "b": 0.4}}, 3),
            ({"ba": 0.05, "ab": 0.4, "bb": 0.3}, three, 3),
            ({"b": 0.4}, table, 2),
        ],
        {
            "You use the last token's probability alone. Multiply it by that of its beam.": (
                lambda beams, after, width: _best(_longer(beams, after, lambda _, p: p), width)
            ),
            "You add the probabilities. They are multiplied; it is logprobs that are added.": (
                lambda beams, after, width: _best(_longer(beams, after, add), width)
            ),
            "You keep the least likely texts. Sort with `reverse=True`.": (
                lambda beams, after, width: _best(_longer(beams, after), width, -1)
            ),
            "You keep every longer text. Keep only the `width` likeliest.": (
                lambda beams, after, width: _longer(beams, after)
            ),
            "You extend each beam by its best token alone. Several of the best texts can come "
            "from one beam.": best_of_each,
            "Those are the right texts. Return them in a dict, with their probabilities.": (
                lambda beams, after, width: list(_best(_longer(beams, after), width))
            ),
            "Those are the right pairs. Make a dict of them.": (
                lambda beams, after, width: list(_best(_longer(beams, after), width).items())
            ),
        },
    )
