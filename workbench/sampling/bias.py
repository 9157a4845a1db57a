"""Adding to the logits: the `bias=` of a draw, and a stage that does so at every draw."""

import math
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from workbench.errors import InputError
from workbench.sampling.parameters import Parameters, abridged, check_tokens
from workbench.sampling.stage import Stage, StageContext
from workbench.text.vocabulary import Vocabulary

Bias = Mapping[int, float] | ArrayLike | torch.Tensor
Biased = int | str | tuple[int, ...]


def bias_stage(amounts: Bias, vocab: Vocabulary) -> Stage:
    """A stage that adds a number to each logit: all of them in an array, or some in a dict."""
    offsets = np.zeros(len(vocab), dtype=np.float32)
    tokens = vocab.table.check(list(amounts)) if isinstance(amounts, Mapping) else slice(None)
    values = list(amounts.values()) if isinstance(amounts, Mapping) else amounts
    try:
        row = torch.as_tensor(values, dtype=torch.float32).numpy(force=True)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"a bias holds numbers: {error}") from error
    if row.shape != offsets[tokens].shape:
        raise InputError(
            f"a bias is a dict from token id to number, or an array of {len(vocab)} numbers; "
            f"this one has shape {row.shape}"
        )
    if not (row < np.inf).all():
        raise InputError("a bias cannot hold NaN or +inf; to force a token, use a mask")
    offsets[tokens] = row

    return _Bias(torch.from_numpy(offsets))


class _Bias:
    """The stage for a draw's `bias=`: it adds a fixed row to the logits."""

    commutes_with_mask = True

    def __init__(self, offsets: torch.Tensor) -> None:
        self._offsets = offsets

    def __call__(self, logits: torch.Tensor, context: StageContext) -> torch.Tensor:
        return logits + self._offsets

    def __repr__(self) -> str:
        return "bias"


@dataclass(frozen=True, repr=False)
class LogitBias(Parameters):
    """Add an amount to some tokens' logits, as in `LogitBias({" cat": 2, 13: -math.inf})`.

    A key is a token id, the text of one token, or a tuple of ids. A tuple biases its last token
    where the history ends with the others, like transformers' `sequence_bias`. Amounts that meet
    on one token add up, and -inf removes it.
    """

    amounts: Mapping[Any, float] | Iterable[tuple[Biased, float]]
    """Kept as a tuple of pairs, so that the stage cannot change."""

    commutes_with_mask = True

    def __post_init__(self) -> None:
        try:
            amounts = dict(self.amounts)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"LogitBias takes a dict from token to number, not {self.amounts!r:.80}"
            ) from error
        self._set("amounts", tuple(_check_entry(*entry) for entry in amounts.items()))

    def __call__(self, logits: torch.Tensor, context: StageContext) -> torch.Tensor:
        history, row = context.history, logits.numpy()
        for key, amount in self.amounts:
            *before, token = _ids_of(key, context.vocab)
            if token >= len(row):
                raise InputError(f"token id {token} is out of range: ids go up to {len(row) - 1}")
            if not before or history[-len(before) :] == before:
                row[token] += amount
        return logits

    @cached_property
    def _name(self) -> str:
        """The repr, cached since the trace asks for it at every draw and the dict may be long."""
        return abridged(f"LogitBias({dict(self.amounts)})")

    def __repr__(self) -> str:
        return self._name


def _check_entry(key: object, amount: object) -> tuple[Biased, float]:
    real = isinstance(amount, numbers.Real) and not isinstance(amount, bool)
    if not real or not (number := float(amount)) < math.inf:  # type: ignore[arg-type]
        raise InputError(f"LogitBias's amounts must be finite numbers or -inf, not {amount!r}")
    if isinstance(key, str) and key:
        return str(key), number
    ids = check_tokens("LogitBias's keys", key if isinstance(key, tuple) else [key])
    if not ids:
        raise InputError("one of LogitBias's keys is empty")
    return ids[0] if len(ids) == 1 else ids, number


def _ids_of(key: Biased, vocab: Vocabulary | None) -> tuple[int, ...]:
    if not isinstance(key, str):
        return key if isinstance(key, tuple) else (key,)
    if vocab is None:
        raise InputError(f"there is no vocabulary here to look {key!r} up in: give its id")
    ids = tuple(vocab.encode(key))
    if len(ids) != 1:
        raise InputError(f"{key!r} is not one token but {ids}: give one id, or that tuple")
    return ids
