"""Taking out of a schema what llguidance would refuse or misread.

The masks may allow more than the schema does, since the judge has the last word. They should not
allow less.
"""

import json
import math
import operator
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

from workbench.constraints.binding import byte_vocabulary
from workbench.constraints.regex.reader import PatternReader
from workbench.constraints.regex.syntax import Concat, Repeat
from workbench.constraints.schema.cursors import start_matcher
from workbench.constraints.schema.judge import Judge
from workbench.constraints.schema.patterns import for_llguidance
from workbench.constraints.schema.references import References
from workbench.constraints.schema.spelling import ASSERTIONS, IDENTIFIERS
from workbench.errors import ConstraintError

_EXACT_BELOW = 2**53
"""llguidance reads every number as a double."""
_MAX_ROUNDS = 200
_BOUNDS = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}
_COUNTS = {end + what for end in ("min", "max") for what in ("Length", "Items", "Properties")}
_SCALAR_TYPES = {
    "minLength": "string",
    "maxLength": "string",
    "pattern": "string",
    "multipleOf": "number",
}


class Loosening:
    """Rewrites the subschemas of `references` for llguidance, in place."""

    def __init__(self, references: References, judge: Judge) -> None:
        self._references, self._judge = references, judge
        self.dropped = False
        """Whether something was left to the judge."""

    def _drop(self, schema: dict[str, Any], *keywords: str) -> None:
        for keyword in schema.keys() & keywords:
            if not self._references.holds_target(schema[keyword]):
                del schema[keyword]
                self.dropped |= keyword in self._judge.keywords

    def drop_ignored(self, schema: dict[str, Any]) -> None:
        """Drop what constrains nothing: it keeps llguidance from following a recursive `$ref`."""
        self._drop(schema, *schema.keys() - ASSERTIONS - IDENTIFIERS)
        if "$ref" in schema and self._judge.ref_hides_siblings:
            self._drop(schema, *self._judge.keywords - {"$ref"})

    def loosen(self, schema: dict[str, Any]) -> None:
        for keyword in schema.keys() & _COUNTS:
            schema[keyword] = int(schema[keyword])
        for keyword in schema.keys() & {*_COUNTS, "multipleOf"}:
            if not _compiles(_alone(keyword, schema[keyword])):
                self._drop(schema, keyword)
        if "multipleOf" in schema and schema.get("minimum", -1) < 0 and not _has_signed_multiples():
            self._drop(schema, "multipleOf")
        self._translate_patterns(schema)
        if schema.get("properties", {}).keys() - set(schema.get("required", ())):
            self._drop(schema, "minProperties", "maxProperties")  # it does not count optional ones
        for keyword in schema.keys() & {*_BOUNDS, "const", "enum"}:
            if _is_inexact(schema[keyword]):
                self._drop(schema, keyword)
        self.dropped |= _lets_bound_through(schema)
        _admit_truncated_bounds(schema)
        _admit_short_multiples(schema)

    def _translate_patterns(self, schema: dict[str, Any]) -> None:
        if "pattern" in schema:
            if masks_pattern(schema["pattern"]):
                schema["pattern"] = for_llguidance(schema["pattern"])
            else:
                self._drop(schema, "pattern")
        named = schema.get("patternProperties")
        if named and not masks_keys(tuple(named)):
            self._drop(schema, "patternProperties", "additionalProperties")
        elif named and not self._references.holds_target(named):
            schema["patternProperties"] = {for_llguidance(k): v for k, v in named.items()}

    def unmerge(self, schema: dict[str, Any]) -> None:
        """Drop a reference's siblings, which llguidance cannot intersect with a recursive one."""
        for keyword in ("$ref", "allOf", "anyOf", "oneOf"):
            if keyword in schema and '"$ref"' in json.dumps({keyword: schema[keyword]}):
                if keyword == "allOf":
                    del schema[keyword][1:]
                self._drop(schema, *self._judge.keywords - {keyword})
                self.dropped = True
                return


