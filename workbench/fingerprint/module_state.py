"""A reading of a whole model that is quick to compare with the model as it is now."""

import itertools
import operator
import weakref
from collections import defaultdict, deque
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import torch
from torch import nn

from workbench.fingerprint.state import (
    Parts,
    State,
    digest_of_parts,
    sample_of_array,
    sampled_parts,
)

_TABLES = ("_parameters", "_buffers", "_modules", "_forward_pre_hooks", "_forward_hooks")
_WATCHED_TENSORS = 8


class ModuleState(State):
    """A `State` that also holds the containers and tensors that it met, until the model dies.

    Comparing those by identity takes a few calls into C, where a new reading visits every value.
    """

    def __init__(self, model: nn.Module, skipped: Collection[str]) -> None:
        self._held = held = _Held()
        self._model = weakref.ref(model, lambda _: held.__init__())  # type: ignore[misc]
        super().__init__({"model": model}, skipped)
        held.members, held.digests = held.read_members(), held.read_digests()
        trained = [tensor for tensor in held.versioned if tensor.requires_grad]
        spread = (own[:: 1 + len(own) // _WATCHED_TENSORS] for own in (trained, held.versioned))
        held.watched = [(tensor, tensor._version) for own in spread for tensor in own]

    def is_current(self) -> bool:
        """True only if a new reading would be equal. If False, it still may be."""
        held = self._held
        members = held.read_members()
        same = len(members) == len(held.members) and all(map(operator.is_, members, held.members))
        return same and self._model() is not None and held.read_digests() == held.digests

    def has_same_versions(self) -> bool:
        """A check of a few tensors, which sees an optimizer's step and `load_state_dict`."""
        return all(tensor._version == version for tensor, version in self._held.watched)

    def _open(self, value: Any) -> tuple[object, Parts]:
        held = self._held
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
            held.modules += [value] if value is not self._model() else []
            held.classes[type(value)] = None
        elif type(getattr(value, "__dict__", None)) is dict:
            held.containers.append(vars(value).values())
        return super()._open(value)


class _Held:
    def __init__(self) -> None:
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
        return list(itertools.chain(*self.containers, map(type, self.modules), forwards))

    def read_digests(self) -> list[object]:
        groups = [*self.views.values(), *map(sampled_parts, self.scattered)]
        places = list(map(torch.Tensor.data_ptr, self.dense))
        arrays = list(map(sample_of_array, self.arrays))
        versions = list(map(operator.attrgetter("_version"), self.versioned))
        return [versions, places, arrays, *map(digest_of_parts, groups)]
