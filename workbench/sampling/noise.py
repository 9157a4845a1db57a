"""Counter-based sampling noise: a hash of where it is used, not the next value of a stream.

A draw is Gumbel-max: add independent Gumbel noise to each logit and take the largest. A token's
noise depends only on the draw's address and the token's id. So the batch cannot change a draw,
removed tokens need no noise, and two samplers with one seed agree until one removes the winner.

Seeded outputs depend on every constant here. `row_kernels.py` has the same noise, compiled.
"""

import hashlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from workbench.sampling.prediction import Logits


def address(*parts: int | str | Sequence[int]) -> int:
    """A 64-bit hash of the parts, the same on every machine. Integers must be Python's own."""
    text = repr([part if isinstance(part, int | str) else list(part) for part in parts])
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def gumbel(key: int, tokens: NDArray[np.intp]) -> NDArray[np.float64]:
    """Standard Gumbel noise for each token, from output `token` of SplitMix64 seeded with `key`."""
    bits = (tokens.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits += np.uint64(key)
    bits ^= bits >> 30
    bits *= 0xBF58476D1CE4E5B9
    bits ^= bits >> 27
    bits *= 0x94D049BB133111EB
    bits ^= bits >> 31
    bits >>= 12
    uniform = (bits.view(np.int64) + 0.5) * 2.0**-52  # exact, and never 0 or 1
    return -np.log(-np.log(uniform))


def draw(logits: Logits, key: int) -> int:
    """A token distributed as softmax(logits), of which at least one must be finite."""
    tokens = (logits > -np.inf).nonzero()[0]
    return int(tokens[(logits[tokens] - np.float64(logits.max()) + gumbel(key, tokens)).argmax()])
