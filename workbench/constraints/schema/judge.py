"""jsonschema's verdict on a schema, and on a finished value."""

import json
import math
import re
from typing import Any

import jsonschema
import referencing
import referencing.jsonschema
from referencing.exceptions import Unresolvable

from workbench.constraints.matcher import Fault
from workbench.constraints.schema.locate import JsonSpans, write_path
from workbench.errors import ConstraintError

_DRAFTS: dict[str, Any] = {
    "draft-04": jsonschema.Draft4Validator,
    "draft-06": jsonschema.Draft6Validator,
    "draft-07": jsonschema.Draft7Validator,
    "2019-09": jsonschema.Draft201909Validator,
    "2020-12": jsonschema.Draft202012Validator,
}


class Judge:
    """Making one checks the schema against its draft, and takes `$schema` out of it."""

    def __init__(self, schema: Any) -> None:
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
        self.check_schema(schema)
        formats = jsonschema.Draft202012Validator.FORMAT_CHECKER
        # A registry of our own has no way to fetch anything. The default one would.
        self._validator = kind(schema, registry=referencing.Registry(), format_checker=formats)

    def check_schema(self, schema: Any) -> None:
        try:
            self._kind.check_schema(schema)
        except jsonschema.SchemaError as error:
            problem = f"{error.message:.200}" + (f" ({error.cause})" if error.cause else "")
            where = write_path(error.absolute_path)
            raise ConstraintError(f"bad JSON Schema at {where}: {problem}") from None

    def fault(self, text: bytes) -> Fault | None:
        """What is wrong with a whole JSON text, if anything."""
        try:
            value = json.loads(text, parse_float=_finite)
            errors = list(self._validator.iter_errors(value))
        except (ValueError, OverflowError, RecursionError) as problem:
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


def _finite(literal: str) -> float:
    if not math.isfinite(number := float(literal)):
        raise ValueError(f"{literal:.40} is too large for a float")
    return number


def _first_repeat(items: Any) -> int:
    unique = jsonschema.Draft202012Validator({"uniqueItems": True})
    return next(i for i in range(1, len(items)) if not unique.is_valid(items[: i + 1]))
