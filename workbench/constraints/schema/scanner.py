"""A JSON scanner with immutable states, which runs beside llguidance.

llguidance has already checked the syntax of what it reads. It refuses what llguidance cannot: a
repeated key, a number that Python cannot read, and a string that its guard refuses. It also knows
the path and the subschemas at the end of the text, for explanations.
"""

import json
import math
from collections.abc import Iterator
from typing import Any

from workbench.constraints.schema.guards import BACKSLASH, QUOTE, Guard, Guards, GuardState, spell
from workbench.constraints.schema.judge import Judge, read_number
from workbench.constraints.schema.locate import Path
from workbench.constraints.schema.shapes import Shape, Shapes, listed, type_of
from workbench.constraints.schema.text import Text

IN_KEY, IN_STRING, IN_ATOM, KEY_DUE, COLON_DUE, VALUE_DUE, AFTER_VALUE = range(7)
"""Where a text has got to. An atom is a number, `true`, `false` or `null`."""

WHITESPACE = b" \t\n\r"
ATOM_ENDS = b",]}" + WHITESPACE
MAX_DIGITS = 4300
"""Python reads no longer integer."""

_COMMA, _COLON, _BRACE, _BRACKET = b",:{["
_LONGEST_TAG = 200

Keys = tuple[frozenset[bytes], ...]
"""A set in parts of falling size, so that adding to it seldom copies much."""
Members = tuple[str, int, int, "Members"] | None
"""A linked list of an object's finished members: the key, and the offsets of a scalar value."""


class Frame:
    """An open object or array, at one of its members. `key` is None until an object's is read."""

    __slots__ = ("key", "keys", "members", "outer", "shapes")

    def __init__(
        self, outer: "Frame | None", key: str | int | None, keys: Keys = (), members: Members = None
    ) -> None:
        self.outer, self.key, self.keys, self.members = outer, key, keys, members
        self.shapes: tuple[Shape, ...] | None = None
        """The member's, once they have been asked for."""

    def has(self, key: bytes) -> bool:
        return any(key in part for part in self.keys)

    def used(self) -> Iterator[bytes]:
        """The keys so far, each in its usual spelling."""
        return (key for part in self.keys for key in part)


class Scan:
    """A text, and where it has got to. Two are equal if their texts are.

    `start` is the offset of the last key or scalar, and `near` the key of the text before this one.
    """

    __slots__ = ("escaped", "frame", "guard", "mode", "near", "start", "text")

    def __init__(
        self,
        text: Text,
        near: bytes = b"",
        frame: Frame | None = None,
        mode: int = VALUE_DUE,
        start: int = 0,
        escaped: bool = False,
        guard: tuple[Guard, GuardState] | None = None,
    ) -> None:
        self.text, self.near, self.frame, self.mode = text, near, frame, mode
        self.start, self.escaped, self.guard = start, escaped, guard

    def __hash__(self) -> int:
        return hash(self.text.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Scan) and self.text.key == other.text.key

    def written(self) -> bytes:
        """The open key, string or atom so far, with its opening quote."""
        return self.text.since(self.start) if self.mode <= IN_ATOM else b""

    def path(self) -> Path:
        frame, keys = self.frame, []
        while frame:
            keys += [] if frame.key is None else [frame.key]
            frame = frame.outer
        return tuple(reversed(keys))


