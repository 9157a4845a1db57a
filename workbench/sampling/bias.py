"""The `bias=` of a draw, as a stage."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import ArrayLike

from workbench.errors import InputError
from workbench.sampling.stage import Stage, StageContext
from workbench.text.vocabulary import Vocabulary

Bias = Mapping[int, float] | ArrayLike | torch.Tensor


def bias_stage(amounts: Bias, vocab: Vocabulary) -> Stage:
    """A stage that adds a number to each logit: all of them in an array, or some in a dict."""
    offsets = np.zeros(len(vocab), dtype=np.float32)
    tokens = vocab.check(list(amounts)) if isinstance(amounts, Mapping) else slice(None)
    values = list(amounts.values()) if isinstance(amounts, Mapping) else amounts
    try:
        numbers = torch.as_tensor(values, dtype=torch.float32).numpy(force=True)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"a bias holds numbers: {error}") from error
    if numbers.shape != offsets[tokens].shape:
        raise InputError(
            f"a bias is a dict from token id to number, or an array of {len(vocab)} numbers; "
            f"this one has shape {numbers.shape}"
        )
    if not (numbers < np.inf).all():
        raise InputError("a bias cannot hold NaN or +inf; to force a token, use a mask")
    offsets[tokens] = numbers

    return _Bias(torch.from_numpy(offsets))


class _Bias:
    commutes_with_mask = True

    def __init__(self, offsets: torch.Tensor) -> None:
        self._offsets = offsets

    def __call__(self, logits: torch.Tensor, context: StageContext) -> torch.Tensor:
        return logits + self._offsets

    def __repr__(self) -> str:
        return "bias"
