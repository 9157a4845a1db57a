"""The keyword of one subschema that rules out a string or a number, from how it begins."""

import json
import math
import re
from decimal import Decimal
from fractions import Fraction
from typing import Any

from workbench.constraints.binding import byte_vocabulary
from workbench.constraints.regex.syntax import Node
from workbench.constraints.schema.cursors import start_matcher
from workbench.constraints.schema.expected import literal
from workbench.constraints.schema.guards import condition, guard_for
from workbench.constraints.schema.shapes import listed, type_of
from workbench.constraints.schema.spelling import MEANING

_SHOWN = 60
_WITHOUT_EXPONENT = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_PLAIN_NUMBER = re.compile(rb"-?((0|[1-9][0-9]*)(\.[0-9]*)?)?")
_CHARACTER_START = re.compile(rb"\\u.{0,4}|\\.?|[^\x80-\xbf]", re.DOTALL)


def quote(schema: dict[str, Any], keyword: str) -> str:
    """A keyword and its value, as in `maximum: 120`."""
    value = _as_written(schema[keyword])
    if keyword in ("pattern", "format", "type") and isinstance(value, str):
        return f"`{keyword}: {shorten(value)}`"
    return f"`{keyword}: {shorten(json.dumps(value, ensure_ascii=False, default=float))}`"


def _as_written(value: Any) -> Any:
    """A part of the schema with the user's own patterns in it."""
    if isinstance(value, dict):
        return {_as_written(key): _as_written(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_as_written, value))
    return getattr(value, "source", value)


def shorten(text: str | bytes) -> str:
    text = text if isinstance(text, str) else text.decode(errors="ignore")
    return text if len(text) <= _SHOWN else f"{text[: _SHOWN - 1]}…"


def not_listed(schema: dict[str, Any], what: str) -> str:
    return f"{what} is not allowed by {quote(schema, 'const' if 'const' in schema else 'enum')}"


def string_cause(schema: dict[str, Any], written: bytes, closed: bool) -> str | None:
    """`written` has the opening quote, and if `closed` the other one."""
    what = shorten(written) if closed else f"a string that begins `{shorten(written)}`"
    length = len(_CHARACTER_START.findall(written)) - 1 - closed
    if listed(schema) is not None and not fits({"enum": listed(schema)}, written):
        return not_listed(schema, what)
    if length > schema.get("maxLength", length):
        return f"{length} characters would be over {quote(schema, 'maxLength')}"
    if closed and length < schema.get("minLength", 0):
        return f"{shorten(written)} would be under {quote(schema, 'minLength')}"
    if "pattern" in schema:
        wanted = (
            f"be {schema[MEANING]}" if MEANING in schema else f"match {quote(schema, 'pattern')}"
        )
        if not fits({"pattern": schema["pattern"]}, written):
            return f"{what} cannot {wanted}"
        for keyword in sorted(schema.keys() & {"minLength", "maxLength"}):
            if not fits({"pattern": schema["pattern"], keyword: schema[keyword]}, written):
                return f"{what} cannot {wanted} with {quote(schema, keyword)}"
    if "format" in schema and not _fits_format(schema["format"], written):
        return f"{what} does not fit {quote(schema, 'format')}"
    return None


def fits(schema: dict[str, Any], written: bytes) -> bool:
    return meets(condition(schema), written)


def meets(conditions: Node, written: bytes) -> bool:
    return guard_for(conditions, is_key=False).feed(written[1:]) is not None


def _fits_format(name: str, written: bytes) -> bool:
    schema = {"type": "string", "format": name, "x-guidance": {"lenient": True}}
    tokens, matcher = start_matcher(byte_vocabulary(), schema)
    return bool(matcher.is_error() or matcher.validate_tokens(tokens(written)) == len(written))


def number_cause(schema: dict[str, Any], written: bytes, ended: bool) -> str | None:
    if written[-1:] in b"eE" and (plain := sorted(schema.keys() & _WITHOUT_EXPONENT)):
        return f"a number with {quote(schema, plain[0])} is written with no exponent"
    if not _PLAIN_NUMBER.fullmatch(written) or (ended and not written[-1:].isdigit()):
        return None
    text, negative = written.decode(), written.startswith(b"-")
    if (values := listed(schema)) is not None:
        numbers = [literal(value) for value in values if type_of(value) == "number"]
        padded = [own + b"." * (b"." not in own) + b"0" * len(written) for own in numbers]
        if ended and Decimal(text) not in values:
            return not_listed(schema, text)
        if not any(own.startswith(written) for own in padded) and text.strip("-0."):
            return not_listed(schema, f"a number that begins {text}")
    # With the sign taken out, more digits only make a number larger.
    size = Fraction(text.strip("-.") or 0)
    far, near = _bound(schema, upper=not negative), _bound(schema, upper=negative)
    far_word, near_word = ("under", "over") if negative else ("over", "under")
    sign, digits = -1 if negative else 1, text.partition(".")[2]
    if far and (size > sign * far[0] or (size == sign * far[0] and (far[1] or text == "-"))):
        return f"{'a negative number' if text == '-' else text} would be {far_word}{far[2]}"
    if text == "-":
        return None
    reach = size if ended else size + Fraction(1, 10 ** len(digits))  # of more decimals
    can_grow = not (ended or "." in text or size == 0)
    if near and (reach < sign * near[0] or (reach == sign * near[0] and (near[1] or not ended))):
        if not can_grow:
            return f"{text} would be {near_word}{near[2]}"
        while 10 * reach <= sign * near[0]:
            text, size, reach = f"{text}0", 10 * size, 10 * reach
        if far and (10 * size > sign * far[0] or (10 * size == sign * far[0] and far[1])):
            return f"{text} would be {near_word}{near[2]}, and {text}0 {far_word}{far[2]}"
        return None
    can_grow &= not far or 10 * size <= sign * far[0]
    if "multipleOf" in schema and not can_grow and math.isfinite(schema["multipleOf"]):
        step = Fraction(schema["multipleOf"])
        if size % step and math.ceil(size / step) * step >= reach:
            return f"{text} would break {quote(schema, 'multipleOf')}"
    return None


def _bound(schema: dict[str, Any], *, upper: bool) -> tuple[Fraction, bool, str] | None:
    """The tightest bound on one side, whether it is exclusive, and the words that name it."""
    plain, strict = ("maximum", "exclusiveMaximum") if upper else ("minimum", "exclusiveMinimum")
    bounds = []
    for keyword in schema.keys() & {plain, strict}:
        if not isinstance(schema[keyword], bool) and math.isfinite(Decimal(schema[keyword])):
            exclusive = keyword == strict or schema.get(strict) is True  # as draft 4 writes it
            words = f"{' or at' * exclusive} {quote(schema, keyword)}"
            bounds.append((Fraction(schema[keyword]), exclusive, words))
    return min(bounds, key=lambda own: (own[0] if upper else -own[0], not own[1]), default=None)
