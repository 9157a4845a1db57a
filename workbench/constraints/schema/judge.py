"""jsonschema's verdict on a schema, and on a finished value."""

import json
import math
import re
from decimal import Decimal
from fractions import Fraction
from typing import Any

import jsonschema
import referencing
import referencing.jsonschema
from referencing.exceptions import Unresolvable

from workbench.constraints.matcher import Fault
from workbench.constraints.schema.locate import JsonSpans, write_path
from workbench.constraints.schema.patterns import Pattern
from workbench.constraints.schema.references import References
from workbench.errors import ConstraintError

_DRAFTS: dict[str, Any] = {
    "draft-04": jsonschema.Draft4Validator,
    "draft-06": jsonschema.Draft6Validator,
    "draft-07": jsonschema.Draft7Validator,
    "2019-09": jsonschema.Draft201909Validator,
    "2020-12": jsonschema.Draft202012Validator,
}

_FORMATS = jsonschema.FormatChecker(())
_FORMATS.checkers.update(jsonschema.Draft202012Validator.FORMAT_CHECKER.checkers)
_FORMATS.checks("regex", raises=re.error)(
    lambda value: not isinstance(value, str) or Pattern(value) is not None
)


class Number(Decimal):
    """A JSON number that is not an integer. Its remainder, which `multipleOf` tests, is exact."""

    def __mod__(self, divisor: Any) -> Any:
        return _remainder(self, divisor)

    def __rmod__(self, dividend: Any) -> Any:
        return _remainder(dividend, self)

    def __repr__(self) -> str:
        return str(self).lower()


def _remainder(dividend: Any, divisor: Any) -> Any:
    # As a fraction, 1e-999999999 would take hours to write out.
    if Decimal(dividend).copy_abs() < divisor:
        return dividend
    return Fraction(dividend) % Fraction(divisor)


def read_number(literal: str) -> int | Number:
    """A JSON number's exact value. One with no fraction, such as `2.0`, is an int."""
    if not math.isfinite(float(literal)):
        raise ValueError(f"{literal:.40} is too large for a float")
    number = Number(re.sub(r"([eE][+-]?)0*[1-9][0-9]{17,}", r"\g<1>" + "9" * 17, literal))
    return int(number) if number == int(number) else number


def _constant(name: str) -> float | Number:
    return math.nan if name == "NaN" else Number(name)  # a decimal NaN cannot be compared


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("an object has the same key twice")
    return members


class _ByPattern(dict[str, Any]):
    """A `patternProperties`, in which a `$ref` still finds a pattern as the user wrote it."""

    def __missing__(self, source: str) -> Any:
        return {getattr(pattern, "source", None): own for pattern, own in self.items()}[source]


class Judge:
    """Validates whole JSON texts with jsonschema. Making one checks the schema against its draft.

    `references` has its own copy of the schema, with exact numbers and with `Pattern`s.
    """

    def __init__(self, source: str) -> None:
        schema = json.loads(source, parse_float=read_number, parse_constant=_constant)
        declared = schema.pop("$schema", "") if isinstance(schema, dict) else ""
        if not isinstance(declared, str) or re.search("draft-0[0-3]", declared):
            raise ConstraintError(
                f"the $schema {declared!r} is not supported: draft 4 is the oldest"
            )
        draft = next((name for name in _DRAFTS if name in declared), "2020-12")
        self._kind = kind = _DRAFTS[draft]
        self.dialect_id: str = kind.ID_OF(kind.META_SCHEMA)
        self.dialect = referencing.jsonschema.specification_with(self.dialect_id)
        self.keywords: frozenset[str] = frozenset(kind.VALIDATORS)
        """Those that constrain a value in this draft."""
        self.ref_hides_siblings = draft.startswith("draft")
        self._check_schema(schema)
        self.references = References(schema, self.dialect)
        for target in {id(t): t for t in self.references.targets.values()}.values():
            self._check_schema(target)  # one under an unknown keyword has not been checked yet
        for inner in self.references.subschemas:
            _read_patterns(inner)
        # A registry of our own has no way to fetch anything. The default one would.
        self._validator = kind(schema, registry=referencing.Registry(), format_checker=_FORMATS)

    def _check_schema(self, schema: Any) -> None:
        formats = jsonschema.FormatChecker(())
        formats.checkers.update(
            self._kind.FORMAT_CHECKER.checkers, regex=_FORMATS.checkers["regex"]
        )
        try:
            self._kind.check_schema(schema, format_checker=formats)
        except jsonschema.SchemaError as outer:
            error: Any = outer
            while error.context:  # under an anyOf, the alternative that got furthest says most
                error = max(error.context, key=lambda inner: len(inner.path))
            problem = f"{error.message:.200}" + (f" ({error.cause})" if error.cause else "")
            where = write_path(error.absolute_path)
            raise ConstraintError(f"bad JSON Schema at {where}: {problem}") from None

    def fault(self, text: bytes) -> Fault | None:
        """What is wrong with a whole JSON text, if anything."""
        try:
            value = json.loads(text, parse_float=read_number, object_pairs_hook=_object)
            errors = list(self._validator.iter_errors(value))
        except (ValueError, ArithmeticError, RecursionError) as problem:
            return Fault(len(text), 0, f"Python cannot read or check it: {problem}")
        except (Unresolvable, re.error) as problem:
            raise ConstraintError(f"bad JSON Schema: {problem}") from None
        if not errors:
            return None
        spans, faults = JsonSpans(text).spans, []
        for error in map(jsonschema.exceptions.best_match, ([error] for error in errors)):
            path = tuple(error.absolute_path)
            if error.validator == "uniqueItems":
                path += (_first_repeat(error.instance),)
            start, end = spans[path]
            reason = f"at {write_path(path)}, {error.message:.200}"
            faults.append(
                Fault(len(text) - start, len(text) - end, reason, text[start] not in b"[{")
            )
        return max(faults, key=lambda fault: fault.end)  # the first to have ended


def _read_patterns(schema: dict[str, Any]) -> None:
    try:
        if isinstance(schema.get("pattern"), str):
            schema["pattern"] = Pattern(schema["pattern"])
        if isinstance(named := schema.get("patternProperties"), dict):
            schema["patternProperties"] = by_pattern = _ByPattern()
            for source, inner in named.items():
                pattern = Pattern(source)  # two sources may be one pattern: \d and [0-9]
                both = pattern in by_pattern
                by_pattern[pattern] = {"allOf": [by_pattern[pattern], inner]} if both else inner
    except re.error as error:  # draft 4 does not check the keys of patternProperties
        raise ConstraintError(f"bad JSON Schema: {error.pattern!r:.80}: {error}") from None


def _first_repeat(items: Any) -> int:
    unique = jsonschema.Draft202012Validator({"uniqueItems": True})
    return next(i for i in range(1, len(items)) if not unique.is_valid(items[: i + 1]))
