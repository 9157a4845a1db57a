"""Checks that a replay's choice is the recorded one. Each says how they differ, or None."""

import math
from collections.abc import Sequence

import numpy as np

from workbench.generation.chooser import PendingDraw, intersection
from workbench.sampling.chain import SamplerChain
from workbench.sampling.prediction import Prediction
from workbench.sampling.stage import stage_name
from workbench.steering import is_close
from workbench.trace.records import TokenRecord

_SAME_MODEL_NATS = 0.3
"""How far one model's logprobs may differ, on another device or in another number type."""
_ROUNDING_NATS, _SAME_STAGES_NATS = 2e-3, 0.05
_SAME_STEERING = 0.02
"""How far a steering vector may differ, as a share of its length: hidden states round."""
_NEGLIGIBLE = -20.0
"""Lower logprobs are not compared. A low temperature magnifies their rounding harmlessly."""


def compare_masks_and_names(old: TokenRecord, pending: PendingDraw) -> str | None:
    """The check that needs no logits: the masks' size, and the stages' names."""
    masked, lazy_mask, vocab = old.mask_size is not None, pending.lazy_mask, pending.vocab
    mask = intersection(pending.masks(constrained=masked))
    size = len(vocab) if mask is None else np.count_nonzero(mask)
    allowed = old.token < len(vocab) and (mask is None or mask[old.token])
    if not allowed or (lazy_mask and not masked and not lazy_mask.allows(old.token)):
        return "its mask refuses that token"
    if masked and size != old.mask_size:
        return f"its mask allows {size:,} tokens, not {old.mask_size:,}"
    names = [stage_name(stage) for stage in pending.stages]
    if masked and not old.taken and names != [stage.name for stage in old.stages]:
        return f"its stages are {names}"
    return None


def compare_logits(old: TokenRecord, model: Prediction, chain: SamplerChain | None) -> str | None:
    """The check that the model, and the code of the stages in `chain`, have not changed."""
    drift, candidates = 0.0, list(old.candidates or ())
    for one in candidates:
        found = model.logprob(one.token) if one.token < len(model.logits) else -math.inf
        drift = max(drift, _gap(found, one.logprob))
        if drift > _SAME_MODEL_NATS:
            return f"the model gives {one.text!r} a logprob of {found:.2f}, not {one.logprob:.2f}"
    if chain is None or old.mask_size is None or drift > _ROUNDING_NATS:
        return None
    for before, (_, after) in zip(old.stages, chain.stages, strict=False):
        size = np.count_nonzero(after.logits > -np.inf)
        if abs(size - before.size) > before.size // 50:  # in a long tail, rounding moves a few
            return f"{before.name} keeps {size:,} tokens, not {before.size:,}"
    for one in candidates:
        found = -math.inf if chain.is_empty else chain.final.logprob(one.token)
        if _gap(found, one.sampled_logprob) > _SAME_STAGES_NATS:
            logprobs = f"a logprob of {found:.2f}, not {one.sampled_logprob:.2f}"
            return f"its stages give {one.text!r} {logprobs}"
    return None


def compare_steering(old: TokenRecord, new: TokenRecord) -> str | None:
    if is_close(old.steering, new.steering, _SAME_STEERING):
        return None
    return f"its steering is {new.steering}, not {old.steering}"


def compare_options(
    old: TokenRecord, options: Sequence[str], scores: Sequence[float]
) -> str | None:
    """The check of a `select`."""
    if old.option is None or [text for text, _ in old.options] != list(options):
        return "it selects among other options"
    for (text, before), score in zip(old.options, scores, strict=True):
        if score != before and abs(score - before) > _SAME_MODEL_NATS * max(1, -before / 20):
            return f"the model gives {text!r} a score of {score:.2f}, not {before:.2f}"
    return None


def _gap(one: float, other: float) -> float:
    return 0.0 if one == other or max(one, other) < _NEGLIGIBLE else abs(one - other)
