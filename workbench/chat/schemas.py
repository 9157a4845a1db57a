"""A tool's JSON Schema, taken apart for the formats that do not write their arguments as JSON."""

import json
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from workbench.constraints.schema.schema import JsonSchema
from workbench.errors import ConstraintError
from workbench.interrupts import guarded

if TYPE_CHECKING:
    from workbench.constraints.schema.judge import Judge

Schema = dict[str, Any]

TYPES = ("string", "number", "boolean", "null", "array", "object")
_UNSUPPORTED = frozenset(
    "not if dependencies dependentRequired dependentSchemas $dynamicRef".split()  # noqa: SIM905
)
_DEFINITIONS = ("$schema", "$defs", "definitions")
_JOINING = ("$ref", "allOf", "anyOf", "oneOf")
_ANNOTATIONS = ("title", "description", "default", "examples", "deprecated", "discriminator")
_MAX_JOINS = 30


class Schemas:
    """The subschemas of one tool's parameters."""

    def __init__(self, root: Schema) -> None:
        self.root = root

    def _alone(self, schema: Any) -> Any:
        """A subschema with the definitions that it may refer to."""
        if isinstance(schema, dict) and '"$ref"' in json.dumps(schema):
            return {key: self.root[key] for key in _DEFINITIONS if key in self.root} | schema
        return schema

    def as_json(self, schema: Any) -> JsonSchema:
        return JsonSchema(self._alone(schema), extra_keys=False)

    def allows(self, key: str, value: Any) -> bool:
        """Whether an argument may have this value. One that cannot be judged may."""
        try:
            schemas = [way.get("properties", {}).get(key, True) for way in self.ways(self.root)]
            judges = [_judge(json.dumps(self._alone(schema))) for schema in schemas]
        except ConstraintError:
            return True
        return any(judge.fault(json.dumps(value).encode()) is None for judge in judges)

    def ways(self, schema: Any, joins: int = 0) -> list[Schema]:
        """Schemas of one type each, with no `$ref`, `allOf` or `anyOf`, whose union this one is."""
        if not isinstance(schema, dict):
            return self.ways({}) if schema else []
        if joins > _MAX_JOINS:
            raise ConstraintError("a $ref leads back to itself")
        refuse(schema, _UNSUPPORTED)
        keyword = next((one for one in _JOINING if one in schema), None)
        if keyword is None:
            return _by_type(schema)
        inner, rest = schema[keyword], {k: v for k, v in schema.items() if k != keyword}
        if keyword in ("$ref", "allOf"):
            for part in [self._target(inner)] if keyword == "$ref" else inner:
                rest = _merged(rest, part)
            return self.ways(rest, joins + 1)
        options = [self.ways(_merged(rest, part), joins + 1) for part in inner]
        types = [kind for own in options for kind in {_wider(way["type"]) for way in own}]
        if keyword == "oneOf" and "discriminator" not in schema and len(set(types)) < len(types):
            raise ConstraintError("the alternatives of a oneOf may overlap; write anyOf")
        return [way for own in options for way in own]

    def _target(self, reference: str) -> Any:
        target: Any = self.root
        try:
            for step in reference.removeprefix("#").split("/")[1:]:
                target = target[step.replace("~1", "/").replace("~0", "~")]
        except (KeyError, TypeError):
            target = None
        if target is None or not f"{reference}/".startswith("#/"):
            raise ConstraintError(f"the $ref {reference!r} is no path in the schema")
        return target


@lru_cache(maxsize=64)
@guarded
def _judge(source: str) -> "Judge":
    from workbench.constraints.schema.judge import Judge  # which brings jsonschema

    return Judge(source)


def refuse(schema: Schema, keywords: frozenset[str]) -> None:
    for keyword in sorted(keywords & schema.keys()):
        if schema[keyword] is not False or keyword in _UNSUPPORTED:
            raise ConstraintError(f"its {keyword} cannot be enforced")


def _is_of_type(value: Any, kind: str) -> bool:
    own = {str: "string", bool: "boolean", list: "array", dict: "object", type(None): "null"}
    if type(value) in own:
        return own[type(value)] == kind
    return kind == "number" or (kind == "integer" and value % 1 == 0)


def _wider(kind: str) -> str:
    return "number" if kind == "integer" else kind


def _by_type(schema: Schema) -> list[Schema]:
    given = schema.get("type", TYPES)
    kinds = [given] if isinstance(given, str) else given
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    if values is None:
        return [schema | {"type": kind} for kind in kinds]
    listed = {kind: [value for value in values if _is_of_type(value, kind)] for kind in kinds}
    return [schema | {"type": kind, "enum": own} for kind, own in listed.items() if own]


def _merged(one: Schema, given: Any) -> Schema:
    other: Schema = given if isinstance(given, dict) else {} if given else {"type": []}
    for keyword in one.keys() & other.keys() - {*_ANNOTATIONS, *_DEFINITIONS, "required"}:
        if one[keyword] != other[keyword]:
            raise ConstraintError(f"two parts that apply together both have {keyword}")
    required = [*one.get("required", ()), *other.get("required", ())]
    return other | one | ({"required": list(dict.fromkeys(required))} if required else {})