class Scanner:
    def __init__(self, judge: Judge) -> None:
        references = judge.references
        self.shapes = Shapes(references, ref_hides_siblings=judge.ref_hides_siblings)
        self.guards = Guards(self.shapes, judge.keywords)
        self._declared = {
            name for own in references.subschemas for name in own.get("properties", ())
        }

    def feed(self, at: Scan, data: bytes) -> Scan | None:
        text, guarding = at.text.extended(data), self.guards.needed
        frame, mode, start, escaped, guard = at.frame, at.mode, at.start, at.escaped, at.guard
        if mode <= IN_STRING and not (escaped or guard or QUOTE in data or BACKSLASH in data):
            return Scan(text, at.text.key, frame, mode, start)
        base = at.text.length

        def piece(end: int) -> bytes:
            if start >= base:
                return data[start - base : end - base]
            return at.text.since(start) + data[: end - base]

        for offset, byte in enumerate(data, base):
            if mode <= IN_STRING:
                if guard:
                    if (inner := guard[0].step(guard[1], byte)) is None:
                        return None
                    guard = guard[0], inner
                if escaped or byte != QUOTE:
                    escaped = byte == BACKSLASH and not escaped
                elif mode == IN_STRING:
                    mode, guard = AFTER_VALUE, None
                elif frame and (frame := self._with_key(frame, piece(offset)[1:])):
                    mode, guard = COLON_DUE, None
                else:
                    return None
                continue
            if mode == IN_ATOM:
                if byte not in ATOM_ENDS:
                    if offset - start > 3 and not is_readable(piece(offset + 1)):
                        return None
                    continue
                mode = AFTER_VALUE
            if byte == QUOTE:
                mode, start = IN_KEY if mode == KEY_DUE else IN_STRING, offset
                if guarding and (own := self._guard(frame, text, mode == IN_KEY)):
                    guard = own, own.initial
            elif byte == _COMMA and frame:
                if isinstance(frame.key, str):
                    members = frame.key, start, offset, frame.members
                    frame, mode = Frame(frame.outer, None, frame.keys, members), KEY_DUE
                    own = self._guard(frame, text, True) if guarding else None
                    if own and own.leads_only_to(b"", self._taken(frame, text)):
                        return None
                else:
                    frame, mode = Frame(frame.outer, (frame.key or 0) + 1), VALUE_DUE
            elif byte == _COLON:
                mode = VALUE_DUE
            elif byte == _BRACE:
                frame, mode = Frame(frame, None), KEY_DUE
            elif byte == _BRACKET:
                frame, mode = Frame(frame, 0), VALUE_DUE
            elif byte in b"]}" and frame:
                frame, mode, start = frame.outer, AFTER_VALUE, -1
            elif byte not in WHITESPACE:
                mode, start = IN_ATOM, offset
        if guard:
            used = self._taken(frame, text) if frame and mode == IN_KEY else ()
            if guard[0].is_spent(guard[1], piece(text.length)[1:] if used else b"", used):
                return None
        return Scan(text, at.text.key, frame, mode, start, escaped, guard)

    def _taken(self, frame: Frame, text: Text) -> set[bytes]:
        return self.unavailable(frame, self.container(frame, text) if self._declared else ())

    def unavailable(self, frame: Frame, options: tuple[Shape, ...]) -> set[bytes]:
        """The keys that are used, and those whose turn has passed in each of the shapes."""
        used, passed = set(frame.used()), []
        for shape in options:
            lists = [own["properties"] for own in self.shapes.parts(shape) if "properties" in own]
            keys = list(map(spell, lists[0])) if len(lists) == 1 else []  # or they are merged
            last = max((keys.index(key) if key in keys else len(keys) for key in used), default=0)
            passed.append(set(keys[:last]))
        return used | set.intersection(*passed) if passed else used

    def _with_key(self, frame: Frame, written: bytes) -> Frame | None:
        key, usual = read_key(written)
        # In another spelling, llguidance would take a declared key for an additional one.
        if frame.has(usual) or (
            usual != written and BACKSLASH in written and key in self._declared
        ):
            return None
        keys, last = frame.keys, frozenset([usual])
        while keys and len(keys[-1]) <= len(last):
            keys, last = keys[:-1], keys[-1] | last
        return Frame(frame.outer, key, (*keys, last), frame.members)

    def _guard(self, frame: Frame | None, text: Text, is_key: bool) -> Guard | None:
        options = self.container(frame, text) if frame and is_key else self.member(frame, text)
        return self.guards.of(options, is_key)

    def member(self, frame: Frame | None, text: Text) -> tuple[Shape, ...]:
        """The shapes that the value at a frame's key can have; with no frame, the whole value."""
        if frame is None:
            return tuple(self.shapes.of([self.shapes.references.root]))
        unknown, outer = [], frame
        while outer.shapes is None:  # not by recursion, as a text may nest to any depth
            unknown.append(outer)
            if outer.outer is None:
                break
            outer = outer.outer
        for own in reversed(unknown):
            inside = (self.shapes.inside(shape, own.key) for shape in self.container(own, text))
            own.shapes = tuple(dict.fromkeys(shape for shapes in inside for shape in shapes))
        return frame.shapes or ()

    def container(self, frame: Frame, text: Text) -> tuple[Shape, ...]:
        """The shapes that the object or array can still have, given its tags and other scalars."""
        kind = "array" if isinstance(frame.key, int) else "object"
        options = [s for s in self.member(frame.outer, text) if self.shapes.allows_type(s, kind)]
        members = frame.members
        while members and len(options) > 1:
            key, start, end, members = members
            options = [shape for shape in options if self._may_have(shape, key)]
            if start >= 0 and end - start < _LONGEST_TAG:
                value = json.loads(text.since(start)[: end - start], parse_float=read_number)
                options = [shape for shape in options if self._admits(shape, key, value)]
        return tuple(options)

    def _may_have(self, shape: Shape, key: str) -> bool:
        guard = self.guards.of((shape,), True)
        return bool(self.shapes.inside(shape, key) and (not guard or guard.feed(spell(key) + b'"')))

    def _admits(self, shape: Shape, key: str, value: Any) -> bool:
        return any(
            self.shapes.allows_type(inner, type_of(value))
            and all(value in (listed(part) or [value]) for part in self.shapes.parts(inner))
            for inner in self.shapes.inside(shape, key)
        )


def read_key(written: bytes) -> tuple[str, bytes]:
    """A key, and its usual spelling, from what stands between its quotes."""
    if BACKSLASH not in written and 0x7F not in written:
        return written.decode(), written
    key = json.loads(b'"%b"' % written)
    return key, spell(key)


def is_readable(atom: bytes) -> bool:
    """False for the start of a number that is already too long for an int or large for a float."""
    if len(atom) > MAX_DIGITS:
        return False
    digits = atom.strip(b"eE+-")
    return (
        not digits or atom.isalpha() or atom.lstrip(b"-").isdigit() or math.isfinite(float(digits))
    )
