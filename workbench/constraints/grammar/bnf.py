"""A grammar as plain rules over terminals. Both syntaxes are read into this."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from workbench.constraints.regex.syntax import Node

MAX_SYMBOLS = 200_000


class Terminal(NamedTuple):
    """A grammar's terminal. It matches what its node does, but never the empty text."""

    node: Node
    label: str
    """What explanations call it."""
    priority: int = 0
    literal: bool = False
    named: bool = False
    """Whether the label says more than the characters that the terminal begins with."""


class Rule(NamedTuple):
    name: str
    symbols: tuple[str, ...]


@dataclass(frozen=True)
class Bnf:
    """A grammar. A symbol names a terminal, or the rules that are its alternatives."""

    start: str
    rules: Sequence[Rule]
    terminals: Mapping[str, Terminal]
    """Of two that match the same text and rank the same, the earlier is preferred."""
    ignored: frozenset[str] = frozenset()
    """The terminals that may stand before, between and after all others."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """For a rule that a reader made up, the name of the user's rule that it is part of."""


def derivable(rules: Sequence[Rule], given: Iterable[str]) -> set[str]:
    """The given symbols, and the rules that can be written with them alone."""
    missing = [set(rule.symbols) for rule in rules]
    users = defaultdict(list)
    for index, symbols in enumerate(missing):
        for symbol in symbols:
            users[symbol].append(index)
    found: set[str] = set()
    todo = [*given, *(rule.name for rule in rules if not rule.symbols)]
    while todo:
        if (symbol := todo.pop()) not in found:
            found.add(symbol)
            for index in users[symbol]:
                missing[index].discard(symbol)
                if not missing[index]:
                    todo.append(rules[index].name)
    return found
