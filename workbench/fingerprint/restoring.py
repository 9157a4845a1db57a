"""Running a user's code for a probe, without leaving a trace in its logs and counters."""

import functools
from collections import deque
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch import nn

from workbench.fingerprint.digest import cells_of, variables_of
from workbench.fingerprint.state import Parts, State, is_opaque, sample_of
from workbench.fingerprint.uses import Uses

_MAX_RESTORED_TENSOR = 1 << 22


@contextmanager
def restoring(roots: Mapping[str, object], opaque: Container[nn.Module] = ()) -> Iterator[None]:
    """Afterwards, put back the variables, containers and small tensors that the roots reach."""
    saved = _Saved(roots, opaque)
    try:
        yield
    finally:
        for undo in saved.undos:
            undo()


class _Saved(State):
    """A reading that also keeps, for each mutable thing, a function that puts it back."""

    def __init__(self, roots: Mapping[str, object], opaque: Container[nn.Module]) -> None:
        self.undos: list[Callable[[], None]] = []
        super().__init__(roots, (), opaque)

    def _ignores(self, uses: Uses, name: str, value: object) -> bool:
        return False

    def _open(self, value: Any) -> tuple[object, Parts]:
        kind: Any = type(value)
        if isinstance(value, dict | list | set | deque):
            self.undos.append(functools.partial(_refill, value, _members(value)))
        elif isinstance(value, torch.Tensor):
            if not value.requires_grad and value.numel() <= _MAX_RESTORED_TENSOR:
                self.undos.append(
                    functools.partial(_rewrite, value, value.clone(), sample_of(value))
                )
        elif isinstance(value, np.ndarray):
            if value.flags.writeable and value.size <= _MAX_RESTORED_TENSOR:
                self.undos.append(functools.partial(np.copyto, value, value.copy()))
        elif kind is FunctionType:
            self.undos.append(functools.partial(_rebind, value, variables_of(value)))
        elif not is_opaque(kind) and type(own := getattr(value, "__dict__", 0)) is dict:
            self.undos.append(functools.partial(_refill, own, _members(own)))
        return super()._open(value)


def _members(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _refill(container: Any, members: list[Any]) -> None:
    if list(map(id, _members(container))) == list(map(id, members)):
        return
    container.clear()
    if isinstance(container, dict):
        half = len(members) // 2
        for key, value in zip(members[:half], members[half:], strict=True):
            container[key] = value
    else:
        (container.update if isinstance(container, set) else container.extend)(members)


def _rewrite(tensor: torch.Tensor, old: torch.Tensor, sample: object) -> None:
    if sample_of(tensor) != sample and tensor.shape == old.shape:
        with torch.inference_mode():
            tensor.copy_(old)


def _rebind(function: FunctionType, old: dict[str, object]) -> None:
    cells = cells_of(function)
    for name, value in variables_of(function).items():
        if name in old and value is not old[name]:
            if name in cells:
                cells[name].cell_contents = old[name]
            else:
                function.__globals__[name] = old[name]
