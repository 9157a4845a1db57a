"""JSON Schemas that are nearer to a type than those pydantic writes for it."""

import datetime
import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

from pydantic import PydanticInvalidForJsonSchema
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticOmit, SchemaValidator, ValidationError
from referencing.jsonschema import DRAFT202012

from workbench.constraints.typed import patterns
from workbench.errors import ConstraintError

Schema = dict[str, Any]

_BOUNDS = {"gt": "exclusiveMinimum", "ge": "minimum", "lt": "exclusiveMaximum", "le": "maximum"}
_FLAGS = {re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}
_ANCHORS = {r"\A": "^", r"\z": "$"}
_RUST_ONLY = re.compile(r"\[:\^?[a-z]+:\]|&&|\\x\{|.\(\?[a-zA-Z-]+\)|\(\?[a-z]*[-UR]")
"""A pattern with such a part would be misread, so the type alone checks it."""
_LAST_DAY = datetime.date.max.toordinal()
_FIELDS = ("model-field", "dataclass-field", "typed-dict-field")
_KEY_PATTERNS = {
    "integer": patterns.INTEGER,
    "number": patterns.NUMBER,
    "boolean": "(?:true|false)",
}


class MendedSchema(GenerateJsonSchema):
    """pydantic's schema, changed only where a model would seldom write what the class takes."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.own_patterns: set[str] = set()
        """Those written here, which the masks enforce exactly."""

    def _string(self, *regexes: str) -> Schema:
        """The strings that match every regex in full."""
        first, *others = anchored = [f"^{regex}$" for regex in regexes]
        self.own_patterns.update(anchored)
        also = {"allOf": [{"pattern": other} for other in others]} if others else {}
        return {"type": "string", "pattern": first, **also}

    def _number_string(self, shape: str, bounds: Any) -> Schema:
        sides = (
            patterns.beyond(bound, higher=name[0] == "g", inclusive=name[1] == "e")
            for name, bound in _finite_bounds(bounds).items()
        )
        return self._string(shape, *sides)

    def _decimal_string(self, schema: Any) -> Schema:
        digits, places = schema.get("max_digits"), schema.get("decimal_places")
        if step := schema.get("multiple_of"):
            needed = len(f"{Decimal(str(step)):f}".partition(".")[2])
            places = needed if digits is None and places is None else places
        if digits is None and places is None and not _finite_bounds(schema):
            return self._string(patterns.NUMBER)
        return self._number_string(patterns.decimal(digits, places), schema)

    def decimal_schema(self, schema: Any) -> Schema:
        number, _ = super().decimal_schema(schema).get("anyOf", [{"type": "number"}, None])
        return {"anyOf": [number, self._decimal_string(schema)]}

    def uuid_schema(self, schema: Any) -> Schema:
        if (version := schema.get("version")) is None:
            return super().uuid_schema(schema)
        return self._string(patterns.uuid(version))

    def datetime_schema(self, schema: Any) -> Schema:
        if schema.get("tz_constraint") != "naive":
            return super().datetime_schema(schema)
        return self._string(f"{patterns.DATE}T{patterns.TIME}")

    def time_schema(self, schema: Any) -> Schema:
        if schema.get("tz_constraint") != "naive":
            return super().time_schema(schema)
        return self._string(patterns.TIME)

    def generate_inner(self, schema: Any) -> Schema:
        result = super().generate_inner(schema)
        if "keys_schema" in schema and result.get("type") == "object":
            self._restrict_keys(result, self._resolved(self.generate_inner(schema["keys_schema"])))
        return result

    def _restrict_keys(self, mapping: Schema, keys: Schema) -> None:
        """pydantic says nothing of keys that are not strings, nor of those off a pattern."""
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
        if shape := _KEY_PATTERNS.get(str(schema.get("type"))):
            bounds = {name: schema.get(keyword) for name, keyword in _BOUNDS.items()}
            return self._number_string(shape, bounds)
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


class TightSchema(MendedSchema):
    """A schema that allows what the type does, as nearly as masks can, with objects closed."""

    _converts = False
    """Whether a validator has been met that may change a value before its type sees it."""

    def generate_inner(self, schema: Any) -> Schema:
        self._converts |= schema["type"] in ("function-before", "function-wrap")
        try:
            result = super().generate_inner(schema)
        except PydanticOmit:
            if schema["type"] in _FIELDS and self.field_is_required(schema, total=True):
                raise ConstraintError("a required field is hidden by SkipJsonSchema") from None
            raise
        for name, keyword in _BOUNDS.items():  # pydantic leaves these so after a validator
            if type(result.get(name)) in (int, float):
                result[keyword] = result.pop(name)
        if schema["type"] == "uuid":
            result.pop("format", None)  # the pattern says more
        if "items_schema" in schema:
            result.pop("uniqueItems", None)  # a set takes an item twice
        if schema["type"] in ("model", "dataclass", "typed-dict"):
            own = self._resolved(result)
            if "properties" in own and not schema.get("root_model"):
                allows = schema.get("config", {}).get("extra_fields_behavior") == "allow"
                own.setdefault("additionalProperties", allows)
        return result

    def generate(self, schema: Any, mode: Any = "validation") -> Schema:
        result = super().generate(schema, mode)
        for inner in subschemas(result):
            if "oneOf" in inner and "anyOf" not in inner:  # it is the type that picks one
                inner["anyOf"] = inner.pop("oneOf")
                inner.pop("discriminator", None)
            if inner.get("format") in patterns.FORMATS and "pattern" not in inner:
                inner |= self._string(patterns.FORMATS[inner.pop("format")])
        return result

    def _restrict_keys(self, mapping: Schema, keys: Schema) -> None:
        for values in mapping.pop("patternProperties", {}).values():
            mapping["additionalProperties"] = values
        mapping.pop("propertyNames", None)
        if names := self._as_key(keys):
            mapping["propertyNames"] = names
        if count := len(names.get("enum", ())) or 2 * (keys.get("type") == "boolean"):
            mapping["maxProperties"] = min(count, mapping.get("maxProperties", count))

    def model_field_schema(self, schema: Any) -> Schema:
        alias = schema.get("validation_alias")
        paths = [alias] if isinstance(alias, list) and not isinstance(alias[0], list) else alias
        by_name = self._config.populate_by_name or getattr(self._config, "validate_by_name", False)
        is_nested = isinstance(paths, list) and all(len(path) > 1 for path in paths)
        if is_nested and not by_name and self.field_is_required(schema, total=True):
            raise ConstraintError(
                f"the AliasPath {paths[0]} has no schema; with populate_by_name=True, "
                "the field is written by its name"
            )
        return super().model_field_schema(schema)

    def str_schema(self, schema: Any) -> Schema:
        result = super().str_schema(schema)
        flags = getattr(schema.get("pattern"), "flags", 0)
        if letters := "".join(letter for flag, letter in _FLAGS.items() if flags & flag):
            result["pattern"] = f"(?{letters}){result['pattern']}"
        if isinstance(source := schema.get("pattern"), str):  # it is in Rust's syntax
            result["pattern"] = re.sub(r"\\.", lambda m: _ANCHORS.get(m[0], m[0]), source)
            if _RUST_ONLY.search(source):
                del result["pattern"]
        return result

    def bytes_schema(self, schema: Any) -> Schema:
        if (encoding := self._config.val_json_bytes) != "utf8":
            return self._string(patterns.HEX_BYTES if encoding == "hex" else patterns.base64("_-"))
        result = super().bytes_schema(schema)
        del result["format"]
        return result

    def decimal_schema(self, schema: Any) -> Schema:
        number, string = super().decimal_schema(schema)["anyOf"]
        digits, places = schema.get("max_digits"), schema.get("decimal_places")
        if digits is not None:
            if places is None or digits <= places:
                return dict(string)  # no keyword counts a number's digits
            limit = 10 ** (digits - places)
            number["exclusiveMaximum"] = min(limit, number.get("exclusiveMaximum", limit))
            number["exclusiveMinimum"] = max(-limit, number.get("exclusiveMinimum", -limit))
        if places is not None:
            number.setdefault("multipleOf", float(f"1e-{places}"))
        return {"anyOf": [number, string]}

    def uuid_schema(self, schema: Any) -> Schema:
        return self._string(patterns.uuid(schema.get("version")))

    def date_schema(self, schema: Any) -> Schema:
        return self._string(patterns.DATE, *_time_bounds(schema))

    def datetime_schema(self, schema: Any) -> Schema:
        shape = f"{patterns.DATE}T{patterns.TIME}{_zone(schema)}"
        return self._string(shape, *_time_bounds(schema))

    def time_schema(self, schema: Any) -> Schema:
        return self._string(patterns.TIME + _zone(schema), *_time_bounds(schema))

    def timedelta_schema(self, schema: Any) -> Schema:
        least = schema.get("ge", schema.get("gt"))
        is_positive = isinstance(least, datetime.timedelta) and least.days >= 0
        return self._string("-?" * (not is_positive) + patterns.DURATION)

    def complex_schema(self, schema: Any) -> Schema:
        return self._string(patterns.COMPLEX)

    def url_schema(self, schema: Any) -> Schema:
        many_hosts = schema["type"] == "multi-host-url"
        result = self._string(patterns.url(schema.get("allowed_schemes"), many_hosts=many_hosts))
        self.update_with_validations(result, schema, self.ValidationsMapping.string)
        return result

    def multi_host_url_schema(self, schema: Any) -> Schema:
        return self.url_schema(schema)

    def literal_schema(self, schema: Any) -> Schema:
        return self._if_readable(super().literal_schema(schema), schema)

    def enum_schema(self, schema: Any) -> Schema:
        return self._if_readable(super().enum_schema(schema), schema)

    def _if_readable(self, result: Schema, schema: Any) -> Schema:
        """pydantic reads no JSON as an Enum's tuple, or as a plain Enum's member in a Literal."""
        validator = SchemaValidator(schema)
        for value in result.get("enum", [result.get("const")]):
            with suppress(ValidationError):
                validator.validate_json(json.dumps(value))
                return result
        if self._converts:
            return result
        values = schema.get("expected") or schema["members"]
        raise PydanticInvalidForJsonSchema(f"pydantic reads no JSON as one of {values!r:.80}")

    def default_schema(self, schema: Any) -> Schema:
        try:
            return super().default_schema(schema)
        except PydanticInvalidForJsonSchema:
            raise PydanticOmit from None  # the field keeps its default

    def function_plain_schema(self, schema: Any) -> Schema:
        return self.generate_inner(schema.get("json_schema_input_schema", {"type": "any"}))

    def is_subclass_schema(self, schema: Any) -> Schema:
        return self.handle_invalid_for_json_schema(schema, f"type[{schema['cls'].__name__}]")


def subschemas(schema: Any) -> Iterator[Schema]:
    """A schema, and all those inside it."""
    if isinstance(schema, dict):
        yield schema
        for inner in list(DRAFT202012.subresources_of(schema)):
            yield from subschemas(inner)


def _require(tag: str, schema: Schema, definitions: Schema) -> None:
    """A tag with a default is optional in its class, but a union cannot be read without it."""
    schema = definitions.get(schema.get("$ref", "").rpartition("/")[2], schema)
    for choice in schema.get("oneOf", []) + schema.get("anyOf", []):
        _require(tag, choice, definitions)
    if tag in schema.get("properties", {}) and tag not in schema.get("required", []):
        schema["required"] = [*schema.get("required", []), tag]


def _finite_bounds(schema: Any) -> dict[str, Decimal]:
    given = {name: Decimal(str(schema[name])) for name in _BOUNDS if schema.get(name) is not None}
    return {name: bound for name, bound in given.items() if math.isfinite(bound)}


def _zone(schema: Any) -> str:
    wanted = schema.get("tz_constraint")
    return "" if wanted == "naive" else patterns.ZONE + "?" * (wanted is None)


def _time_bounds(schema: Any) -> Iterator[str]:
    """ISO dates and times sort as text. They are compared to the minute, or with zones to days."""
    for name in _BOUNDS:
        bound, higher = schema.get(name), name[0] == "g"
        if isinstance(bound, datetime.datetime) and bound.tzinfo:
            day = min(max(bound.toordinal() + (-2 if higher else 2), 1), _LAST_DAY)
            text, inclusive = datetime.date.fromordinal(day).isoformat(), True
        elif isinstance(bound, datetime.datetime | datetime.time) and not bound.tzinfo:
            text = bound.isoformat(timespec="minutes")
            inclusive = name != "lt" or bool(bound.second or bound.microsecond)
        elif isinstance(bound, datetime.date):
            text, inclusive = bound.isoformat(), name[1] == "e"
        else:
            continue
        starts = [start for _, start in patterns.first_difference(text, higher=higher)]
        yield patterns.either(*starts, *[text] * inclusive) + ".*"
