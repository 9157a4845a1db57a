"""The JsonSchema constraint."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal

from workbench.constraints.constraint import Constraint, check_source
from workbench.constraints.matcher import Matcher
from workbench.constraints.state import serialised
from workbench.errors import ConstraintError, describe
from workbench.interrupts import guarded
from workbench.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from workbench.constraints.schema.prepare import Prepared

Spacing = Literal["default", "compact", "flexible"]


@dataclass(frozen=True, init=False)
class JsonSchema(Constraint):
    """The JSON values that satisfy a schema: a dict, a boolean or a class like pydantic's.

    `spacing` is that of `json.dumps` by "default", has no spaces if "compact", and if "flexible"
    allows a short run of white space wherever JSON does. Without `extra_keys`, objects are
    closed unless the schema opens them. `parse(text)` gives the value.
    """

    source: str
    """The schema, as JSON."""
    spacing: Spacing
    extra_keys: bool = True

    def __init__(
        self, schema: Any, *, spacing: Spacing = "default", extra_keys: bool = True
    ) -> None:
        if not isinstance(extra_keys, bool):
            raise ConstraintError(f"extra_keys must be True or False, not {extra_keys!r:.60}")
        if not isinstance(spacing, str) or spacing not in ("default", "compact", "flexible"):
            raise ConstraintError(f"spacing must be default, compact or flexible, not {spacing!r}")
        try:
            if hasattr(schema, "model_json_schema"):
                schema = schema.model_json_schema()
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
        _compile(self)

    @property
    def schema(self) -> Any:
        """The schema as a new dict, or a boolean."""
        return json.loads(self.source)

    @guarded
    def _bind(self, vocab: Vocabulary) -> Matcher[Any]:
        from workbench.constraints.schema.prepare import bind

        return bind(_compile(self), vocab)

    @property
    def judged(self) -> bool:
        return _compile(self).judged

    def _value(self, text: str) -> Any:
        return json.loads(text)

    def __repr__(self) -> str:
        return f"JsonSchema({self.source[:60]}{'...' * (len(self.source) > 60)})"


@serialised
@lru_cache(maxsize=16)
@guarded
def _compile(constraint: JsonSchema) -> "Prepared":
    # Imported here so that `import workbench` waits for neither jsonschema nor llguidance.
    from workbench.constraints.schema.prepare import prepare

    return prepare(constraint.source, constraint.spacing, constraint.extra_keys)
