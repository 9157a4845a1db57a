"""Python values as strict JSON. What JSON lacks becomes {"$": tag, "value": ...}.

Reading builds only the classes that are named here, so a file can run no code.
"""

import base64
import contextlib
import dataclasses
import io
import json
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from workbench.constraints.constraint import (
    Combination,
    Constraint,
    Maybe,
    Named,
    Repeated,
    Text,
    stored_form,
)
from workbench.constraints.delimiters import Token, Until
from workbench.constraints.grammar.grammar import Grammar
from workbench.constraints.regex.regex import Regex
from workbench.constraints.schema.schema import JsonSchema
from workbench.constraints.spans import Choices, Substring
from workbench.fingerprint import frozen_fields, omitted_fields, stable_repr, stored_name
from workbench.sampling.catalogue import STORED
from workbench.steering import Steering, from_parts, parts_of
from workbench.trace.unsaved import Unsaved

_MAX_DEPTH = 100
_INTEGER_LIMIT = 2**63
_AS_THEY_ARE = (str, bool, type(None))

_SINCE_VERSION_3: dict[str, type] = {
    "Maybe": Maybe,
    "Named": Named,
    "Repeated": Repeated,
    "Text": Text,
    "Token": Token,
    "Until": Until,
}
_CLASSES: dict[str, type] = {
    **_SINCE_VERSION_3,
    "Choices": Choices,
    "Combination": Combination,
    "Grammar": Grammar,
    "JsonSchema": JsonSchema,
    "Regex": Regex,
    "Substring": Substring,
    **{stored_name(stage): stage for stage in STORED},
    "Unsaved": Unsaved,
}
"""Dataclasses that are stored as their fields. The names are part of the format."""
_NAMES = {kind: name for name, kind in _CLASSES.items()}


def array_bytes(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def read_array(data: bytes) -> np.ndarray:
    return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)


def _tagged(tag: str, value: Any) -> dict[str, Any]:
    return {"$": tag, "value": value}


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


class Encoder:
    """Call it on a value, for what `json.dumps` takes. `decode` is the way back."""

    def __init__(self) -> None:
        self.unsaved: list[str] = []
        """A description of each object that could not be stored."""
        self.version = 1
        """The oldest version of the format that has all the values so far."""
        self._described: dict[str, dict[int, int]] = {}
        self._open: set[int] = set()

    def __call__(self, value: Any) -> Any:
        kind = type(value)
        if kind in _AS_THEY_ARE or (kind is int and abs(value) < _INTEGER_LIMIT):
            return value  # nearly every value of a run, so these go first
        if isinstance(value, np.generic) and value.dtype.kind in "biufc" and value.itemsize <= 16:
            value = value.item()
        if isinstance(value, str):
            return value
        if isinstance(value, int):
            return int(value) if abs(value) < _INTEGER_LIMIT else _tagged("int", hex(value))
        if isinstance(value, float):
            return value if math.isfinite(value) else _tagged("float", str(value))
        if id(value) in self._open or len(self._open) > _MAX_DEPTH:
            return self._describe(f"a {type(value).__name__} inside itself, or nested too deep")
        self._open.add(id(value))
        try:
            return self._compound(value)
        finally:
            self._open.remove(id(value))

    def _compound(self, value: Any) -> Any:
        if isinstance(value, list):
            return self._items(value)
        if isinstance(value, bytes | bytearray):
            return _tagged("bytes", _base64(bytes(value)))
        if isinstance(value, Mapping):
            if all(isinstance(key, str) and key != "$" for key in value):
                return {key: self(item) for key, item in value.items()}
            return _tagged("dict", [[self(key), self(item)] for key, item in value.items()])
        for kind in (tuple, set, frozenset):
            if isinstance(value, kind):
                return _tagged(kind.__name__, [self(item) for item in value])
        if isinstance(value, complex):
            return _tagged("complex", repr(value))
        if type(value) is np.ndarray and not value.dtype.hasobject:
            return _tagged("array", _base64(array_bytes(value)))
        if isinstance(value, torch.Tensor):
            widened = value.float() if value.dtype == torch.bfloat16 else value
            with contextlib.suppress(TypeError, RuntimeError):  # NumPy has no such array
                return _tagged("tensor", _base64(array_bytes(widened.numpy(force=True))))
        if isinstance(value, re.Pattern):
            self.version = max(self.version, 3)
            return _tagged("pattern", [self(value.pattern), value.flags])
        if isinstance(value, Steering):
            self.version = 5
            return _tagged("Steering", [self(part) for part in parts_of(value)])
        value = stored_form(value) if isinstance(value, Constraint) else value
        if type(value) in _NAMES:
            before = len(self.unsaved)
            omitted = omitted_fields(value)  # so that a release without them reads the file
            names = [field.name for field in dataclasses.fields(value) if field.name not in omitted]
            fields = {name: self(getattr(value, name)) for name in names}
            if len(self.unsaved) == before:
                if isinstance(value, Constraint) and _is_new(type(value), names):
                    self.version = max(self.version, 3)
                return _tagged(_NAMES[type(value)], fields)
            del self.unsaved[before:]
        description = describe_value(value)
        # Two keys of a dict must not become one.
        namesakes = self._described.setdefault(description, {})
        number = namesakes.setdefault(id(value), len(namesakes) + 1)
        return self._describe(description if number == 1 else f"{description} ({number})")

    def _items(self, values: list[Any]) -> list[Any]:
        """A column of a run is long, and holds a few objects many times: NaN, (), a branch."""
        known: dict[int, Any] = {}
        for value in values:
            if id(value) not in known:
                known[id(value)] = self(value)
        return [known[id(value)] for value in values]

    def _describe(self, description: str) -> Any:
        self.unsaved.append(description)
        return _tagged("Unsaved", {"description": description})


