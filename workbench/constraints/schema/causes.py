"""Why a byte cannot come next in a JSON text.

llguidance does not say. So each shape that the value could have is searched for a keyword that the
byte would certainly break. Unless every shape has one, no cause is given.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any

from workbench.constraints.matcher import Matcher
from workbench.constraints.schema import scalar_causes as scalars
from workbench.constraints.schema import scanner as modes
from workbench.constraints.schema.closing import closed_to
from workbench.constraints.schema.expected import KINDS, is_integer, literal
from workbench.constraints.schema.guards import QUOTE, guard_for, search
from workbench.constraints.schema.scalar_causes import quote, shorten
from workbench.constraints.schema.scanner import ATOM_ENDS, WHITESPACE, Frame, Scan, Scanner
from workbench.constraints.schema.shapes import Shape, listed, type_of
from workbench.constraints.schema.spelling import MEANING

_ORDER = "keys come in the schema's order"
_PLAIN_TEXT = re.compile(rb'[^"\\\x00-\x1f\x7f]+"?')
_REST_OF_CHARACTER = re.compile(rb"[\x80-\xff][\x80-\xbf]*")
_NUMBER = re.compile(rb"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_PADDED_NUMBER = re.compile(rb"-?[0-9]+\.[0-9]+0")
_USUAL_STRING = re.compile(
    rb'"(?:[^\\\x00-\x1f\x7f]|\\["\\bfnrt]|\\u00[01][0-9a-fA-F])*(\\(u(00?[01]?)?)?)?'
)


class Causes:
    def __init__(self, scanner: Scanner, spacing: str, extra_keys: bool) -> None:
        self.scanner, self._shapes = scanner, scanner.shapes
        self._spacing, self._extra_keys = spacing, extra_keys

    def cause(self, matcher: Matcher[Scan], at: Scan, refused: bytes) -> str | None:
        byte, frame, mode = refused[0], at.frame, at.mode
        options, written = matcher.next_bytes(at), at.written()
        if byte in options:
            return None  # another side of a combination has refused it
        if mode <= modes.IN_STRING:
            # A key that fails at its first letter is better explained by all of it.
            is_plain_key = mode == modes.IN_KEY and not at.escaped
            rest = (_PLAIN_TEXT if is_plain_key else _REST_OF_CHARACTER).match(refused)
            return self._in_string(at, written + (rest[0] if rest else refused[:1]))
        if mode == modes.IN_ATOM:
            can_end = matcher.accepts(at) or any(end in options for end in ATOM_ENDS)
            if can_end and _PADDED_NUMBER.fullmatch(written + refused[:1]):
                return f"{written.decode()} is written with no more zeros here"
            if byte not in ATOM_ENDS:
                return self._in_atom(at, written + refused[:1], ended=False)
            if not can_end:
                return self._in_atom(at, written, ended=True)
        if byte in WHITESPACE:
            return f'spacing="{self._spacing}" does not allow this white space'
        if options == b" " and (spaced := matcher.step(at, options[0])):
            if matcher.step(spaced, byte):
                return f'spacing="{self._spacing}" puts a space here'
            return self.cause(matcher, spaced, refused)
        if mode == modes.VALUE_DUE and byte in KINDS:
            full = (
                self._in_container(at, frame, b",", frame.key)
                if frame and isinstance(frame.key, int)
                else None
            )
            return full or self._at_value(at, refused[:1])
        if frame is None or mode == modes.COLON_DUE:
            return None
        if mode == modes.KEY_DUE and byte == QUOTE:
            return self._in_container(at, frame, b",", len(list(frame.used())))
        count = frame.key + 1 if isinstance(frame.key, int) else len(list(frame.used()))
        if mode in (modes.KEY_DUE, modes.VALUE_DUE):  # only an empty container can close here
            is_empty = frame.key == 0 or (frame.key is None and not count)
            return (
                self._in_container(at, frame, refused[:1], 0)
                if is_empty and byte in b"]}"
                else None
            )
        return self._in_container(at, frame, refused[:1], count)

    def _agreed(self, options: Iterable[Shape], cause: Callable[[Shape], str | None]) -> str | None:
        causes = list(dict.fromkeys(map(cause, options)))
        if None in causes or not causes:
            return None
        if len(causes) > 2:
            return f"{causes[0]}, and the other alternatives refuse it too"
        return "; in another alternative, ".join(filter(None, causes))

    def _by_part(self, options: Iterable[Shape], cause: Callable[[Any], str | None]) -> str | None:
        return self._agreed(
            options, lambda shape: next(filter(None, map(cause, self._shapes.parts(shape))), None)
        )

    def _fitting(self, at: Scan, kind: str) -> list[Shape]:
        member = self.scanner.member(at.frame, at.text)
        return [shape for shape in member if self._shapes.allows_type(shape, kind)]

    def _at_value(self, at: Scan, first: bytes) -> str | None:
        kind = KINDS[first[0]]
        if self._fitting(at, kind):
            return (
                None if kind in ("string", "object", "array") else self._in_atom(at, first, False)
            )
        what = {"boolean": "a boolean", "null": "null", "object": "an object", "array": "an array"}

        def cause(part: dict[str, Any]) -> str | None:
            subject = what.get(kind, f"a {kind}")
            types = part.get("type", kind)
            if kind not in types and not (kind == "number" and "integer" in types):
                return f"{subject} is not of {quote(part, 'type')}"
            values = listed(part)
            return (
                scalars.not_listed(part, subject)
                if values and kind not in map(type_of, values)
                else None
            )

        return self._by_part(self.scanner.member(at.frame, at.text), cause)

    def _in_atom(self, at: Scan, written: bytes, ended: bool) -> str | None:
        kind = KINDS[written[0]]
        options = self._fitting(at, kind)
        if kind != "number":
            value = written == b"t"

            def unlisted(part: dict[str, Any]) -> str | None:
                allowed = any(own is value for own in listed(part) or [value])
                return None if allowed else scalars.not_listed(part, literal(value).decode())

            return self._by_part(options, unlisted) if written in (b"t", b"f") else None
        if not ended and not _NUMBER.fullmatch(written) and not _NUMBER.fullmatch(written + b"0"):
            return None
        if not modes.is_readable(written):
            return "the number would be too large for Python to read"
        if options and all(is_integer(self._shapes, shape) for shape in options):
            if written[-1] in b".eE":
                return "a value of `type: integer` is written with no fraction or exponent"
            ended |= written == b"0"
        return self._by_part(options, lambda part: scalars.number_cause(part, written, ended))

    def _in_string(self, at: Scan, written: bytes) -> str | None:
        closed = written[-1] == QUOTE and not at.escaped
        if written[-1] < 0x20 and not at.escaped:
            return "JSON needs an escape for a control character"
        if at.frame and at.mode == modes.IN_KEY and closed:
            try:
                key, usual = modes.read_key(written[1:-1])
            except ValueError:
                return None
            if at.frame.has(usual):
                return f"the key {shorten(literal(key))} would be repeated"
        if not _USUAL_STRING.fullmatch(written) or not scalars.fits({}, written):
            return None
        if at.frame and at.mode == modes.IN_KEY:
            frame, options = at.frame, self.scanner.container(at.frame, at.text)
            return self._agreed(options, lambda shape: self._in_key(frame, shape, written, closed))
        options = tuple(self._fitting(at, "string"))
        return self._by_part(options, lambda part: scalars.string_cause(part, written, closed))

    def _closed_by(self, shape: Shape) -> tuple[str, list[str]] | None:
        """What closes an object with no `patternProperties`, and to which keys."""
        for part in self._shapes.parts(shape):
            if part.get("additionalProperties") is False and not part.get("patternProperties"):
                return "`additionalProperties: false`", list(part.get("properties", ()))
        names = None if self._extra_keys else closed_to(self._shapes, shape)
        return None if names is None else ("extra_keys=False", names)

    def _in_key(self, frame: Frame, shape: Shape, written: bytes, closed: bool) -> str | None:
        parts, closing = self._shapes.parts(shape), self._closed_by(shape)
        key = shorten(written)
        what = f"the key {key}" if closed else f"a key that begins `{key}`"
        for part in parts:
            names = self.scanner.guards.property_names(part)
            if not scalars.meets(names, written):
                if isinstance(own := part["propertyNames"], dict) and MEANING in own:
                    return f"{what} cannot be {own[MEANING]}"
                return f"{what} is not allowed by {quote(part, 'propertyNames')}"
            if not closed and guard_for(names, is_key=True).leads_only_to(
                written[1:], frame.used()
            ):
                return f"{what} would be repeated"
            patterns = part.get("patternProperties")
            if patterns and part.get("additionalProperties") is False:
                if scalars.fits({"enum": list(part.get("properties", ()))}, written):
                    continue
                if not any(scalars.meets(search(pattern)[0], written) for pattern in patterns):
                    return (
                        f"{what} is in no `patternProperties`, and `additionalProperties` is false"
                    )
        declared = list(dict.fromkeys(n for part in parts for n in part.get("properties", ())))
        alike = [n for n in (closing[1] if closing else declared) if literal(n).startswith(written)]
        unused = [name for name in alike if not frame.has(literal(name)[1:-1])]
        if closing and not unused:
            return (
                f"{what} would be repeated" if alike else f"{what} is not allowed by {closing[0]}"
            )
        if any(not self._shapes.inside(shape, name) for name in unused):
            return None
        place = min((declared.index(n) for n in unused if n in declared), default=len(declared))
        missing = self._missing(frame, parts)
        if earlier := [name for name in declared[:place] if name in missing]:
            return f"{_ORDER}, and the required {shorten(literal(earlier[0]))} comes first"
        later = [name for name in declared[place:] if frame.has(literal(name)[1:-1])]
        additional = set(frame.used()) - {literal(name)[1:-1] for name in declared}
        guard = self.scanner.guards.of((shape,), True)
        taken = self.scanner.unavailable(frame, (shape,))
        is_declared = closing or closed or (guard and guard.leads_only_to(written[1:], taken))
        if unused and is_declared and (later or additional):
            before = shorten(literal(later[0])) if later else "additional keys"
            return f"{_ORDER}, in which {shorten(literal(unused[0]))} is before {before}"
        return None

    def _missing(self, frame: Frame, parts: list[dict[str, Any]]) -> list[str]:
        required = (name for part in parts for name in part.get("required", ()))
        return [name for name in required if not frame.has(literal(name)[1:-1])]

    def _in_container(self, at: Scan, frame: Frame, mark: bytes, count: int) -> str | None:
        """Why one with so many members cannot close, or with a comma, cannot have another."""
        is_array = isinstance(frame.key, int)
        noun, counted = ("item", "Items") if is_array else ("key", "Properties")

        def cause(shape: Shape) -> str | None:
            parts = self._shapes.parts(shape)
            if mark == b"}" and (missing := self._missing(frame, parts)):
                return f"{shorten(literal(missing[0]))} is `required`"
            for part in parts:
                if mark == b"," and count >= part.get(f"max{counted}", count + 1):
                    return f"another {noun} would be over {quote(part, f'max{counted}')}"
                if mark != b"," and count < part.get(f"min{counted}", 0):
                    members = f"{count} {noun}{'s' * (count != 1)}"
                    return f"{members} would be under {quote(part, f'min{counted}')}"
                for keyword in ("items", "additionalItems") if is_array and mark == b"," else ():
                    if part.get(keyword) is False and not self._shapes.inside(shape, count):
                        return f"{quote(part, keyword)} allows no more items"
            return self._no_more_keys(frame, shape) if mark == b"," and not is_array else None

        if mark not in (b",", b"]" if is_array else b"}"):
            return None
        return self._agreed(self.scanner.container(frame, at.text), cause)

    def _no_more_keys(self, frame: Frame, shape: Shape) -> str | None:
        guard = self.scanner.guards.of((shape,), True)
        if closing := self._closed_by(shape):
            used = [frame.has(literal(name)[1:-1]) for name in closing[1]]
            if all(used):
                return f"{closing[0]} allows no other key"
            if used[-1]:
                last = shorten(literal(closing[1][-1]))
                return f"{_ORDER}, in which {last} is the last, and {closing[0]} allows no others"
        elif guard and guard.leads_only_to(b"", frame.used()):
            return "every key that is allowed has been used, and none can be repeated"
        elif guard and guard.leads_only_to(b"", self.scanner.unavailable(frame, (shape,))):
            return f"{_ORDER}, and each key that is left comes earlier"
        return None
