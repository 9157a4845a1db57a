"""A reading that is quick to compare with the values as they are now."""

import functools
import itertools
import operator
import weakref
from collections import defaultdict, deque
from collections.abc import Collection, Container, Iterable, Mapping
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn

from workbench.fingerprint.digest import cells_of, is_users, variables_of
from workbench.fingerprint.state import (
    Parts,
    State,
    digest_of_parts,
    is_opaque,
    sample_of_array,
    sampled_parts,
)
from workbench.fingerprint.uses import uses_of

_TABLES = ("_parameters", "_buffers", "_modules", "_forward_pre_hooks", "_forward_hooks")
_WATCHED_TENSORS = 8


class HeldState(State):
    """A `State` that also holds the containers and tensors that it met.

    Comparing those by identity takes a few calls into C, where a new reading visits every value.
    """

    def __init__(
        self,
        roots: Mapping[str, object],
        skipped: Collection[str],
        opaque: Container[nn.Module] = (),
        *,
        owner: nn.Module | None = None,
    ) -> None:
        """All is let go when the `owner` dies, so that its weights are freed."""
        self._held = held = _Held()
        self._owner = None if owner is None else weakref.ref(owner, lambda _: held.release())
        super().__init__(roots, skipped, opaque)
        held.members, held.digests = held.read_members(), held.read_digests()
        trained = [tensor for tensor in held.versioned if tensor.requires_grad]
        spread = (own[:: 1 + len(own) // _WATCHED_TENSORS] for own in (trained, held.versioned))
        held.watched = [(tensor, tensor._version) for own in spread for tensor in own]

    def is_current(self) -> bool:
        """True only if a new reading would be equal. If False, it still may be."""
        held = self._held
        try:
            members = held.read_members()
        except ValueError:  # a closure's variable has been deleted
            return False
        same = len(members) == len(held.members) and all(map(operator.is_, members, held.members))
        return same and held.is_complete and held.read_digests() == held.digests

    def has_same_versions(self) -> bool:
        """A check of a few tensors, which sees an optimizer's step and `load_state_dict`."""
        return all(tensor._version == version for tensor, version in self._held.watched)

    def _open(self, value: Any) -> tuple[object, Parts]:
        held = self._held
        kind: Any = type(value)
        if isinstance(value, torch.Tensor):
            held.add_tensor(value)
        elif isinstance(value, np.ndarray):
            held.arrays.append(value)
        elif isinstance(value, dict):
            held.containers += value.keys(), value.values()
        elif isinstance(value, list | set | deque):
            held.containers.append(value)
        elif isinstance(value, nn.Module):
            own = vars(value)
            held.containers += own.values(), *(own[name].values() for name in _TABLES)
            held.modules += [] if self._owner and value is self._owner() else [value]
            held.classes[type(value)] = None
        elif type(value) is FunctionType:
            self._hold_function(value)
        elif isinstance(value, functools.partial):
            held.containers.append(value.keywords.values())
        elif isinstance(value, type):
            held.containers += [vars(b).values() for b in value.__mro__ if is_users(b.__module__)]
        elif not isinstance(value, tuple) and getattr(kind, "__slots__", None):
            held.is_complete = held.is_complete and is_opaque(kind)
        elif not is_opaque(kind) and type(getattr(value, "__dict__", None)) is dict:
            held.containers.append(vars(value).values())
        return super()._open(value)

    def _hold_function(self, function: FunctionType) -> None:
        held, uses = self._held, uses_of(function.__code__)
        held.functions.append(function)
        held.containers += vars(function).values(), (function.__kwdefaults__ or {}).values()
        variables, cells = variables_of(function), cells_of(function)
        for name, cell in cells.items():
            if name not in variables:  # the cell is empty
                held.is_complete = False
            elif not uses.is_log(name, variables[name]):
                held.cells.append(cell)
        if is_users(function.__globals__.get("__name__")):
            read = (name for name in uses.globals if not uses.is_log(name, variables.get(name)))
            held.globals += [(function.__globals__, name) for name in read]
        for value in variables.values():
            if isinstance(value, ModuleType) and is_users(value.__name__):
                held.containers.append(vars(value).values())


class _Held:
    def __init__(self) -> None:
        self.release()
        self.is_complete = True
        """Whether all that a reading holds can be compared here."""

    def release(self) -> None:
        self.is_complete = False
        self.functions: list[FunctionType] = []
        self.cells: list[CellType] = []
        self.globals: list[tuple[dict[str, Any], str]] = []
        self.containers: list[Iterable[object]] = []
        self.modules: list[nn.Module] = []
        self.classes: dict[type[nn.Module], None] = {}
        self.arrays: list[np.ndarray] = []
        self.versioned: list[torch.Tensor] = []
        self.dense: list[torch.Tensor] = []
        self.scattered: list[torch.Tensor] = []
        self.views: dict[object, list[torch.Tensor]] = defaultdict(list)
        self.members: list[object] = []
        self.digests: list[object] = []
        self.watched: list[tuple[torch.Tensor, int]] = []

    def add_tensor(self, tensor: torch.Tensor) -> None:
        self.versioned += [] if tensor.is_inference() else [tensor]
        if parts := sampled_parts(tensor):
            self.dense.append(tensor)
            if tensor.is_contiguous():
                self.views[tensor.device, tensor.dtype] += parts
            else:
                self.scattered.append(tensor)

    def read_members(self) -> list[object]:
        forwards = map(operator.attrgetter("forward"), self.classes)
        return [
            *itertools.chain(*self.containers, map(type, self.modules), forwards),
            *itertools.chain(*map(operator.attrgetter("__code__", "__defaults__"), self.functions)),
            *map(operator.attrgetter("cell_contents"), self.cells),
            *itertools.starmap(dict.get, self.globals),
        ]

    def read_digests(self) -> list[object]:
        groups = [*self.views.values(), *map(sampled_parts, self.scattered)]
        places = list(map(torch.Tensor.data_ptr, self.dense))
        arrays = list(map(sample_of_array, self.arrays))
        versions = list(map(operator.attrgetter("_version"), self.versioned))
        return [versions, places, arrays, *map(digest_of_parts, groups)]
