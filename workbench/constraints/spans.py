"""Choices and Substring: texts that are spans of one array of bytes.

A state is the set of positions that the text so far could have reached. The mask follows the array
down the trie from each of them, so there is no automaton to build, whatever the array's size.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from workbench.checks import check_flag, is_list
from workbench.constraints.constraint import Constraint
from workbench.constraints.matcher import Matcher
from workbench.constraints.sequence import LiteralMatcher, SequenceMatcher
from workbench.constraints.sources import check_text
from workbench.errors import ConstraintError
from workbench.interrupts import guarded
from workbench.text.token_set import Mask
from workbench.text.vocabulary import Vocabulary

_BARRIER = -1


@dataclass(frozen=True, init=False)
class Choices(Constraint):
    """Exactly one of these strings."""

    options: tuple[str, ...]

    def __init__(self, options: Iterable[str]) -> None:
        if not is_list(options):
            raise ConstraintError(f"Choices takes a list of strings, not {options!r:.80}")
        object.__setattr__(self, "options", tuple(options))
        if not [check_text(option, "each choice") for option in self.options]:
            raise ConstraintError("Choices needs at least one string")

    def _bind(self, vocab: Vocabulary) -> Matcher["_Reached"]:
        # 0xFF is never part of UTF-8, so it can stand between the options.
        text = _as_array(b"\xff".join(option.encode() for option in self.options))
        ends = text == _BARRIER
        starts = np.flatnonzero(np.roll(ends, 1))
        return _SpanMatcher(vocab, text, starts, ends, may_be_empty="" in self.options)


@dataclass(frozen=True)
class Substring(Constraint):
    """Any non-empty run of the source's characters, followed by the `closing` text.

    With `whole_words`, the run neither starts nor ends inside a word or on white space.
    """

    source: str
    _: KW_ONLY
    whole_words: bool = False
    closing: str = ""

    def __post_init__(self) -> None:
        check_text(self.source, "the source")
        check_text(self.closing, "the closing text")
        check_flag("whole_words", self.whole_words, or_none=True)
        if not (self.source.strip() if self.whole_words else self.source):
            raise ConstraintError("the source is empty, so it has nothing to quote")

    def _bind(self, vocab: Vocabulary) -> Matcher[Any]:
        source = self.source.strip() if self.whole_words else self.source
        text = _as_array(source.encode())
        boundaries = np.flatnonzero((text & 0xC0) != 0x80)
        starts, ends = boundaries[:-1], np.zeros(len(text), dtype=np.bool_)
        if self.whole_words:
            spans = np.array([word.span() for word in _words(source)])
            starts, boundaries = boundaries[spans[:, 0]], boundaries[spans[:, 1]]
        ends[boundaries] = True
        quote = _SpanMatcher(vocab, text, starts, ends, may_be_empty=False)
        if not self.closing:
            return quote
        return SequenceMatcher([quote, LiteralMatcher(vocab, self.closing.encode())])

    def _value(self, text: str) -> str:
        return text.removesuffix(self.closing)

    def __repr__(self) -> str:
        return f"Substring({self.source[:40]!r}{'...' * (len(self.source) > 40)})"


def _words(source: str) -> Iterator[re.Match[str]]:
    """A word keeps its combining marks and inner apostrophes. Other signs stand alone."""
    marks = "".join(char for char in set(source) if unicodedata.category(char).startswith("M"))
    letters = rf"[\w{marks}]+"
    return re.finditer(rf"{letters}(?:['\u2019]{letters})*|\S", source)


def _as_array(data: bytes) -> np.ndarray:
    text = np.frombuffer(data + b"\xff", dtype=np.uint8).astype(np.int16)
    text[text == 0xFF] = _BARRIER
    return text


class _Reached(NamedTuple):
    positions: bytes
    """An array, as bytes so that it can be hashed."""
    complete: bool


class _SpanMatcher(Matcher[_Reached]):
    def __init__(
        self,
        vocab: Vocabulary,
        text: np.ndarray,
        starts: np.ndarray,
        ends: np.ndarray,
        *,
        may_be_empty: bool,
    ) -> None:
        super().__init__(vocab)
        self._text, self._ends = text, ends
        self.initial = _Reached(starts.astype(np.intp).tobytes(), may_be_empty)

    def step(self, state: _Reached, byte: int) -> _Reached | None:
        return self.feed(state, bytes([byte]))

    def feed(self, state: _Reached, data: bytes) -> _Reached | None:
        positions = np.frombuffer(state.positions, dtype=np.intp)
        for offset, byte in enumerate(data):
            positions = positions[self._text[offset:][positions] == byte]
            if not len(positions):
                return None
        positions = positions + len(data)
        return _Reached(positions.tobytes(), bool(self._ends[positions].any())) if data else state

    def accepts(self, state: _Reached) -> bool:
        return state.complete

    def next_bytes(self, state: _Reached) -> bytes:
        found = set(self._text[np.frombuffer(state.positions, dtype=np.intp)].tolist())
        return bytes(sorted(found - {_BARRIER}))

    def expected(self, state: _Reached) -> tuple[str, ...]:
        return self.expected_texts(state) or super().expected(state)

    @guarded
    def _text_mask(self, state: _Reached) -> Mask:
        from workbench.constraints.kernels import follow_text

        found = np.zeros(len(self.trie.ids), dtype=np.bool_)
        follow_text(self.trie.arrays, self._text, np.frombuffer(state.positions, np.intp), found)
        mask = self.no_tokens()
        mask[self.trie.ids[np.flatnonzero(found)]] = True
        return mask
