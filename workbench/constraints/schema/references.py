"""The schemas inside a schema, and where its references lead."""

from collections.abc import Iterator
from typing import Any

import referencing
from referencing.exceptions import Unresolvable

from workbench.errors import ConstraintError

_HOLD_SCHEMAS = {
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "items", "prefixItems", "contains"),
    *("additionalItems", "unevaluatedItems", "additionalProperties", "unevaluatedProperties"),
    "propertyNames",
}
_HOLD_NAMED_SCHEMAS = {
    *("properties", "patternProperties", "definitions", "$defs"),
    *("dependencies", "dependentSchemas"),
}


class References:
    """A schema's subschemas and references. A reference must stay inside the document."""

    def __init__(self, root: Any, dialect: Any) -> None:
        self.root = root
        self.subschemas: list[dict[str, Any]] = []
        """The root, the schemas inside it, and those that references lead to."""
        self.targets: dict[int, Any] = {}
        """By the identity of a schema with a reference: the schema that it refers to."""
        registry: Any = referencing.Registry()
        todo, seen = [(root, registry.resolver_with_root(dialect.create_resource(root)))], set()
        while todo:
            schema, resolver = todo.pop()
            if not isinstance(schema, dict) or id(schema) in seen:
                continue
            seen.add(id(schema))
            self.subschemas.append(schema)
            for inner in _children(schema):
                todo.append((inner, resolver.in_subresource(dialect.create_resource(inner))))
            for keyword in schema.keys() & {"$ref", "$dynamicRef"}:
                found = _look_up(resolver, keyword, schema[keyword])
                self.targets[id(schema)] = found.contents
                todo.append((found.contents, found.resolver))
        self._target_ids = {id(t) for t in self.targets.values() if isinstance(t, dict)}

    def holds_target(self, value: Any) -> bool:
        """Whether some reference leads to this part of the document, or into it."""
        inner = (
            value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        )
        return id(value) in self._target_ids or any(map(self.holds_target, inner))

    def has_finite_value(self) -> bool:
        """False only if every value of the root would need another inside it, without end."""
        finite: set[int] = set()
        # The least fixed point: a target has a finite value once all that it needs are known to.
        while found := {id(t) for t in self.targets.values() if self._can_end(t, finite)} - finite:
            finite |= found
        return self._can_end(self.root, finite)

    def _can_end(self, schema: Any, finite: set[int]) -> bool:
        if not isinstance(schema, dict):
            return True
        if id(schema) in self.targets:
            return id(self.targets[id(schema)]) in finite
        needed = list(schema.get("allOf", ()))
        if schema.get("type") == "object":
            needed += [
                schema.get("properties", {}).get(name) for name in schema.get("required", ())
            ]
        if schema.get("type") == "array" and schema.get("minItems") and "prefixItems" not in schema:
            needed.append(schema.get("items"))
        choices = [[inner] for inner in needed]
        choices += [schema[keyword] for keyword in ("anyOf", "oneOf") if keyword in schema]
        return all(any(self._can_end(inner, finite) for inner in ways) for ways in choices)


def _children(schema: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for keyword, value in schema.items():
        if keyword in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
            yield from (inner for inner in value.values() if isinstance(inner, dict))
        elif keyword in _HOLD_SCHEMAS:
            listed = value if isinstance(value, list) else [value]
            yield from (inner for inner in listed if isinstance(inner, dict))


def _look_up(resolver: Any, keyword: str, reference: Any) -> Any:
    try:
        found = resolver.lookup(reference)
    except (Unresolvable, ValueError, TypeError, AttributeError):
        found = None
    if found is None or not isinstance(found.contents, dict | bool):
        remote = "leads outside the schema, and nothing is ever fetched"
        cause = "leads to no schema" if str(reference).startswith("#") else remote
        raise ConstraintError(f"bad JSON Schema: the {keyword} {reference!r} {cause}")
    return found
