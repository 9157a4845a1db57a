"""A lexer that never chooses: it says where each terminal could end, and goes on all the same."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from workbench.constraints.grammar.bnf import Terminal
from workbench.constraints.regex.language import Past, Point
from workbench.constraints.regex.ordered import LexerLanguage
from workbench.constraints.regex.syntax import NOTHING, Node, Repeat, descendants
from workbench.constraints.regex.terms import ALWAYS, END, NEVER, Term


class Thread(NamedTuple):
    """One terminal that is being matched."""

    name: str
    term: Term
    skipping: bool
    """Whether it is being ignored, and so is followed by a fresh start."""


class End(NamedTuple):
    """A terminal that can end here."""

    name: str
    condition: Term
    """What the text that follows must satisfy."""
    column: int | None = None
    """For an indenter's newline: the indentation of its last line."""


class LexState:
    """The terminals that are under way, in one lexeme that starts with any ignored text."""

    __slots__ = ("ends", "going_on", "may_stop", "past", "threads", "wanted")

    def __init__(
        self,
        threads: frozenset[Thread],
        past: Past,
        wanted: frozenset[str],
        may_stop: bool,
        ends: frozenset[End],
    ) -> None:
        self.threads, self.past = threads, past
        self.wanted = wanted
        """The terminals to start again after ignored text."""
        self.may_stop = may_stop
        """Whether the text may end here, between terminals."""
        self.ends = ends
        self.going_on: LexState = self
        """The same state without its `ends`."""


class Lexer:
    """Makes the states and their moves as they are needed. Equal states are one object."""

    def __init__(
        self, terminals: Mapping[str, Terminal], ignored: frozenset[str], also: Iterable[Node] = ()
    ) -> None:
        """`also` has characters that the alphabet must tell apart, though no terminal may."""
        self.terminals = terminals
        self.language = LexerLanguage([*(t.node for t in terminals.values()), *also])
        self.ignored = ignored
        self._lazy = {
            name
            for name, terminal in terminals.items()
            if any(isinstance(node, Repeat) and node.lazy for node in descendants([terminal.node]))
        }
        self.forget()

    def forget(self) -> None:
        self.states: dict[object, LexState] = {}
        self._starts: dict[tuple[frozenset[str], Point, bool], LexState] = {}
        self._moves: dict[LexState, dict[int, LexState]] = {}

    def can_match(self, name: str) -> bool:
        """False only if the terminal has no match, whatever comes before it."""
        node, language = self.terminals[name].node, self.language
        if node is NOTHING:
            return False
        looks_behind = not node.plain and bool(language.no_past.trackers)
        return looks_behind or bool(
            language.live_moves(language.chain(node, END), language.no_past)
        )

    def start(self, wanted: frozenset[str], after: Point, *, skip: bool = True) -> LexState:
        """The state at the start of a lexeme. `after` is what the last one left to be checked."""
        if (wanted, after, skip) not in self._starts:
            condition, past = after
            threads = self._fresh(wanted, condition, skip)
            may_stop = self.language.holds_at_end(condition, past.held)
            self._starts[wanted, after, skip] = self._state(threads, past, wanted, may_stop, ())
        return self._starts[wanted, after, skip]

    def _fresh(self, wanted: frozenset[str], condition: Term, skip: bool) -> list[Thread]:
        return [
            Thread(name, self.language.meet(condition, self.whole(name)), skipping)
            for names, skipping in ((wanted, False), (self.ignored if skip else (), True))
            for name in names
        ]

    def whole(self, name: str) -> Term:
        """A terminal's term at its start. Only a lazy one minds the order of its alternatives."""
        chain = self.language.chain(self.terminals[name].node, END)
        return self.language.ordered([(ALWAYS, chain)]) if name in self._lazy else chain

    def _state(
        self,
        threads: Iterable[Thread],
        past: Past,
        wanted: frozenset[str],
        may_stop: bool,
        ends: Iterable[End],
    ) -> LexState:
        threads = frozenset(threads)
        # Once past the ignored text, a name is the same state wherever it stands.
        wanted = wanted if any(thread.skipping for thread in threads) else frozenset()
        key = threads, past, wanted, may_stop, frozenset(ends)
        if key not in self.states:
            state = LexState(*key)
            if state.ends:
                state.going_on = self._state(threads, past, wanted, may_stop, ())
            self.states[key] = state
        return self.states[key]

    def moves(self, state: LexState) -> dict[int, LexState]:
        state = state.going_on
        if state not in self._moves:
            moved: dict[int, list[Thread]] = defaultdict(list)
            pasts = {}
            for name, term, skipping in state.threads:
                for symbol, (rest, past) in self.language.live_moves(term, state.past).items():
                    moved[symbol].append(Thread(name, rest, skipping))
                    pasts[symbol] = past
            keys = {symbol: (tuple(threads), pasts[symbol]) for symbol, threads in moved.items()}
            settled = {key: self._settle(*key, state.wanted) for key in set(keys.values())}
            self._moves[state] = {symbol: settled[key] for symbol, key in keys.items()}
        return self._moves[state]

    def _settle(self, moved: tuple[Thread, ...], past: Past, wanted: frozenset[str]) -> LexState:
        """The state once these threads have read a symbol, and those that can have ended."""
        language = self.language
        threads, ends, may_stop = [], [], False
        for name, term, skipping in moved:
            condition = language.ending(term, past.held)
            if condition is not NEVER and language.is_live(condition, past):
                if skipping:
                    threads += self._fresh(wanted, condition, skip=True)
                    may_stop |= language.holds_at_end(condition, past.held)
                else:
                    ends.append(End(name, condition))
            if term is not END and term is not NEVER:
                threads.append(Thread(name, term, skipping))
        return self._state(threads, past, wanted, may_stop, ends)

    def ends_from(
        self, state: LexState, symbols: Sequence[int], offset: int
    ) -> Iterator[tuple[int, End, Past]]:
        """Each place in a text where a lexeme that is in this state at `offset` can end."""
        while offset < len(symbols) and symbols[offset] in self.moves(state):
            state, offset = self.moves(state)[symbols[offset]], offset + 1
            for end in state.ends:
                yield offset, end, state.past

    @property
    def beginning(self) -> Point:
        """What stands before the first lexeme."""
        return ALWAYS, self.language.no_past
