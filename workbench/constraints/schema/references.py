"""Checks of a schema's references: each must lead somewhere, and they must come to an end."""

from collections.abc import Iterator
from typing import Any

from referencing.exceptions import Unresolvable

from workbench.errors import ConstraintError


def check_references(root: Any, resolver: Any) -> None:
    targets = dict(_targets(root, resolver))
    finite: set[int] = set()
    # The least fixed point: a target has a finite value once all that it needs are known to.
    while found := {id(t) for t in targets.values() if _can_end(t, targets, finite)} - finite:
        finite |= found
    if not _can_end(root.contents, targets, finite):
        raise ConstraintError(
            "bad JSON Schema: a required $ref leads back to itself, so no finite value satisfies it"
        )


def _targets(resource: Any, resolver: Any) -> Iterator[tuple[int, Any]]:
    """For each schema with a `$ref`: its identity, and the schema that it refers to."""
    schema = resource.contents
    if not isinstance(schema, dict):
        return
    for keyword in ("$dynamicRef", "$ref"):
        if isinstance(reference := schema.get(keyword), str):
            try:
                target = resolver.lookup(reference).contents
            except (Unresolvable, ValueError, TypeError):
                target = None
            if not isinstance(target, dict | bool):
                remote = "leads outside the schema, and nothing is ever fetched"
                cause = "leads to no schema" if reference.startswith("#") else remote
                raise ConstraintError(f"bad JSON Schema: the {keyword} {reference!r} {cause}")
            yield id(schema), target
    for inner in resource.subresources():
        yield from _targets(inner, resolver.in_subresource(inner))


def _can_end(schema: Any, targets: dict[int, Any], finite: set[int]) -> bool:
    """False only if every value needs a target that is not known to have a finite one."""
    if not isinstance(schema, dict):
        return True
    if id(schema) in targets:
        return id(targets[id(schema)]) in finite
    needed = list(schema.get("allOf", ()))
    if schema.get("type") == "object" and isinstance(schema.get("required"), list):
        needed += [schema.get("properties", {}).get(name) for name in schema["required"]]
    if schema.get("type") == "array" and schema.get("minItems") and "prefixItems" not in schema:
        needed.append(schema.get("items"))
    choices = [[inner] for inner in needed] + [schema[k] for k in ("anyOf", "oneOf") if k in schema]
    return all(any(_can_end(inner, targets, finite) for inner in ways) for ways in choices)
