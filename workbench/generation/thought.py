"""The thought at the start of a generation: its budget, its closing, and the answer's start."""

import codecs
import copy
from typing import Self

from workbench.generation.branch import Branch
from workbench.generation.token_state import Mark, ReplyRules, TokenState
from workbench.text import marked
from workbench.text.prompt import common_length
from workbench.trace.recorder import NamedMask
from workbench.trace.records import MaskRecord, MaskSource

_MAX_CONTINUATION_BYTES = 3
_CLOSING = MaskRecord(MaskSource.CONTROLLER, "the end of the thought")
_WHOLE_CHARACTERS = MaskRecord(MaskSource.CONTROLLER, "whole characters, as the thought must end")


class Thought:
    """Reads from a branch's tokens how far its thought has come, so it follows any rewind."""

    def __init__(self, branch: Branch, rules: ReplyRules, think: bool | int | None) -> None:
        assert branch.turns is not None
        assert branch.turns.markup is not None
        markup = branch.turns.markup
        self._branch, self._constraint = branch, rules.thought
        self._limit = None if isinstance(think, bool | None) else rules.thought_start + think
        closing = markup.closing.removesuffix(markup.after_thought)
        self._closing = marked.to_tokens(branch.vocab, closing)
        """The tokens that close the thought, up to and with its end marker."""
        opening = markup.answer if rules.calls is None else ""
        self._after = marked.to_tokens(branch.vocab, markup.after_thought + opening)
        self._closed: tuple[int, TokenState] | None = None
        """The length of the branch with the marker, and the state of its last token."""

    def for_fork(self, fork: Branch) -> Self:
        twin = copy.copy(self)
        twin._branch = fork
        return twin

    def _closed_at(self) -> int | None:
        branch, cursor = self._branch, self._branch.cursor
        if cursor and cursor.constraint is self._constraint and cursor.state.complete:
            self._closed = len(branch.states), branch.states[-1]
        if self._closed is None:
            return None
        length, last = self._closed
        return length if branch.states[length - 1 : length] == [last] else None

    @property
    def is_open(self) -> bool:
        return self._closed_at() is None

    def answer_start(self) -> Mark | None:
        """Where the answer starts. None until all that closes the thought has been written."""
        if (closed := self._closed_at()) is None or self.due() is not None:
            return None
        branch = self._branch
        written = branch.tokens[closed : closed + len(self._after)]
        index = closed + common_length(written, self._after)
        return Mark(index, branch.states[index - 1].end)

    def due(self) -> int | None:
        """The token that must come next, to close the thought."""
        tokens, closed = self._branch.tokens, self._closed_at()
        if closed is not None:
            done = len(tokens) - closed
            goes_on = done < len(self._after) and tokens[closed:] == self._after[:done]
            return self._after[done] if goes_on else None
        if self._limit is None or len(tokens) < self._limit:
            return None
        counts = range(min(len(self._closing) - 1, len(tokens) - self._limit), -1, -1)
        done = next(n for n in counts if tokens[len(tokens) - n :] == self._closing[:n])
        return self._closing[done]

    def mask(self) -> NamedMask | None:
        """The mask that lets the thought close in time. None while its budget is far from spent."""
        vocab = self._branch.vocab
        if (token := self.due()) is not None:
            return _CLOSING, vocab.only([token]).mask
        room = None if self._limit is None else self._limit - len(self._branch.tokens)
        if room is not None and room <= _MAX_CONTINUATION_BYTES and self.is_open:
            return _WHOLE_CHARACTERS, ~vocab.where(_begins_a_character).mask
        return None


def _begins_a_character(data: bytes) -> bool:
    """Whether a token begins a character that it does not finish."""
    return codecs.utf_8_decode(data, "ignore", False)[1] < len(data)
