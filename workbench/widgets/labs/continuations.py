"""The next-token distribution after a prompt, without and with token healing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.lm import LM
from workbench.text import healing
from workbench.text.token_set import TokenSet


class HealingPath(NamedTuple):
    """One outcome of token healing: some of the tail's tokens again, and then a new token."""

    repeated: int
    """How many of the tail's tokens come first."""
    probabilities: NDArray[np.float64]
    """For each token, the probability of taking this path and then drawing it."""


def next_token(lm: LM, tokens: Sequence[int], allowed: TokenSet | None) -> NDArray[np.float64]:
    """The next token's distribution, renormalised over `allowed`; all zero if none is possible."""
    weights = lm.sequence(tokens).logprobs().double().exp().numpy()
    if allowed is not None:
        weights = weights * allowed.mask
    probabilities: NDArray[np.float64] = weights / (weights.sum() or 1)
    return probabilities


def healed(lm: LM, tokens: Sequence[int], tail: Sequence[int]) -> list[HealingPath]:
    """The exact outcomes of `generate(heal=True)`, up to the first token that is not the tail's.

    Healing draws where the tail began. If it draws the tail's own token, it does the same with the
    rest, and after the whole tail it draws freely. So the last path is the one that changes
    nothing.
    """
    paths, reached, start = [], 1.0, len(tokens) - len(tail)
    for count, own in enumerate(tail):
        allowed = healing.rewrites(lm.vocab, tail[count:])
        probabilities = reached * next_token(lm, tokens[: start + count], allowed)
        reached, probabilities[own] = probabilities[own], 0
        paths.append(HealingPath(count, probabilities))
    return [
        *paths,
        HealingPath(len(tail), reached * next_token(lm, tokens, lm.vocab.table.drawable)),
    ]
