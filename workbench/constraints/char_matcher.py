"""Matchers for automata that read characters, where tokens are made of bytes."""

from abc import abstractmethod
from collections.abc import Hashable
from collections.abc import Set as AbstractSet
from functools import lru_cache
from typing import TypeVar

from workbench.constraints.alphabet import INVALID, CharAlphabet
from workbench.constraints.matcher import Matcher
from workbench.text.vocabulary import Vocabulary

S = TypeVar("S", bound=Hashable)


class CharMatcher(Matcher[tuple[S, int]]):
    """Runs an automaton over characters on UTF-8 bytes.

    A state is the automaton's, after the last whole character, and the decoder's partial.
    """

    def __init__(self, vocab: Vocabulary, alphabet: CharAlphabet, start: S) -> None:
        super().__init__(vocab)
        self.alphabet, self.initial = alphabet, (start, 0)
        self._bytes_for = lru_cache(1024)(self._list_bytes)
        self._move = lru_cache(4096)(self.move)

    @abstractmethod
    def symbols(self, state: S) -> AbstractSet[int]:
        """The symbols that the automaton can read next."""

    @abstractmethod
    def move(self, state: S, symbol: int) -> S | None: ...

    @abstractmethod
    def is_final(self, state: S) -> bool: ...

    def step(self, state: tuple[S, int], byte: int) -> tuple[S, int] | None:
        return self.feed(state, bytes((byte,)))

    def feed(self, state: tuple[S, int], data: bytes) -> tuple[S, int] | None:
        inner, partial = state
        decoder, move = self.alphabet.decoder, self._move
        for byte in data:
            entry = decoder[partial][byte]
            if entry >= 0:
                if (following := move(inner, entry)) is None:
                    return None
                inner, partial = following, 0
            elif entry == INVALID or self.alphabet.reach[~entry].isdisjoint(self.symbols(inner)):
                return None
            else:
                partial = ~entry
        return inner, partial

    def accepts(self, state: tuple[S, int]) -> bool:
        return not state[1] and self.is_final(state[0])

    def next_bytes(self, state: tuple[S, int]) -> bytes:
        return self._bytes_for(frozenset(self.symbols(state[0])), state[1])

    def _list_bytes(self, symbols: frozenset[int], partial: int) -> bytes:
        reach = self.alphabet.reach
        return bytes(
            byte
            for byte, entry in enumerate(self.alphabet.decoder[partial])
            if (entry in symbols if entry >= 0 else not reach[~entry].isdisjoint(symbols))
        )
