"""Reads Python's regular expressions, with the parser of `re` itself."""

import re
import warnings
from functools import cache
from typing import Any

from workbench.constraints import charset as sets
from workbench.constraints.regex import syntax
from workbench.constraints.regex.classes import (
    PROPERTY,
    category,
    characters,
    parser,
    unicode_property,
)
from workbench.constraints.regex.syntax import EMPTY, NOTHING, Look, Node, choice, concat, look
from workbench.errors import ConstraintError

_NEWLINE = syntax.literal("\n")
_NOT_NEWLINE = syntax.one_of(sets.complement(((10, 10),)))
_AT_LINE_START = look(_NOT_NEWLINE, ahead=False, positive=False)

# What cannot be supported: its name, why not, and how to find it in the source.
_REFUSED = {
    "GROUPREF": ("a backreference", "is not regular", r"\\[1-9]|\(\?P="),
    "GROUPREF_EXISTS": ("a conditional group", "is not supported", r"\(\?\("),
    "ATOMIC_GROUP": ("an atomic group", "depends on the order of backtracking", r"\(\?>"),
    "POSSESSIVE_REPEAT": (
        "a possessive repeat",
        "depends on the order of backtracking",
        r"[*+?}]\+",
    ),
    "LOOKAHEAD_IN_LOOKBEHIND": (
        r"a look-behind that holds a look-ahead, \b or $",
        "is not supported",
        r"\(\?<[=!]",
    ),
}
_ESCAPE_OR_CLASS = r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]"


