"""The checks of lesson 3, on min-p, top-p and a stage that reads the history."""

import math
from collections.abc import Callable, Iterable
from itertools import accumulate, pairwise

import torch
from exercises import checking

import workbench as wb
from checks.comparing import Function, compare, own_errors

Row = list[float]

# Sums of powers of two are exact, so a tie with `p` is one in any order of adding.
_ROWS = [0.125, 0.5, 0.0625, 0.3125], [0.5625, 0.25, 0.125, 0.0625], [0.1875, 0.3125, 0.5]
_RENORMALIZE = "You keep the right tokens, but they do not add up to 1. Divide by their sum."
_SAME_LENGTH = "Removed tokens must stay in the list, as 0, or the ids would change."


def _keeping(
    choose: Callable[[Row, float], Iterable[int]], *, renormalize: bool = True
) -> Function:
    def stage(row: Row, p: float) -> Row:
        ids = set(choose(row, p))
        total = sum(row[i] for i in ids) if renormalize else 1
        return [one * (i in ids) / total for i, one in enumerate(row)]

    return stage


def _at_least(row: Row, bar: float) -> list[int]:
    return [i for i, one in enumerate(row) if one >= bar]


@checking()
def min_p(answer: Function) -> None:
    def kept(row: Row, p: float) -> list[int]:
        return _at_least(row, p * max(row))

    compare(
        answer,
        _keeping(kept),
        [(row, p) for p in (0.2, 0.4, 0.25) for row in _ROWS],
        {
            "The bar is `p` times the highest probability, not `p` itself.": _keeping(_at_least),
            "The first token need not be the likeliest. Use `max`.": _keeping(
                lambda row, p: _at_least(row, p * row[0])
            ),
            "A token that is exactly at the bar is kept.": _keeping(
                lambda row, p: _at_least(row, p * max(row) + 1e-9)
            ),
            _RENORMALIZE: _keeping(kept, renormalize=False),
            _SAME_LENGTH: lambda row, p: [one for one in _keeping(kept)(row, p) if one],
        },
    )


@checking()
def top_p(answer: Function) -> None:
    def ranked(row: Row) -> list[int]:
        return sorted(range(len(row)), key=row.__getitem__, reverse=True)

    def below(row: Row, p: float, order: Iterable[int] | None = None, more: int = 1) -> list[int]:
        ids = list(order or ranked(row))
        return ids[: sum(total < p for total in accumulate(row[i] for i in ids)) + more]

    compare(
        answer,
        _keeping(below),
        [(row, p) for p in (0.75, 0.9, 0.6, 0.3, 0.5) for row in _ROWS],
        {
            "The token that takes the total past `p` is kept too.": _keeping(
                lambda row, p: below(row, p, more=0)
            ),
            "You stop before the total would pass `p`. Keep the token that passes it too.": (
                _keeping(lambda row, p: below(row, p + 1e-9, more=0))
            ),
            "A total of exactly `p` is enough.": _keeping(lambda row, p: below(row, p + 1e-9)),
            "You take the tokens in the order of their ids. Start with the likeliest.": _keeping(
                lambda row, p: below(row, p, range(len(row)))
            ),
            "You start with the least likely token. Start with the likeliest.": _keeping(
                lambda row, p: below(row, p, ranked(row)[::-1])
            ),
            "Your result is sorted. Each probability must stay at its token's id.": (
                lambda row, p: sorted(_keeping(below)(row, p), reverse=True)
            ),
            _RENORMALIZE: _keeping(below, renormalize=False),
            _SAME_LENGTH: lambda row, p: [one for one in _keeping(below)(row, p) if one],
        },
    )


@checking()
def no_pair_twice(answer: Function) -> None:
    logits = torch.tensor([0.4, 0.3, 0.2, 0.1]).log()

    def after(stage: Function) -> Function:
        return own_errors(lambda history: wb.distribution([stage], logits, history))

    def setting(choose: Callable[[list[int]], list[int]], value: float = -math.inf) -> Function:
        def stage(logits: torch.Tensor, context: wb.StageContext) -> torch.Tensor:
            logits[choose(list(context.history))] = value
            return logits

        return after(stage)

    def followers(history: list[int]) -> list[int]:
        return [second for first, second in pairwise(history) if first == history[-1]]

    histories = [0, 1, 2, 0], [0, 1, 0, 2, 0], [0, 1, 2], [2, 2], [1], [3, 1, 0, 3, 0, 1]
    compare(
        after(answer),
        after(wb.NoRepeatNGram(2)),
        [(history,) for history in histories],
        {
            "A stage has to `return` the logits, as a tensor.": after(lambda logits, context: None),
            "Your stage removes nothing.": setting(lambda history: []),
            "A logit of 0 does not remove a token. Use `-math.inf`.": setting(followers, 0),
            "You remove every token that has been used. Only a pair must not repeat.": setting(
                list
            ),
            "You remove the second token of every pair. Only those count that followed the "
            "history's last token.": setting(lambda history: history[1:]),
            "The last token may have stood at several earlier places. Look at all of them.": (
                setting(lambda history: followers(history)[:1])
            ),
            "You remove the token that came before the last token. Remove the one after it.": (
                setting(lambda history: [a for a, b in pairwise(history) if b == history[-1]])
            ),
        },
        describe=lambda history: (
            f"on [0.4, 0.3, 0.2, 0.1] with the history {history}, your stage and then softmax"
        ),
    )
