"""From a type to the schema that its masks are made from, and its judge."""

import json
from typing import Any, NamedTuple

import pydantic

from workbench.constraints.typed.adapter import check_type, explaining
from workbench.constraints.typed.exactness import may_refuse
from workbench.constraints.typed.judge import TypeJudge
from workbench.constraints.typed.mended import MendedSchema, subschemas
from workbench.constraints.typed.tight import TightSchema


class Reading(NamedTuple):
    schema: dict[str, Any]
    judge: TypeJudge
    may_refuse: bool
    """Whether the type may refuse a value that satisfies the schema."""
    skeleton: dict[str, Any]
    """The schema without the patterns that were written for it, which the masks do enforce."""


def read_type(kind: Any) -> Reading:
    """Read a type for `Typed`."""
    check_type(kind)
    judge, generator = TypeJudge(kind), TightSchema()
    core = judge.core_schema
    with explaining(kind):
        source = json.dumps(generator.generate(core), default=float)  # a bound may be a Decimal
    skeleton = json.loads(source)
    for inner in subschemas(skeleton):
        if inner.get("pattern") in generator.own_patterns:
            del inner["pattern"]
    return Reading(json.loads(source), judge, may_refuse(core, tight=True), skeleton)


def read_class(kind: Any) -> tuple[Any, TypeJudge | None]:
    """A class's schema for `JsonSchema`, and a judge unless it says all that the class does."""
    schema, model = kind.model_json_schema(), kind if isinstance(kind, type) else type(kind)
    if not issubclass(model, pydantic.BaseModel):
        return schema, None
    judge = TypeJudge(model)
    if not model.model_json_schema.__module__.startswith("pydantic."):  # it writes its own
        return schema, judge
    if not may_refuse(judge.core_schema, tight=False):
        return schema, None
    return model.model_json_schema(schema_generator=MendedSchema), judge
