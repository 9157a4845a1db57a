"""jsonschema's verdict on a schema, and on a finished value."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

import jsonschema
import referencing
import referencing.jsonschema
from referencing.exceptions import Unresolvable

from workbench.constraints.matcher import Fault
from workbench.constraints.schema.locate import Outline, write_path
from workbench.constraints.schema.references import check_references
from workbench.errors import ConstraintError


class Judge:
    def __init__(self, schema: Any) -> None:
        if isinstance(schema, dict) and not isinstance(schema.get("$schema", ""), str):
            raise ConstraintError("bad JSON Schema at $['$schema']: it must be a string")
        kind: Any = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        try:
            kind.check_schema(schema)
        except jsonschema.SchemaError as error:
            cause = f" ({error.cause})" if error.cause else ""
            where = write_path(error.absolute_path)
            raise ConstraintError(
                f"bad JSON Schema at {where}: {error.message:.200}{cause}"
            ) from None
        self._dialect = referencing.jsonschema.specification_with(kind.ID_OF(kind.META_SCHEMA))
        root = self._dialect.create_resource(schema)
        self.ref_hides_siblings = kind not in (
            jsonschema.Draft201909Validator,
            jsonschema.Draft202012Validator,
        )
        # A registry of our own has no way to fetch anything. The default one would.
        registry: Any = referencing.Registry()
        check_references(root, registry.resolver_with_root(root))
        formats = jsonschema.Draft202012Validator.FORMAT_CHECKER
        self._validator = kind(schema, registry=registry, format_checker=formats)

    def subschemas(self, schema: Any) -> Iterator[dict[str, Any]]:
        """A schema of the same dialect, and every schema inside it."""
        todo = [self._dialect.create_resource(schema)]
        while todo:
            resource = todo.pop()
            if isinstance(resource.contents, dict):
                yield resource.contents
                todo += resource.subresources()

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
        spans, faults = Outline(text).spans, []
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
