"""What a terminal that is under way can have next, in the user's terms."""

import json
from collections.abc import Iterator

from workbench.constraints.alphabet import CharAlphabet
from workbench.constraints.charset import LAST, CharSet
from workbench.constraints.grammar.bnf import Terminal
from workbench.constraints.regex.classes import describe_class
from workbench.constraints.regex.ordered import Ordered
from workbench.constraints.regex.syntax import Chars, Choice, Concat, Node, Repeat
from workbench.constraints.regex.terms import END, Chain, Meet, Term, alternatives

_LONGEST_SHOWN = 40


def describe_next(
    terminal: Terminal, term: Term, allowed: set[int], alphabet: CharAlphabet
) -> set[str]:
    """A name at a terminal's start, the rest of a string, or a class of `allowed` symbols."""
    found = set()
    for chain in _chains(term):
        whole = chain.node == terminal.node and chain.rest is END
        nodes = list(_nodes(chain))
        caseless = terminal.literal and not all(map(_character, _flat(nodes)))
        if caseless or (whole and (terminal.named or terminal.literal)):
            found.add(terminal.label)
            continue
        for chars, text in _beginnings(nodes, set()):
            symbols = allowed.intersection(alphabet.symbols_of[chars])
            found |= {f"the token {alphabet.tokens[s]}" for s in symbols & alphabet.tokens.keys()}
            if chars := alphabet.chars(symbols):
                single = len(chars) == 1 and chars[0][0] == chars[0][1]
                found.add(_quote(text or chr(chars[0][0])) if single else describe_class(chars))
    return found


def _quote(text: str) -> str:
    shown = json.dumps(text[:_LONGEST_SHOWN], ensure_ascii=False)
    return shown + "..." * (len(text) > _LONGEST_SHOWN)


def _chains(term: Term) -> Iterator[Chain]:
    """The term's alternatives, without their conditions."""
    for way in alternatives(term):
        if isinstance(way, Ordered):
            yield from (chain for _, chain in way.ways if isinstance(chain, Chain))
        elif isinstance(way, Meet):
            yield from (chain for part in way.parts if part.ends for chain in _chains(part))
        elif isinstance(way, Chain):
            yield way


def _nodes(term: Term) -> Iterator[Node]:
    while isinstance(term, Chain):
        yield term.node
        term = term.rest


def _flat(nodes: list[Node]) -> Iterator[Node]:
    for node in nodes:
        yield from node.children if isinstance(node, Concat) else (node,)


def _character(node: Node) -> str:
    """The only character that a node matches, or nothing."""
    if not isinstance(node, Chars) or len(node.chars) > 1:
        return ""
    low, high = node.chars[0]
    return chr(low) if low == high <= LAST else ""


def _beginnings(nodes: list[Node], seen: set[int]) -> Iterator[tuple[CharSet, str]]:
    """The first characters of a sequence, each with the string that it begins, if any."""
    for index, node in enumerate(nodes):
        if isinstance(node, Chars):
            text = ""
            for char in map(_character, nodes[index : index + _LONGEST_SHOWN + 1]):
                if not char:
                    break
                text += char
            yield node.chars, text
        elif id(node) not in seen:  # a GBNF rule is one node, however often it is used
            seen.add(id(node))
            if isinstance(node, Concat):
                yield from _beginnings(list(node.children), seen)
            elif isinstance(node, Choice | Repeat):
                for child in node.children:
                    yield from _beginnings([child], seen)
        if node.shortest:
            return
