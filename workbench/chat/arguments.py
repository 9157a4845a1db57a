"""The constraint on a call's arguments, in each syntax that a format can have."""

import json
import re
from collections.abc import Sequence
from typing import Any

from workbench.chat.markup import GEMMA_KEY, Markup
from workbench.chat.parts import any_of, free_text, in_a_row, literal
from workbench.chat.schemas import Schema, Schemas, refuse
from workbench.constraints.constraint import Constraint
from workbench.constraints.regex.regex import Regex
from workbench.constraints.schema.patterns import Pattern
from workbench.constraints.schema.schema import JsonSchema
from workbench.constraints.spans import Choices
from workbench.errors import ConstraintError

MAX_NESTING = 5
"""Without JSON's syntax a value is built from parts, so it cannot nest without end."""
MAX_FREE_NESTING = 2
"""The same inside a value that the schema does not describe."""

_ON_OBJECTS = frozenset(("minProperties", "maxProperties", "propertyNames", "patternProperties"))
_ON_ARRAYS = frozenset(("uniqueItems", "contains", "additionalItems"))
_DAY = (
    r"(?!0000)\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)"
    r"|(0[13578]|1[02])-31)|(\d\d(0[48]|[2468][048]|[13579][26])|2000|2400)-02-29"
)
_TIME = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)"
_HOST = r"[A-Za-z0-9]+(-[A-Za-z0-9]+)*(\.[A-Za-z0-9]+(-[A-Za-z0-9]+)*)*"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_FORMATS = {
    "date": _DAY,
    "time": _TIME,
    "date-time": f"({_DAY})T{_TIME}",
    "uuid": r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "ipv4": rf"{_OCTET}(\.{_OCTET}){{3}}",
    "email": rf"[\w+-]+(\.[\w+-]+)*@{_HOST}",
    "uri": rf"[a-z][a-z0-9+.-]*://{_HOST}(:\d+)?([/?]([\w.~!$&'()*+,;=:@/?-]|%[0-9A-F]{{2}})*)?",
}
"""Each allows only valid strings, though not all of them."""
_OTHER_FORMATS = re.compile(r"(idn-|ipv6|hostname|duration|regex|[iu]ri|.*json-pointer).*")


def arguments_constraint(markup: Markup, parameters: Schema, *, python: bool) -> Constraint:
    """The constraint on a tool's arguments. With `python`, a lone `true` is written `True`."""
    if not parameters.keys() & {"properties", "$ref", "allOf", "anyOf", "oneOf"}:
        parameters = parameters | {"properties": {}}  # or any arguments would do
    parameters = parameters | {"type": "object"}
    whole = JsonSchema(parameters, extra_keys=False)  # for any syntax, this finds a bad schema
    if markup.format.arguments == "json":
        return whole
    schemas = Schemas(parameters)
    syntax = _Tagged(markup, schemas, python) if markup.argument else _Gemma(markup, schemas)
    return any_of([syntax.arguments(way) for way in schemas.ways(parameters)])


def _members(schema: Schema) -> list[tuple[str, Any, bool]]:
    """Each key that an object's schema names, with its schema and whether it is required."""
    refuse(schema, _ON_OBJECTS)
    required, others = schema.get("required", []), schema.get("additionalProperties", True)
    named = schema.get("properties", {})
    named = named | {key: others for key in required if key not in named}
    return [(key, own, key in required) for key, own in named.items() if own is not False]


def _raw_string(schema: Schema, end: str) -> Constraint:
    """A string with no quotes or escapes, which therefore cannot hold `end`."""
    if "enum" in schema:
        judge = JsonSchema({k: v for k, v in schema.items() if k != "const"})
        texts = [json.dumps(one, ensure_ascii=False) for one in schema["enum"] if end not in one]
        return Choices([json.loads(text) for text in texts if judge.matches(text)])
    conditions = []
    if "pattern" in schema:
        conditions.append(f"(?=(?s:.*)(?:{Pattern(schema['pattern'])!s}))")
    if (format := schema.get("format", "")) in _FORMATS:
        conditions.append(rf"(?=(?a:{_FORMATS[format]})\Z)")
    elif _OTHER_FORMATS.fullmatch(format):
        raise ConstraintError(f"the format {format!r} cannot be enforced")
    least, most = int(schema.get("minLength", 0)), schema.get("maxLength")
    text = free_text([end], least, None if most is None else int(most))
    return Regex("".join(conditions) + text.pattern)


