"""A JSON Schema that is as tight as a type."""

import datetime
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic import PydanticInvalidForJsonSchema
from pydantic_core import PydanticOmit, SchemaValidator, ValidationError

from workbench.constraints.typed import patterns
from workbench.constraints.typed.adapter import name_of
from workbench.constraints.typed.mended import BOUNDS, MendedSchema, Schema, subschemas
from workbench.errors import ConstraintError

_FLAGS = {re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}
_ANCHORS = {r"\A": "^", r"\z": "$"}
_RUST_ONLY = re.compile(r"\[:\^?[a-z]+:\]|&&|\\x\{|.\(\?[a-zA-Z-]+\)|\(\?[a-z]*[-UR]")
"""A pattern with such a part would be misread, so the type alone checks it."""
_LAST_DAY = datetime.date.max.toordinal()
_FIELDS = ("model-field", "dataclass-field", "typed-dict-field")


class TightSchema(MendedSchema):
    """A schema that allows what the type does, as nearly as masks can, with objects closed."""

    _converts = False
    """Whether a validator has been met that may change a value before its type sees it."""

    def generate_inner(self, schema: Any) -> Schema:
        self._converts |= schema["type"] in ("function-before", "function-wrap")
        try:
            result = super().generate_inner(_with_later_constraints(schema, {}))
        except PydanticOmit:
            if schema["type"] in _FIELDS and self.field_is_required(schema, total=True):
                raise ConstraintError("a required field is hidden by SkipJsonSchema") from None
            raise
        for name, keyword in BOUNDS.items():  # pydantic leaves these so after a validator
            if type(result.get(name)) in (int, float):
                result[keyword] = result.pop(name)
        for name in (*BOUNDS, "multiple_of", "max_digits", "decimal_places"):
            result.pop(name, None)
        if schema["type"] == "uuid":
            result.pop("format", None)  # the pattern says more
        if "items_schema" in schema:
            result.pop("uniqueItems", None)  # a set takes an item twice
        if "set" in schema["type"] and (count := self._count(result.get("items", {}))):
            least, most = result.get("minItems", 0), result.get("maxItems", count)
            result["maxItems"] = max(least, min(count, most))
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
                name = inner.pop("format")
                inner |= self._string(f"of `format: {name}`", {}, patterns.FORMATS[name])
        return result

    def _count(self, schema: Schema) -> int:
        """How many values a schema has, or 0 if it does not list them."""
        schema = self._resolved(schema)
        if "anyOf" in schema:
            counts = list(map(self._count, schema["anyOf"]))
            return sum(counts) * all(counts)
        by_type = {"boolean": 2, "null": 1}.get(str(schema.get("type")), 0)
        return 1 if "const" in schema else len(schema.get("enum", ())) or by_type

    def _restrict_keys(self, mapping: Schema, core: Any) -> None:
        for values in mapping.pop("patternProperties", {}).values():
            mapping["additionalProperties"] = values
        mapping.pop("propertyNames", None)
        keys = self._resolved(self.generate_inner(core))
        names = self._as_key(keys)
        if core["type"] in ("literal", "enum") and not self._converts:
            names = {"enum": _readable_keys(core, names["enum"])}
        if names:
            mapping["propertyNames"] = names
        if count := self._count(names) or self._count(keys):
            mapping["maxProperties"] = min(count, mapping.get("maxProperties", count))

    def field_is_present(self, field: Any) -> bool:
        # pydantic would drop what is written for a dataclass's field with init=False.
        return field.get("init") is not False and super().field_is_present(field)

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
            shape = patterns.HEX_BYTES if encoding == "hex" else patterns.base64("_-")
            return self._string(f"bytes in {encoding}", {}, shape)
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
        return self._string("a UUID", schema, patterns.uuid(schema.get("version")))

    def date_schema(self, schema: Any) -> Schema:
        return self._string("a date", schema, patterns.DATE, *_time_bounds(schema))

    def datetime_schema(self, schema: Any) -> Schema:
        shape = f"{patterns.DATE}T{patterns.TIME}{_zone(schema)}"
        return self._string("a datetime", schema, shape, *_time_bounds(schema))

    def time_schema(self, schema: Any) -> Schema:
        return self._string("a time", schema, patterns.TIME + _zone(schema), *_time_bounds(schema))

    def timedelta_schema(self, schema: Any) -> Schema:
        least = schema.get("ge", schema.get("gt"))
        is_positive = isinstance(least, datetime.timedelta) and least.days >= 0
        return self._string("a timedelta", schema, "-?" * (not is_positive) + patterns.DURATION)

    def complex_schema(self, schema: Any) -> Schema:
        return self._string("a complex number", {}, patterns.COMPLEX)

    def url_schema(self, schema: Any) -> Schema:
        many_hosts = schema["type"] == "multi-host-url"
        shape = patterns.url(schema.get("allowed_schemes"), many_hosts=many_hosts)
        result = self._string("a URL", schema, shape)
        self.update_with_validations(result, schema, self.ValidationsMapping.string)
        return result

    def multi_host_url_schema(self, schema: Any) -> Schema:
        return self.url_schema(schema)

    def literal_schema(self, schema: Any) -> Schema:
        return self._if_readable(super().literal_schema(schema), schema)

    def enum_schema(self, schema: Any) -> Schema:
        return self._if_readable(super().enum_schema(schema), schema)

    def _if_readable(self, result: Schema, schema: Any) -> Schema:
        """The result, if pydantic can read one of its values from JSON.

        It cannot read an Enum's tuple, or a plain Enum's member in a Literal.
        """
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
        owner = getattr(schema["function"]["function"], "__self__", None)
        if any(base.__module__ == "pydantic.v1.main" for base in getattr(owner, "__mro__", ())):
            name = name_of(owner)
            raise ConstraintError(
                f"{name} is a class of pydantic 1; wb.JsonSchema({name}.schema()) gives its JSON"
            )
        return self.generate_inner(schema.get("json_schema_input_schema", {"type": "any"}))

    def is_subclass_schema(self, schema: Any) -> Schema:
        return self.handle_invalid_for_json_schema(schema, f"type[{schema['cls'].__name__}]")


