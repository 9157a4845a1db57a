"""Compares a student's function with a right one, and recognises the usual mistakes."""

import math
import sys
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from types import FrameType
from typing import Any

import numpy as np

import workbench as wb

Function = Callable[..., Any]
Arguments = tuple[Any, ...]

_MAX_LINES = 1_000_000
"""How many lines of a notebook's code one call may run. Unlike a time, it is the same anywhere."""


class _EndlessLoop(BaseException):
    """Not an Exception, so that a student's `except` lets it through."""


def compare(
    answer: Function,
    right: Function,
    inputs: Iterable[Arguments],
    mistakes: Mapping[str, Function],
    *,
    describe: Callable[..., str] | None = None,
) -> None:
    """Raise an AssertionError that shows the first input on which `answer` is not `right`.

    `mistakes` maps a sentence to a function that makes the mistake. The sentence is given only if
    the answer behaves like that function on every input, since on one they can agree by chance.
    `describe` words an input, by default as a call.
    """
    name = getattr(answer, "__name__", "your function")
    describe = describe or (lambda *arguments: f"{name}({', '.join(map(show, arguments))})")
    inputs, results = list(inputs), []
    for arguments in inputs:
        try:
            results.append(_result(answer, arguments))
        except _EndlessLoop:
            raise AssertionError(
                f"{describe(*arguments)} did not finish.\n"
                "A loop in it never ends. See that every time round it gets closer to its end."
            ) from None
    for arguments, result in zip(inputs, results, strict=True):
        expected = right(*deepcopy(arguments))
        if same(result, expected):
            continue
        call = describe(*arguments)
        if isinstance(result, Exception):
            found = f"{call} raised {type(result).__name__}: {str(result).partition(chr(10))[0]}"
        else:
            found = f"{call} gave {show(result)}"
            if show(result) == show(expected):
                found = f"{call} gave {_plain(result)!r}. It should give {_plain(expected)!r}."
                raise AssertionError(f"{found}\nThat is very close. Do not round your answer.")
        found = f"{found.rstrip('.')}. It should give {show(expected)}."
        if all(one is None for one in results):
            raise AssertionError(f"{found}\nThe function has to `return` its answer.")
        for sentence, mistaken in mistakes.items():
            if all(map(same, results, (_result(mistaken, one) for one in inputs))):
                raise AssertionError(f"{found}\n{sentence}")
        raise AssertionError(found)


def own_errors(function: Function) -> Function:
    """The function, raising a student's own exception where the workbench has wrapped it."""

    def call(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except wb.WorkbenchError as error:
            raise error.__cause__ or error from None

    return call


def _result(function: Function, arguments: Arguments) -> Any:
    """What the call returns or raises. It gets copies, which it may change."""
    lines, debugger = 0, sys.gettrace()

    def count(frame: FrameType, event: str, _: object) -> Any:
        nonlocal lines
        if frame.f_globals.get("__name__") != "__main__":
            return None
        if (lines := lines + 1) > _MAX_LINES:
            raise _EndlessLoop
        return count

    sys.settrace(count)
    try:
        return function(*deepcopy(arguments))
    except Exception as error:
        return error
    finally:
        sys.settrace(debugger)


def same(a: Any, b: Any) -> bool:
    """Equality, apart from rounding and from whether a sequence is a list, a tuple or an array."""
    a, b = _plain(a), _plain(b)
    if isinstance(a, Exception) or isinstance(b, Exception):
        return type(a) is type(b)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
    if {type(a), type(b)} in ({float}, {float, int}):
        both_nan = math.isnan(a) and math.isnan(b)
        return both_nan or math.isclose(a, b, rel_tol=1e-5, abs_tol=1e-9)
    return bool(a == b)


def show(value: Any) -> str:
    """Like `repr`, with floats rounded and sets in order."""
    value = _plain(value)
    if isinstance(value, float):
        return np.format_float_positional(value, precision=4, trim="-")
    if isinstance(value, list):
        return f"[{', '.join(map(show, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{show(key)}: {show(one)}" for key, one in value.items()) + "}"
    if isinstance(value, set | frozenset) and value:
        return "{" + ", ".join(sorted(map(show, value))) + "}"
    return repr(value)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's and torch's arrays and numbers
        return value.tolist()
    return list(value) if isinstance(value, tuple) else value
