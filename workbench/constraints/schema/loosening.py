"""Taking out of a schema what llguidance would refuse or misread.

The masks may allow more than the schema does, since the judge has the last word. They should not
allow less.
"""

import json
import operator
from functools import lru_cache
from typing import Any

from workbench.constraints.constraint import byte_vocabulary
from workbench.constraints.schema.judge import Judge
from workbench.constraints.schema.masks import start_matcher
from workbench.constraints.schema.references import References

_EXACT_BELOW = 2**53
"""llguidance reads every number as a double."""
_BOUNDS = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}
_MAY_NOT_COMPILE = {"pattern", "multipleOf", "minLength", "maxLength", "minItems", "maxItems"}


class Loosening:
    """Changes the schemas of `references` in place."""

    def __init__(self, references: References, judge: Judge) -> None:
        self._references, self._judge = references, judge
        self.dropped = False
        """Whether something was left to the judge."""

    def _drop(self, schema: dict[str, Any], *keywords: str) -> None:
        for keyword in schema.keys() & keywords:
            if not self._references.holds_target(schema[keyword]):
                del schema[keyword]
                self.dropped |= keyword in self._judge.keywords

    def loosen(self, schema: dict[str, Any]) -> None:
        self._drop(schema, "$schema", "default", "examples")
        if "$ref" in schema and self._judge.ref_hides_siblings:
            self._drop(schema, *self._judge.keywords - {"$ref"})
        for keyword in schema.keys() & _MAY_NOT_COMPILE:
            if not _compiles(json.dumps({keyword: schema[keyword]})):
                self._drop(schema, keyword)
        patterns = dict.fromkeys(schema.get("patternProperties", ()), True)
        if patterns and not _compiles(json.dumps({"patternProperties": patterns})):
            self._drop(schema, "patternProperties", "additionalProperties")
        if schema.get("properties", {}).keys() - set(schema.get("required", ())):
            self._drop(schema, "minProperties", "maxProperties")  # it does not count optional ones
        for keyword in schema.keys() & {*_BOUNDS, "const", "enum"}:
            if _is_inexact(schema[keyword]):
                self._drop(schema, keyword)
        _admit_truncated_bounds(schema)

    def unmerge(self, schema: dict[str, Any]) -> None:
        """llguidance cannot intersect a recursive reference with anything: let it stand alone."""
        for keyword in ("$ref", "allOf", "anyOf", "oneOf"):
            if keyword in schema and '"$ref"' in json.dumps({keyword: schema[keyword]}):
                if keyword == "allOf":
                    del schema[keyword][1:]
                self._drop(schema, *self._judge.keywords - {keyword})
                self.dropped = True
                return


@lru_cache(maxsize=1024)
def _compiles(schema: str) -> bool:
    return not start_matcher(byte_vocabulary(), json.loads(schema))[1].is_error()


def _is_inexact(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_is_inexact, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int | float) and not abs(value) < _EXACT_BELOW


def _admit_truncated_bounds(schema: dict[str, Any]) -> None:
    """Under a maximum of 9.99, llguidance refuses 9.9. So such numbers are listed beside it."""
    bounds = {keyword: schema[keyword] for keyword in _BOUNDS if keyword in schema}
    written = [text for text in map(repr, bounds.values()) if "." in text and "e" not in text]
    shorter = {
        float(text[:end]) for text in written for end in range(text.index(".") + 2, len(text))
    }
    limits = [(_BOUNDS[k], bound) for k, bound in bounds.items() if not isinstance(bound, bool)]
    valid = sorted(x for x in shorter if all(within(x, bound) for within, bound in limits))
    if valid:
        for keyword in bounds:
            del schema[keyword]
        points = [{"minimum": number, "maximum": number} for number in valid]
        schema.setdefault("allOf", []).append({"anyOf": [bounds, *points]})