class PatternReader:
    """Reads a pattern into its tree, `node`.

    `whole` says that the pattern is to match a whole text, so anchors at its edges always hold.
    With `approximate`, what is not regular is read as something that matches more, not refused.
    """

    def __init__(
        self, pattern: str, flags: int = 0, *, whole: bool, approximate: bool = False
    ) -> None:
        self._pattern, self._approximate = pattern, approximate
        self._groups: dict[int, Node] = {}
        self.approximations = 0
        self._properties: dict[int, re.Match[str]] = {}
        self._stand_ins: list[re.Match[str]] = []
        try:
            with warnings.catch_warnings(action="ignore"):  # of syntax that may change one day
                parsed = parser.parse(self._without_properties(), flags)
            self.node = self._sequence(parsed, parsed.state.flags, whole, whole)
        except ConstraintError:
            raise
        except re.error as error:
            names = {code: escape[0] for code, escape in self._properties.items()}
            raise self._error(error.msg.translate(names), self._position(error.pos)) from None
        except RecursionError:
            limit = syntax.MAX_DEPTH
            raise ConstraintError(f"the pattern is nested more than {limit} levels deep") from None
        except (OverflowError, ValueError) as error:
            raise self._error(str(error), None) from None

    def _without_properties(self) -> str:
        """`re` has no `\\p{...}`, so each becomes a surrogate, which no text holds."""
        pattern, lowered = self._pattern, self._pattern.lower()
        free = (
            c for c in range(0xD801, 0xDFFF) if chr(c) not in pattern and f"{c:x}" not in lowered
        )
        codes: dict[str, int] = {}

        def stand_in(escape: re.Match[str]) -> str:
            if not escape[1]:
                return escape[0]
            if escape[0] not in codes:
                codes[escape[0]] = next(free, 0)
                if not codes[escape[0]]:
                    raise self._error("there are too many Unicode properties", escape.start())
                self._properties[codes[escape[0]]] = escape
            self._stand_ins.append(escape)
            return chr(codes[escape[0]])

        return re.sub(rf"({PROPERTY})|\\.", stand_in, pattern, flags=re.DOTALL)

    def _position(self, position: int | None) -> int | None:
        """From a position in what `re` was given to one in the user's pattern."""
        for escape in self._stand_ins:
            if position is not None and escape.start() < position:
                position += len(escape[0]) - 1
        return position

    def _characters(self, code: Any, argument: Any, flags: int) -> Node:
        flags &= re.I | re.A | re.U
        if code is not parser.IN:
            if argument not in self._properties:
                return syntax.one_of(characters(code, argument, flags))
            negation = [(parser.NEGATE, None)] * (code is parser.NOT_LITERAL)
            argument = [*negation, (parser.LITERAL, argument)]
        members = []
        for kind, value in argument:
            if kind is parser.RANGE and (ends := self._properties.keys() & value):
                escape = self._properties[min(ends)]
                raise self._error(f"{escape[0]} cannot be an end of a range", escape.start())
            if kind is parser.LITERAL and value in self._properties:
                escape = self._properties[value]
                try:
                    members += [(parser.RANGE, span) for span in unicode_property(escape[0])]
                except ValueError as error:
                    raise self._error(str(error), escape.start()) from None
            members.append((kind, value))
        return syntax.one_of(characters(parser.IN, tuple(members), flags))

    def _error(self, problem: str, position: int | None) -> ConstraintError:
        if position is None:
            return ConstraintError(f"bad regex {self._pattern!r:.80}: {problem}")
        before, after = self._pattern[:position][-40:], self._pattern[position:][:40]
        before, after = before.rpartition("\n")[2], after.partition("\n")[0]
        pointer = f"    {before}{after}\n    {' ' * len(before)}^"
        return ConstraintError(f"bad regex at position {position}: {problem}\n{pointer}")

    def _refusal(self, code: str) -> ConstraintError:
        name, reason, spelling = _REFUSED[code]
        found = re.finditer(f"({spelling})|{_ESCAPE_OR_CLASS}", self._pattern, re.DOTALL)
        return self._error(f"{name} {reason}", next((m.start() for m in found if m[1]), None))

    def _sequence(self, items: Any, flags: int, first: bool = False, last: bool = False) -> Node:
        return concat(
            self._item(code, argument, flags, first and i == 0, last and i == len(items) - 1)
            for i, (code, argument) in enumerate(items)
        )

    def _item(self, code: Any, argument: Any, flags: int, first: bool, last: bool) -> Node:
        match code.name:
            case "LITERAL" | "NOT_LITERAL" | "IN":
                return self._characters(code, argument, flags)
            case "ANY":
                return syntax.ANY if flags & re.DOTALL else _NOT_NEWLINE
            case "BRANCH":
                return choice([self._sequence(way, flags, first, last) for way in argument[1]])
            case "SUBPATTERN":
                group, added, removed, body = argument
                if added & (re.ASCII | re.UNICODE):
                    flags &= ~(re.ASCII | re.UNICODE)
                node = self._sequence(body, (flags | added) & ~removed, first, last)
                self._groups[group] = node
                return node
            case "MAX_REPEAT" | "MIN_REPEAT":
                least, most, body = argument
                most = None if most == parser.MAXREPEAT else most
                return syntax.repeat(
                    self._sequence(body, flags), least, most, code is parser.MIN_REPEAT
                )
            case "ASSERT" | "ASSERT_NOT":
                return self._look(argument[0], argument[1], flags, positive=code is parser.ASSERT)
            case "AT":
                if (first and "BEGINNING" in argument.name) or (last and "END" in argument.name):
                    return EMPTY
                return _anchor(argument.name, bool(flags & re.MULTILINE), bool(flags & re.ASCII))
            case "FAILURE":
                return NOTHING
        if not self._approximate:
            raise self._refusal(code.name)
        self.approximations += 1
        match code.name:
            case "ATOMIC_GROUP":
                return self._sequence(argument, flags)
            case "POSSESSIVE_REPEAT":
                return self._item(parser.MAX_REPEAT, argument, flags, first, last)
            case "GROUPREF" if self._groups[argument].plain and not flags & re.IGNORECASE:
                return self._groups[argument]
        return syntax.ANY_TEXT

    def _look(self, direction: int, items: Any, flags: int, *, positive: bool) -> Node:
        before = self.approximations
        body = self._sequence(items, flags)
        if self.approximations > before and (direction < 0 or not positive):
            return EMPTY
        if direction < 0:
            if any(isinstance(node, Look) and node.ahead for node in syntax.descendants([body])):
                raise self._refusal("LOOKAHEAD_IN_LOOKBEHIND")
            if len(set(items.getwidth())) > 1:
                raise self._error("a look-behind must have a fixed width", None)
        return look(body, ahead=direction > 0, positive=positive)


@cache
def _anchor(name: str, multiline: bool, ascii_only: bool) -> Node:
    """Every anchor is a look-around."""
    if name == "AT_BEGINNING" and multiline:
        return _AT_LINE_START
    if name == "AT_END" and multiline:
        return look(_NOT_NEWLINE, ahead=True, positive=False)
    if name == "AT_END":
        last_newline = concat([syntax.repeat(_NEWLINE, 0, 1), syntax.AT_END])
        return look(last_newline, ahead=True, positive=True)
    if "BOUNDARY" not in name:
        return syntax.AT_END if name == "AT_END_STRING" else syntax.AT_START
    word, wanted = syntax.one_of(category("w", ascii_only)), name == "AT_BOUNDARY"
    boundary = choice(
        concat(
            [look(word, ahead=False, positive=was), look(word, ahead=True, positive=was != wanted)]
        )
        for was in (True, False)
    )
    if wanted or re.fullmatch(r"\B", ""):  # before Python 3.14, \B fails on an empty text
        return boundary
    not_empty = choice(look(syntax.ANY, ahead=ahead, positive=True) for ahead in (True, False))
    return concat([not_empty, boundary])
