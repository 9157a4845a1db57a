"""The lexer and the parser together, as one automaton over characters.

A *scan* is a lexeme under way: a lexer state, and the Earley set in which the lexeme began. A state
of the automaton is a set of scans, one for each place where the present lexeme could have begun.
"""

from collections import defaultdict
from typing import NamedTuple

from workbench.constraints.grammar.bnf import MOST_SYMBOLS, Bnf, derivable
from workbench.constraints.grammar.earley import Arrival, EarleySet, Parser
from workbench.constraints.grammar.lexer import Lexer, LexState
from workbench.constraints.regex.language import Point
from workbench.constraints.table import UNSURE
from workbench.errors import ConstraintError

MOST_CACHED = 300_000
"""Earley items and automaton states, of about 200 bytes each."""
MOST_LEXER_STATES = 10_000

Scan = tuple[LexState, EarleySet]


class Scans(NamedTuple):
    scans: frozenset[Scan]
    unsure: bool = False
    """Whether the parser needed a part of the stack that was cut off, so there may be more."""


class Opened(NamedTuple):
    """A state once the terminals that can end have ended, and new lexemes have begun."""

    scans: list[Scan]
    moves: list[tuple[dict[int, LexState], EarleySet]]
    unsure: bool


class Machine:
    def __init__(self, bnf: Bnf) -> None:
        if sum(len(rule.symbols) + 1 for rule in bnf.rules) > MOST_SYMBOLS:
            raise ConstraintError(f"the grammar expands to more than {MOST_SYMBOLS:,} symbols")
        self.bnf, self.lexer = bnf, Lexer(bnf.terminals, bnf.ignored)
        finite = derivable(bnf.rules, filter(self.lexer.can_match, bnf.terminals))
        if bnf.start not in finite:
            raise ConstraintError(
                f"the grammar matches no text at all: every way to write "
                f"{bnf.labels.get(bnf.start, bnf.start)!r} recurses without end, "
                "or needs a terminal that matches nothing"
            )
        rules = [rule for rule in bnf.rules if finite.issuperset(rule.symbols)]
        self.parser = Parser(rules, bnf.start)
        self.epoch = 0
        """How often the caches have been dropped."""
        self._opened: dict[Scans, Opened] = {}
        self.start = Scans(frozenset({self._begin(self.parser.start, self.lexer.beginning)}))

    def _begin(self, earley: EarleySet, after: Point) -> Scan:
        return self.lexer.start(earley.prediction.terminals, after), earley

    def open(self, state: Scans) -> Opened:
        """Done only when the next symbol is read, as most tokens end without needing it."""
        opened = self._opened.get(state)
        if opened is None:
            scans = {(lex.going_on, earley) for lex, earley in state.scans}
            ended: dict[Point, list[Arrival]] = defaultdict(list)
            for lex, earley in state.scans:
                for name, condition in lex.ends:
                    ended[condition, lex.past].append((earley, name))
            unsure = state.unsure
            # All that end here make one Earley set, which is what keeps the parser polynomial.
            for after, terminals in ended.items():
                following, needed_cut = self.parser.advance(frozenset(terminals))
                unsure |= needed_cut
                if following.items or following.accepting:
                    scans.add(self._begin(following, after))
            kept = [scan for scan in scans if scan[0].threads or scan[0].may_stop]
            moves = [(self.lexer.moves(lex), earley) for lex, earley in kept]
            opened = self._opened[state] = Opened(kept, moves, unsure)
        return opened

    def move(self, state: Scans, symbol: int) -> Scans | None:
        _, moves, unsure = self.open(state)
        scans = [(own[symbol], earley) for own, earley in moves if symbol in own]
        if scans:
            return Scans(frozenset(scans), unsure)
        return UNSURE if unsure else None

    def is_final(self, state: Scans) -> bool:
        return any(lex.may_stop and earley.accepting for lex, earley in self.open(state).scans)

    def trim(self) -> None:
        """Drop the caches that have grown past their bounds."""
        lexer_full = len(self.lexer.states) > MOST_LEXER_STATES
        if lexer_full or self.parser.cached_items + 4 * len(self._opened) > MOST_CACHED:
            self.epoch += 1
            self.parser.forget()
            self._opened = {}
        if lexer_full:
            self.lexer.forget()