class _Tagged:
    """Each argument between tags: a string as it is, and any other value as JSON."""

    def __init__(self, markup: Markup, schemas: Schemas, python: bool) -> None:
        self._markup, self._schemas, self._python = markup, schemas, python

    def arguments(self, schema: Schema) -> Constraint:
        assert self._markup.argument
        (before, between, after), parts = self._markup.argument, []
        for key, own, required in _members(schema):
            part = literal(before + key + between) + self._value(own) + literal(after)
            parts.append(part if required else part.optional())
        return in_a_row(parts)

    def _value(self, schema: Any) -> Constraint:
        return any_of([self._way(way) for way in self._schemas.ways(schema)])

    def _way(self, schema: Schema) -> Constraint:
        if schema["type"] == "string":
            return _raw_string(schema, self._markup.end_of_value)
        if self._python and schema["type"] in ("boolean", "null"):
            values = schema.get("enum", [None] if schema["type"] == "null" else [True, False])
            return Choices(list(map(str, values)))
        value = self._schemas.as_json(schema)
        if schema["type"] in ("array", "object"):
            return value & free_text([self._markup.end_of_value])
        return value


class _Gemma:
    """JSON with no spaces, with bare keys in sorted order, and with strings between markers."""

    def __init__(self, markup: Markup, schemas: Schemas) -> None:
        self._quote, self._schemas = markup.end_of_value, schemas

    def arguments(self, schema: Schema) -> Constraint:
        if (found := self._way(schema, MAX_NESTING)) is None:
            raise ConstraintError(f"its values nest more than {MAX_NESTING} deep")
        return found

    def _value(self, schema: Any, depth: int) -> Constraint | None:
        """None if no value fits in `depth` more levels."""
        if schema in (True, {}):
            depth = min(depth, MAX_FREE_NESTING)
        ways = [self._way(way, depth) for way in self._schemas.ways(schema)]
        return any_of(list(filter(None, ways))) if any(ways) else None

    def _way(self, schema: Schema, depth: int) -> Constraint | None:
        kind, quote = schema["type"], literal(self._quote)
        if kind == "string":
            return quote + _raw_string(schema, self._quote) + quote
        if kind not in ("array", "object"):
            return self._schemas.as_json(schema)
        if "enum" in schema:
            raise ConstraintError(f"an enum of {kind}s cannot be enforced")
        if depth == 0:
            return None
        inner = (self._array if kind == "array" else self._object)(schema, depth - 1)
        brackets = "[]" if kind == "array" else "{}"
        return inner and brackets[0] + inner + brackets[1]

    def _array(self, schema: Schema, depth: int) -> Constraint | None:
        refuse(schema, _ON_ARRAYS)
        least, most = int(schema.get("minItems", 0)), schema.get("maxItems")
        items = schema.get("items", True)
        if (fixed := schema.get("prefixItems", items)) and isinstance(fixed, list):
            values = [self._value(one, depth) for one in fixed[:most]]
            if least > len(values):
                raise ConstraintError("a minItems above the number of prefixItems is not enforced")
            parts = [("," if at else "") + value for at, value in enumerate(values) if value]
            return in_a_row(parts) if all(values) else None
        if (item := self._value(items, depth)) is None:
            return None if least else literal("")
        return item.repeat(least, None if most is None else int(most), separator=",")

    def _object(self, schema: Schema, depth: int) -> Constraint | None:
        members = sorted(_members(schema), key=lambda member: member[0].lower())
        if not members and "properties" not in schema:
            value = self._value(schema.get("additionalProperties", True), depth)
            member = value and Regex(r"[\w.-]+") + ":" + value
            return member.repeat(separator=",") if member else literal("")
        parts: list[tuple[Constraint, bool]] = []
        for key, own, required in members:
            if not GEMMA_KEY.fullmatch(key):
                raise ConstraintError(f"the key {key!r} cannot be written without quotes")
            if value := self._value(own, depth):
                parts.append((f"{key}:" + value, required))
            elif required:
                return None
        return _with_commas(parts)


def _with_commas(parts: Sequence[tuple[Constraint, bool]]) -> Constraint:
    """The required parts and any of the others, in order, with a comma between each two."""
    later = [("," + part) if required else ("," + part).optional() for part, required in parts]
    ways = []
    for first, (part, required) in enumerate(parts):
        ways.append(in_a_row([part, *later[first + 1 :]]))
        if required:
            return any_of(ways)
    return any_of([*ways, literal("")])
