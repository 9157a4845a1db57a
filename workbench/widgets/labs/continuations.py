"""What the model writes first after a prompt, without and with healing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.lm import LM
from workbench.text import healing
from workbench.text.token_set import TokenSet


class HealingPath(NamedTuple):
    """One way for a passage to begin: some of the tail is written again, and then a new token."""

    repeated: int
    """How many of the tail's tokens come first."""
    probabilities: NDArray[np.float64]
    """Of going this way and then drawing each token."""


def next_token(lm: LM, tokens: Sequence[int], allowed: TokenSet | None) -> NDArray[np.float64]:
    """All zero if the model gives no allowed token a chance."""
    weights = lm.sequence(tokens).logprobs().double().exp().numpy()
    if allowed is not None:
        weights = weights * allowed.mask
    probabilities: NDArray[np.float64] = weights / (weights.sum() or 1)
    return probabilities


def healed(lm: LM, tokens: Sequence[int], tail: Sequence[int]) -> list[HealingPath]:
    """The exact outcome of `generate(heal=True)`, up to the first token that is not the tail's.

    Healing draws where the tail began. If it draws the tail's own token, it does the same with the
    rest, and after the whole tail it draws freely. So the last way is the one that changes nothing.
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
