"""From pydantic's errors to the part of a JSON text that should be written again."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from workbench.constraints.matcher import Fault
from workbench.constraints.schema.locate import JsonSpans, Path, write_path

_WRONG_SHAPE = ("_type", "_parsing", "missing", "literal_error", "enum", "extra_forbidden")
"""Endings of the errors that say a value was never meant for that member of a union."""


class _Place(NamedTuple):
    path: Path
    value: Any
    members: tuple[Path, ...]
    """The start of the error's location up to each member of a union that it goes through."""


def first_fault(text: bytes, errors: Sequence[Any]) -> Fault:
    """Of the errors of a ValidationError, the one whose value ends first."""
    root = _Place((), json.loads(text), ())
    placed = [(error, _place_of(error, root)) for error in errors]
    # Every member of a union reports its errors, and only those of the one that was meant help.
    unmeant = {p.members[-1] for e, p in placed if p.members and e["type"].endswith(_WRONG_SHAPE)}
    meant = [(error, place) for error, place in placed if unmeant.isdisjoint(place.members)]
    spans, faults = JsonSpans(text).spans, []
    for error, place in meant or placed:
        start, end = spans[place.path]
        where = f"at {write_path(place.path)}"
        if place.path and error["loc"][-1:] == ("[key]",):
            end = text.rindex(b'"', 0, start) + 1
            start = text.rindex(b'"', 0, end - 1)
            while text[start - 1 : start] == b"\\":
                start = text.rindex(b'"', 0, start)
            where = f"in the key {where}"
        message = error["msg"].removeprefix("Value error, ").removeprefix("Assertion failed, ")
        reason = f"{where}, {message.rstrip('.') or 'a validator refused it':.200}"
        faults.append(Fault(len(text) - start, len(text) - end, reason, text[start] not in b"[{"))
    return max(faults, key=lambda fault: fault.end)


def _place_of(error: Any, root: _Place) -> _Place:
    """The value that an error is about. Its location mixes keys with the labels of unions."""
    ends_outside = error["type"].startswith("missing") or error["loc"][-1:] == ("[key]",)
    places = _readings(error["loc"][:-1] if ends_outside else error["loc"], 0, root)
    return max(places, key=lambda place: (_same(place.value, error["input"]), len(place.path)))


def _readings(location: Path, index: int, place: _Place) -> Iterator[_Place]:
    if index == len(location):
        yield place
        return
    step, value = location[index], place.value
    keys = range(len(value)) if isinstance(value, list) else value if type(value) is dict else ()
    if step in keys:
        inner = _Place((*place.path, step), value[step], place.members)
        yield from _readings(location, index + 1, inner)
    if step not in keys or (isinstance(value, dict) and step in value.values()):  # a tag
        members = (*place.members, location[: index + 1])
        yield from _readings(location, index + 1, place._replace(members=members))


def _same(value: Any, given: Any) -> bool:
    return type(value) is type(given) and bool(value == given)
