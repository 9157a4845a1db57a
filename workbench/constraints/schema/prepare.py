"""From the user's schema to the one that llguidance makes masks from.

The masks may allow more than the schema does, since the judge has the last word. They should not
allow less.
"""

import json
from typing import Any, NamedTuple

from workbench.constraints.constraint import byte_vocabulary
from workbench.constraints.schema.judge import Judge
from workbench.constraints.schema.masks import reason, start_matcher
from workbench.errors import ConstraintError

MOST_DEPTH = 100
MOST_WHITESPACE = 20

_SPACINGS: dict[str, dict[str, Any]] = {
    "default": {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False},
    "compact": {"item_separator": ",", "key_separator": ":", "whitespace_flexible": False},
    "flexible": {"whitespace_pattern": rf"[ \t\n\r]{{1,{MOST_WHITESPACE}}}"},
}
_KEPT_BESIDE_REF = {"$ref", "$schema", "definitions", "$defs"}


# Where one of these is used, the masks may let through a value that the judge refuses.
_JUDGED = {
    *("not", "if", "oneOf", "uniqueItems", "contains", "format", "pattern", "multipleOf"),
    *("dependencies", "dependentRequired", "dependentSchemas", "propertyNames", "$dynamicRef"),
    *("minProperties", "maxProperties", "unevaluatedItems", "unevaluatedProperties"),
}


class Prepared(NamedTuple):
    for_masks: dict[str, Any]
    judge: Judge
    judged: bool


def prepare(source: str, spacing: str) -> Prepared:
    schema = json.loads(source)
    if _depth(schema) > MOST_DEPTH:
        raise ConstraintError(f"the schema is nested more than {MOST_DEPTH} levels deep")
    if schema is False:
        raise ConstraintError("the schema is false, so no value satisfies it")
    judge = Judge(json.loads(source))
    schema = {} if schema is True else schema
    judged = any(_JUDGED & inner.keys() for inner in judge.subschemas(schema))
    for inner in judge.subschemas(schema):
        _loosen(inner, judge)
    schema["x-guidance"] = {"lenient": True, "coerce_one_of": True, **_SPACINGS[spacing]}
    _, matcher = start_matcher(byte_vocabulary(), schema)
    if "circular references with sibling keys" in matcher.get_error():
        for inner in judge.subschemas(schema):
            _unmerge(inner)
        judged, (_, matcher) = True, start_matcher(byte_vocabulary(), schema)
    if matcher.is_error():
        raise ConstraintError(f"bad JSON Schema: {reason(matcher)}")
    return Prepared(schema, judge, judged)


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [
        item
        for v in level
        if isinstance(v, dict | list)
        for item in (v.values() if isinstance(v, dict) else v)
    ]:
        depth += 1
    return depth


def _loosen(schema: dict[str, Any], judge: Judge) -> None:
    """Take out of one subschema what llguidance would misread, or could not compile."""
    if "$ref" in schema and judge.ref_hides_siblings:
        for keyword in schema.keys() - _KEPT_BESIDE_REF:
            del schema[keyword]
    if "pattern" in schema and not _compiles(schema["pattern"]):
        del schema["pattern"]


def _unmerge(schema: dict[str, Any]) -> None:
    """llguidance cannot intersect a recursive reference with anything, so let it stand alone."""
    for keyword in ("$ref", "allOf", "anyOf", "oneOf"):
        if '"$ref"' in json.dumps({keyword: schema[keyword]} if keyword in schema else None):
            if keyword == "allOf":
                del schema[keyword][1:]
            for other in schema.keys() - _KEPT_BESIDE_REF - {keyword, "x-guidance"}:
                del schema[other]
            return


def _compiles(pattern: str) -> bool:
    """llguidance lacks look-around and backreferences."""
    return not start_matcher(byte_vocabulary(), {"pattern": pattern})[1].is_error()
