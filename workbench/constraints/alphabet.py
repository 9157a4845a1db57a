"""From bytes to the symbols that an automaton reads.

A pattern cannot tell most characters apart: to `[a-z]+\\d` there are letters, digits and the rest.
Each such class is one symbol. A small table decodes UTF-8 straight to symbols, so automata are
over characters, and invalid UTF-8 is refused in this one place.
"""

import itertools
import operator
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache

import numpy as np

from workbench.constraints.charset import EVERYTHING, LAST, CharSet, charset
from workbench.constraints.named_tokens import FIRST_POINT, escape, name_at

INVALID = -1

# For each length of encoding: its lead bytes, and the lowest code point that may use it.
_ENCODINGS = ((range(0xC2, 0xE0), 0x80), (range(0xE0, 0xF0), 0x800), (range(0xF0, 0xF5), 0x10000))


class Alphabet:
    """The symbols of an automaton, and the table that decodes bytes to them.

    `decoder[partial][byte]` is a symbol, INVALID, or `~next_partial` inside a character.
    Partial 0 lies between characters. `reach[partial]` has the symbols that it can still become.
    """

    def __init__(self, size: int, decoder: np.ndarray, reach: list[frozenset[int]]) -> None:
        self.size, self.reach = size, reach
        self.decoder: list[Sequence[int]] = [row.data for row in decoder]
        self.arrays = (
            decoder,
            np.cumsum([0, *map(len, reach)], dtype=np.int32),
            np.array([symbol for symbols in reach for symbol in sorted(symbols)], dtype=np.int32),
        )
        """The same for compiled loops: the decoder, and `reach` as offsets into one array."""


@cache
def byte_alphabet() -> Alphabet:
    """The alphabet in which each byte is a symbol."""
    return Alphabet(256, np.arange(256, dtype=np.int32)[None], [frozenset()])


class CharAlphabet(Alphabet):
    """The fewest symbols such that each of the given sets is a union of symbols."""

    def __init__(self, sets: frozenset[CharSet]) -> None:
        ordered = sorted(sets)
        bounds = [_bounds(chars) for chars in ordered]
        # The intervals in which no set begins or ends.
        self._starts = np.unique(np.concatenate([_bounds(EVERYTHING), *bounds]))
        members = [0] * len(self._starts)  # a bit for each set that holds the interval
        for number, own in enumerate(bounds):
            for edge in self._starts.searchsorted(own).tolist():
                members[edge] ^= 1 << number
        members = list(itertools.accumulate(members, operator.xor))
        classes: dict[int, int] = {}
        self._symbols = np.array(
            [
                INVALID
                if start == 0xD800 or (start > LAST and not bits)
                else classes.setdefault(bits, len(classes))
                for start, bits in zip(self._starts.tolist(), members, strict=True)
            ]
        )
        self.symbols_of: dict[CharSet, list[int]] = {chars: [] for chars in sets}
        for bits, symbol in classes.items():
            while bits:
                number = bits.bit_length() - 1
                self.symbols_of[ordered[number]].append(symbol)
                bits ^= 1 << number
        self.tokens = {
            self.symbol(point): name_at(point)
            for chars in ordered
            for point, _ in chars
            if point >= FIRST_POINT
        }
        """The name of each symbol that is a named token."""
        decoder, reach = _DecoderBuilder(self._starts, self._symbols).tables()
        super().__init__(len(classes), *_add_escapes(decoder, reach, self.tokens))

    def symbol(self, char: str | int) -> int:
        """The symbol of a character, or of a code point."""
        point = ord(char) if isinstance(char, str) else char
        return int(self._symbols[self._starts.searchsorted(point, side="right") - 1])

    def chars(self, symbols: Iterable[int]) -> CharSet:
        """The characters that these symbols stand for, without any named tokens."""
        intervals = np.flatnonzero(np.isin(self._symbols, list(symbols)))
        lows, highs = self._starts[intervals].tolist(), (self._starts[intervals + 1] - 1).tolist()
        return charset(zip(lows, highs, strict=True))


