"""What a pydantic class does, without the addresses and caches that pydantic keeps in it."""

import functools
from collections.abc import Callable
from contextlib import suppress
from types import MethodType
from typing import Any

_SCHEMA = "__pydantic_core_schema__"
_DERIVED = ("__pydantic_", "__signature__", "model_fields", "model_computed_fields")


def class_contents(kind: type) -> dict[str, Any]:
    """A class's attributes. Those that pydantic derives count as the outline of its schema."""
    if _SCHEMA not in vars(kind):
        return dict(vars(kind))
    schema = None
    with suppress(Exception):  # it names a class that is not defined yet
        schema = dict(vars(kind)[_SCHEMA])  # this builds one that was put off until first use
    own = {name: part for name, part in vars(kind).items() if not name.startswith(_DERIVED)}
    private = own.pop("__private_attributes__", {})  # each keeps a cache beside its default
    defaults = {name: (part.default, part.default_factory) for name, part in private.items()}
    return own | {_SCHEMA: (outline(schema), defaults)}


def outline(schema: Any, leaf: Callable[[Any], Any] = lambda value: value) -> Any:
    """A core schema as nested tuples, with `leaf` of each class, function and value in it.

    A `ref` holds an `id()`. So a definition is numbered, and written out where it is first used.
    """
    definitions: dict[str, Any] = {}
    numbers: dict[str, int] = {}

    def visit(value: Any) -> Any:
        if type(value) in (list, tuple):
            return tuple(map(visit, value))
        if isinstance(value, functools.partial):
            return visit([value.func, value.args, value.keywords])
        if isinstance(value, MethodType):
            return leaf(value.__func__), leaf(value.__self__)
        if type(value) is not dict:
            return leaf(value)
        if not isinstance(value.get("type"), str):
            return tuple((leaf(key), visit(part)) for key, part in value.items())
        if value["type"] == "definitions":
            definitions.update({inner["ref"]: inner for inner in value["definitions"]})
            return visit(value["schema"])
        ref = value.get("schema_ref", value.get("ref"))
        if not isinstance(ref, str):
            return options(value)
        is_new, number = ref not in numbers, numbers.setdefault(ref, len(numbers))
        return number, options(value), is_new and options(definitions.get(ref, {}))

    def options(node: dict[str, Any]) -> Any:
        kept = {key: part for key, part in node.items() if key not in ("ref", "schema_ref")}
        # The rest of the metadata is pydantic's closures, which write the JSON Schema.
        notes = kept.pop("metadata", None) or {}
        kept |= {
            key: notes[key] for key in ("pydantic_js_updates", "pydantic_js_extra") if key in notes
        }
        return tuple(
            (key, leaf(part) if key == "default" else visit(part)) for key, part in kept.items()
        )

    return visit(schema)
