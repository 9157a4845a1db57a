"""From the user's schema to its judge, and to the schema that llguidance makes masks from."""

import json
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from workbench.constraints.binding import byte_vocabulary, matcher_for
from workbench.constraints.combined import BothMatcher
from workbench.constraints.matcher import Fault, Matcher
from workbench.constraints.regex.regex import Regex
from workbench.constraints.schema.causes import Causes
from workbench.constraints.schema.closing import close_objects
from workbench.constraints.schema.cursors import reason, start_matcher
from workbench.constraints.schema.judge import Judge
from workbench.constraints.schema.loosening import Loosening
from workbench.constraints.schema.masks import SchemaMatcher
from workbench.constraints.schema.references import References
from workbench.constraints.schema.scanner import Scanner
from workbench.constraints.schema.shapes import Shapes
from workbench.constraints.schema.spelling import near_misses
from workbench.errors import ConstraintError
from workbench.text.vocabulary import Vocabulary

MAX_DEPTH = 100
MAX_WHITESPACE = 20
SHORT_WHITESPACE = rf'(?a)("(\\.|[^"\\])*"|[^"\s]|\s{{1,{MAX_WHITESPACE}}}(?!\s))*'

_SPACINGS: dict[str, dict[str, Any]] = {
    "default": {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False},
    "compact": {"item_separator": ",", "key_separator": ":", "whitespace_flexible": False},
    "flexible": {"whitespace_pattern": rf"[ \t\n\r]{{1,{MAX_WHITESPACE}}}"},
}
_ENFORCED = {
    *("type", "const", "enum", "$ref", "allOf", "anyOf", "minLength", "maxLength"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    *("properties", "required", "additionalProperties"),
    *("items", "prefixItems", "additionalItems", "minItems", "maxItems"),
}
"""With any other keyword, the masks may let through a value that the judge refuses."""


class Prepared(NamedTuple):
    for_masks: dict[str, Any]
    judge: Judge
    judged: bool
    spacing: str
    extra_keys: bool
    warnings: tuple[str, ...]
    """One for each keyword that looks misspelt."""


def prepare(source: str, spacing: str, extra_keys: bool) -> Prepared:
    schema = json.loads(source)
    if _depth(schema) > MAX_DEPTH:
        raise ConstraintError(f"the schema's JSON is nested more than {MAX_DEPTH} levels deep")
    if schema is False:
        raise ConstraintError("the schema is false, so no value satisfies it")
    judge = Judge(source)
    schema = {} if schema is True else schema
    references = References(schema, judge.dialect)
    warnings = near_misses(references)
    _refuse_contradictions(schema, references)

    unenforced, loosening = judge.keywords - _ENFORCED, Loosening(references, judge)
    judged = any(unenforced & inner.keys() for inner in references.subschemas)
    for inner in references.subschemas:
        loosening.drop_ignored(inner)
    if not extra_keys:
        close_objects(Shapes(references, ref_hides_siblings=False))
    for inner in references.subschemas:
        loosening.loosen(inner)
    schema["$schema"] = judge.dialect_id
    schema["x-guidance"] = {"lenient": True, "coerce_one_of": True, **_SPACINGS[spacing]}
    _, matcher = start_matcher(byte_vocabulary(), schema)
    if "circular references with sibling keys" in matcher.get_error():
        for inner in references.subschemas:
            loosening.unmerge(inner)
        _, matcher = start_matcher(byte_vocabulary(), schema)
    if matcher.is_error():
        raise ConstraintError(f"bad JSON Schema: {reason(matcher)}")
    return Prepared(schema, judge, judged or loosening.dropped, spacing, extra_keys, warnings)


def bind(
    prepared: Prepared,
    vocab: Vocabulary,
    second_judge: Callable[[bytes], Fault | None] | None = None,
) -> Matcher[Any]:
    """The matcher of a prepared schema. `second_judge` sees each whole text that it accepts."""
    causes = Causes(Scanner(prepared.judge), prepared.spacing, prepared.extra_keys)
    matcher = SchemaMatcher(vocab, prepared.for_masks, prepared.judge, causes, second_judge)
    if prepared.spacing == "flexible" and not bounds_whitespace():
        return BothMatcher(matcher, matcher_for(Regex(SHORT_WHITESPACE), vocab))
    return matcher


@cache
def bounds_whitespace() -> bool:
    """Whether llguidance bounds white space. Version 1.7 lets one run follow another."""
    tokens, matcher = start_matcher(byte_vocabulary(), {"x-guidance": _SPACINGS["flexible"]})
    return not matcher.consume_tokens(tokens(b"[" + b" " * (MAX_WHITESPACE + 1)))


def _refuse_contradictions(schema: dict[str, Any], references: References) -> None:
    """Raise for the plain contradictions that llguidance does not see."""
    if not references.has_finite_value():
        raise ConstraintError(
            "bad JSON Schema: a required $ref leads back to itself, so no finite value satisfies it"
        )
    excluded = {} if schema.get("not") is True else schema.get("not")
    if isinstance(excluded, dict) and excluded.keys() <= {"type", "const", "enum", "required"}:
        own = {keyword: schema.get(keyword, ["absent"]) for keyword in excluded}
        if json.dumps(own) == json.dumps(excluded):
            raise ConstraintError("bad JSON Schema at $.not: it excludes all that the rest allows")


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while containers := [item for item in level if isinstance(item, dict | list)]:
        level = [x for c in containers for x in (c.values() if isinstance(c, dict) else c)]
        depth += 1
    return depth
