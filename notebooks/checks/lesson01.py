"""The checks of lesson 1, on logprobs, draws and softmax."""

import math
from bisect import bisect_left, bisect_right
from itertools import accumulate

from exercises import checking
from scipy.special import softmax

from checks.comparing import Function, compare


@checking()
def text_probability(answer: Function) -> None:
    compare(
        answer,
        lambda logprobs: math.prod(map(math.exp, logprobs)),
        [([-1.0, -2.0],), ([-0.4, -0.7, 0.0],), ([-3.0],), ([-0.1] * 5,)],
        {
            "That is the text's logprob. `math.exp` turns it back into a probability.": sum,
            "You added the probabilities. They are multiplied; it is logprobs that are added.": (
                lambda logprobs: sum(map(math.exp, logprobs))
            ),
            "You multiplied the logprobs. They are added; probabilities are multiplied.": (
                lambda logprobs: math.exp(math.prod(logprobs))
            ),
            "You multiplied the logprobs. Add them, and give `math.exp` of the sum.": math.prod,
            "A logprob is a natural logarithm: undo it with `math.exp`, not a power of 10.": (
                lambda logprobs: 10 ** sum(logprobs)
            ),
        },
    )


@checking()
def draw(answer: Function) -> None:
    def right(probabilities: list[float], point: float) -> int:
        return bisect_right(list(accumulate(probabilities)), point)

    rows = [0.25, 0.5, 0.25], [0.0, 0.5, 0.0, 0.5], [0.125, 0.125, 0.25, 0.5]
    compare(
        answer,
        right,
        [(row, point) for row in rows for point in (0.1, 0.6, 0.9, 0.3, 0.0, 0.5, 0.25)],
        {
            "You compare the point with each probability alone. Keep a running total.": (
                lambda row, point: next((i for i, p in enumerate(row) if point < p), None)
            ),
            "That is always the likeliest token. Let the point decide.": (
                lambda row, point: row.index(max(row))
            ),
            "That is the token's probability. Return its id, which is its position in the list.": (
                lambda row, point: row[right(row, point)]
            ),
            "A point on a border belongs to the next token. Otherwise a token with probability 0 "
            "can be drawn.": lambda row, point: bisect_left(list(accumulate(row)), point),
            "Ids count from 0, and yours are one too high.": (
                lambda row, point: right(row, point) + 1
            ),
        },
    )


@checking()
def safe_softmax(answer: Function) -> None:
    def shifted(logits: list[float], by: float) -> list[float]:
        weights = [math.exp(logit - by) for logit in logits]
        return [weight / sum(weights) for weight in weights]

    rows = [2.0, 1.0, 0.0], [1000.0, 999.0], [-1000.0, -1001.0], [0.0, 900.0], [900.0, 0.0]
    compare(
        answer,
        softmax,
        [(row,) for row in (*rows, [-math.inf, 1.0])],
        {
            "`math.exp` of a large logit is too large for a float. Shift the logits first.": (
                lambda logits: shifted(logits, 0)
            ),
            "Shifting by the smallest logit leaves the others large. Shift by the largest.": (
                lambda logits: shifted(logits, min(logits))
            ),
            "The first logit need not be the largest. Shift by the largest.": (
                lambda logits: shifted(logits, logits[0])
            ),
            "Dividing the logits changes their differences. Subtract from them instead.": (
                lambda logits: shifted([logit / max(logits) for logit in logits], 0)
            ),
            "These do not add up to 1. Divide each by their sum.": (
                lambda logits: [math.exp(logit - max(logits)) for logit in logits]
            ),
        },
    )
