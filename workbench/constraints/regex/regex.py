"""The Regex constraint."""

import re
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from functools import cached_property, lru_cache

from workbench.checks import check_integer
from workbench.constraints.binding import byte_vocabulary, matcher_for
from workbench.constraints.char_matcher import CharMatcher
from workbench.constraints.constraint import Constraint
from workbench.constraints.regex.automaton import Automaton, explore
from workbench.constraints.regex.classes import describe_class
from workbench.constraints.regex.language import Language, Point
from workbench.constraints.regex.reader import PatternReader
from workbench.constraints.regex.syntax import NOTHING, Node
from workbench.constraints.regex.terms import END
from workbench.constraints.sources import check_source
from workbench.constraints.state import ConstraintState, serialised
from workbench.constraints.table import RowTable
from workbench.errors import ConstraintError
from workbench.text.token_set import Mask
from workbench.text.vocabulary import Vocabulary

_STATES_SHOWN = 50


@dataclass(frozen=True, init=False)
class Regex(Constraint):
    """The texts that `re.fullmatch(pattern, text, flags)` matches."""

    pattern: str
    flags: int

    def __init__(self, pattern: str | re.Pattern[str], flags: int = 0) -> None:
        flags = check_integer("flags", flags, minimum=0)
        if isinstance(pattern, re.Pattern):
            flags |= pattern.flags & ~re.UNICODE
            pattern = pattern.pattern
        object.__setattr__(self, "pattern", check_source(pattern, "a regex"))
        object.__setattr__(self, "flags", int(flags))
        _compile(self.pattern, self.flags)

    def _bind(self, vocab: Vocabulary) -> "RegexMatcher":
        return RegexMatcher(vocab, *_compile(self.pattern, self.flags))

    def start(self, vocab: Vocabulary) -> "RegexState":
        matcher = matcher_for(self, vocab)
        return RegexState(matcher, matcher.initial)

    def automaton(self, most_states: int = _STATES_SHOWN) -> Automaton:
        """The automaton, as far as its first states."""
        return self.start(byte_vocabulary()).automaton(most_states)

    def __repr__(self) -> str:
        flags = f", {re.RegexFlag(self.flags)!r}" if self.flags else ""
        return f"Regex({self.pattern!r}{flags})"


class RegexState(ConstraintState):
    """A regex's state, which can also show where it is in the automaton."""

    __slots__ = ()

    @serialised
    def automaton(self, most_states: int = _STATES_SHOWN) -> Automaton:
        """The regex's automaton, with this state as its `current`."""
        matcher, most = self._matcher, check_integer("most_states", most_states, minimum=1)
        assert isinstance(matcher, RegexMatcher)
        start, here = matcher.initial[0], self._state[0]
        return explore(start, here, matcher.moves, matcher.is_final, matcher.alphabet, most)


@serialised
@lru_cache(maxsize=16)
def _compile(pattern: str, flags: int) -> tuple[Language, Point]:
    return compile_node(
        PatternReader(pattern, flags, whole=True).node, f"the regex {pattern!r:.80}"
    )


def compile_node(node: Node, name: str) -> tuple[Language, Point]:
    """The automaton of a regex's tree, and its start."""
    language = Language([node], open_ended=False)
    start = language.chain(node, END), language.no_past
    if node is NOTHING or not language.is_live(*start):
        raise ConstraintError(f"{name} matches no text at all")
    language.live_moves(*start)  # a pattern that is too large mostly shows it at once
    return language, start


class RegexMatcher(CharMatcher[Point]):
    """The matcher of a regex. A state is a derivative of the pattern."""

    def __init__(self, vocab: Vocabulary, language: Language, start: Point) -> None:
        super().__init__(vocab, language.alphabet, start)
        self._language = language
        self.moves = lru_cache(4096)(self._moves)

    def _moves(self, point: Point) -> dict[int, Point]:
        return self._language.live_moves(*point)

    def symbols(self, state: Point) -> AbstractSet[int]:
        return self.moves(state).keys()

    def move(self, state: Point, symbol: int) -> Point | None:
        return self.moves(state).get(symbol)

    def is_final(self, state: Point) -> bool:
        return self._language.holds_at_end(state[0], state[1].held)

    @cached_property
    def _table(self) -> RowTable[Point]:
        return RowTable(self.trie, self.alphabet, self.moves)

    def _text_mask(self, state: tuple[Point, int]) -> Mask:
        return self._table.mask(*state)

    def expected(self, state: tuple[Point, int]) -> tuple[str, ...]:
        symbols = self.symbols(state[0])
        # A class is one symbol with many characters, and is not to be listed one by one.
        is_literal = not state[1] and len(self.next_bytes(state)) == len(symbols)
        if is_literal and (words := self.expected_texts(state)):
            return words
        return (describe_class(self.alphabet.chars(symbols)),) if symbols else ()
