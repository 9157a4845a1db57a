"""A Python type as the judge of a JSON text. Importing this module imports pydantic."""

import enum
import json
import re
import sys
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from functools import cached_property
from itertools import product
from types import FunctionType
from typing import Any

import pydantic
from pydantic_core import SchemaSerializer, SchemaValidator

from workbench.constraints.matcher import Fault
from workbench.constraints.typed.adapter import core_schema_of, name_of
from workbench.constraints.typed.faults import first_fault
from workbench.errors import ConstraintError, InputError, describe
from workbench.fingerprint import fingerprint
from workbench.fingerprint.core_schemas import outline

_PIECE = re.compile(r'("(?:\\.|[^"\\])*"|-?[0-9][0-9.eE+-]*)|[,:] ?|(?s:.)')


class TypeJudge:
    """Validates whole JSON texts against a type, and reads them into its values.

    Two are equal if they run the same classes and functions, arranged in the same way.
    The types themselves cannot be compared: `int | str == str | int`, and not all can be hashed.
    """

    __fingerprint_tag__ = "TypeJudge"

    def __init__(self, kind: Any, core_schema: Any = None) -> None:
        self.kind, self._given = kind, core_schema

    @cached_property
    def core_schema(self) -> Any:
        """pydantic's schema, built on first use: a class that is being unpickled is not whole."""
        return self._given or core_schema_of(self.kind)

    @cached_property
    def _validator(self) -> SchemaValidator:
        return SchemaValidator(self.core_schema)

    @cached_property
    def _serializer(self) -> SchemaSerializer:
        return SchemaSerializer(self.core_schema)

    @cached_property
    def _key(self) -> Hashable:
        key: Hashable = outline(self.core_schema, _comparable)
        return key

    @cached_property
    def version(self) -> str | None:
        """A digest of the validators and of the globals that they read, when first asked for.

        Verdicts are cached, and must not outlive a helper function that a notebook defines again.
        """
        with suppress(InputError):
            return fingerprint(self)
        return None

    def _validate(self, text: str) -> tuple[Any, Fault | None]:
        try:
            return self._validator.validate_json(text), None
        except pydantic.ValidationError as error:
            return None, first_fault(text.encode(), error.errors(include_url=False))
        except Exception as error:
            raise ConstraintError(
                f"a validator of {self} failed on {text[:200]!r} with {describe(error)}. "
                "To refuse a value, a validator raises ValueError"
            ) from error

    def fault(self, text: bytes) -> Fault | None:
        """What the type finds wrong with a whole JSON text, if anything."""
        return self._validate(text.decode())[1]

    def value(self, text: str) -> Any:
        value, fault = self._validate(text)
        if fault:
            raise ConstraintError(f"the value is invalid: {fault.reason}")
        return value

    def is_own_json(self, text: str | bytes, spacing: str) -> bool:
        """Whether the text is a value's own JSON, apart from order, escapes and number notation."""
        try:
            text = text if isinstance(text, str) else text.decode()
            given = _pieces(text, spacing)
            value = self._validator.validate_json(text)
        except Exception:  # as the masks have refused the text, that is the answer
            return False
        separators = (", ", ": ") if spacing == "default" else (",", ":")
        for by_alias, round_trip in product([True, False], repeat=2):
            with suppress(ValueError):  # it cannot be serialized
                own = self._serializer.to_json(
                    value, by_alias=by_alias, round_trip=round_trip, warnings=False
                )
                if _pieces(json.dumps(json.loads(own), separators=separators), spacing) == given:
                    return text == text.strip()
        return False

    def __fingerprint__(self) -> object:
        return outline(self.core_schema)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TypeJudge) and (self.kind is other.kind or self._key == other._key)

    def __hash__(self) -> int:
        return hash(self.core_schema["type"])  # a constraint's hash has its schema too

    def __reduce__(self) -> tuple[Any, ...]:
        # A notebook's dataclass reaches a worker without the names that its annotations use, and
        # with a copy of `dataclasses.MISSING`. pydantic could not read it there.
        leaves: list[Any] = []
        outline(self.core_schema, leaves.append)
        return TypeJudge, (self.kind, self.core_schema if any(map(_is_copied, leaves)) else None)

    def __repr__(self) -> str:
        return name_of(self.kind)


def _is_copied(leaf: Any) -> bool:
    """Whether this is a class that cloudpickle sends by value, and that holds no core schema."""
    if not isinstance(leaf, type) or issubclass(leaf, pydantic.BaseModel | enum.Enum):
        return False
    found = getattr(sys.modules.get(leaf.__module__), leaf.__name__, None)
    return found is not leaf or leaf.__module__ == "__main__"


def _comparable(leaf: Any) -> Hashable:
    """A leaf's key. A function counts by its parts, as each adapter gets new closures."""
    if not isinstance(leaf, FunctionType):
        return _hashable(leaf)
    defaults = [*(leaf.__defaults__ or ()), *(leaf.__kwdefaults__ or {}).values()]
    with suppress(ValueError):  # an empty cell
        cells = [cell.cell_contents for cell in leaf.__closure__ or ()]
        return leaf.__code__, id(leaf.__globals__), *map(_hashable, cells + defaults)
    return leaf


def _hashable(leaf: Any) -> Hashable:
    try:
        hash(leaf)
    except TypeError:
        return id(leaf)  # the core schema keeps it alive
    return id(type(leaf)), leaf


def _pieces(text: str, spacing: str) -> Counter[str]:
    pieces: Counter[str] = Counter()
    for piece in _PIECE.finditer(text):
        if piece[1]:
            pieces[repr(json.loads(piece[1]))] += 1
        elif mark := piece[0].strip() if spacing == "flexible" else piece[0]:
            pieces[mark] += 1
    return pieces
