"""Checks of the strategies' parameters."""

import math
import numbers
from collections.abc import Iterable
from typing import Any

import workbench as wb


def check_counts(owner: object, *names: str, least: int = 1) -> None:
    for name in names:
        value = getattr(owner, name)
        if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
            raise _refusal(owner, name, f"an integer of at least {least}")


def check_number(
    owner: object, name: str, least: float = -math.inf, most: float = math.inf
) -> None:
    value = getattr(owner, name)
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (real and math.isfinite(value) and least <= value <= most):
        bounds = f" from {least} to {most}" if most < math.inf else f" of at least {least}"
        raise _refusal(owner, name, "a finite number" + bounds * (least > -math.inf))


def check_kind(owner: object, name: str, kind: type, what: str, *, optional: bool = False) -> None:
    value = getattr(owner, name)
    if not isinstance(value, kind) and not (optional and value is None):
        raise _refusal(owner, name, what)


def check_function(owner: object, name: str, *, optional: bool = False) -> None:
    value = getattr(owner, name)
    if not callable(value) and not (optional and value is None):
        raise _refusal(owner, name, "a function")


def check_composable(owner: Any) -> None:
    """Check the `program` and `batched` of a search that samples whole answers."""
    if not isinstance(owner.program, wb.Controller | wb.Script | None):
        raise _refusal(owner, "program", "an instance of a wb.Controller or a wb.Script")
    check_kind(owner, "batched", bool, "True or False")


def check_layers(name: str, layers: Any) -> tuple[int, ...]:
    """The layers as a tuple. Whether the model has them is checked when they are read."""
    listed = tuple(layers) if isinstance(layers, Iterable) else ()
    if not listed or not all(isinstance(layer, numbers.Integral) for layer in listed):
        raise wb.InputError(f"{name} must be a list of one or more layers, not {layers!r:.80}")
    return tuple(map(int, listed))


def _refusal(owner: object, name: str, what: str) -> wb.InputError:
    value = getattr(owner, name)
    return wb.InputError(f"{type(owner).__name__}'s {name} must be {what}, not {value!r:.80}")
