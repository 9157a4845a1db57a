"""Counter-based sampling noise: a hash of where it is used, not the next value of a stream.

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

Bits = NDArray[np.uint64]

_PREFILTER_ABOVE = 16_384


def address(*parts: int | str | Sequence[int]) -> int:
    """A 64-bit hash of the parts, the same on every machine. Integers must be Python's own."""
    text = repr([part if isinstance(part, int | str) else list(part) for part in parts])
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def _counters(tokens: NDArray[np.intp]) -> Bits:
    return (tokens.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)


@lru_cache(4)
def _all_counters(count: int) -> Bits:
    return _counters(np.arange(count))


def _splitmix(key: int, counters: Bits) -> Bits:
    """The outputs of SplitMix64 seeded with `key`, but for a last step that keeps the top bits."""
    bits = counters + np.uint64(key)
    shifted = bits >> 30
    bits ^= shifted
    bits *= 0xBF58476D1CE4E5B9
    bits ^= np.right_shift(bits, 27, out=shifted)
    bits *= 0x94D049BB133111EB
    return bits


def gumbel(key: int, tokens: NDArray[np.intp]) -> NDArray[np.float64]:
    """Standard Gumbel noise for each token, from output `token` of the generator."""
    bits = _splitmix(key, _counters(tokens))
    bits ^= bits >> 31
    bits >>= 12
    uniform = (bits.view(np.int64) + 0.5) * 2.0**-52  # exact, and never 0 or 1
    return -np.log(-np.log(uniform))


def draw(logits: Logits, key: int) -> int:
    """A token distributed as softmax(logits), of which at least one must be finite."""
    best, possible = np.array([logits.argmax()]), logits > -np.inf
    peak = np.float64(logits[best[0]])
    if np.count_nonzero(possible) > _PREFILTER_ABOVE:
        possible &= _may_win(logits, peak + gumbel(key, best)[0], key)
    tokens = possible.nonzero()[0]
    return int(tokens[(logits[tokens] - peak + gumbel(key, tokens)).argmax()])


def _may_win(logits: Logits, score: float, key: int) -> NDArray[np.bool_]:
    """A cheap filter for the tokens that could win the Gumbel-max draw.

    It spares most tokens their two logarithms, and changes no draw. `score` is one token's logit
    plus noise. Unless a token's top eight bits are all set, its noise is below 5.55, so it has lost
    if its logit is further than that under the score.
    """
    high_noise = _splitmix(key, _all_counters(len(logits))) >= np.uint64(0xFF << 56)
    near: NDArray[np.bool_] = logits >= np.nextafter(np.float32(score - 5.6), np.float32(-np.inf))
    return high_noise | near
