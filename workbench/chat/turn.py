"""`Turn`: a sequence seen as a conversation whose last turn is open."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from workbench.chat.reply import Section
from workbench.text import marked
from workbench.text.chat import Message
from workbench.text.vocabulary import Vocabulary


class Point(NamedTuple):
    """A place in a sequence: the first token that is not wholly before it, and its byte offset."""

    position: int
    offset: int


class Kept(NamedTuple):
    """The start of a sequence that was rendered by hand, which later turns leave as it is."""

    tokens: tuple[int, ...]
    rest: str
    """Its end, if that is inside a token."""
    role: str | None
    """That of its last message; None if it is no chat."""


@dataclass(frozen=True, eq=False)
class Turn:
    """The open turn of a sequence, with the conversation before it."""

    role: str | None
    """None if the sequence is not known to be a chat. All that is generated is then a reply."""
    start: Point
    """Where its content starts. A reply's includes any thought that the template has opened."""
    tokens: tuple[int, ...]
    """The sequence as it was when the turn had been opened."""
    message: Message | None = None
    """What it was opened with; None for a reply that the template has only asked for."""
    history: tuple[Message, ...] | None = None
    """The messages before it; None if they were rendered by hand."""
    kept: Kept | None = None
    added: tuple[Message, ...] = ()
    """The turns that the run has closed."""
    sections: tuple[Section, ...] = ()
    """Their thoughts and calls."""
    previous: "Turn | None" = None
    """What the sequence goes back to, if it is rewound to `opened_at` or further."""
    opened_at: int = 0
    rewritten: tuple[bytes, ...] = ()
    """The sequence's text before each turn that changed some of it."""

    @property
    def is_reply(self) -> bool:
        return self.role in ("assistant", None)

    @property
    def calls_before(self) -> int:
        return sum(message["role"] == "tool" for message in self.history or ())

    def text(self, vocab: Vocabulary, tokens: Sequence[int], size: int) -> str:
        """Its content as marked text, in a sequence of these tokens and `size` bytes."""
        first = min(self.start.position, len(tokens))
        length = len(vocab.table.join(tokens[first:]))
        while first and size - length > self.start.offset:  # healing has merged two tokens
            first -= 1
            length += len(vocab.text_bytes[tokens[first]])
        skipped = max(0, self.start.offset - (size - length))
        end = first
        while end < len(tokens) and len(vocab.table.join(tokens[first:end])) < skipped:
            end += 1
        rest = marked.from_bytes(vocab.table.join(tokens[first:end])[skipped:])
        return rest + marked.from_tokens(vocab, tokens[end:])

    def rewound(self, length: int) -> "Turn | None":
        """The open turn of the sequence's first tokens; None if it has to be found from them."""
        turn = self
        while turn.previous and length <= turn.opened_at:
            turn = turn.previous
        return turn if length >= turn.start.position or turn.previous else None

    def in_tokens(self, vocab: Vocabulary, tokens: Sequence[int], text: str, at: int) -> int:
        """The position of the token at an offset in its marked text."""
        first = self.start.position
        return first + marked.tokens_within(vocab, tokens[first:], text[:at])

    def placed(
        self, vocab: Vocabulary, tokens: Sequence[int], text: str, sections: Sequence[Section]
    ) -> tuple[Section, ...]:
        """Sections of its text, as spans of tokens."""
        return tuple(
            one._replace(
                start=self.in_tokens(vocab, tokens, text, one.start),
                end=self.in_tokens(vocab, tokens, text, one.end),
            )
            for one in sections
        )
