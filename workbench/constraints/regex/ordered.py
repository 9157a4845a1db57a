"""Two more kinds of term, for lexers, which care where a match ends and not only whether it does.

`Ordered` keeps its alternatives in the order in which `re` would try them. As in a Pike VM, a match
drops those that come after it, which is what makes a lazy repeat stop. `Matches` turns what is left
of a pattern into a condition, so that a lexer can say "no longer match follows".
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from workbench.constraints.regex.derivatives import Held, Moves
from workbench.constraints.regex.language import Language
from workbench.constraints.regex.syntax import Chars, Choice, Look, Node, Repeat, repeat
from workbench.constraints.regex.terms import ALWAYS, END, NEVER, Chain, Term, alternatives

Way = tuple[Term, Term]
"""A condition on the remaining text, and a chain that is still to match."""
Loops = frozenset[tuple[Node, Term]]
"""The repeats whose present round has read nothing, each as its body and what follows it."""


class Ordered(Term):
    """The first of its ways that matches, and any earlier one that matches more."""

    __slots__ = ("ways",)

    def __init__(self, ways: tuple[Way, ...]) -> None:
        sure = any(condition is ALWAYS and rest.sure for condition, rest in ways)
        super().__init__(ends=True, sure=sure, shortest=min(rest.shortest for _, rest in ways))
        self.ways = ways


class Matches(Term):
    """The remaining text must begin with a match of the term: an empty one only if `or_empty`."""

    __slots__ = ("or_empty", "term")

    def __init__(self, term: Term, or_empty: bool) -> None:
        super().__init__(ends=False, sure=False, shortest=term.shortest)
        self.term, self.or_empty = term, or_empty


class LexerLanguage(Language):
    """The language of a grammar's terminals, after which more text may follow."""

    def __init__(self, roots: Sequence[Node]) -> None:
        self._own_moves: dict[tuple[Term, Held], Moves] = {}
        self._expanded: dict[tuple[Ordered, Held], list[Way]] = {}
        super().__init__(roots, open_ended=True)

    def ordered(self, ways: Iterable[Way]) -> Term:
        kept: dict[Way, None] = {}
        for condition, rest in ways:
            if (ALWAYS, rest) not in kept:
                kept[condition, rest] = None
            if condition is ALWAYS and rest is END:
                break
        return END if list(kept) == [(ALWAYS, END)] else self._unique(Ordered, tuple(kept))

    def goes_on(self, term: Term) -> Term:
        """The condition that the term matches at least one more character."""
        return self._unique(Matches, term, False)

    def _matches(self, term: Term) -> Term:
        ways = term.ways if isinstance(term, Ordered) else [(ALWAYS, t) for t in alternatives(term)]
        if any(condition is ALWAYS and t.sure and not t.shortest for condition, t in ways):
            return ALWAYS
        return self._unique(Matches, term, True)

    def derive(self, term: Term, held: Held) -> Moves:
        if not isinstance(term, Ordered | Matches):
            return super().derive(term, held)
        if (term, held) not in self._own_moves:
            if isinstance(term, Ordered):
                moves = self._derive_ordered(term, held)
            else:
                moves = {s: self._matches(t) for s, t in self.derive(term.term, held).items()}
                if term.or_empty:
                    moves = self._either([moves, self.derive(self.ending(term.term, held), held)])
            self._own_moves[term, held] = moves
        return self._own_moves[term, held]

    def _derive_ordered(self, term: Ordered, held: Held) -> Moves:
        moved: dict[int, list[Way]] = defaultdict(list)
        for condition, chain in self._steps(term, held):
            if isinstance(chain, Chain) and isinstance(chain.node, Chars):
                conditions = self.derive(condition, held)
                for symbol in conditions.keys() & self.alphabet.symbols_of[chain.node.chars]:
                    moved[symbol].append((conditions[symbol], chain.rest))
        by_symbol = {symbol: tuple(ways) for symbol, ways in moved.items()}
        made = {ways: self.ordered(ways) for ways in set(by_symbol.values())}
        return {symbol: made[ways] for symbol, ways in by_symbol.items()}

    def ending(self, term: Term, held: Held) -> Term:
        if isinstance(term, Ordered):
            return self.union([given for given, rest in self._steps(term, held) if rest is END])
        return super().ending(term, held)

    def holds_at_end(self, term: Term, held: Held) -> bool:
        if isinstance(term, Ordered):
            return self.holds_at_end(self.ending(term, held), held)
        if isinstance(term, Matches):
            return term.or_empty and self.holds_at_end(term.term, held)
        return super().holds_at_end(term, held)

    def _steps(self, term: Ordered, held: Held) -> list[Way]:
        """The ways, each unfolded until it is at a character or at its end."""
        if (term, held) not in self._expanded:
            steps, seen, unmatched = [], set(), ALWAYS
            todo = [(*way, Loops()) for way in reversed(term.ways)]
            while todo and unmatched is not NEVER:
                condition, chain, loops = entry = todo.pop()
                if condition is NEVER or entry in seen:
                    continue
                seen.add(entry)
                self.spend(1)
                if isinstance(chain, Chain) and not isinstance(chain.node, Chars):
                    todo += reversed(list(self._unfold(condition, chain, loops, held)))
                    continue
                steps.append((self.meet(condition, unmatched), chain))
                if chain is END:
                    unmatched = self.meet(unmatched, self.negation(condition))
            self._expanded[term, held] = steps
        return self._expanded[term, held]

    def _unfold(
        self, condition: Term, chain: Chain, loops: Loops, held: Held
    ) -> Iterator[tuple[Term, Term, Loops]]:
        node, rest = chain.node, chain.rest
        match node:
            case Look():
                yield self.meet(condition, self.skip(node, held)), rest, loops
            case Choice():
                yield from ((condition, self.chain(way, rest), loops) for way in node.children)
            case Repeat(body, least, most, lazy):
                remaining = repeat(body, max(0, least - 1), most and most - 1, lazy)
                again, loop = self.chain(body, self.chain(remaining, rest)), {(body, rest)}
                leave = condition, rest, loops - loop
                if least:
                    yield condition, again, loops
                elif loop <= loops:  # `re` leaves a repeat after an empty round
                    yield leave
                else:
                    stay = condition, again, loops if body.shortest else loops | loop
                    yield from (leave, stay) if lazy else (stay, leave)
            case _:
                for item in reversed(node.children):
                    rest = self.chain(item, rest)
                yield condition, rest, loops

    def forget(self) -> None:
        super().forget()
        self._own_moves, self._expanded = {}, {}
