"""Steering vectors by contrastive activation addition, or CAA (Panickssery et al., 2024)."""

from collections.abc import Iterable
from typing import Any, Literal

import torch

import workbench as wb
from controllers._checks import check_layers


def steering_from_pairs(
    lm: wb.LM, pairs: Iterable[tuple[Any, Any]], layers: Iterable[int] | Literal["all"]
) -> wb.Steering:
    """At each layer, the mean over the pairs of the first's last hidden state less the second's.

    A pair is two prompts of any kind. In the paper they differ in their last token alone, the
    letter of an answer. Multiply the result to scale it.
    """
    if not isinstance(lm, wb.LM):
        raise wb.InputError(f"lm must be a model from wb.load, not {lm!r:.80}")
    every = isinstance(layers, str) and layers == "all"
    layers = check_layers("layers", range(lm.num_layers) if every else layers)
    listed = list(pairs) if isinstance(pairs, Iterable) else []
    if not listed or not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in listed):
        raise wb.InputError(
            f"pairs must be a list of one or more (towards, away from), not {pairs!r:.80}"
        )
    total = torch.zeros(len(layers), lm.hidden_size, dtype=torch.float64)
    for pair in listed:
        for sign, seq in zip((1, -1), map(lm.sequence, pair), strict=True):
            total += sign * torch.stack([seq.hidden(layer) for layer in layers])
    return wb.Steering(dict(zip(layers, total / len(listed), strict=True)))
