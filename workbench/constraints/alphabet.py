"""From bytes to the symbols that an automaton reads.

A pattern cannot tell most characters apart: to `[a-z]+\\d` there are letters, digits and the rest.
Each such class is one symbol. A small table decodes UTF-8 straight to symbols, so automata are
over characters, and invalid UTF-8 is refused in this one place.
"""

from collections.abc import Iterable
from functools import cache, lru_cache

import numpy as np

from workbench.constraints.charset import EVERYTHING, LAST, CharSet, charset

INVALID = -1

# For each length of encoding: its lead bytes, and the lowest code point that may use it.
_ENCODINGS = ((range(0xC2, 0xE0), 0x80), (range(0xE0, 0xF0), 0x800), (range(0xF0, 0xF5), 0x10000))


class Alphabet:
    """`decoder[partial][byte]` is a symbol, INVALID, or `~next_partial` inside a character.

    Partial 0 lies between characters. `reach[partial]` has the symbols that it can still become.
    """

    def __init__(self, size: int, decoder: list[list[int]], reach: list[frozenset[int]]) -> None:
        self.size, self.decoder, self.reach = size, decoder, reach
        self.arrays = (
            np.array(decoder, dtype=np.int32),
            np.cumsum([0, *map(len, reach)], dtype=np.int32),
            np.array([symbol for symbols in reach for symbol in sorted(symbols)], dtype=np.int32),
        )
        """The same for compiled loops: the decoder, and `reach` as offsets into one array."""


@cache
def byte_alphabet() -> Alphabet:
    """The alphabet in which each byte is a symbol."""
    return Alphabet(256, [list(range(256))], [frozenset()])


class CharAlphabet(Alphabet):
    """The fewest symbols such that each of the given sets is a union of symbols."""

    def __init__(self, sets: frozenset[CharSet]) -> None:
        ordered = sorted(sets)
        edges = {e for chars in (EVERYTHING, *sets) for low, high in chars for e in (low, high + 1)}
        self._starts = np.array(sorted(edges))  # the intervals in which no set begins or ends
        members: list[list[int]] = [[] for _ in edges]
        for number, chars in enumerate(ordered):
            for first, last in self._starts.searchsorted(np.array(chars) + np.array([0, 1])):
                for interval in range(first, last):
                    members[interval].append(number)
        classes: dict[tuple[int, ...], int] = {}
        self._symbols = np.array(
            [
                INVALID
                if start in (0xD800, LAST + 1)
                else classes.setdefault(tuple(m), len(classes))
                for start, m in zip(self._starts.tolist(), members, strict=True)
            ]
        )
        self.symbols_of: dict[CharSet, list[int]] = {chars: [] for chars in sets}
        for numbers, symbol in classes.items():
            for number in numbers:
                self.symbols_of[ordered[number]].append(symbol)
        super().__init__(len(classes), *_DecoderBuilder(self._starts, self._symbols).tables())

    def symbol(self, char: str) -> int:
        return int(self._symbols[self._starts.searchsorted(ord(char), side="right") - 1])

    def chars(self, symbols: Iterable[int]) -> CharSet:
        """The characters that these symbols stand for."""
        intervals = np.flatnonzero(np.isin(self._symbols, list(symbols)))
        lows, highs = self._starts[intervals].tolist(), (self._starts[intervals + 1] - 1).tolist()
        return charset(zip(lows, highs, strict=True))


@lru_cache(maxsize=64)
def char_alphabet(sets: frozenset[CharSet]) -> CharAlphabet:
    return CharAlphabet(sets)


class _DecoderBuilder:
    """Each continuation byte picks one of 64 equal parts of a block of code points."""

    def __init__(self, starts: np.ndarray, symbols: np.ndarray) -> None:
        self._starts, self._symbols = starts, symbols
        self._rows: list[list[int]] = [[]]
        self._reach: list[frozenset[int]] = [frozenset()]
        self._entries: dict[tuple[int, ...], int] = {}
        self._uniform = cache(self._uniform_block)

    def tables(self) -> tuple[list[list[int]], list[frozenset[int]]]:
        row = self._symbols[self._intervals(np.arange(0x80))].tolist() + [INVALID] * 0x80
        for remaining, (leads, lowest) in enumerate(_ENCODINGS, start=1):
            for lead in leads:
                bits = lead & (0x3F >> remaining)
                row[lead] = self._block(bits << (6 * remaining), remaining, lowest)
        self._rows[0] = row
        return self._rows, self._reach

    def _intervals(self, points: np.ndarray) -> np.ndarray:
        return self._starts.searchsorted(points, side="right") - 1

    def _block(self, start: int, remaining: int, lowest: int) -> int:
        """The decoder entry for the code points from `start` that `remaining` bytes tell apart."""
        size = 64 ** (remaining - 1)
        lows = np.arange(start, start + 64 * size, size)
        first, last = self._intervals(lows), self._intervals(lows + size - 1)
        parts = [
            INVALID  # an overlong encoding
            if low < lowest
            else self._uniform(symbol, remaining - 1)
            if uniform
            else self._block(low, remaining - 1, lowest)
            for low, symbol, uniform in zip(
                lows.tolist(), self._symbols[first].tolist(), (first == last).tolist(), strict=True
            )
        ]
        return self._entry(parts)

    def _uniform_block(self, symbol: int, remaining: int) -> int:
        if not remaining or symbol == INVALID:
            return symbol
        return self._entry([self._uniform(symbol, remaining - 1)] * 64)

    def _entry(self, parts: list[int]) -> int:
        key = tuple(parts)
        if key not in self._entries:
            self._entries[key] = ~len(self._rows)
            self._rows.append([INVALID] * 0x80 + parts + [INVALID] * 0x40)
            reach = ({part} if part >= 0 else self._reach[~part] for part in set(parts))
            self._reach.append(frozenset().union(*reach))
        return self._entries[key]
