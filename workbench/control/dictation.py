"""The text that a run is branched with, where it takes more than one token."""

import math
from collections.abc import Iterator

from workbench.errors import InputError
from workbench.sampling.prediction import Prediction
from workbench.text.decoder import to_bytes, to_label
from workbench.text.token_set import Mask
from workbench.text.vocabulary import Vocabulary
from workbench.trace.records import TokenRecord


class Dictation:
    """Stands in for one branch's draws until the text is written. Forced tokens count too."""

    def __init__(self, text: str, at: TokenRecord) -> None:
        self.branch, self._position = at.branch, at.position
        self._text = self.rest = to_bytes(text)

    def tokens(self, vocab: Vocabulary) -> Iterator[int]:
        """Those that could come next: the tokenizer's own choice, then the longest first."""
        yield vocab.encode(self.rest)[0]
        for length in range(min(len(self.rest), vocab._longest_token), 0, -1):
            start = self.rest[:length]
            yield from (token for token in vocab.starting_with(start) if vocab[token] == start)

    def choose(self, vocab: Vocabulary, model: Prediction, mask: Mask | None) -> int | None:
        allowed = (token for token in self.tokens(vocab) if mask is None or mask[token])
        return next((token for token in allowed if model.logprob(token) > -math.inf), None)

    def hear(self, record: TokenRecord) -> None:
        """Take the branch's next token off the text."""
        if record.position != self._position:
            raise self.refusal("the program takes tokens back")
        if not (self.rest.startswith(record.data) or record.data.startswith(self.rest)):
            raise self.refusal(f"the run forces {record.text!r}")
        self.rest, self._position = self.rest[len(record.data) :], self._position + 1

    def refusal(self, reason: str) -> InputError:
        written = to_label(self._text[: len(self._text) - len(self.rest)])
        where = f"after {written!r:.80}" if written else "at its start"
        return InputError(f"the run cannot go on with that text: {where}, {reason}")
