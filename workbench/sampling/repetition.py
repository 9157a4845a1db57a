"""Repetition penalties: stages that discourage tokens and n-grams already in the history.

Each changes a token's logit by the history alone, so each commutes with a mask.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from workbench.checks import is_list
from workbench.errors import InputError
from workbench.sampling.parameters import Parameters, check_tokens
from workbench.sampling.stage import StageContext
from workbench.text.decoder import to_bytes
from workbench.text.vocabulary import Vocabulary

Breaker = str | int | Sequence[int]

_MAX_LOG_PENALTY = math.log(1e30)


@dataclass(frozen=True, repr=False)
class _LookingBack(Parameters):
    """The base of the penalties: it selects the part of the history that counts."""

    window: int | None = field(default=None, kw_only=True)
    """How many of the latest tokens count; None is all of them."""
    include_prompt: bool = field(default=True, kw_only=True)

    commutes_with_mask = True

    def __post_init__(self) -> None:
        if self.window is not None:
            self._integer("window", 1)
        self._flag("include_prompt")

    def _counts(self, context: StageContext) -> tuple[torch.Tensor, torch.Tensor]:
        """The distinct tokens that count, and how often each occurs."""
        tokens, counts = np.unique(
            np.array(counted_tokens(self, context), np.int64), return_counts=True
        )
        return torch.from_numpy(tokens), torch.from_numpy(counts)


def counted_tokens(stage: object, context: StageContext) -> list[int]:
    """The part of the history that a penalty counts. For another stage there is none."""
    if not isinstance(stage, _LookingBack):
        return []
    tokens = context.history if stage.include_prompt else context.generated
    return tokens if stage.window is None else tokens[-stage.window :]


@dataclass(frozen=True, repr=False)
class RepetitionPenalty(_LookingBack):
    """Divide the logit of each token that has occurred by `penalty`; multiply a negative one.

    That depends on where the logits' zero is, so put it first, where it sees the model's own.
    The whole history counts, as in transformers, unless `window` or `include_prompt` narrows it.
    """

    penalty: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self._number("penalty", 0, ends=False)

    def __call__(self, logits: torch.Tensor, context: StageContext) -> torch.Tensor:
        tokens, _ = self._counts(context)
        seen = logits[tokens]
        logits[tokens] = torch.where(seen < 0, seen * self.penalty, seen / self.penalty)
        return logits


@dataclass(frozen=True, repr=False)
class FrequencyPenalty(_LookingBack):
    """Subtract `penalty` from a token's logit for each time that it has occurred.

    The prompt counts, unless `include_prompt` is False. A negative penalty favours repeats.
    """

    penalty: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self._number("penalty")

    def __call__(self, logits: torch.Tensor, context: StageContext) -> torch.Tensor:
        tokens, counts = self._counts(context)
        logits[tokens] -= counts * float(self.penalty)
        return logits


@dataclass(frozen=True, repr=False)
class PresencePenalty(_LookingBack):
    """Subtract `penalty` from the logit of each token that has occurred, however often.

    The prompt counts, unless `include_prompt` is False. A negative penalty favours repeats.
    """

    penalty: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self._number("penalty")

    def __call__(self, logits: torch.Tensor, context: StageContext) -> torch.Tensor:
        tokens, _ = self._counts(context)
        logits[tokens] -= self.penalty
        return logits


@dataclass(frozen=True, repr=False)
class NoRepeatNGram(_LookingBack):
    """Remove each token that would complete a run of `n` tokens that has occurred before.

    The prompt counts, as in transformers. If that removes every token, the branch is a dead end.
    """

    n: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self._integer("n", 1)

    def __call__(self, logits: torch.Tensor, context: StageContext) -> torch.Tensor:
        tokens = counted_tokens(self, context)
        if self.n > 1:
            tokens = [tokens[at] for at, length in suffix_matches(tokens) if length >= self.n - 1]
        logits[tokens] = -math.inf
        return logits


@dataclass(frozen=True, repr=False)
class DRY(_LookingBack):
    """Don't repeat yourself: penalise a token by the length of the repeat that it would continue.

    If the last n tokens occurred before, the token that followed them then loses
    `multiplier * base ** (n - allowed_length)`, for its longest n of at least `allowed_length`.

    As in llama.cpp, a repeat does not reach back over a breaker, and a token that holds a whole
    breaker is never penalised. A breaker is a token id, a sequence of ids, or text, which is
    found in the bytes however they were tokenized. `distribution` has no vocabulary, so only ids
    break there. The whole history counts by default, and the penalty stops growing at 1e30.
    """

    multiplier: float = 0.8
    base: float = 1.75
    allowed_length: int = 2
    breakers: Sequence[Breaker] = ("\n", ":", '"', "*")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._number("multiplier", 0)
        self._number("base", 1)
        self._integer("allowed_length", 1)
        if not is_list(self.breakers):
            raise InputError(f"DRY's breakers must be a list, not {self.breakers!r:.80}")
        self._set("breakers", tuple(map(_check_breaker, self.breakers)))

    def __call__(self, logits: torch.Tensor, context: StageContext) -> torch.Tensor:
        if not self.multiplier:
            return logits
        tokens = counted_tokens(self, context)
        longest: dict[int, int] = {}
        for at, length in suffix_matches(tokens):
            if length >= max(self.allowed_length, longest.get(tokens[at], 0)):
                longest[tokens[at]] = length
        reach = self._tokens_since_breaker(tokens, context.vocab) if longest else 0
        if reach < self.allowed_length:
            return logits
        for token, length in longest.items():
            if self._tokens_since_breaker([token], context.vocab):
                growth = (min(length, reach) - self.allowed_length) * math.log(self.base)
                exponent = min(math.log(self.multiplier) + growth, _MAX_LOG_PENALTY)
                logits[token] -= math.exp(exponent)
        return logits

    def _tokens_since_breaker(self, tokens: list[int], vocab: Vocabulary | None) -> int:
        """How many tokens come after the one in which the last breaker ends."""
        counts, texts = [len(tokens)], []
        for breaker in self.breakers:
            if isinstance(breaker, str):
                texts.append(to_bytes(breaker))
            else:
                ids = [breaker] if isinstance(breaker, int) else list(breaker)
                counts.append(_count_after_ids(tokens, ids))
        if vocab is not None and texts:
            counts.append(_count_after_texts(tokens, texts, vocab))
        return min(counts)


def _check_breaker(breaker: object) -> Breaker:
    if isinstance(breaker, str) and breaker:
        return str(breaker)
    ids = check_tokens("DRY's breakers", breaker if isinstance(breaker, Iterable) else [breaker])
    if not ids:
        raise InputError("one of DRY's breakers is empty")
    return ids[0] if len(ids) == 1 else ids


def _count_after_ids(tokens: list[int], ids: list[int]) -> int:
    for end in range(len(tokens), len(ids) - 1, -1):
        if tokens[end - 1] == ids[-1] and tokens[end - len(ids) : end] == ids:
            return len(tokens) - end
    return len(tokens)


def _count_after_texts(tokens: list[int], texts: list[bytes], vocab: Vocabulary) -> int:
    data = vocab.table.join(tokens)
    ends = [start + len(text) for text in texts if (start := data.rfind(text)) >= 0]
    bytes_after = len(data) - max(ends, default=0)
    for count, token in enumerate(reversed(tokens)):
        bytes_after -= len(vocab.text_bytes[token])
        if bytes_after < 0:
            return count
    return len(tokens)


def suffix_matches(tokens: list[int]) -> Iterator[tuple[int, int]]:
    """For each earlier match of a suffix of `tokens`, the latest first: its end and its length.

    The plain way compares backwards from each earlier place, which is quadratic in a text that
    loops. This is the Z-algorithm on the reversed tokens. It remembers the match that reaches
    furthest, `back[left:right] == back[: right - left]`. A place inside that match mirrors one
    near the start, whose length is known, so comparing resumes at `right`, which only grows.
    """
    back = tokens[::-1]
    lengths = [0] * len(back)
    left = right = 0
    for place in range(1, len(back)):
        if back[place] != back[0]:
            continue
        length = min(right - place, lengths[place - left]) if place < right else 0
        while place + length < len(back) and back[place + length] == back[length]:
            length += 1
        lengths[place] = length
        if place + length > right:
            left, right = place, place + length
        yield len(back) - place, length
