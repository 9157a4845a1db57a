"""Our own automata for the strings that llguidance leaves free.

Those are the keys under `propertyNames`, and the strings with a pattern that it cannot compile.
A guard reads a string's bytes as JSON spells them. It may allow too much, but never too little.
"""

import json
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from workbench.constraints.alphabet import INVALID
from workbench.constraints.regex import syntax
from workbench.constraints.regex.language import Language, Point
from workbench.constraints.regex.reader import PatternReader
from workbench.constraints.regex.syntax import EMPTY, NOTHING, Node, choice, concat, look
from workbench.constraints.regex.terms import END
from workbench.constraints.schema.loosening import masks_keys, masks_pattern
from workbench.constraints.schema.shapes import Shape, Shapes, listed
from workbench.errors import ConstraintError

QUOTE, BACKSLASH = b'"\\'

GuardState = tuple[Point | None, int | bytes]
"""The automaton's state, or None if anything may follow; and a partial character or escape."""
CLOSED: GuardState = (None, -1)

_LONGEST_COUNTED = 2000
"""A longer length is left to llguidance: each count is a state that may have to be searched."""
_LONGEST_COUNTED_IN_VALUE = 100
"""llguidance counts a value's characters too, and here each count would cost a new mask."""
_DATE = "[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
_TIME = r"([01][0-9]|2[0-3]):[0-5][0-9]:[0-6][0-9](\.[0-9]+)?([Zz]|[+-][0-2][0-9]:[0-5][0-9])"
_KEY_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}[Tt]{_TIME}",
    "uuid": "(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "ipv4": r"[0-9]{1,3}(\.[0-9]{1,3}){3}",
}


def spell(string: str) -> bytes:
    """The usual way to write a string between JSON's quotes."""
    written = json.dumps(string, ensure_ascii=False)[1:-1].replace("\x7f", r"\u007f")
    return written.encode(errors="backslashreplace")


_CONTROLS = [*range(0x20), 0x7F]
_KEY_ESCAPES = {spell(chr(code)): chr(code) for code in (*_CONTROLS, QUOTE, BACKSLASH)}
_ESCAPES = _KEY_ESCAPES | {form % c: chr(c) for c in _CONTROLS for form in (b"\\u%04x", b"\\u%04X")}


class Guard:
    """An automaton over the bytes of one JSON string, after its opening quote.

    A key has only its usual spelling, so that the keys already used can be told by theirs.
    """

    def __init__(self, node: Node, *, is_key: bool) -> None:
        self._language = language = Language([node], open_ended=False)
        self._alphabet = language.alphabet
        escapes = _KEY_ESCAPES if is_key else _ESCAPES
        self._escapes = {written: self._alphabet.symbol(char) for written, char in escapes.items()}
        self._escaping: dict[bytes, set[int]] = {}
        for written, symbol in self._escapes.items():
            for end in range(1, len(written)):
                self._escaping.setdefault(written[:end], set()).add(symbol)
        self.initial: GuardState = (language.chain(node, END), language.no_past), 0
        self._moves = lru_cache(4096)(self._list_moves)
        self.next_bytes = lru_cache(4096)(self._list_bytes)

    def _list_moves(self, point: Point | None) -> dict[int, Any]:
        try:
            if point is not None:
                return self._language.live_moves(*point)
        except ConstraintError:
            pass  # the automaton has grown too large, so the rest is left to the judge
        return dict.fromkeys(range(self._alphabet.size))

    def step(self, state: GuardState, byte: int) -> GuardState | None:
        """The state after a byte, or None. From the closing quote on it is CLOSED."""
        point, partial = state
        if partial == -1:
            return CLOSED
        if byte == QUOTE and not partial:
            ends = point is None or self._language.holds_at_end(point[0], point[1].held)
            return CLOSED if ends else None
        moves = self._moves(point)
        if isinstance(partial, bytes) or (byte == BACKSLASH and not partial):
            written = (partial if isinstance(partial, bytes) else b"") + bytes([byte])
            if written in self._escaping:
                return None if self._escaping[written].isdisjoint(moves) else (point, written)
            symbol = self._escapes.get(written, INVALID)
        else:
            symbol = (
                INVALID if byte < 0x20 or byte == 0x7F else self._alphabet.decoder[partial][byte]
            )
            if symbol < INVALID:
                return None if self._alphabet.reach[~symbol].isdisjoint(moves) else (point, ~symbol)
        return (moves[symbol], 0) if symbol in moves else None

    def feed(self, data: bytes) -> GuardState | None:
        """The state after the first bytes of a string."""
        state: GuardState | None = self.initial
        for byte in data:
            state = state and self.step(state, byte)
        return state

    def _list_bytes(self, state: GuardState) -> bytes:
        return bytes(byte for byte in range(256) if self.step(state, byte))

    def leads_only_to(self, written: bytes, keys: Iterable[bytes]) -> bool:
        """Whether a key can begin so, but only one of these."""
        state = self.feed(written)
        return state is not None and self.is_spent(state, written, keys)

    def is_spent(self, state: GuardState, written: bytes, used: Iterable[bytes]) -> bool:
        """Whether each key that can still come of what is written has been used."""
        todo = [(state, written, [key for key in used if key.startswith(written)])]
        while todo:
            state, written, keys = todo.pop()
            for byte in self.next_bytes(state):
                following, longer = self.step(state, byte), written + bytes([byte])
                if following is None or following is CLOSED:
                    if written not in keys:
                        return False
                elif alike := [key for key in keys if key.startswith(longer)]:
                    todo.append((following, longer, alike))
                else:
                    return False
        return True


