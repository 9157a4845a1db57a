"""The workbench's errors, as a guest has them."""

from collections.abc import Callable
from typing import Any

from componentize_py_types import Err


class WorkbenchError(Exception):
    __module__ = "workbench"


class InputError(WorkbenchError, ValueError):
    __module__ = "workbench"


class ConstraintError(InputError):
    __module__ = "workbench"


def ask(function: Callable[..., Any], *arguments: Any, error: type[Exception] = InputError) -> Any:
    """Call a function of the host's that can refuse."""
    try:
        return function(*arguments)
    except Err as refusal:
        raise error(refusal.value) from None


def checked(name: str, value: Any, kind: Any) -> Any:
    """A value of the wrong type would trap on its way out, with no message to read."""
    if not isinstance(value, kind):
        raise InputError(f"{name} cannot be {value!r:.80} in the sandbox")
    return value


def natural(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 0 <= value < 1 << 32:
        raise InputError(f"{name} must be an integer of at least 0, not {value!r:.80}")
    return value


def real(name: str, value: Any) -> float:
    return float(checked(name, value, int | float))
