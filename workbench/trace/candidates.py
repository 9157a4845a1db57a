"""The few tokens of a draw that the trace keeps, with what became of each."""

import math
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from workbench.sampling.chain import SamplerChain
from workbench.sampling.fused import summarize
from workbench.sampling.prediction import Prediction
from workbench.sampling.summary import ROW, TOP_CANDIDATES, Summary
from workbench.text.decoder import to_label
from workbench.text.token_set import Mask
from workbench.text.vocabulary import Vocabulary


class Role(IntEnum):
    """What a token is to its vocabulary. Files hold the numbers."""

    TEXT = 0
    EOS = 1
    CONTROL = 2


class Candidate(NamedTuple):
    """A token that could have come. A logprob is -inf if it was removed, and NaN if unknown."""

    token: int
    data: bytes
    logprob: float
    """Under the model."""
    masked_logprob: float
    """After the mask, renormalised."""
    sampled_logprob: float
    """After the stages too: what the draw used."""
    role: Role
    removed_at: int | None
    """What removed it, as an index into the record's `masks + stages`."""
    reached: float
    """If a stage removed it, its probability on reaching that stage."""
    cutoff: float
    """And the probability, at that point, of the least likely token that the stage kept."""

    @property
    def text(self) -> str:
        return to_label(self.data)


class Candidates:
    """The likeliest tokens under the model, after the mask and after the stages; and the chosen."""

    __slots__ = ("_rows", "data")

    def __init__(self, table: NDArray[Any], data: tuple[bytes, ...]) -> None:
        self._rows, self.data = table.tobytes(), data  # an array's header is larger

    @property
    def table(self) -> NDArray[Any]:
        """A read-only array of `ROW`."""
        return np.frombuffer(self._rows, dtype=ROW)

    @classmethod
    def of_draw(cls, summary: Summary, masks: Sequence[Mask] | None, vocab: Vocabulary) -> Self:
        """`masks` are the parts of the draw's mask. With None, only the model's logprobs count."""
        table = summary.candidates.copy()
        tokens, levels = table["token"], table["level"]
        ids = tokens.tolist()
        table["role"] = [_role(vocab, token) for token in ids]
        if masks is None:
            table["logprobs"][:, 1:] = math.nan
        elif masks:
            levels[levels > 0] += len(masks)
            for level in range(len(masks), 0, -1):  # the first that refuses a token is to blame
                levels[~masks[level - 1][tokens]] = level
        return cls(table, vocab.table.names(ids))

    def __len__(self) -> int:
        return len(self.data)

    def __iter__(self) -> Iterator[Candidate]:
        """All of them, the model's likeliest first."""
        table = self.table
        columns = (table[name].tolist() for name in ROW.names or ())
        for data, token, logprobs, role, level, *odds in zip(self.data, *columns, strict=True):
            model, masked, sampled = logprobs
            reached, cutoff = odds if level and masked > -math.inf else (math.nan, math.nan)
            removed_at = level - 1 if level else None
            yield Candidate(
                token, data, model, masked, sampled, Role(role), removed_at, reached, cutoff
            )

    def find(self, token: int | str) -> Candidate | None:
        """The likeliest candidate with this id or text."""
        return next((one for one in self if token in (one.token, one.text)), None)

    def before_mask(self) -> list[Candidate]:
        return [c for c in self if c.logprob > -math.inf][:TOP_CANDIDATES]

    def after_mask(self) -> list[Candidate]:
        return [c for c in self if c.masked_logprob > -math.inf][:TOP_CANDIDATES]

    def __repr__(self) -> str:
        return f"<Candidates {' '.join(repr(candidate.text) for candidate in self)}>"


class Score(NamedTuple):
    """What is kept of a row of logits when the token that follows is already known."""

    logprob: float
    entropy: float
    candidates: Candidates
    top_logprobs: dict[int, float] | None = None
    """Only if they were asked for."""

    @classmethod
    def of(cls, model: Prediction, token: int, vocab: Vocabulary, top: int = 0) -> "Score":
        summary = summarize(SamplerChain(model), token)
        candidates = Candidates.of_draw(summary, None, vocab)
        return cls(summary.logprob, summary.entropy, candidates, model.top_logprobs(top) or None)


def _role(vocab: Vocabulary, token: int) -> Role:
    if token in vocab.eos_ids:
        return Role.EOS
    return Role.TEXT if vocab.text_bytes[token] else Role.CONTROL