def masks_pattern(source: str) -> bool:
    """Whether llguidance can enforce a `pattern`."""
    pattern = for_llguidance(source)
    return _compiles(_alone("pattern", pattern)) and not _has_many_long_rounds(pattern)


@lru_cache(maxsize=1024)
def _has_many_long_rounds(pattern: str) -> bool:
    r"""Whether it is like `(\w+ ?){1,2000}`, where llguidance runs out of room for the counts."""
    try:
        todo = [(PatternReader(pattern, whole=False).node, False)]
    except ConstraintError:
        return False
    for node, is_counted in todo:
        if isinstance(node, Repeat):
            if is_counted and node.most is None:
                return True
            is_counted |= (node.most or 0) > _MAX_ROUNDS
        for child in node.children:  # a required separator says where each round ends
            is_alone = not isinstance(node, Concat) or child.shortest == node.shortest
            todo.append((child, is_counted and is_alone))
    return False


def masks_keys(sources: tuple[str, ...]) -> bool:
    """Whether llguidance can enforce a `patternProperties` with these patterns."""
    patterns = dict.fromkeys(map(for_llguidance, sources), True)
    return _compiles(json.dumps({"patternProperties": patterns}))


def _alone(keyword: str, value: Any) -> str:
    """A schema of one keyword, and of no more types than it needs: each takes time to compile.

    With null among them, some value always satisfies it.
    """
    types = {"type": [_SCALAR_TYPES[keyword], "null"]} if keyword in _SCALAR_TYPES else {}
    return json.dumps({keyword: value, **types})


@lru_cache(maxsize=1024)
def _compiles(schema: str) -> bool:
    return not start_matcher(byte_vocabulary(), json.loads(schema))[1].is_error()


@cache
def _has_signed_multiples() -> bool:
    """Whether llguidance allows a negative number under `multipleOf`. Version 1.7 does not."""
    tokens, matcher = start_matcher(byte_vocabulary(), {"multipleOf": 2})
    return bool(matcher.consume_tokens(tokens(b"-2")))


def _is_inexact(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_is_inexact, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int | float) and not abs(value) < _EXACT_BELOW


def _lets_bound_through(schema: dict[str, Any]) -> bool:
    """Whether llguidance allows an excluded bound, as it does 0 between an exclusive 0 and 0.5."""
    bounds = {keyword: schema[keyword] for keyword in _BOUNDS if keyword in schema}
    if len(bounds) < 2 or not bounds.keys() - {"minimum", "maximum"}:
        return False
    tokens, matcher = start_matcher(byte_vocabulary(), {"type": "number", **bounds})
    for strict, plain in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        bound = bounds.get(plain) if bounds.get(strict) is True else bounds.get(strict, False)
        if bound is not None and bound is not False and bound == int(bound):
            text = [*tokens(b"%d" % bound), tokens.eos_token_id]
            if not matcher.is_error() and matcher.validate_tokens(text) == len(text):
                return True
    return False


def _admit_truncated_bounds(schema: dict[str, Any]) -> None:
    """List the valid prefixes of a bound: under a maximum of 9.99, llguidance refuses 9.9."""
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


def _admit_short_multiples(schema: dict[str, Any]) -> None:
    """Add coarser steps: under a `multipleOf` of 0.25, llguidance wants 0.50 and refuses 0.5."""
    if not isinstance(schema.get("multipleOf"), float) or not math.isfinite(schema["multipleOf"]):
        return
    step, steps, scale = Fraction(repr(schema["multipleOf"])), [schema["multipleOf"]], 10
    while step.numerator * scale % step.denominator:
        # The least multiple of the step that needs no more decimals than the scale has.
        coarser = Fraction(step.numerator, math.gcd(step.denominator, scale))
        steps.append(float(coarser))
        scale *= 10
    options = [{"multipleOf": own} for own in dict.fromkeys(steps)]
    is_power_of_ten = step == Fraction(1, scale)  # which llguidance gets right
    if len(options) > 1 and not is_power_of_ten:
        del schema["multipleOf"]
        schema.setdefault("allOf", []).append({"anyOf": options})
