"""Checks of simple arguments and of extras. Each raises an InputError that names what is wrong."""

import importlib.util
import math
import numbers
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np

from workbench.errors import InputError

_CHOICES_SHOWN = 40


def check_integer(name: str, value: object, *, minimum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise InputError(f"{name} must be an integer of at least {minimum}, not {value!r}")
    return int(value)


def check_number(name: str, value: object, *, minimum: float, maximum: float = math.inf) -> float:
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and minimum <= number <= maximum:
            return number
    bounds = f"of at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
    raise InputError(f"{name} must be a number {bounds}, not {value!r}")


def check_flag(name: str, value: object, *, or_none: bool = False) -> bool:
    if or_none and value is None:
        return False
    if not isinstance(value, int | np.bool_) or value not in (True, False):
        raise InputError(f"{name} must be True or False, not {value!r:.80}")
    return bool(value)


def check_choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {listed(choices)}, not {value!r:.80}")
    return value


def check_installed(purpose: str, package: str, *, extra: str) -> Path:
    """The folder from which a package of an extra would be imported. It is not imported."""
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:  # any folder of its name is a namespace package
        raise InputError(f"{purpose} needs {package}: pip install 'controller-workbench[{extra}]'")
    return Path(spec.origin).parent.parent


def is_list(value: object) -> TypeGuard[Iterable[Any]]:
    """Whether it holds items. A string and a tensor of no dimensions only look as if they did."""
    single = isinstance(value, str | bytes) or getattr(value, "ndim", None) == 0
    return isinstance(value, Iterable) and not single


def listed(choices: Iterable[object]) -> str:
    names = [repr(choice) for choice in choices]
    more = f" and {len(names) - _CHOICES_SHOWN} more" if len(names) > _CHOICES_SHOWN else ""
    return ", ".join(names[:_CHOICES_SHOWN]) + more or "(there are none)"
