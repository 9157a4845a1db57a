"""The syntax of llama.cpp's GBNF: from a source to each rule's expression."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import lark

from workbench.constraints import charset as sets
from workbench.constraints.grammar.source_errors import error_at
from workbench.constraints.named_tokens import name_for_id
from workbench.constraints.regex import syntax

# A rule ends where the next begins, so unlike in llama.cpp a line may break anywhere.
_GBNF = r"""
start: rule*
rule: HEAD choice
choice: sequence ("|" sequence)*
sequence: _item*
_item: STRING | CLASS | DOT | NAME | MODEL_TOKEN | group | repeat
!group: "(" choice ")"
repeat: _item COUNT

HEAD.2: /[\w-]+\s*::=/
NAME: /[\w-]+/
STRING: /"(\\.|[^"\\])*"/s
CLASS: /\[(\\.|[^\]\\])*\]/s
DOT: "."
MODEL_TOKEN: /!?<[^<>\n]*>/
COUNT: /[*+?]|\{\s*[0-9]+\s*(,\s*[0-9]*\s*)?\}/
%ignore /\s+|#[^\r\n]*/
"""
_CHARACTER = re.compile(r"\\x[\da-fA-F]{2}|\\u[\da-fA-F]{4}|\\U[\da-fA-F]{8}|\\.|.", re.DOTALL)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"} | {char: char for char in "\\\"[]-^/'"}
_COUNTS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_UNCLOSED = {'"': "a string is not closed", "[": "a character class is not closed"}


@dataclass(frozen=True, eq=False)
class Expression:
    """A part of a rule's body.

    `kind` is "text" (with `node`), "name", "sequence", "choice" or "repeat" (with `counts`).
    """

    kind: str
    source: str
    line: int
    children: tuple["Expression", ...] = ()
    node: syntax.Node = syntax.EMPTY
    counts: tuple[int, int | None] = (1, 1)
    offset: int = 0
    """Where a text or a name is in the source."""


@cache
def _parser() -> lark.Lark:
    return lark.Lark(_GBNF, parser="lalr")


class _SourceError(Exception):
    """A problem at an offset in the source, which only `read_rules` has at hand."""


def _error(where: Any, problem: str) -> _SourceError:
    offset = where.start_pos if isinstance(where, lark.Token) else where.pos_in_stream
    return _SourceError(offset or 0, problem)


def read_rules(source: str) -> tuple[dict[str, Expression], tuple[str, ...]]:
    """The rules, and the names of the model's tokens that they use."""
    try:
        return _read_rules(source)
    except _SourceError as error:
        raise error_at("GBNF", source, *error.args) from None


def _read_rules(source: str) -> tuple[dict[str, Expression], tuple[str, ...]]:
    try:
        tree: Any = _parser().parse(source)
    except lark.UnexpectedCharacters as error:
        raise _error(error, _UNCLOSED.get(error.char, f"{error.char!r} cannot come here")) from None
    except lark.UnexpectedToken as error:
        if error.token.type in ("$END", "HEAD"):
            lines = [item.line for item in error.state.value_stack if item == "("]
            opened = f" (it opens on line {lines[-1]})" if lines else ""
            raise _error(error, f"a bracket is not closed{opened}") from None
        hint = "; a rule starts with `name ::=`" * (not error.expected & {"STRING"})
        raise _error(error, f"{error.token.value!r:.40} cannot come here{hint}") from None
    rules: dict[str, Expression] = {}
    leaves = (leaf for node in tree.iter_subtrees() for leaf in node.children)
    named = [leaf for leaf in leaves if isinstance(leaf, lark.Token) and leaf.type == "MODEL_TOKEN"]
    tokens = tuple(sorted(set(map(_token_name, named))))
    for rule in tree.children:
        head, body = rule.children
        name = head.removesuffix("::=").strip()
        if name in rules:
            raise _error(head, f"the rule {name} is defined twice")
        rules[name] = _expression(body, head, tokens, 0)
    return rules, tokens


