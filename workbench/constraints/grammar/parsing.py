"""The parse tree of a text that matches. We cut it into terminals, and Lark builds the tree."""

import copy
import gc
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import lark
import lark.lexer
from lark.utils import OrderedSet

from workbench.constraints.grammar.bnf import Rule
from workbench.constraints.grammar.earley import Parser
from workbench.constraints.grammar.machine import Machine, Place
from workbench.constraints.named_tokens import characters


class GivenTokens(lark.lexer.Lexer):
    """A Lark lexer whose input is a list of tokens already."""

    def __init__(self, configuration: object) -> None:
        pass

    def lex(self, tokens: list[lark.Token]) -> Iterator[lark.Token]:  # type: ignore[override]
        return iter(tokens)


def cut(machine: Machine, data: bytes) -> list[lark.Token]:
    """Cut a text into terminals, preferring the highest priority and then the longest match."""
    language = machine.lexer.language
    chars = characters(data)
    symbol_of = {char: language.alphabet.symbol(char[1]) for char in set(chars)}
    symbols = [symbol_of[char] for char in chars]
    ((_, first),) = machine.start
    came_from: dict[Place, tuple[Place, tuple[str, ...]] | None] = {}
    todo: list[tuple[Place, Any]] = [((0, first, machine.lexer.beginning), None)]
    while True:
        place, way = todo.pop()
        if place in came_from:
            continue
        came_from[place] = way
        offset, earley, (condition, past) = place
        at_end = offset == len(symbols) and language.holds_at_end(condition, past.held)
        if at_end and machine.may_end(earley):
            break
        todo += [(after, (place, names)) for after, names in machine.lexemes(symbols, *place)]

    text = "".join(char for char, _ in chars)
    starts = [0, *itertools.accumulate(len(char) for char, _ in chars)]  # a token's name is long
    tokens = [lark.Token(n, "", len(text), end_pos=len(text)) for n in machine.closing(earley)]
    while step := came_from[place]:
        before, names = step
        start, end = starts[before[0]], starts[place[0]]
        written = text[start:end]
        for index, name in reversed(list(enumerate(names))):
            # All but the first are an indenter's, and hold the indentation.
            value = written.rpartition("\n")[2] if index else written
            tokens.append(lark.Token(name, value, start, end_pos=end))
        place = before
    return tokens[::-1]


class TreeBuilder:
    """Lark's Earley parser, kept from completing rules that the rest of the text cannot follow.

    Left alone, it completes a right-recursive list, all the way up, after each of its items. That
    takes quadratic time. Reading the text backwards first shows where each rule can really end.
    """

    def __init__(self, parser: lark.Lark, rules: Sequence[Rule], start: str) -> None:
        self._parser, self._start = parser, start
        self._backwards = Parser([Rule(name, symbols[::-1]) for name, symbols in rules], start)

    def build(self, tokens: list[lark.Token]) -> Any:
        sets = [self._backwards.start]
        for token in reversed(tokens):
            sets.append(self._backwards.advance([(sets[-1], token.type)])[0])
        self._backwards.forget()

        frontend = copy.copy(self._parser.parser)
        earley = frontend.parser = copy.copy(frontend.parser)
        unfiltered = earley.predict_and_complete

        def predict_and_complete(index: int, to_scan: Any, columns: Any, *rest: Any) -> None:
            columns[index] = _Column(columns[index], sets[-1 - index].prediction.symbols)
            unfiltered(index, to_scan, columns, *rest)

        earley.predict_and_complete = predict_and_complete
        # The forest is all in use until the end, and collections would walk it again and again.
        collecting = gc.isenabled()
        try:
            gc.disable()
            return frontend.parse(tokens)
        finally:
            if collecting:
                gc.enable()


class _Column(OrderedSet[Any]):
    """Lark's items at one place. It claims to have the useless ones, so that they are not added."""

    def __init__(self, items: Any, can_end: frozenset[str]) -> None:
        super().__init__(items)
        self._can_end = can_end

    def __contains__(self, item: Any) -> bool:
        useless = item.is_complete and str(item.rule.origin.name) not in self._can_end
        return useless or super().__contains__(item)
