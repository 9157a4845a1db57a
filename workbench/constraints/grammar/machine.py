"""The lexer and the parser together, as one automaton over characters.

A *scan* is a lexeme under way: a lexer state, and the Earley set in which the lexeme began. A state
of the automaton is a set of scans, one for each place where the present lexeme could have begun.

Where the parser needs a part of the stack that was cut off, a scan with the set CUT takes over. It
is a *guess*: it lets a terminal follow another if it can do so anywhere in the grammar. So a text
that even the guesses refuse is refused whatever the stack holds.
"""

from collections.abc import Iterator, Sequence

from workbench.constraints.grammar.bnf import MAX_SYMBOLS, Bnf, derivable
from workbench.constraints.grammar.earley import CUT, Arrival, EarleySet, Parser
from workbench.constraints.grammar.lexer import Lexer, LexState
from workbench.constraints.memo import Memo
from workbench.constraints.regex.language import Point
from workbench.errors import ConstraintError

MAX_CACHED = 300_000
"""Earley items and automaton states, of about 200 bytes each."""
MAX_LEXER_STATES = 10_000

Scan = tuple[LexState, EarleySet]
Scans = frozenset[Scan]
Opened = list[tuple[LexState, EarleySet, dict[int, LexState]]]
"""The scans of a state and their moves, once terminals have ended and new lexemes have begun."""
Place = tuple[int, EarleySet, Point]
"""An offset in a text between two lexemes, with all that is known there."""
Lexeme = tuple[Place, tuple[str, ...]]
"""Where a lexeme leads, and the terminals that the parser gets for it: none if it is ignored."""


def is_guess(state: Scans) -> bool:
    return all(earley is CUT for _, earley in state)


class Machine:
    """A grammar's automaton. It knows no vocabulary, so the matchers of all share it."""

    depths: tuple[int | None, ...] = (0, 1, 2, None)
    """How many levels of the stack a mask tries its tokens with, in turn. None is all."""

    def __init__(self, bnf: Bnf, lexer: Lexer | None = None) -> None:
        if sum(len(rule.symbols) + 1 for rule in bnf.rules) > MAX_SYMBOLS:
            raise ConstraintError(f"the grammar expands to more than {MAX_SYMBOLS:,} symbols")
        self.bnf, self.lexer = bnf, lexer or Lexer(bnf.terminals, bnf.ignored)
        finite = derivable(bnf.rules, self._possible_terminals())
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
        self.opened = Memo(self._open)
        """Filled only when the next symbol is read, as most tokens end without needing it."""
        self.start = frozenset({self._first_scan()})

    def _possible_terminals(self) -> list[str]:
        return list(filter(self.lexer.can_match, self.bnf.terminals))

    def _first_scan(self) -> Scan:
        start = self.parser.start
        return self.lexer.start(start.prediction.terminals, self.lexer.beginning), start

    def _open(self, state: Scans) -> Opened:
        lexer, parser = self.lexer, self.parser
        scans = set()
        ended: dict[Point, list[Arrival]] = {}
        for lex, earley in state:
            scans.add((lex.going_on, earley))
            for name, condition, _ in lex.ends:
                ended.setdefault((condition, lex.past), []).append((earley, name))
        # All that end here make one Earley set, which is what keeps the parser polynomial.
        for after, terminals in ended.items():
            following, lost = parser.advance(terminals)
            if following.groups or following.accepting:
                scans.add((lexer.start(following.prediction.terminals, after), following))
            if lost:
                scans.add((lexer.start(parser.followers[frozenset(lost)], after), CUT))
        return [
            (lex, earley, lexer.moves(lex)) for lex, earley in scans if lex.threads or lex.may_stop
        ]

    def move(self, state: Scans, symbol: int) -> Scans | None:
        scans = [(own[symbol], earley) for _, earley, own in self.opened[state] if symbol in own]
        return frozenset(scans) if scans else None

    def is_final(self, state: Scans) -> bool:
        return any(lex.may_stop and self.may_end(earley) for lex, earley, _ in self.opened[state])

    def may_end(self, earley: EarleySet) -> bool:
        return earley.accepting

    def closing(self, earley: EarleySet) -> list[str]:
        """The terminals that the parser gets at the end of the text."""
        return []

    def lexemes(
        self, symbols: Sequence[int], offset: int, earley: EarleySet, after: Point
    ) -> Iterator[Lexeme]:
        """Each lexeme from a place in a text. The last has the highest priority and is longest."""
        lexer, wanted = self.lexer, earley.prediction.terminals
        state = lexer.start(wanted | lexer.ignored, after, skip=False)
        found: list[tuple[tuple[int, int, int, str], Lexeme]] = []
        for end, (name, condition, _), past in lexer.ends_from(state, symbols, offset):
            terminal, after = lexer.terminals[name], (condition, past)
            if name in lexer.ignored:
                found.append(((terminal.priority, end, -1, name), ((end, earley, after), ())))
            if name in wanted:
                place = end, self.parser.advance([(earley, name)])[0], after
                found.append(((terminal.priority, end, terminal.literal, name), (place, (name,))))
        return (lexeme for _, lexeme in sorted(found, key=lambda entry: entry[0]))

    def cause(self, state: Scans, symbol: int) -> str | None:
        """Why a symbol cannot come, if it is for more than that no terminal has it next."""
        return None

    def trim(self) -> None:
        """Drop the caches that have grown past their bounds."""
        lexer_full = len(self.lexer.states) > MAX_LEXER_STATES
        if lexer_full or self.parser.cached_items + 4 * len(self.opened) > MAX_CACHED:
            self._forget()
        if lexer_full:
            self.lexer.forget()

    def _forget(self) -> None:
        self.epoch += 1
        self.parser.forget()
        self.opened.clear()
