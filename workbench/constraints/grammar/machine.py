"""The lexer and the parser together, as one automaton over characters.

A *scan* is a lexeme under way: a lexer state, and the Earley set in which the lexeme began. A state
of the automaton is a set of scans, one for each place where the present lexeme could have begun.

Where the parser needs a part of the stack that was cut off, a scan with the set CUT takes over. It
is a *guess*: it lets a terminal follow another if it can do so anywhere in the grammar. So a text
that even the guesses refuse is refused whatever the stack holds.
"""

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


def is_guess(state: Scans) -> bool:
    return all(earley is CUT for _, earley in state)


class Machine:
    """A grammar's automaton. It knows no vocabulary, so the matchers of all share it."""

    def __init__(self, bnf: Bnf) -> None:
        if sum(len(rule.symbols) + 1 for rule in bnf.rules) > MAX_SYMBOLS:
            raise ConstraintError(f"the grammar expands to more than {MAX_SYMBOLS:,} symbols")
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
        self.opened = Memo(self._open)
        """Filled only when the next symbol is read, as most tokens end without needing it."""
        start = self.parser.start
        self.start = frozenset(
            {(self.lexer.start(start.prediction.terminals, self.lexer.beginning), start)}
        )

    def _open(self, state: Scans) -> Opened:
        lexer, parser = self.lexer, self.parser
        scans = set()
        ended: dict[Point, list[Arrival]] = {}
        for lex, earley in state:
            scans.add((lex.going_on, earley))
            for name, condition in lex.ends:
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
        return any(lex.may_stop and earley.accepting for lex, earley, _ in self.opened[state])

    def trim(self) -> None:
        """Drop the caches that have grown past their bounds."""
        lexer_full = len(self.lexer.states) > MAX_LEXER_STATES
        if lexer_full or self.parser.cached_items + 4 * len(self.opened) > MAX_CACHED:
            self.epoch += 1
            self.parser.forget()
            self.opened.clear()
        if lexer_full:
            self.lexer.forget()
