"""The tree of a regular expression. Python's syntax and GBNF are both read into it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from workbench.constraints.charset import EVERYTHING, CharSet, charset
from workbench.constraints.named_tokens import code_point
from workbench.errors import ConstraintError

MAX_DEPTH = 100


class Node:
    """A part of a pattern. Nodes compare by identity, so that hashing never walks a tree."""

    children: tuple["Node", ...] = ()
    shortest = 0
    """A lower bound on the length of a match."""
    plain = True
    """Whether it has no look-around. A plain node other than NOTHING always has a match."""
    depth = 0

    def _adopt(self, children: Iterable["Node"]) -> None:
        self.children = tuple(children)
        self.plain, self.depth = True, 1
        for child in self.children:
            self.plain &= child.plain
            self.depth = max(self.depth, 1 + child.depth)
        if self.depth > MAX_DEPTH:
            raise ConstraintError(f"the pattern is nested more than {MAX_DEPTH} levels deep")


class Chars(Node):
    shortest = 1

    def __init__(self, chars: CharSet) -> None:
        self.chars = chars


class Concat(Node):
    def __init__(self, items: Iterable[Node]) -> None:
        self._adopt(items)
        self.shortest = sum(child.shortest for child in self.children)


class Choice(Node):
    def __init__(self, options: Iterable[Node]) -> None:
        self._adopt(options)
        self.shortest = min((child.shortest for child in self.children), default=0)


@dataclass(unsafe_hash=True)
class Repeat(Node):
    """A counted repeat. It compares by value, since matching makes new ones as it counts down."""

    body: Node
    least: int
    most: int | None
    lazy: bool = False
    """It matches the same texts either way. Only a grammar's lexer looks at this."""

    def __post_init__(self) -> None:
        self._adopt([self.body])
        self.shortest = self.least * self.body.shortest


@dataclass(eq=False)
class Look(Node):
    body: Node
    ahead: bool = field(kw_only=True)
    positive: bool = field(kw_only=True)

    def __post_init__(self) -> None:
        self._adopt([self.body])
        self.plain = False


EMPTY: Node = Concat([])
"""Matches the empty text."""
NOTHING: Node = Choice([])
"""Has no match. The functions below keep it out of every other node."""


@lru_cache(maxsize=4096)
def one_of(chars: CharSet) -> Node:
    return Chars(chars) if chars else NOTHING


@lru_cache(maxsize=4096)
def token_node(name: str) -> Node:
    """Matches the token of this name, and no text."""
    return Chars(((code_point(name), code_point(name)),))


def concat(items: Iterable[Node]) -> Node:
    kept = [item for item in items if item is not EMPTY]
    if NOTHING in kept:
        return NOTHING
    return Concat(kept) if len(kept) > 1 else kept[0] if kept else EMPTY


def literal(text: str) -> Node:
    return concat(one_of(charset([(ord(char), ord(char))])) for char in text)


def choice(options: Iterable[Node]) -> Node:
    kept = [option for option in dict.fromkeys(options) if option is not NOTHING]
    return Choice(kept) if len(kept) > 1 else kept[0] if kept else NOTHING


def repeat(body: Node, least: int, most: int | None, lazy: bool = False) -> Node:
    if body is NOTHING:
        return NOTHING if least else EMPTY
    if body is EMPTY or most == 0:
        return EMPTY
    if body.plain and not body.shortest:  # the required rounds can all be empty
        least = 0
    return body if least == most == 1 else Repeat(body, least, most, lazy)


def look(body: Node, *, ahead: bool, positive: bool) -> Node:
    if body is NOTHING:
        return NOTHING if positive else EMPTY
    return Look(body, ahead=ahead, positive=positive)


ANY = one_of(EVERYTHING)
ANY_TEXT = repeat(ANY, 0, None)
AT_START = look(ANY, ahead=False, positive=False)
AT_END = look(ANY, ahead=True, positive=False)


def descendants(roots: Iterable[Node]) -> Iterator[Node]:
    """Each node under the roots, and the roots, once."""
    seen, todo = set(), list(roots)
    while todo:
        if id(node := todo.pop()) not in seen:
            seen.add(id(node))
            yield node
            todo += node.children
