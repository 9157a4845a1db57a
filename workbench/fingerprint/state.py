"""A quick reading of the values that some objects reach, to see later which of them have changed.

Unlike a fingerprint, a reading holds in one process alone, samples large tensors, and names what
differs. It takes microseconds for a hook, and milliseconds for a model.
"""

import argparse
import dataclasses
import functools
import itertools
import numbers
import sys
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Collection, Container, Iterable, Mapping
from contextlib import suppress
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
import xxhash
from torch import nn

from workbench.fingerprint.digest import bytes_of, is_users, variables_of
from workbench.fingerprint.tags import is_ours
from workbench.fingerprint.uses import Uses, uses_of

Parts = Iterable[tuple[object, object]]

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
_COLLECTIONS = (dict, list, tuple, set, frozenset, deque)
_NAMESPACES = (SimpleNamespace, argparse.Namespace, ChainMap, UserDict, UserList)
_TORCH_OWN = frozenset(vars(nn.Module()))
_WHOLE_TENSOR = 1 << 14
_LONG, _MAX_ITEMS = 64, 1000
_MAX_DEPTH, _MAX_LIBRARY_DEPTH = 40, 2
"""Deeper inside a library's objects lie caches and connections, and no settings."""


class State:
    """The values that the roots reach, by path, such as `model.layers.0.mlp.forward`.

    Paths in `skipped` are left out, and the modules in `opaque` are not entered.
    """

    def __init__(
        self,
        roots: Mapping[str, object],
        skipped: Collection[str] = (),
        opaque: Container[nn.Module] = (),
    ) -> None:
        self._skipped, self._opaque = skipped, opaque
        self._values: dict[str, object] = {}
        self._lengths: dict[str, int] = {}
        self._seen: dict[int, tuple[object, str]] = {}
        for name, root in roots.items():
            self._read(name, root, 0, 0)
        self._seen = {}  # a reading must keep no model alive

    def differences(self, other: "State") -> list[str]:
        """The paths that have another value in the other reading, or are in one alone."""
        ours, theirs = self._values, other._values
        if ours == theirs:
            return []
        return [path for path in ours | theirs if [ours.get(path, ...)] != [theirs.get(path, ...)]]

    def grown_since(self, old: "State") -> set[str]:
        """The paths of the lists, sets and long dicts that have more members than they had."""
        return {path for path, n in self._lengths.items() if n > old._lengths.get(path, n)}

    def is_blank(self, path: str) -> bool:
        """Whether the path leads to nothing, to None or to zero."""
        return type(value := self._values.get(path)) in ATOMS and not value

    def is_integer(self, path: str) -> bool:
        return type(self._values.get(path)) is int

    def _read(self, path: str, value: Any, depth: int, library_depth: int) -> None:
        kind: Any = type(value)
        if kind in ATOMS:
            if path not in self._skipped:
                self._values[path] = value
        elif depth > _MAX_DEPTH or (isinstance(value, nn.Module) and value in self._opaque):
            return
        elif (seen := self._seen.setdefault(id(value), (value, path)))[1] != path:
            if path not in self._skipped:
                self._values[path] = seen[1:]
        elif path not in self._skipped:
            library_depth += _is_library_object(kind)
            own, parts = self._open(value) if library_depth <= _MAX_LIBRARY_DEPTH else (kind, ())
            self._values[path] = own
            if isinstance(value, list | set | deque) or (kind is dict and len(value) > _LONG):
                self._lengths[path] = len(value)
            for name, part in parts:
                self._read(f"{path}.{name}", part, depth + 1, library_depth)

    def _open(self, value: Any) -> tuple[object, Parts]:
        """What stands for the value itself, and its parts by name."""
        kind: Any = type(value)
        if isinstance(value, torch.Tensor):
            return sample_of(value), ()
        if isinstance(value, nn.Module):
            return (kind, kind.forward), _module_parts(value)
        if isinstance(value, _COLLECTIONS):
            return _collection_parts(value)
        if isinstance(value, np.ndarray):
            return sample_of_array(value), ()
        if isinstance(value, numbers.Number | np.generic | str):
            return value, ()
        if kind is FunctionType:
            return value.__code__, self._function_parts(value)
        if kind is MethodType:
            return kind, [("__func__", value.__func__), ("self", value.__self__)]
        if isinstance(value, functools.partial):
            return kind, [("func", value.func), ("args", value.args), *value.keywords.items()]
        if kind in (staticmethod, classmethod, property):
            return kind, [("__func__", value.fget if kind is property else value.__func__)]
        if isinstance(value, type):
            return value, _class_parts(value)
        if is_opaque(kind):
            with suppress(TypeError):
                return (kind, hash(value)), ()
            return kind, ()
        return kind, _object_parts(value)

    def _function_parts(self, function: FunctionType) -> Parts:
        uses = uses_of(function.__code__)
        yield from vars(function).items()
        yield from (function.__kwdefaults__ or {}).items()
        yield "defaults", function.__defaults__
        for name, value in variables_of(function).items():
            if isinstance(value, ModuleType):
                if is_users(value.__name__):
                    yield name, {n: vars(value)[n] for n in uses.attributes if n in vars(value)}
            elif not self._ignores(uses, name, value):
                yield name, value

    def _ignores(self, uses: Uses, name: str, value: object) -> bool:
        return uses.is_log(name, value)