def _is_new(kind: type, fields: list[str]) -> bool:
    """Whether the readers of versions 1 and 2 lack a constraint's class, or one of its fields."""
    return _NAMES[kind] in _SINCE_VERSION_3 or fields != frozen_fields(kind)


def comes_back_the_same(value: Any, depth: int = 0) -> bool:
    """Whether no part of a value would be read back as another type."""
    if type(value) in (list, tuple, set, frozenset, dict):
        parts = [*value, *value.values()] if isinstance(value, dict) else value
        return depth < _MAX_DEPTH // 2 and all(comes_back_the_same(p, depth + 1) for p in parts)
    if type(value) is np.ndarray:
        return not value.dtype.hasobject
    if type(value) is torch.Tensor:
        return value.device.type == "cpu" and value.dtype in (
            torch.float32,
            torch.int64,
            torch.bool,
        )
    if isinstance(value, Constraint) and stored_form(value) is not value:
        return False
    simple = (bool, int, float, complex, str, bytes, Steering)
    return value is None or type(value) in (*simple, *_NAMES)


def describe_value(value: object) -> str:
    try:
        text = getattr(value, "__qualname__", None) or stable_repr(value)
    except Exception:  # a broken repr must not cost the run
        text = " at 0x"
    return type(value).__name__ if " at 0x" in text else text[:500]


def _schema(source: str, **options: Any) -> Constraint:
    return JsonSchema(json.loads(source), **options)


_BUILDERS: dict[str, Callable[..., Any]] = {**_CLASSES, "JsonSchema": _schema}
_READERS: dict[str, Callable[[Any], Any]] = {
    "int": lambda text: int(text, 16),
    "float": float,
    "complex": complex,
    "dict": dict,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "pattern": lambda pair: re.compile(*pair),
    "Steering": lambda parts: from_parts(*parts),
    "bytes": base64.b64decode,
    "array": lambda text: read_array(base64.b64decode(text)),
    "tensor": lambda text: torch.tensor(read_array(base64.b64decode(text))),
}


def decode(found: dict[str, Any]) -> Any:
    """An `object_hook` for `json.loads`."""
    if "$" not in found:
        return found
    tag, value = found["$"], found["value"]
    return _READERS[tag](value) if tag in _READERS else _BUILDERS[tag](**value)
