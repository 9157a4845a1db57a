"""What may come next in a JSON text, in JSON's terms. The matcher confirms each thing named."""

import json
from typing import Any

from workbench.constraints.matcher import Matcher, describe_bytes
from workbench.constraints.schema.guards import spell
from workbench.constraints.schema.scanner import (
    ATOM_ENDS,
    IN_ATOM,
    IN_KEY,
    IN_STRING,
    KEY_DUE,
    VALUE_DUE,
    WHITESPACE,
    Scan,
    Scanner,
)
from workbench.constraints.schema.shapes import Shape, Shapes, listed, type_of

_FIRST_BYTES = {"string": b'"', "number": b"-0123456789", "object": b"{", "array": b"["}
_FIRST_BYTES |= {"boolean": b"tf", "null": b"n"}
KINDS = {byte: kind for kind, firsts in _FIRST_BYTES.items() for byte in firsts}
"""The type of a value, by its first byte."""

_WORDS = [b"true", b"false", b"null"]
_NEARLY_ALL_BYTES = 140


def expected(matcher: Matcher[Scan], scanner: Scanner, at: Scan) -> tuple[str, ...]:
    options, written, shapes = matcher.next_bytes(at), at.written(), scanner.shapes
    if at.mode > IN_STRING:
        options = bytes(byte for byte in options if byte not in WHITESPACE) or options

    def possible(literals: list[bytes]) -> list[bytes]:
        begun = (
            own for own in dict.fromkeys(literals) if own.startswith(written) and own != written
        )
        return [own for own in begun if matcher.feed(at, own[len(written) :])]

    marks = [
        repr(chr(byte)) for byte in options if at.mode > IN_STRING and byte in b":" + ATOM_ENDS
    ]
    if at.frame and at.mode in (KEY_DUE, IN_KEY):
        keys = possible(_key_literals(shapes, scanner.container(at.frame, at.text)))
        if inside := at if written else matcher.feed(at, b'"'):
            firsts = {key[len(written) or 1] for key in keys}
            if set(matcher.next_bytes(inside)) - firsts:
                if written and not keys:
                    return _characters(options)
                marks.insert(0, "another key" if keys else "a key")
        return (*(key.decode() for key in keys), *marks)
    if at.mode not in (VALUE_DUE, IN_STRING, IN_ATOM):
        return tuple(marks)

    member, names = scanner.member(at.frame, at.text), []
    starts = written[:1] if written else options
    for kind in dict.fromkeys(kind for byte, kind in KINDS.items() if byte in starts):
        fitting = [shape for shape in member if shapes.allows_type(shape, kind)]
        literals = _literals(shapes, fitting, kind)
        if literals is not None and (found := possible(literals)):
            names += [literal.decode() for literal in found]
        elif kind == "string" and written:
            names += _characters(options)
        elif written:
            names += describe_bytes(bytes(byte for byte in options if byte not in ATOM_ENDS))
        elif kind == "number" and fitting and all(is_integer(shapes, own) for own in fitting):
            names.append("an integer")
        else:
            names.append(f"{'an' if kind[0] in 'ao' else 'a'} {kind}")
    return (*names, *marks)


def is_integer(shapes: Shapes, shape: Shape) -> bool:
    types = (part.get("type", ()) for part in shapes.parts(shape))
    return any("integer" in own and "number" not in own for own in types)


def literal(value: Any) -> bytes:
    """A scalar as JSON."""
    if isinstance(value, str):
        return b'"%b"' % spell(value)
    if type_of(value) == "number":
        return (str(value) if isinstance(value, int) else format(value, "f")).encode()
    return json.dumps(value).encode()


def _literals(shapes: Shapes, options: list[Shape], kind: str) -> list[bytes] | None:
    """All the scalars of one type that these shapes allow, if they list them."""
    if kind in ("boolean", "null"):
        return _WORDS[:2] if kind == "boolean" else _WORDS[2:]
    lists = [next(filter(None, map(listed, shapes.parts(shape))), None) for shape in options]
    if kind in ("object", "array") or None in lists:
        return None
    return [literal(value) for own in lists for value in own or () if type_of(value) == kind]


def _key_literals(shapes: Shapes, options: tuple[Shape, ...]) -> list[bytes]:
    keys: list[bytes] = []
    for part in (part for shape in options for part in shapes.parts(shape)):
        keys += map(literal, [*part.get("properties", ()), *part.get("required", ())])
        keys += _literals(shapes, shapes.of([part.get("propertyNames", True)]), "string") or ()
    return keys


def _characters(options: bytes) -> tuple[str, ...]:
    if len(options) > _NEARLY_ALL_BYTES:
        return ("more of the string", *["'\"'"] * (b'"' in options))
    return describe_bytes(options)
