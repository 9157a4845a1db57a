"""The Typed constraint."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from workbench.constraints.constraint import Constraint
from workbench.constraints.matcher import Matcher
from workbench.constraints.schema.schema import JsonSchema, Spacing, bind_judged
from workbench.constraints.state import serialised
from workbench.interrupts import guarded
from workbench.text.decoder import to_text
from workbench.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from workbench.constraints.typed.judge import TypeJudge


@dataclass(frozen=True, init=False)
class Typed(Constraint):
    """The JSON of the values of a Python type: anything that `pydantic.TypeAdapter` takes.

    A text is complete only if the type accepts it, validators included, and `parse(text)` gives an
    instance. There are no keys but the type's own. `spacing` is as for `JsonSchema`.
    """

    _plain: JsonSchema
    _judge: "TypeJudge"

    @serialised
    @guarded
    def __init__(self, kind: Any, *, spacing: Spacing = "default") -> None:
        # Imported here so that `import workbench` does not wait for pydantic.
        from workbench.constraints.typed.reading import read_type

        reading = read_type(kind)
        object.__setattr__(self, "_plain", JsonSchema(reading.schema, spacing=spacing))
        object.__setattr__(self, "_judge", reading.judge)
        judged = reading.may_refuse or JsonSchema(reading.skeleton, spacing=spacing).judged
        object.__setattr__(self, "_judged", judged)

    @property
    def kind(self) -> Any:
        """The type."""
        return self._judge.kind

    @property
    def spacing(self) -> Spacing:
        return self._plain.spacing

    @property
    def schema(self) -> Any:
        """The JSON Schema that the masks are made from, as a new dict."""
        return self._plain.schema

    @property
    def judged(self) -> bool:
        return bool(vars(self)["_judged"])

    @serialised
    def matches(self, text: str | bytes) -> bool:
        """Whether the masks lead to this text, or it is a value's own JSON in another spelling."""
        return super().matches(text) or self._judge.is_own_json(text, self.spacing)

    @serialised
    def parse(self, text: str | bytes) -> Any:
        """The instance that a text stands for."""
        if not super().matches(text) and self._judge.is_own_json(text, self.spacing):
            return self._value(text if isinstance(text, str) else to_text(text))
        return super().parse(text)

    def _bind(self, vocab: Vocabulary) -> Matcher[Any]:
        return bind_judged(self._plain, vocab, self._judge)

    def _identity(self) -> Hashable:
        return self, self.judged and self._judge.version

    def _value(self, text: str) -> Any:
        return self._judge.value(text)

    def _stored(self) -> Constraint:
        return self._plain

    def __repr__(self) -> str:
        spacing = f", spacing={self.spacing!r}" * (self.spacing != "default")
        return f"Typed({self._judge!r}{spacing})"
