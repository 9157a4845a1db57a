"""Reading the users' objects as values: their equality, and the arguments that made them."""

import inspect
from typing import Any

import numpy as np
import torch


class ComparedByValue:
    """Equal to another of its class with equal attributes.

    So a stage or a recognizer that is made anew for each draw finds the state of the one before.
    """

    def __eq__(self, other: object) -> bool:
        return self is other or (type(self) is type(other) and _same(vars(self), vars(other)))

    def __hash__(self) -> int:
        return hash(type(self))


def _same(one: Any, other: Any) -> bool:
    """`==`, but with one answer for arrays, also inside containers."""
    if one is other:
        return True
    if isinstance(one, np.ndarray | torch.Tensor) or isinstance(other, np.ndarray | torch.Tensor):
        return type(one) is type(other) and one.shape == other.shape and bool((one == other).all())
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple) and type(one) is type(other):
        return len(one) == len(other) and all(map(_same, one, other))
    return bool(one == other)


def constructor_arguments(value: object) -> dict[str, Any] | None:
    """An object's arguments, read from attributes of their names; None if any is missing."""
    try:
        parameters = inspect.signature(type(value)).parameters.values()
    except (TypeError, ValueError):
        return None
    found = {}
    for parameter in parameters:
        kept = [name for name in (parameter.name, f"_{parameter.name}") if hasattr(value, name)]
        if not kept or parameter.kind not in (
            parameter.POSITIONAL_OR_KEYWORD,
            parameter.KEYWORD_ONLY,
        ):
            return None
        found[parameter.name] = getattr(value, kept[0])
    return found
