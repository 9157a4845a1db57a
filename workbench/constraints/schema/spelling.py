"""The keywords of JSON Schema, and warnings for words that look like misspelt ones."""

import difflib
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from workbench.constraints.schema.locate import Path, write_path
from workbench.constraints.schema.references import References

ASSERTIONS = frozenset(
    """$ref $dynamicRef $recursiveRef allOf anyOf oneOf not if then else type const enum format
    minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength pattern
    items prefixItems additionalItems unevaluatedItems minItems maxItems uniqueItems contains
    minContains maxContains properties patternProperties additionalProperties propertyNames
    unevaluatedProperties required minProperties maxProperties dependencies dependentRequired
    dependentSchemas""".split()  # noqa: SIM905
)
"""The keywords that constrain a value in some draft."""
IDENTIFIERS = frozenset({"$id", "id", "$anchor", "$dynamicAnchor", "$defs", "definitions"})
"""The keywords that references may depend on."""
MEANING = "x-pattern-means"
"""What a `pattern` that was written for a type stands for, as in "a date"."""

_ANNOTATIONS = frozenset(
    """$schema $comment $vocabulary $recursiveAnchor title description default examples example
    deprecated readOnly writeOnly contentEncoding contentMediaType contentSchema discriminator
    nullable""".split()  # noqa: SIM905
)
_OTHER_WORDS = frozenset({"multiple", "when", "cost", "num", "container"})
_SHORTHANDS = {"regex": "pattern", "minlen": "minLength", "maxlen": "maxLength"}
_BY_LETTERS = {keyword.lower().lstrip("$"): keyword for keyword in sorted(ASSERTIONS)}
_FORMATS = {
    name.replace("-", ""): name
    for name in """date-time date time duration email idn-email hostname idn-hostname ipv4 ipv6
    uri uri-reference iri iri-reference uuid uri-template json-pointer regex""".split()  # noqa: SIM905
}


def near_misses(references: References) -> tuple[str, ...]:
    """A warning for each unknown keyword or format that is close to one that constrains."""
    likely = {
        (id(schema), word): (f"keyword {word!r}", keyword)
        for schema in references.subschemas
        for word, value in schema.items()
        if (keyword := _likely_keyword(word))
        and keyword not in schema
        and not references.holds_target(value)
    }
    for schema in references.subschemas:
        name = schema.get("format", "")
        if (known := _FORMATS.get(_letters(name), name)) != name:
            likely[id(schema), "format"] = f"format {name!r}", known
    return tuple(
        f"the schema has the unknown {found[0]} at {write_path(path)}, and ignores it. "
        f"Did you mean {found[1]!r}?"
        for path, schema in (_objects(references.root, ()) if likely else ())
        for word in schema
        if (found := likely.get((id(schema), word)))
    )


def _letters(word: str) -> str:
    return "".join(filter(str.isalnum, word.lower()))


@lru_cache(maxsize=1024)
def _likely_keyword(word: str) -> str | None:
    if word in ASSERTIONS or word in IDENTIFIERS or word in _ANNOTATIONS or word in _OTHER_WORDS:
        return None
    if word.lower().startswith(("x-", "_", "@")):  # marked as the author's own
        return None
    letters = _letters(word)
    if found := _BY_LETTERS.get(letters) or _SHORTHANDS.get(letters):
        return found
    for close in difflib.get_close_matches(letters, _BY_LETTERS, cutoff=0.7):
        if len(close) > 3 and _edits(letters, close) <= 1 + (len(close) > 8):
            return _BY_LETTERS[close]
    return _BY_LETTERS.get(letters.replace("property", "properties"))


def _edits(word: str, keyword: str) -> int:
    """How many letters are wrong, extra or missing. Two that changed places count as one."""
    steps = difflib.SequenceMatcher(None, word, keyword).get_opcodes()
    count = sum(max(b - a, d - c) for kind, a, b, c, d in steps if kind != "equal")
    return count - (sorted(word) == sorted(keyword))


def _objects(value: Any, path: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    if isinstance(value, dict):
        yield path, value
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _objects(inner, (*path, key))
