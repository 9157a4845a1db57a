"""The JsonSchema constraint."""

import json
from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal

from workbench.constraints.constraint import Constraint
from workbench.constraints.matcher import Matcher
from workbench.constraints.sources import check_source, is_type
from workbench.constraints.state import serialised
from workbench.errors import ConstraintError, describe, warn
from workbench.interrupts import guarded
from workbench.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from workbench.constraints.schema.prepare import Prepared
    from workbench.constraints.typed.judge import TypeJudge

Spacing = Literal["default", "compact", "flexible"]


@dataclass(frozen=True, init=False)
class JsonSchema(Constraint):
    """The JSON values that satisfy a schema: a dict, a boolean or a class like pydantic's.

    `spacing` is that of `json.dumps` by "default", has no spaces if "compact", and if "flexible"
    allows a short run of white space wherever JSON does. Without `extra_keys`, objects are
    closed unless the schema opens them. `parse(text)` gives the plain JSON value, which a
    pydantic class must accept as well.
    """

    source: str
    """The schema, as JSON."""
    spacing: Spacing
    extra_keys: bool = True
    _judge: "TypeJudge | None" = None
    """The class, if it may refuse a value that its schema allows."""

    def __init__(
        self, schema: Any, *, spacing: Spacing = "default", extra_keys: bool = True
    ) -> None:
        if not isinstance(extra_keys, bool):
            raise ConstraintError(f"extra_keys must be True or False, not {extra_keys!r:.60}")
        if not isinstance(spacing, str) or spacing not in ("default", "compact", "flexible"):
            raise ConstraintError(f"spacing must be default, compact or flexible, not {spacing!r}")
        if is_type(schema) and not hasattr(schema, "model_json_schema"):
            raise ConstraintError(
                f"{schema!r:.80} is a type with no model_json_schema: use wb.Typed for it"
            )
        judge = None
        try:
            if hasattr(schema, "model_json_schema"):
                schema, judge = _read_class(schema)
            source = json.dumps(schema)
        except Exception as error:
            raise ConstraintError(f"the schema is not JSON. {describe(error)}") from error
        if not isinstance(schema, dict | bool):
            hint = "; json.loads reads a schema's text" * isinstance(schema, str)
            raise ConstraintError(
                f"a schema is a dict, a boolean or a class with model_json_schema, "
                f"not {schema!r:.60}{hint}"
            )
        object.__setattr__(self, "source", check_source(source, "the schema"))
        object.__setattr__(self, "spacing", spacing)
        object.__setattr__(self, "extra_keys", extra_keys)
        object.__setattr__(self, "_judge", judge)
        for message in _compile(self).warnings:
            warn(message)

    @property
    def schema(self) -> Any:
        """The schema as a new dict, or a boolean."""
        return json.loads(self.source)

    def _bind(self, vocab: Vocabulary) -> Matcher[Any]:
        return bind_judged(self, vocab, self._judge)

    def _identity(self) -> Hashable:
        return (self, self._judge.version) if self._judge else self

    def _stored(self) -> Constraint:
        if self._judge is None:
            return self
        return JsonSchema(self.schema, spacing=self.spacing, extra_keys=self.extra_keys)

    @property
    def judged(self) -> bool:
        return self._judge is not None or _compile(self).judged

    def _value(self, text: str) -> Any:
        return json.loads(text)

    def __repr__(self) -> str:
        return f"JsonSchema({self.source[:60]}{'...' * (len(self.source) > 60)})"


@guarded
def bind_judged(schema: JsonSchema, vocab: Vocabulary, judge: "TypeJudge | None") -> Matcher[Any]:
    """The matcher of a schema, whose finished values a type must accept too."""
    from workbench.constraints.schema.prepare import bind

    return bind(_compile(schema), vocab, judge.fault if judge else None)


@serialised
@guarded
def _read_class(kind: Any) -> "tuple[Any, TypeJudge | None]":
    from workbench.constraints.typed.reading import read_class

    return read_class(kind)


@serialised
@lru_cache(maxsize=16)
@guarded
def _compile(constraint: JsonSchema) -> "Prepared":
    # Imported here so that `import workbench` waits for neither jsonschema nor llguidance.
    from workbench.constraints.schema.prepare import prepare

    return prepare(constraint.source, constraint.spacing, constraint.extra_keys)
