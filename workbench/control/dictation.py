"""The text that a run is branched with, where it takes more than one token."""

import math
from collections.abc import Iterator, Mapping

from workbench.errors import InputError
from workbench.sampling.prediction import Prediction
from workbench.sampling.stopping import FinishReason
from workbench.text.decoder import to_bytes, to_label
from workbench.text.token_set import Mask
from workbench.text.vocabulary import Vocabulary, spellings
from workbench.trace.records import BranchPath, TokenRecord

_ENDINGS: dict[FinishReason | None, str] = {
    FinishReason.LENGTH: "max_tokens is reached; run.attach(lm, ..., max_tokens=) can raise it",
    FinishReason.STOP: "a stop rule or the program ends the branch",
    FinishReason.COMPLETE: "the constraint allows nothing more",
    FinishReason.CONTEXT_FULL: "the context is full",
}


class Dictation:
    """Stands in for one branch's draws until the text is written. Forced tokens count too."""

    def __init__(self, text: str, at: TokenRecord) -> None:
        self.branch, self._position = at.branch, at.position
        self._text = self.rest = to_bytes(text)

    def tokens(self, vocab: Vocabulary) -> Iterator[int]:
        """Those that could come next: the tokenizer's own choice, then the longest first."""
        yield vocab.encode(self.rest)[0]
        for length in range(min(len(self.rest), vocab.table.longest_token), 0, -1):
            yield from spellings(vocab, self.rest[:length])

    def choose(self, vocab: Vocabulary, model: Prediction, mask: Mask | None) -> int | None:
        allowed = (token for token in self.tokens(vocab) if mask is None or mask[token])
        return next((token for token in allowed if model.logprob(token) > -math.inf), None)

    def hear(self, record: TokenRecord) -> None:
        """Take the branch's next token off the text."""
        if record.position != self._position:
            raise self.refusal("the run takes tokens back, to rewind, heal or cut a stop string")
        if not (self.rest.startswith(record.data) or record.data.startswith(self.rest)):
            raise self.refusal(f"the run forces {record.text!r}")
        self.rest, self._position = self.rest[len(record.data) :], self._position + 1

    def unfinished(self, finishes: Mapping[BranchPath, FinishReason | None]) -> InputError:
        """The error for a run that ended first, given how each of its branches did."""
        if self.branch not in finishes:
            return self.refusal("the branch forks")
        return self.refusal(_ENDINGS.get(finishes[self.branch], "the branch ends"))

    def refusal(self, reason: str) -> InputError:
        written = to_label(self._text[: len(self._text) - len(self.rest)])
        where = f"after {written!r:.80}" if written else "at its start"
        return InputError(f"the run cannot go on with that text: {where}, {reason}")
