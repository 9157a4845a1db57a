"""Brzozowski derivatives: the derivative of a term by a symbol is what is left of it afterwards.

A counted repeat is never written out: its derivative is the same repeat with lower counts.
Every method takes `held`, the look-behinds that hold at this point of the text.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping

from workbench.constraints.alphabet import CharAlphabet
from workbench.constraints.regex.syntax import Chars, Choice, Concat, Look, Node, Repeat, repeat
from workbench.constraints.regex.terms import (
    ALWAYS,
    END,
    NEVER,
    Chain,
    Meet,
    Not,
    Term,
    Terms,
    Union,
)

Moves = Mapping[int, Term]
"""The derivative by each symbol, leaving out those that are NEVER."""
Held = frozenset[Node]


class Derivatives(Terms):
    def __init__(self, alphabet: CharAlphabet) -> None:
        super().__init__()
        self.alphabet = alphabet
        self._derived: dict[tuple[Term, Held], Moves] = {}
        self._consumed: dict[tuple[Node, Term, Held], Moves] = {}
        self._skipped: dict[tuple[Node, Held], Term] = {}

    def derive(self, term: Term, held: Held) -> Moves:
        if (term, held) not in self._derived:
            self._derived[term, held] = self._derive(term, held)
        return self._derived[term, held]

    def _derive(self, term: Term, held: Held) -> Moves:
        symbols = range(self.alphabet.size)
        match term:
            case Chain():
                return self._along(term, None, held)
            case Union():
                return self._either([self.derive(part, held) for part in term.parts])
            case Meet():
                return self._all([self.derive(part, held) for part in term.parts])
            case Not():
                moves = self.derive(term.condition, held)
                negated = {symbol: self.negation(moves.get(symbol, NEVER)) for symbol in symbols}
                return {symbol: rest for symbol, rest in negated.items() if rest is not NEVER}
        return dict.fromkeys(symbols, ALWAYS) if term is ALWAYS else {}

    def _along(self, term: Term, stop: Term | None, held: Held) -> Moves:
        """A chain's moves. Any node up to `stop` may read, if those before it match nothing."""
        if isinstance(term, Chain) and term is not stop and term.node.shortest:
            return self._consume(term.node, term.rest, held)  # the usual case: only the first can
        options, condition = [], ALWAYS
        while term is not stop and condition is not NEVER:
            if not isinstance(term, Chain):
                options.append(self._given(condition, self.derive(term, held), held))
                break
            options.append(self._given(condition, self._consume(term.node, term.rest, held), held))
            condition, term = self.meet(condition, self.skip(term.node, held)), term.rest
        return self._either(options)

    def _consume(self, node: Node, rest: Term, held: Held) -> Moves:
        """The moves in which the node itself reads the symbol, and `rest` comes after it."""
        if isinstance(node, Chars):
            return dict.fromkeys(self.alphabet.symbols_of[node.chars], rest)
        if (node, rest, held) not in self._consumed:
            self._consumed[node, rest, held] = self._consume_group(node, rest, held)
        return self._consumed[node, rest, held]

    def _consume_group(self, node: Node, rest: Term, held: Held) -> Moves:
        match node:
            case Choice():
                return self._either([self._consume(way, rest, held) for way in node.children])
            case Concat():
                term = rest
                for item in reversed(node.children):
                    term = self.chain(item, term)
                return self._along(term, rest, held)
            case Repeat(body, least, most, lazy):

                def one_round(least: int, used: int) -> Moves:
                    remaining = repeat(body, least, None if most is None else most - used, lazy)
                    return self._consume(body, self.chain(remaining, rest), held)

                options = [one_round(max(0, least - 1), 1)]
                if least > 1 and (empty := self.skip(body, held)) is not NEVER:
                    options.append(self._given(empty, one_round(0, 2), held))  # after empty rounds
                return self._either(options)
        return {}

    def skip(self, node: Node, held: Held) -> Term:
        """The condition on the remaining text under which the node matches nothing here."""
        if node.shortest or node.plain:
            return NEVER if node.shortest else ALWAYS
        if (node, held) not in self._skipped:
            self._skipped[node, held] = self._skip(node, held)
        return self._skipped[node, held]

    def _skip(self, node: Node, held: Held) -> Term:
        match node:
            case Look(body):
                seen = self.chain(body, ALWAYS) if node.ahead else ALWAYS if body in held else NEVER
                return seen if node.positive else self.negation(seen)
            case Repeat(body, least):
                return self.skip(body, held) if least else ALWAYS
            case Choice():
                return self.union([self.skip(way, held) for way in node.children])
        return self.meet(*(self.skip(item, held) for item in node.children))

    def ending(self, term: Term, held: Held) -> Term:
        """The condition on the remaining text under which the term's match ends here."""
        match term:
            case _ if not term.ends:
                return term
            case Union():
                return self.union([self.ending(part, held) for part in term.parts])
            case Meet():
                return self.meet(*(self.ending(part, held) for part in term.parts))
        condition = ALWAYS
        while isinstance(term, Chain) and condition is not NEVER:
            condition, term = self.meet(condition, self.skip(term.node, held)), term.rest
        return condition

    def holds_at_end(self, term: Term, held: Held) -> bool:
        """Whether the term is satisfied if no text remains."""
        while isinstance(term, Chain):
            if not self.holds_at_end(self.skip(term.node, held), held):
                return False
            term = term.rest
        match term:
            case Union():
                return any(self.holds_at_end(part, held) for part in term.parts)
            case Meet():
                return all(self.holds_at_end(part, held) for part in term.parts)
            case Not():
                return not self.holds_at_end(term.condition, held)
        return term in (END, ALWAYS)

    def _given(self, condition: Term, moves: Moves, held: Held) -> Moves:
        return moves if condition is ALWAYS else self._all([self.derive(condition, held), moves])

    def _all(self, parts: list[Moves]) -> Moves:
        common = set(parts[0]).intersection(*parts[1:])
        by_symbol = {symbol: tuple(moves[symbol] for moves in parts) for symbol in common}
        met = {terms: self.meet(*terms) for terms in set(by_symbol.values())}
        return {symbol: met[terms] for symbol, terms in by_symbol.items()}

    def _either(self, options: Iterable[Moves]) -> Moves:
        options = [moves for moves in options if moves]
        self.spend(3 * len(options))
        if len(options) == 1:
            return options[0]
        if len(set().union(*options)) == sum(map(len, options)):  # no symbol has two ways
            return dict(itertools.chain.from_iterable(moves.items() for moves in options))
        lists: dict[int, list[Term]] = defaultdict(list)
        for moves in options:
            for symbol, term in moves.items():
                lists[symbol].append(term)
        by_symbol = {symbol: tuple(terms) for symbol, terms in lists.items()}
        united = {terms: self.union(terms) for terms in set(by_symbol.values())}
        return {symbol: united[terms] for symbol, terms in by_symbol.items()}

    def forget(self) -> None:
        """Drop the caches. Terms in use stay valid; equal ones are just no longer shared."""
        self.known, self._derived, self._consumed, self._skipped = {}, {}, {}, {}
