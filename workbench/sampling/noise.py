"""Randomness by address: noise is a hash of where it is used, not the next value of a stream.

A draw is Gumbel-max: add independent Gumbel noise to each logit and take the largest. A token's
noise depends only on the draw's address and the token's id. So the batch cannot change a draw,
removed tokens need no noise, and two samplers with one seed agree until one removes the winner.

Seeded outputs depend on every constant here.
"""

import hashlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from workbench.sampling.prediction import Logits

_WORTH_SIFTING = 16_384


def address(*parts: int | str | Sequence[int]) -> int:
    """A 64-bit hash of the parts, the same on every machine. Integers must be Python's own."""
    text = repr([part if isinstance(part, int | str) else list(part) for part in parts])
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def _mixed(key: int, tokens: NDArray[np.intp]) -> NDArray[np.uint64]:
    """Output `token` of SplitMix64 seeded with `key`, but for a step that keeps the top bits."""
    bits = tokens.astype(np.uint64)
    bits += 1
    bits *= 0x9E3779B97F4A7C15
    bits += key
    bits ^= bits >> 30
    bits *= 0xBF58476D1CE4E5B9
    bits ^= bits >> 27
    bits *= 0x94D049BB133111EB
    return bits


def gumbel(key: int, tokens: NDArray[np.intp]) -> NDArray[np.float64]:
    """Standard Gumbel noise for each token."""
    bits = _mixed(key, tokens)
    bits ^= bits >> 31
    bits >>= 12
    uniform = (bits.view(np.int64) + 0.5) * 2.0**-52  # exact, and never 0 or 1
    return -np.log(-np.log(uniform))


def draw(logits: Logits, key: int) -> int:
    """A token distributed as softmax(logits), of which at least one must be finite."""
    peak, possible = np.float64(logits.max()), logits > -np.inf
    if np.count_nonzero(possible) > _WORTH_SIFTING:
        possible &= _may_win(logits, peak, key)
    tokens = possible.nonzero()[0]
    return int(tokens[(logits[tokens] - peak + gumbel(key, tokens)).argmax()])


def _may_win(logits: Logits, peak: float, key: int) -> NDArray[np.bool_]:
    """Spares most tokens their two logarithms, and changes no draw.

    The likeliest token's noise is above -3.61, and that of a token whose top eight bits are not all
    set is below 5.55. So such a token has lost if its logit is more than 9.16 under the peak.
    """
    lucky = _mixed(key, _all_tokens(len(logits))) >= np.uint64(0xFF << 56)
    near: NDArray[np.bool_] = logits >= np.nextafter(np.float32(peak - 9.2), np.float32(-np.inf))
    return lucky | near


@lru_cache(4)
def _all_tokens(count: int) -> NDArray[np.intp]:
    return np.arange(count)