class Guards:
    """The guards of one schema, made when a string first needs one."""

    def __init__(self, shapes: Shapes, keywords: frozenset[str]) -> None:
        self._shapes = shapes
        everything = shapes.references.subschemas
        self._for_values = {
            id(own)
            for own in everything
            if "pattern" in own and not masks_pattern(own["pattern"].source)
        }
        self._for_keys = {
            id(own)
            for own in everything
            if ("propertyNames" in keywords and "propertyNames" in own) or _has_unmasked_keys(own)
        }
        self.needed = bool(self._for_values or self._for_keys)
        self.of = lru_cache(256)(self._guard)

    def _guard(self, options: tuple[Shape, ...], is_key: bool) -> Guard | None:
        """The guard, if any, for a string of one of these shapes, or such an object's keys."""
        wanting = self._for_keys if is_key else self._for_values
        options = tuple(own for own in options if is_key or self._shapes.allows_type(own, "string"))
        if all(map(wanting.isdisjoint, options)):
            return None
        ways = [self._keys(own) if is_key else self._strings([own], False) for own in options]
        return None if EMPTY in ways else guard_for(choice(ways), is_key=is_key)

    def _keys(self, shape: Shape) -> Node:
        conditions = []
        for part in self._shapes.parts(shape):
            if id(part) in self._for_keys:
                conditions.append(self.property_names(part))
            if part.get("additionalProperties") is False:
                patterns = [search(pattern)[0] for pattern in part.get("patternProperties", ())]
                conditions.append(choice([_literals(part.get("properties", ())), *patterns]))
        return concat(conditions)

    def property_names(self, schema: dict[str, Any]) -> Node:
        return self._strings(self._shapes.of([schema.get("propertyNames", True)]), True)

    def _strings(self, options: list[Shape], is_key: bool) -> Node:
        longest = _LONGEST_COUNTED if is_key else _LONGEST_COUNTED_IN_VALUE
        return choice(
            concat(
                condition(part, is_key=is_key, longest=longest)
                for part in self._shapes.parts(shape)
            )
            for shape in options
            if self._shapes.allows_type(shape, "string")
        )


def _has_unmasked_keys(schema: dict[str, Any]) -> bool:
    sources = tuple(pattern.source for pattern in schema.get("patternProperties", ()))
    return bool(sources) and schema.get("additionalProperties") is False and not masks_keys(sources)


def guard_for(conditions: Node, *, is_key: bool) -> Guard:
    if conditions is NOTHING:  # which an automaton cannot start from
        conditions = concat([syntax.ANY, syntax.AT_START])
    return Guard(concat([conditions, syntax.ANY_TEXT]), is_key=is_key)


def condition(
    schema: dict[str, Any], *, is_key: bool = False, longest: int = _LONGEST_COUNTED
) -> Node:
    """What one subschema asks of a string, as look-aheads at its start."""
    conditions = [search(schema["pattern"])[0]] if "pattern" in schema else []
    if (values := listed(schema)) is not None:
        conditions.append(_literals(values))
    least, most = min(schema.get("minLength", 0), longest), schema.get("maxLength")
    if most is not None and most <= longest:
        conditions.append(
            _whole(syntax.repeat(syntax.ANY, least, most)) if least <= most else NOTHING
        )
    elif least:
        conditions.append(look(syntax.repeat(syntax.ANY, least, least), ahead=True, positive=True))
    if is_key and schema.get("format") in _KEY_FORMATS:
        conditions.append(_whole(PatternReader(_KEY_FORMATS[schema["format"]], whole=True).node))
    excluded = schema.get("not")
    keywords = set(excluded) if isinstance(excluded, dict) else None
    is_exact = keywords == {"pattern"} and search(schema["not"]["pattern"])[1]
    if is_exact or keywords in ({"enum"}, {"const"}):
        conditions.append(look(condition(schema["not"]), ahead=True, positive=False))
    return concat(conditions)


@lru_cache(maxsize=256)
def search(pattern: str) -> tuple[Node, bool]:
    """A look-ahead that finds the pattern anywhere in the string, and whether it is exact."""
    try:
        reader = PatternReader(pattern, whole=False, approximate=True)
    except ConstraintError:
        return EMPTY, False
    node = reader.node
    if not (isinstance(node, syntax.Concat) and node.children[:1] == (syntax.AT_START,)):
        node = concat([syntax.ANY_TEXT, node])
    return look(node, ahead=True, positive=True), not reader.approximations


def _literals(values: Iterable[Any]) -> Node:
    return _whole(choice(syntax.literal(value) for value in values if isinstance(value, str)))


def _whole(node: Node) -> Node:
    return look(concat([node, syntax.AT_END]), ahead=True, positive=True)
