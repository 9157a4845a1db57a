"""A constraint bound to a vocabulary. Each kind of constraint has a Matcher of its own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from functools import lru_cache
from types import MappingProxyType
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from workbench.constraints.charset import charset, describe_chars
from workbench.constraints.trie import token_trie
from workbench.text.token_set import Mask
from workbench.text.vocabulary import Vocabulary

S = TypeVar("S", bound=Hashable)

MASK_CACHE_BYTES = 16 << 20
MAX_FORCED_BYTES = 4096
_WAYS_LISTED = 12
_WAY_SHOWN = 30


class Fault(NamedTuple):
    """A part of the text that the masks let through, and that turned out to be invalid."""

    start: int
    end: int
    """Both count back from the end of the text, so that they hold in a combination too."""
    reason: str
    atomic: bool = False
    """Whether the part is one string, number or keyword."""


class Matcher(ABC, Generic[S]):
    """An automaton over bytes, with the mask of tokens for each of its states.

    Three methods are required. The others have naive forms here, which subclasses may speed up.
    States are immutable and hashable, and None is never one.
    """

    initial: S
    final_bytes = bytes(range(256))
    """The bytes that a complete text can end with. Leaving some out makes `a + b` quicker."""
    max_cached_states = 4096
    names: Collection[str] = ()
    """The names that stand for tokens in a text. Only a whole constraint's matcher has any."""
    escapes: Mapping[int, bytes] = MappingProxyType({})
    """What is read for each named token, by id."""

    def __init__(self, vocab: Vocabulary) -> None:
        self.vocab, self.trie = vocab, token_trie(vocab)
        size = max(1, min(MASK_CACHE_BYTES // len(vocab), self.max_cached_states))
        self.mask_and_end: Callable[[S], tuple[Mask, bool]] = lru_cache(size)(
            lambda state: (self._text_mask(state), self.accepts(state))
        )
        """`mask` and `accepts` in one look-up, cached by state, as every step wants both."""

    @abstractmethod
    def step(self, state: S, byte: int) -> S | None:
        """The state after one more byte, or None if no complete text goes on like that."""

    @abstractmethod
    def accepts(self, state: S) -> bool:
        """Whether the text may end here."""

    @abstractmethod
    def _text_mask(self, state: S) -> Mask: ...

    def mask(self, state: S) -> Mask:
        """The text tokens that are allowed. The array is shared: do not write."""
        return self.mask_and_end(state)[0]

    def feed(self, state: S, data: bytes) -> S | None:
        for byte in data:
            following = self.step(state, byte)
            if following is None:
                return None
            state = following
        return state

    def feed_token(self, state: S, token: int) -> S | None:
        data = self.vocab.text_bytes[token]
        return self.feed(state, data) if data else None

    def next_bytes(self, state: S) -> bytes:
        return bytes(byte for byte in range(256) if self.step(state, byte) is not None)

    def can_continue(self, state: S) -> bool:
        return bool(self.next_bytes(state))

    def forced_bytes(self, state: S) -> bytes:
        """The bytes that every complete text has next."""
        forced = bytearray()
        while len(forced) < MAX_FORCED_BYTES:
            options = self.next_bytes(state)
            if len(options) != 1 or self.accepts(state):
                break
            forced += options
            following = self.step(state, options[0])
            assert following is not None
            state = following
        return bytes(forced)

    def tokens_below(self, state: S, node: int) -> Iterator[int]:
        """The tokens under a trie node whose bytes after that node are allowed."""
        todo = [(state, node)]
        while todo:
            state, node = todo.pop()
            for byte, child in self.trie.children(node):
                if (following := self.step(state, byte)) is not None:
                    yield from self.trie.tokens_at(child)
                    todo.append((following, child))

    def expected(self, state: S) -> tuple[str, ...]:
        """What may come next, in the user's terms."""
        return describe_bytes(self.next_bytes(state))

    def expected_texts(self, state: S) -> tuple[str, ...] | None:
        """Each way to go on, up to its next choice, if they are few and some is a word."""
        options = self.next_bytes(state)
        if len(options) > _WAYS_LISTED:
            return None
        ways = []
        for byte in options:
            following = self.step(state, byte)
            assert following is not None
            ways.append((bytes([byte]) + self.forced_bytes(following)).decode(errors="ignore"))
        if not all(ways) or all(len(way) == 1 for way in ways):
            return None
        return tuple(repr(way[:_WAY_SHOWN]) + "..." * (len(way) > _WAY_SHOWN) for way in ways)

    def place(self, state: S) -> str | None:
        """Where the text has got to, in the user's terms, as a phrase: "in rule list"."""
        return None

    def cause(self, state: S, refused: bytes) -> str | None:
        """Why the first of these bytes cannot come, if more is known than `expected` says.

        It is a clause with no full stop: "130 would be over `maximum: 120`".
        """
        return None

    def fault(self, state: S) -> Fault | None:
        """For a state that can neither go on nor end: what to take back, if that is known."""
        return None

    def no_tokens(self) -> Mask:
        return np.zeros(len(self.vocab), dtype=np.bool_)


def describe_bytes(options: bytes) -> tuple[str, ...]:
    plain = charset((byte, byte) for byte in options if byte < 0x80)
    high = [byte for byte in options if byte >= 0x80]
    others = [f"byte 0x{byte:02X}" for byte in high] if len(high) <= 3 else ["a non-ASCII byte"]
    return (*([describe_chars(plain)] if plain else []), *others)
