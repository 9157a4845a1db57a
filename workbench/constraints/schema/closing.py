"""`extra_keys=False`: closing each object to the keys that its schema names.

`additionalProperties: false` sees only the `properties` beside it, so it cannot be put everywhere:
the parts of an `allOf` would forbid each other's keys. One part of each shape is closed instead,
to the names of all the shapes that the part is in. The part with the fewest such names is chosen.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from workbench.constraints.schema.shapes import MAX_SHAPES, Shape, Shapes, applying, listed
from workbench.errors import ConstraintError

_MAX_VISITED = 50_000

Schemas = list[dict[str, Any]]


def close_objects(shapes: Shapes) -> None:
    """Close each object to the keys that its schema names, in place."""
    names_of: dict[int, dict[str, None]] = {}
    open_parts: set[int] = set()
    to_close = []
    for shape, conditional in _reachable(shapes):
        parts = shapes.parts(shape)
        if not shapes.allows_type(shape, "object"):
            continue
        if (names := _named_keys(parts + conditional)) is None:
            open_parts.update(shape)
            continue
        for own in shape:
            names_of.setdefault(own, {}).update(dict.fromkeys(names))
        if not any(part.get("additionalProperties") is False for part in parts):
            to_close.append(parts)

    def rank(part: dict[str, Any]) -> tuple[int, bool, bool]:
        # llguidance cannot take keywords beside a recursive reference.
        return len(names_of[id(part)]), "$ref" in part, "properties" not in part

    candidates = ([part for part in parts if id(part) not in open_parts] for parts in to_close)
    for part in [min(parts, key=rank) for parts in candidates if parts]:
        for name in names_of[id(part)]:
            part.setdefault("properties", {}).setdefault(name, True)
        part["additionalProperties"] = False


def closed_to(shapes: Shapes, shape: Shape) -> list[str] | None:
    """The keys that an object of this shape may have, or None if it stays open."""
    parts = shapes.parts(shape)
    return _named_keys(parts + _with_conditional(shapes, parts, []))


def _named_keys(parts: Schemas) -> list[str] | None:
    for part in parts:
        others = (part.get(k, False) for k in ("additionalProperties", "unevaluatedProperties"))
        if any(own is not False for own in others) or part.get("patternProperties") or listed(part):
            return None
    names = _names(parts)
    if not names and not any("properties" in part for part in parts):
        return None  # a bare {"type": "object"} could only be empty
    return None if any(part.get("minProperties", 0) > len(names) for part in parts) else names


def _names(parts: Schemas) -> list[str]:
    names = [name for part in parts for name in part.get("properties", ())]
    for part in parts:
        names += part.get("required", ())
        for keyword in ("dependencies", "dependentRequired", "dependentSchemas"):
            for name, needed in part.get(keyword, {}).items():
                names += [name, *needed] if isinstance(needed, list) else [name]
    return list(dict.fromkeys(names))


def _reachable(shapes: Shapes) -> Iterator[tuple[Shape, Schemas]]:
    """Each shape that some value can have, with the subschemas that apply to it on a condition."""
    todo: list[tuple[Shape, Shape]] = [(own, ()) for own in shapes.of([shapes.references.root])]
    seen = set(todo)
    for shape, inherited in todo:
        parts = shapes.parts(shape)
        conditional = _with_conditional(shapes, parts, shapes.parts(inherited))
        yield shape, conditional
        everything = parts + conditional
        tuples = (part.get(keyword) for part in everything for keyword in ("prefixItems", "items"))
        longest = max((len(own) for own in tuples if isinstance(own, list)), default=0)
        members = [
            (shapes.inside(shape, key), [s for part in conditional for s in applying(part, key)])
            for key in list[str | int]([*_names(everything), *range(longest + 1)])
        ]
        others = [part.get("additionalProperties", True) for part in parts]
        patterned = [s for part in parts for s in part.get("patternProperties", {}).values()]
        members += [(shapes.of(schemas), []) for schemas in [others, *([s] for s in patterned)]]
        for inner, maybe in members:
            flat = _flatten(shapes, maybe)
            fresh = [(own, flat) for own in inner if (own, flat) not in seen]
            seen.update(fresh)
            todo += fresh
        if shapes.overflowed or len(seen) > _MAX_VISITED:
            raise ConstraintError(
                "extra_keys=False cannot close this schema: its anyOf and oneOf combine in more "
                f"than {MAX_SHAPES:,} ways. Write additionalProperties: false where it is meant"
            )


def _with_conditional(shapes: Shapes, parts: Schemas, inherited: Schemas) -> Schemas:
    found, todo = {id(part): part for part in inherited}, parts + inherited
    for part in todo:
        inner = [part.get(keyword) for keyword in ("if", "then", "else")]
        inner += [s for k in ("dependencies", "dependentSchemas") for s in part.get(k, {}).values()]
        fresh = shapes.parts(own for own in _flatten(shapes, inner) if own not in found)
        found.update({id(own): own for own in fresh})
        todo += fresh
    return list(found.values())


def _flatten(shapes: Shapes, schemas: Iterable[Any]) -> Shape:
    every = (own for schema in schemas for shape in shapes.of([schema]) for own in shape)
    return tuple(dict.fromkeys(every))
