"""Constraint parts for marked text, and ways to join many of them."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

from workbench.constraints.constraint import Constraint, Text, in_halves
from workbench.constraints.delimiters import Token, Until
from workbench.constraints.regex.regex import Regex
from workbench.errors import ConstraintError
from workbench.text import marked


def literal(text: str) -> Constraint:
    pieces = enumerate(text.split(marked.MARK))
    return in_a_row([Token(piece) if i % 2 else Text(piece) for i, piece in pieces if piece])


def until(marker: str) -> Constraint:
    control = marked.CONTROL.fullmatch(marker)
    return Until(Token(control[1]) if control else marker)


def free_text(without: Sequence[str], least: int = 0, most: int | None = None) -> Regex:
    """Any text that holds none of these. No text holds a control token."""
    banned = "|".join(re.escape(text) for text in without if marked.MARK not in text)
    char = f"(?:(?!{banned})(?s:.))" if banned else "(?s:.)"
    return Regex(f"{char}{{{least},{'' if most is None else most}}}")


def in_a_row(parts: Sequence[Constraint]) -> Constraint:
    return in_halves(parts or [Text("")])


def any_of(parts: Sequence[Constraint]) -> Constraint:
    if not parts:
        raise ConstraintError("no value satisfies its schema")
    half = len(parts) // 2
    return any_of(parts[:half]) | any_of(parts[half:]) if half else parts[0]


def mentions(value: Any, marker: str) -> bool:
    """Whether a constraint's source has a marker in it, and so writes that part of a reply."""
    if isinstance(value, str):
        return bool(marker) and marker.replace(marked.MARK, "") in value.replace("\\", "")
    if isinstance(value, Constraint) and dataclasses.is_dataclass(value):
        value = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return isinstance(value, list | tuple) and any(mentions(part, marker) for part in value)
