"""Whether a type may refuse a text that its masks allow, read from pydantic's core schema.

Only what is listed here counts as exact, so a validator, or anything new in pydantic, does not.
"""

import enum
from typing import Any

_INNER = ("schema", "items_schema", "keys_schema", "values_schema", "extras_schema", "json_schema")
_MANY = ("choices", "fields", "definitions")
_ANYWHERE = {"type", "ref", "metadata", "serialization", "strict", "config", "cls", *_INNER, *_MANY}
_FIELD = (
    "name required kw_only init init_only frozen validation_alias serialization_alias "
    "serialization_exclude serialization_exclude_if"
)
_LENGTHS = "min_length max_length fail_fast"
_CLASS = "model_name dataclass_name cls_name computed_fields extra_behavior generic_origin frozen"

_EXACT = {
    **dict.fromkeys(["any", "none", "bool", "nullable", "definitions", "set", "frozenset"], ""),
    **dict.fromkeys(["model-field", "dataclass-field", "typed-dict-field"], _FIELD),
    **dict.fromkeys(["model-fields", "typed-dict"], f"{_CLASS} total from_attributes"),
    "model": f"{_CLASS} root_model",
    "dataclass": f"{_CLASS} slots",
    "dataclass-args": f"{_CLASS} collect_init_only",
    "named-tuple": _CLASS,
    "named-tuple-field": _FIELD,
    "int": "gt ge lt le multiple_of",
    "float": "ge le",  # enough digits before an exclusive bound are rounded onto it
    "str": "min_length max_length",
    "literal": "expected",
    "enum": "members sub_type",
    "list": _LENGTHS,
    "tuple": f"{_LENGTHS} variadic_item_index",
    "dict": "",
    "default": "default default_factory default_factory_takes_data copy_default",
    "union": "mode",
    "tagged-union": "discriminator from_attributes",
    "json-or-python": "python_schema",
    "definition-ref": "schema_ref",
}
"""By the type of a node, the options that pydantic's own JSON Schema says all about."""
_EXACT_IF_TIGHT = {
    **dict.fromkeys(["datetime", "time"], "tz_constraint microseconds_precision"),
    "timedelta": "microseconds_precision",
    "date": "gt ge lt le",
    "uuid": "version",
    "decimal": "",
    "bytes": "",
}
_HARMLESS_CONFIG = {
    *("title", "strict", "extra_fields_behavior", "from_attributes", "loc_by_alias"),
    *("populate_by_name", "validate_by_name", "serialize_by_alias", "hide_input_in_errors"),
}
_ANNOTATIONS = {"title", "description", "examples", "deprecated"}
_HASHABLE = ("int", "float", "str", "bool", "literal", "enum", "date", "uuid")


def may_refuse(node: Any, *, tight: bool) -> bool:
    """Whether a type may refuse what its schema allows. With `tight`, that is `TightSchema`'s."""
    known = _EXACT | _EXACT_IF_TIGHT if tight else _EXACT
    todo = [node]
    while todo:
        node = todo.pop()
        if isinstance(node, list | tuple):  # a union's choice may come with its label
            todo += [part for part in node if not isinstance(part, str)]
            continue
        options = {key for key, value in node.items() if value is not None} - _ANYWHERE
        options -= {key for key in ("custom_init", "post_init") if not node.get(key)}
        if node["type"] not in known or options - {*known[node["type"]].split()}:
            return True
        if _has_other_rules(node) or _has_own_schema(node):
            return True
        todo += [node[key] for key in _INNER if key in node]
        for many in filter(None, map(node.get, _MANY)):
            todo.append(list(many.values()) if isinstance(many, dict) else many)
    return False


def _has_other_rules(node: dict[str, Any]) -> bool:
    values = [member.value for member in node.get("members", ())] + node.get("expected", [])
    return bool(
        node.get("config", {}).keys() - _HARMLESS_CONFIG
        or any(type(v) not in (str, int, bool, type(None)) and not _is_text(v) for v in values)
        or callable(node.get("discriminator"))
        or isinstance(node.get("validation_alias"), list)
        or isinstance(node.get("tz_constraint"), int)
        or node.get("default_factory_takes_data")
        or node.get("keys_schema", {}).get("type", "str") not in ("str", "any")
        or ("set" in node["type"] and node.get("items_schema", {}).get("type") not in _HASHABLE)
    )


def _is_text(value: object) -> bool:
    return isinstance(value, enum.Enum) and isinstance(value, str)


def _has_own_schema(node: dict[str, Any]) -> bool:
    """Whether the user's code has a say in the JSON Schema, which may then be anything."""
    metadata, kind = node.get("metadata", {}), node.get("cls")
    config = getattr(kind, "model_config", None) or getattr(kind, "__pydantic_config__", {})
    functions = metadata.get("pydantic_js_functions", ())
    annotations = metadata.get("pydantic_js_annotation_functions", ())
    return bool(
        metadata.get("pydantic_js_updates", {}).keys() - _ANNOTATIONS
        or metadata.get("pydantic_js_extra")
        or any(getattr(f, "__module__", "") != "pydantic.types" for f in annotations)
        or any(not str(getattr(f, "__module__", "")).startswith("pydantic.") for f in functions)
        or config.get("json_schema_extra")
        or config.get("json_schema_mode_override")
    )
