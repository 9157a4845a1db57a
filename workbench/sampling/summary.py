"""What the trace keeps of a draw, and the plain way to work it out. `fused.py` is quicker."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.sampling.chain import SamplerChain
from workbench.sampling.prediction import TokenIds

TOP_CANDIDATES = 8

ROW = np.dtype(
    [
        ("token", np.int32),
        ("logprobs", np.float32, 3),
        ("role", np.uint8),
        ("level", np.uint16),
        ("reached", np.float32),
        ("cutoff", np.float32),
    ]
)
"""A candidate. `level` counts the masks and then the stages from 1, and is 0 if none removed it."""


class Summary(NamedTuple):
    """A draw's figures, for one token."""

    token: int
    logprob: float
    entropy: float
    sampled_logprob: float
    mask_size: int
    mask_kept: float
    stages: Sequence[tuple[int, float]]
    """After each: how many tokens are possible, and the probability that they had before it."""
    candidates: NDArray[Any]
    """The token, and the likeliest under the model, after the mask and after the stages.

    They are `ROW`s, the model's likeliest first, with no `role` yet and no mask in their `level`.
    """


def plain_summary(chain: SamplerChain, token: int) -> Summary:
    model, mask, before, stages = chain.model, chain.mask, chain.masked, []
    for _, after in chain.stages:
        size = int(np.count_nonzero(left := after.possible))
        stages.append((size, 1.0 if size == len(left) else before.mass(left)))
        before = after
    masked = (len(model.logits), 1.0) if mask is None else (int(mask.sum()), model.mass(mask))
    logprobs = model.logprob(token), model.entropy, chain.final.logprob(token)
    return Summary(token, *logprobs, *masked, stages, _candidates(chain, token))


def _candidates(chain: SamplerChain, chosen: int) -> NDArray[Any]:
    views = (chain.model, chain.masked, chain.final)
    found = {token for view in set(views) for token in view.top(TOP_CANDIDATES).tolist()}
    tokens = np.array(sorted(found | {chosen}), dtype=np.intp)
    tokens = tokens[np.argsort(-chain.model.logits[tokens], kind="stable")]
    table = np.zeros(len(tokens), dtype=ROW)
    table["token"] = tokens
    for column, view in enumerate(views):
        empty = view.peak == -math.inf
        table["logprobs"][:, column] = -math.inf if empty else view.logprobs_of(tokens)
    _blame(table, tokens, chain)
    return table


def _blame(table: NDArray[Any], tokens: TokenIds, chain: SamplerChain) -> None:
    """Fill in the last stage that removed each token."""
    gone, before = chain.final.logits[tokens] == -np.inf, chain.masked
    for level, (_, after) in enumerate(chain.stages if gone.any() else (), 1):
        lost = gone & (before.logits[tokens] > -np.inf) & (after.logits[tokens] == -np.inf)
        if lost.any():
            kept = before.logprobs_of(after.possible.nonzero()[0])
            table["level"][lost] = level
            table["reached"][lost] = np.exp(before.logprobs_of(tokens[lost]))
            table["cutoff"][lost] = np.exp(kept.min()) if len(kept) else math.nan
        before = after