def _with_later_constraints(schema: Any, later: Schema) -> Any:
    """Constraints that come after a validator, which pydantic makes functions, put on the type."""
    if schema["type"] == "chain":
        first, *rest = schema["steps"]
        for inner in (step.get("schema", {}) for step in rest):
            later = later | ({"pattern": inner["pattern"]} if "pattern" in inner else {})
        return schema | {"steps": [_with_later_constraints(first, later), *rest]}
    if schema["type"] in ("function-before", "function-after", "function-wrap"):
        declared = schema.get("metadata", {}).get("pydantic_js_updates", {})
        given = getattr(schema["function"]["function"], "keywords", {})
        own = {name: value for name, value in given.items() if name in declared}
        return schema | {"schema": _with_later_constraints(schema["schema"], own | later)}
    return schema | later if later and "ref" not in schema else schema


def _readable_keys(core: Any, names: list[str]) -> list[str]:
    """The names that pydantic reads as keys: never a Literal's number, or a plain Enum's."""
    validator, readable = SchemaValidator({"type": "dict", "keys_schema": core}), []
    for name in names:
        with suppress(ValidationError):
            validator.validate_json(json.dumps({name: None}))
            readable.append(name)
    if not readable:
        raise PydanticInvalidForJsonSchema(
            f"pydantic reads none of the keys {names!r:.80}; an IntEnum's would do"
        )
    return readable


def _zone(schema: Any) -> str:
    wanted = schema.get("tz_constraint")
    return "" if wanted == "naive" else patterns.ZONE + "?" * (wanted is None)


def _time_bounds(schema: Any) -> Iterator[str]:
    """A regex for each bound, exact to the minute, or with a zone to days. ISO sorts as text."""
    for name in BOUNDS:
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