def attributes_of(module: nn.Module) -> dict[str, Any]:
    """A module's attributes, without those that torch gives to every module."""
    own = vars(module)
    return {name: own[name] for name in sorted(own.keys() - _TORCH_OWN)}


def _module_parts(module: nn.Module) -> Parts:
    parts: list[tuple[object, object]] = [*attributes_of(module).items()]
    for named in (module._parameters, module._buffers, module._modules):
        parts += named.items()
    if hooks := (*module._forward_pre_hooks, *module._forward_hooks):
        parts += [(f"<hook {number}>", order) for order, number in enumerate(hooks)]
    return parts


def _collection_parts(value: Any) -> tuple[object, Parts]:
    kind, is_dict = type(value), isinstance(value, dict)
    members = list(value.values() if is_dict else value)
    if len(members) > _LONG and ATOMS.issuperset(map(type, members)):
        return (kind, members, list(value) if is_dict else None), ()
    if not is_dict:
        return (kind, len(members)), enumerate(members[:_MAX_ITEMS])
    return kind, itertools.islice(zip(list(value), members, strict=False), _MAX_ITEMS)


def _class_parts(kind: type) -> Parts:
    for base in kind.__mro__:
        if is_users(base.__module__):
            for name, part in list(vars(base).items()):
                if callable(part) or not name.startswith(("__", "_abc_")):
                    yield f"{base.__name__}.{name}", part


def _object_parts(value: Any) -> Parts:
    state: Any = object.__getstate__(value) if hasattr(type(value), "__slots__") else None
    yield from list(getattr(value, "__dict__", {}).items())
    yield from state[1].items() if isinstance(state, tuple) else ()
    yield "__class__", type(value)


@functools.lru_cache(1024)
def is_opaque(kind: type) -> bool:
    """Whether objects of this class count by their hash alone: ours, Python's, and C's."""
    package = kind.__module__.partition(".")[0]
    if issubclass(kind, _NAMESPACES) or dataclasses.is_dataclass(kind):
        return False
    holds_attributes = kind.__dictoffset__ or hasattr(kind, "__slots__")
    return is_ours(package) or package in sys.stdlib_module_names or not holds_attributes


@functools.lru_cache(1024)
def _is_library_object(kind: Any) -> bool:
    entered = (torch.Tensor, nn.Module, *_COLLECTIONS)
    foreign = not is_users(kind.__module__) and not is_ours(kind.__module__)
    return foreign and not issubclass(kind, entered) and not is_opaque(kind)


def version_of(tensor: torch.Tensor) -> int:
    """How often torch has seen it written in place. A write through `.data` is not counted."""
    return 0 if tensor.is_inference() else tensor._version


def sampled_parts(tensor: torch.Tensor) -> list[torch.Tensor]:
    """All of a small tensor, or a row and a column of a large one: views, if it is contiguous.

    Any row or column that is changed as a whole, as an ablation does, crosses one of the two.
    """
    if tensor.layout != torch.strided or tensor.is_meta or tensor.is_quantized:
        return []
    if tensor.numel() <= _WHOLE_TENSOR:
        return [tensor.data.reshape(-1)]
    rows = tensor.data.reshape(-1, tensor.shape[-1])
    return [rows[len(rows) // 2], rows[:, rows.shape[1] // 2]]


def digest_of_parts(parts: list[torch.Tensor]) -> int:
    return xxhash.xxh3_64_intdigest(bytes_of(torch.cat(parts)))


def sample_of_array(array: np.ndarray) -> object:
    sample = array.flat[:: 1 + array.size // _WHOLE_TENSOR]
    return array.shape, xxhash.xxh3_64_intdigest(sample.tobytes())


def sample_of(tensor: torch.Tensor) -> object:
    """What stands for a tensor in a reading. Where that is not all of it, its version counts."""
    if not (parts := sampled_parts(tensor)):
        return id(tensor), version_of(tensor)
    unseen = len(parts) > 1 and (tensor.data_ptr(), version_of(tensor))
    return tensor.shape, tensor.dtype, unseen, digest_of_parts(parts)
