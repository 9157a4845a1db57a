"""Which subschemas apply to a value, with `$ref`, `allOf`, `anyOf` and `oneOf` multiplied out.

A value has some shapes to choose from, and must satisfy all the subschemas of the one that it
takes. `not`, `if` and the like are left out. So every valid value has one of the shapes, but a
value that has one may still be invalid.
"""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from workbench.constraints.schema.patterns import Pattern
from workbench.constraints.schema.references import References

Shape = tuple[int, ...]
"""The identities of some subschemas."""

MAX_SHAPES = 1024


class Shapes:
    def __init__(self, references: References, *, ref_hides_siblings: bool) -> None:
        self.references, self._hides = references, ref_hides_siblings
        self._by_id = {id(schema): schema for schema in references.subschemas}
        self._expanded: dict[int, list[Shape]] = {}
        self.overflowed = False
        """Whether a choice was left out, because it would have made too many shapes."""
        self.inside = lru_cache(4096)(self._inside)
        """The shapes of a member of an object or array that has this shape."""

    def parts(self, shape: Iterable[int]) -> list[dict[str, Any]]:
        return [self._by_id[own] for own in shape]

    def of(self, schemas: Iterable[Any]) -> list[Shape]:
        """The shapes of a value that satisfies all of these."""
        shapes: list[Shape] = [()]
        for schema in schemas:
            shapes = self._both(shapes, self._expand(schema))
        return shapes

    def _both(self, first: list[Shape], second: list[Shape]) -> list[Shape]:
        if min(len(first), len(second)) > 1 and len(first) * len(second) > MAX_SHAPES:
            self.overflowed = True
            return first
        return list(dict.fromkeys(tuple(dict.fromkeys(a + b)) for a in first for b in second))

    def _expand(self, schema: Any, within: frozenset[int] = frozenset()) -> list[Shape]:
        if id(schema) not in self._by_id or id(schema) in within:
            return [] if schema is False else [()]
        if id(schema) not in self._expanded:
            within |= {id(schema)}
            hidden = self._hides and "$ref" in schema
            shapes: list[Shape] = [() if hidden else (id(schema),)]
            for keyword in ["$ref"] if hidden else schema:
                for options in self._choices(schema, keyword):
                    inner = [own for option in options for own in self._expand(option, within)]
                    shapes = self._both(shapes, inner)
            self._expanded[id(schema)] = shapes
        return self._expanded[id(schema)]

    def _choices(self, schema: dict[str, Any], keyword: str) -> list[list[Any]]:
        if keyword == "$ref" and "$dynamicRef" not in schema:
            return [[self.references.targets[id(schema)]]]
        if keyword == "allOf":
            return [[inner] for inner in schema[keyword]]
        return [schema[keyword]] if keyword in ("anyOf", "oneOf") else []

    def _inside(self, shape: Shape, key: str | int) -> list[Shape]:
        return self.of(inner for part in self.parts(shape) for inner in applying(part, key))

    def allows_type(self, shape: Shape, kind: str) -> bool:
        """Whether a value of this JSON type can have the shape. An integer is a "number"."""
        for part in self.parts(shape):
            types = part.get("type", kind)
            types = [types] if isinstance(types, str) else types
            if kind not in types and not (kind == "number" and "integer" in types):
                return False
            if (values := listed(part)) is not None and kind not in map(type_of, values):
                return False
        return True


def applying(schema: dict[str, Any], key: str | int) -> Iterator[Any]:
    """The subschemas that one schema has for a member of an object or array."""
    if isinstance(key, int):
        first, rest = schema.get("prefixItems", ()), schema.get("items", True)
        if isinstance(rest, list):
            first, rest = rest, schema.get("additionalItems", True)
        yield first[key] if key < len(first) else rest
        return
    found = [
        inner
        for pattern, inner in schema.get("patternProperties", {}).items()
        if re.search(pattern if isinstance(pattern, Pattern) else Pattern(pattern), key)
    ]
    if key in schema.get("properties", ()):
        found.append(schema["properties"][key])
    yield from found or [schema.get("additionalProperties", True)]


def listed(schema: dict[str, Any]) -> list[Any] | None:
    """The values of a `const` or an `enum`."""
    return [schema["const"]] if "const" in schema else schema.get("enum")


def type_of(value: Any) -> str:
    names = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}
    return names.get(type(value), "number")