def _expression(tree: Any, head: lark.Token, tokens: tuple[str, ...], depth: int) -> Expression:
    if isinstance(tree, lark.Token):
        kind = "name" if tree.type == "NAME" else "text"
        node = _node(tree, tokens) if kind == "text" else syntax.EMPTY
        return Expression(kind, tree.value, tree.line or 0, node=node, offset=tree.start_pos or 0)
    if depth > syntax.MAX_DEPTH:
        raise _error(head, f"the rule is nested more than {syntax.MAX_DEPTH} levels deep")
    if tree.data == "group":
        inner = _expression(tree.children[1], head, tokens, depth)
        return Expression("sequence", f"({inner.source})", inner.line, (inner,))
    if tree.data == "repeat":
        body, count = _expression(tree.children[0], head, tokens, depth + 1), tree.children[1]
        return Expression("repeat", body.source + count, body.line, (body,), counts=_counts(count))
    children = tuple(_expression(child, head, tokens, depth + 1) for child in tree.children)
    if len(children) == 1:
        return children[0]
    source = (" | " if tree.data == "choice" else " ").join(child.source for child in children)
    return Expression(str(tree.data), source, head.line or 0, children)


def _counts(token: lark.Token) -> tuple[int, int | None]:
    if token in _COUNTS:
        return _COUNTS[token]
    least, comma, most = (part.strip() for part in token[1:-1].partition(","))
    if max(len(least), len(most)) > 9:
        raise _error(token, "the count is too large")
    if most and int(most) < int(least):
        raise _error(token, f"the counts in {token} are reversed")
    return int(least), int(most) if most else None if comma else int(least)


def _token_name(token: lark.Token) -> str:
    name = token.removeprefix("!")
    if name.startswith("<["):
        if not re.fullmatch(r"<\[[0-9]{1,18}\]>", name):
            raise _error(token, "a token's id is a number, as in <[1234]>")
        return name_for_id(int(name[2:-2]))
    if name == "<>" or re.search("[\ud800-\udfff]", name):
        raise _error(token, f"{name!r} cannot be the name of a token")
    return name


def _node(token: lark.Token, tokens: tuple[str, ...]) -> syntax.Node:
    if token.type == "MODEL_TOKEN":
        if not token.startswith("!"):
            return syntax.token_node(_token_name(token))
        others = [syntax.token_node(name) for name in tokens if name != _token_name(token)]
        return syntax.choice([syntax.ANY, *others])
    if token.type == "DOT":
        return syntax.ANY
    negated = token.startswith("[^")
    written = _CHARACTER.findall(token[1 + negated : -1])
    points = [_code_point(char, token) for char in written]
    if token.type == "STRING":
        return _string("".join(map(chr, points)), tokens)
    ranges, index = [], 0
    while index < len(points):
        last = (
            index + 2
            if written[index + 1 : index + 2] == ["-"] and index + 2 < len(points)
            else index
        )
        if points[last] < points[index]:
            raise _error(token, f"the range {''.join(written[index : last + 1])} is reversed")
        ranges.append((points[index], points[last]))
        index = last + 1
    chars = sets.charset(ranges)
    return syntax.one_of(sets.complement(chars) if negated else chars)


def _string(text: str, tokens: tuple[str, ...]) -> syntax.Node:
    """A string, in which the name of one of the grammar's tokens stands for that token."""
    names = map(re.escape, sorted(tokens, key=len, reverse=True))
    return syntax.concat(
        syntax.token_node(piece) if piece in tokens else syntax.literal(piece)
        for piece in re.findall("|".join([*names, "."]), text, re.DOTALL)
    )


def _code_point(written: str, token: lark.Token) -> int:
    if len(written) == 1:
        return ord(written)
    if len(written) == 2 and written[1] in _ESCAPES:
        return ord(_ESCAPES[written[1]])
    if len(written) == 2 or int(written[2:], 16) > sets.LAST:
        raise _error(token, f"{written} is not a valid escape")
    return int(written[2:], 16)