@lru_cache(maxsize=64)
def char_alphabet(sets: frozenset[CharSet]) -> CharAlphabet:
    return CharAlphabet(sets)


def _add_escapes(
    decoder: np.ndarray, reach: list[frozenset[int]], tokens: dict[int, str]
) -> tuple[np.ndarray, list[frozenset[int]]]:
    """Extend a decoder by a trie of the tokens' escapes, each of which it reads as a character."""
    if not tokens:
        return decoder, reach
    rows = list(decoder)
    for symbol, name in tokens.items():
        *way, last = escape(name)
        partial = 0
        for byte in way:
            if rows[partial][byte] == INVALID:
                rows[partial][byte] = ~len(rows)
                rows.append(np.full(256, INVALID, dtype=np.int32))
                reach.append(frozenset())
            partial = ~int(rows[partial][byte])
            reach[partial] |= {symbol}
        rows[partial][last] = symbol
    return np.stack(rows), reach


def _bounds(chars: CharSet) -> np.ndarray:
    """Where each range begins, and where it has ended."""
    bounds = np.fromiter(itertools.chain.from_iterable(chars), dtype=np.int64)
    bounds[1::2] += 1
    return bounds


class _DecoderBuilder:
    """Builds a UTF-8 decoder, in which a continuation byte picks one of a block's 64 parts."""

    def __init__(self, starts: np.ndarray, symbols: np.ndarray) -> None:
        self._starts, self._symbols = starts, symbols
        self._parts: list[np.ndarray] = []
        self._reach: list[frozenset[int]] = [frozenset()]

    def tables(self) -> tuple[np.ndarray, list[frozenset[int]]]:
        first_row = np.full(256, INVALID)
        first_row[:0x80] = self._entries(np.arange(0x80), 0, 0)
        for remaining, (leads, lowest) in enumerate(_ENCODINGS, start=1):
            lows = (np.array(leads) & (0x3F >> remaining)) << (6 * remaining)
            first_row[leads.start : leads.stop] = self._entries(lows, remaining, lowest)
        decoder = np.full((len(self._reach), 256), INVALID, dtype=np.int32)
        decoder[0], decoder[1:, 0x80:0xC0] = first_row, np.concatenate(self._parts)
        return decoder, self._reach

    def _intervals(self, points: np.ndarray) -> np.ndarray:
        return self._starts.searchsorted(points, side="right") - 1

    def _entries(self, lows: np.ndarray, remaining: int, lowest: int) -> np.ndarray:
        """The decoder entry for each block of code points that `remaining` bytes tell apart."""
        if not remaining:
            symbols: np.ndarray = self._symbols[self._intervals(lows)]
            return symbols
        size = 64**remaining
        # Code points under `lowest` would be overlong encodings.
        first, last = self._intervals(np.maximum(lows, lowest)), self._intervals(lows + size - 1)
        # Blocks that hold a single symbol share their row.
        keys = np.where((first == last) & (lows >= lowest), self._symbols[first], ~lows - 1)
        valid = (keys != INVALID) & (lows + size > lowest)
        _, picks, row_of = np.unique(keys[valid], return_index=True, return_inverse=True)
        picks = np.flatnonzero(valid)[picks]
        inner = (lows[picks, None] + np.arange(0, size, size // 64)).ravel()
        self._parts.append(self._entries(inner, remaining - 1, lowest).reshape(-1, 64))
        entries = np.full(len(lows), INVALID)
        entries[valid] = ~(len(self._reach) + row_of)
        listed = self._symbols.tolist()
        for start, stop in zip(first[picks].tolist(), last[picks].tolist(), strict=True):
            self._reach.append(frozenset(listed[start : stop + 1]) - {INVALID})
        return entries
