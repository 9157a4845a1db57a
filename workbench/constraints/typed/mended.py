"""pydantic's JSON Schema for a class, mended where it leads to values that the class refuses."""

import json
import math
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from pydantic import PydanticInvalidForJsonSchema
from pydantic.json_schema import GenerateJsonSchema
from referencing.jsonschema import DRAFT202012

from workbench.constraints.schema.spelling import MEANING
from workbench.constraints.typed import patterns

Schema = dict[str, Any]

BOUNDS = {"gt": "exclusiveMinimum", "ge": "minimum", "lt": "exclusiveMaximum", "le": "maximum"}
_KEY_PATTERNS = {
    "integer": ("an int", patterns.INTEGER),
    "number": ("a number", patterns.NUMBER),
    "boolean": ("true or false", "(?:true|false)"),
}
_EXPLAINED = (
    *BOUNDS,
    *("max_digits", "decimal_places", "multiple_of", "version", "tz_constraint", "allowed_schemes"),
)


class MendedSchema(GenerateJsonSchema):
    """pydantic's schema, changed only where a model would seldom write what the class takes."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.own_patterns: set[str] = set()
        """Those written here, which the masks enforce exactly."""

    def _string(self, noun: str, options: Any, *regexes: str) -> Schema:
        """The strings that match every regex in full. Explanations give the noun and options."""
        anchored = [f"^{regex}$" for regex in regexes]
        self.own_patterns.update(anchored)
        given = ", ".join(f"{k}={options[k]}" for k in _EXPLAINED if options.get(k) is not None)
        meaning = f"{noun} with {given}" if given else noun
        first, *others = ({"pattern": pattern, MEANING: meaning} for pattern in anchored)
        return {"type": "string", **first, **({"allOf": others} if others else {})}

    def _number_string(self, noun: str, options: Any, shape: str) -> Schema:
        sides = (
            patterns.beyond(bound, higher=name[0] == "g", inclusive=name[1] == "e")
            for name, bound in _finite_bounds(options).items()
        )
        return self._string(noun, options, shape, *sides)

    def _decimal_string(self, schema: Any) -> Schema:
        digits, places = schema.get("max_digits"), schema.get("decimal_places")
        if step := schema.get("multiple_of"):
            needed = len(f"{Decimal(str(step)):f}".partition(".")[2])
            places = needed if digits is None and places is None else places
        if digits is None and places is None and not _finite_bounds(schema):
            return self._string("a Decimal", schema, patterns.NUMBER)
        return self._number_string("a Decimal", schema, patterns.decimal(digits, places))

    def decimal_schema(self, schema: Any) -> Schema:
        number, _ = super().decimal_schema(schema).get("anyOf", [{"type": "number"}, None])
        return {"anyOf": [number, self._decimal_string(schema)]}

    def uuid_schema(self, schema: Any) -> Schema:
        if (version := schema.get("version")) is None:
            return super().uuid_schema(schema)
        return self._string("a UUID", schema, patterns.uuid(version))

    def datetime_schema(self, schema: Any) -> Schema:
        if schema.get("tz_constraint") != "naive":
            return super().datetime_schema(schema)
        return self._string("a datetime", schema, f"{patterns.DATE}T{patterns.TIME}")

    def time_schema(self, schema: Any) -> Schema:
        if schema.get("tz_constraint") != "naive":
            return super().time_schema(schema)
        return self._string("a time", schema, patterns.TIME)

    def generate_inner(self, schema: Any) -> Schema:
        result = super().generate_inner(schema)
        if "keys_schema" in schema and result.get("type") == "object":
            self._restrict_keys(result, schema["keys_schema"])
        return result

    def _restrict_keys(self, mapping: Schema, core: Any) -> None:
        """Add `propertyNames`, which pydantic omits for keys with a pattern or of another type."""
        keys = self._resolved(self.generate_inner(core))
        if keys.get("type") != "string" or "pattern" in keys:
            try:
                mapping |= {"propertyNames": names} if (names := self._as_key(keys)) else {}
            except PydanticInvalidForJsonSchema:
                mapping["maxProperties"] = 0

    def _as_key(self, schema: Schema) -> Schema:
        """The strings that pydantic reads, as keys, into values of this schema."""
        schema = self._resolved(schema)
        if "anyOf" in schema:
            options = [one for one in schema["anyOf"] if one.get("type") != "null"]
            if any(one.get("type") == "string" for one in options):  # it says the most: a Decimal
                options = [one for one in options if one.get("type") != "number"]
            names = [self._as_key(one) for one in options]
            return names[0] if len(names) == 1 else {"anyOf": names} if all(names) else {}
        if values := [schema["const"]] if "const" in schema else schema.get("enum"):
            return {"enum": [v if isinstance(v, str) else json.dumps(v) for v in values]}
        if known := _KEY_PATTERNS.get(str(schema.get("type"))):
            bounds = {name: schema.get(keyword) for name, keyword in BOUNDS.items()}
            return self._number_string(known[0], bounds, known[1])
        if schema.get("type") in ("array", "object"):
            raise PydanticInvalidForJsonSchema(
                f"a key in JSON is a string, not an {schema['type']}"
            )
        return schema if schema.keys() - {"type", "title", "description"} else {}

    def _resolved(self, schema: Schema) -> Schema:
        while "$ref" in schema:
            schema = self.get_schema_from_definitions(schema["$ref"]) or {}
        return schema

    def generate(self, schema: Any, mode: Any = "validation") -> Schema:
        result = super().generate(schema, mode)
        for union in subschemas(result):
            if "oneOf" in union and (tag := union.get("discriminator", {}).get("propertyName")):
                _require(tag, union, result.get("$defs", {}))
        return result


def subschemas(schema: Any) -> Iterator[Schema]:
    """A schema, and all those inside it."""
    if isinstance(schema, dict):
        yield schema
        for inner in list(DRAFT202012.subresources_of(schema)):
            yield from subschemas(inner)


def _require(tag: str, schema: Schema, definitions: Schema) -> None:
    """Require a union's tag in each member. Even one with a default is needed to read it."""
    schema = definitions.get(schema.get("$ref", "").rpartition("/")[2], schema)
    for choice in schema.get("oneOf", []) + schema.get("anyOf", []):
        _require(tag, choice, definitions)
    if tag in schema.get("properties", {}) and tag not in schema.get("required", []):
        schema["required"] = [*schema.get("required", []), tag]


def _finite_bounds(schema: Any) -> dict[str, Decimal]:
    given = {name: Decimal(str(schema[name])) for name in BOUNDS if schema.get(name) is not None}
    return {name: bound for name, bound in given.items() if math.isfinite(bound)}
