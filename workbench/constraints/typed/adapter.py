"""Having pydantic read a type, with errors in the user's terms."""

import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, is_typeddict

import pydantic
from pydantic._internal import _generate_schema

from workbench.constraints.sources import is_type
from workbench.errors import ConstraintError, problem_of
from workbench.fingerprint.tags import is_ours


def name_of(kind: Any) -> str:
    """A type as it would be written, without the names of modules."""
    text = kind.__name__ if isinstance(kind, type) else repr(kind)
    text = re.sub(r"""('[^']*'|"[^"]*")|\b[A-Za-z_](?:[\w.]|<locals>)*\.| at 0x\w+""", r"\1", text)
    text = re.sub(r"FieldInfo\(annotation=NoneType, required=True(, )?", "Field(", text)
    return text[:100] + "..." * (len(text) > 100)


def check_type(kind: Any) -> None:
    if isinstance(kind, dict):
        raise ConstraintError("Typed takes a type, not a dict; for a schema, use wb.JsonSchema")
    if isinstance(kind, pydantic.TypeAdapter):
        raise ConstraintError("Typed takes a type, not a TypeAdapter; pass the type that it adapts")
    if not (kind is None or is_type(kind)):
        is_plain = type(kind).__module__ == "builtins"
        hint = "" if is_plain else f"; pass the class itself, {type(kind).__name__}"
        raise ConstraintError(f"Typed takes a type, not the value {kind!r:.80}{hint}")


@contextmanager
def explaining(kind: Any) -> Iterator[None]:
    """Turns what pydantic raises about a type into a ConstraintError."""
    try:
        yield
    except Exception as error:
        problem = getattr(error, "message", None) or problem_of(error)
        if isinstance(error, pydantic.PydanticSchemaGenerationError):
            problem = problem.partition(". ")[0]  # the advice that follows would not help here
        raise ConstraintError(f"{name_of(kind)} cannot be written as JSON: {problem}") from error


def core_schema_of(kind: Any) -> Any:
    with explaining(kind), _any_typed_dict():
        while True:
            try:
                adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(kind)
                if not adapter.pydantic_complete:
                    adapter.rebuild(_types_namespace=_callers_names())
                return adapter.core_schema
            except AttributeError as error:
                if error.name != "__orig_bases__" or not is_typeddict(error.obj):
                    raise
                error.obj.__orig_bases__ = ()  # type: ignore[attr-defined]  # as from Python 3.12


@contextmanager
def _any_typed_dict() -> Iterator[None]:
    """Make pydantic take Python 3.11's own TypedDict, which only loses the config of its bases."""
    settings = vars(_generate_schema)
    before = settings.get("_SUPPORTS_TYPEDDICT")
    try:
        settings["_SUPPORTS_TYPEDDICT"] = True
        yield
    finally:
        settings["_SUPPORTS_TYPEDDICT"] = before


def _callers_names() -> dict[str, Any]:
    """What an annotation in quotes may name, as if the user had made the adapter."""
    frame = inspect.currentframe()
    while frame and (is_ours(name := frame.f_globals.get("__name__")) or name == "functools"):
        frame = frame.f_back
    return {**frame.f_globals, **frame.f_locals} if frame else {}
