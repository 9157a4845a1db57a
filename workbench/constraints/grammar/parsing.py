"""The parse tree of a text that matches. We cut it into terminals, and Lark builds the tree."""

from collections.abc import Iterator
from typing import Any

import lark
import lark.lexer

from workbench.constraints.grammar.earley import EarleySet
from workbench.constraints.grammar.machine import Machine
from workbench.constraints.regex.language import Point

Place = tuple[int, EarleySet, Point]


class GivenTokens(lark.lexer.Lexer):
    """A Lark lexer whose input is a list of tokens already."""

    def __init__(self, configuration: object) -> None:
        pass

    def lex(self, tokens: list[lark.Token]) -> Iterator[lark.Token]:  # type: ignore[override]
        return iter(tokens)


def cut(machine: Machine, text: str) -> list[lark.Token]:
    """Of all the ways, the one that takes the highest priority first, and then the longest."""
    language = machine.lexer.language
    symbols = [language.alphabet.symbol(char) for char in text]
    came_from: dict[Place, tuple[Place, str | None] | None] = {}
    todo: list[tuple[Place, Any]] = [((0, machine.parser.start, machine.lexer.beginning), None)]
    while True:
        place, way = todo.pop()
        if place in came_from:
            continue
        came_from[place] = way
        offset, earley, (condition, past) = place
        if offset == len(text) and earley.accepting and language.holds_at_end(condition, past.held):
            break
        todo += [(after, (place, name)) for after, name in _lexemes(machine, symbols, place)]

    tokens = []
    while step := came_from[place]:
        (start, *_), name = step
        if name:
            tokens.append(lark.Token(name, text[start : place[0]], start, end_pos=place[0]))
        place = step[0]
    return tokens[::-1]


def _lexemes(machine: Machine, symbols: list[int], place: Place) -> list[tuple[Place, str | None]]:
    """Where each lexeme from here leads, with its terminal unless ignored. The best comes last."""
    offset, earley, after = place
    lexer, wanted = machine.lexer, earley.prediction.terminals
    state = lexer.start(wanted | lexer.ignored, after, skip=False)
    found: list[tuple[Any, Place, str | None]] = []
    while offset < len(symbols) and symbols[offset] in lexer.moves(state):
        state, offset = lexer.moves(state)[symbols[offset]], offset + 1
        for name, condition in state.ends:
            terminal, after = lexer.terminals[name], (condition, state.past)
            rank = terminal.priority, offset
            if name in lexer.ignored:
                found.append(((*rank, -1, name), (offset, earley, after), None))
            if name in wanted:
                following, _ = machine.parser.advance([(earley, name)])
                found.append(((*rank, terminal.literal, name), (offset, following, after), name))
    return [entry[1:] for entry in sorted(found, key=lambda entry: entry[0])]
