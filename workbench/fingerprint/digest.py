"""A digest of a Python value together with the code that it would run, the same in any process.

A user's function counts with its bytecode, defaults, closure and the globals that it names, and
so on through those. Comments and line numbers do not count. A library's function counts with its
own bytecode alone. The workbench and the ready-made controllers count by name or tag, since their
seeded outputs stay as they are. Folders and snapshots hold these digests, so none may change.
"""

import copyreg
import dataclasses
import functools
import importlib.util
import sys
import sysconfig
from collections.abc import Iterator, MappingView
from contextlib import suppress
from pathlib import Path
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
import xxhash

from workbench.errors import InputError
from workbench.fingerprint.core_schemas import class_contents
from workbench.fingerprint.frozen import released_digests
from workbench.fingerprint.tags import frozen_fields, is_ours, omitted_fields, tag_of
from workbench.fingerprint.uses import uses_of
from workbench.interrupts import guarded

_ATOMS = (type(None), bool, int, float, complex, str, type(...))
_BOOKKEEPING = {
    "__abstractmethods__",
    "__annotate_func__",
    "__annotations__",
    "__annotations_cache__",
    "__dataclass_fields__",
    "__dataclass_params__",
    "__dict__",
    "__doc__",
    "__firstlineno__",
    "__module__",
    "__orig_bases__",
    "__parameters__",
    "__slotnames__",
    "__static_attributes__",
    "__weakref__",
    "_abc_impl",
}
"""What Python itself keeps in a class, some of it only once the class has been used."""


def fingerprint(value: object, met: list[object] | None = None) -> str:
    """32 hex digits. An object with a `__fingerprint__()` counts as what that returns.

    Each such object is also appended to `met`.
    """
    try:
        return _Walk([] if met is None else met).digest(value).hex()
    except RecursionError:
        raise InputError(
            f"{value!r:.80} refers to objects that are nested too deeply to tell whether they "
            "have changed; give its class a __fingerprint__() that returns what matters"
        ) from None


def bytes_of(tensor: torch.Tensor) -> memoryview:
    """A tensor's bytes. A contiguous one on the CPU is not copied."""
    if not tensor.numel():
        return memoryview(b"")
    return tensor.detach().contiguous().view(-1).view(torch.uint8).numpy(force=True).data


@functools.cache
def _is_installed(file: str) -> bool:
    path = Path(file).resolve()
    in_packages = bool({"site-packages", "dist-packages"} & set(path.parts))
    return in_packages or path.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())


def is_users(module: str | None) -> bool:
    """Whether the module of this name is a notebook, or a file that is not installed."""
    package = (module or "").partition(".")[0]
    if is_ours(package) or package in sys.stdlib_module_names:
        return False
    found = sys.modules.get(package)
    file = getattr(found, "__file__", None) or next(iter(getattr(found, "__path__", ())), None)
    return package == "__main__" or file is None or not _is_installed(file)


class _Walk:
    def __init__(self, met: list[object]) -> None:
        self._met = met
        self._known: dict[int, tuple[object, bytes]] = {}
        self._open: dict[int, int] = {}

    def digest(self, value: Any) -> bytes:
        if type(value) in _ATOMS:
            return xxhash.xxh3_128_digest(ascii(value).encode())
        if id(value) in self._known:
            return self._known[id(value)][1]
        if id(value) in self._open:
            return self.digest(f"back {len(self._open) - self._open[id(value)]}")
        if released := _released_digest(value):
            return released
        self._open[id(value)] = len(self._open)
        hasher = xxhash.xxh3_128()
        for part in self._parts(value):
            hasher.update(part if isinstance(part, memoryview) else self.digest(part))
        del self._open[id(value)]
        self._known[id(value)] = value, hasher.digest()  # the value is kept, so its id is too
        return hasher.digest()

    def _parts(self, value: Any) -> Iterator[Any]:
        kind = type(value)
        if tag := tag_of(value):
            yield tag
        elif isinstance(value, type):
            yield from _class_parts(value)
        elif hasattr(kind, "__fingerprint__"):
            self._met.append(value)
            yield from (kind, value.__fingerprint__())
        elif kind in (bytes, bytearray):
            yield from ("bytes", memoryview(value))
        elif kind in (list, tuple):
            yield from (kind.__name__, *value)
        elif kind is dict:
            yield from ("dict", *(part for item in list(value.items()) for part in item))
        elif kind in (set, frozenset):
            yield from ("set", memoryview(b"".join(sorted(map(self.digest, value)))))
        elif isinstance(value, torch.Tensor) and not value.is_sparse:
            yield from (str(value.dtype), *value.shape, bytes_of(value))
        elif kind is np.ndarray and not value.dtype.hasobject:
            yield from (str(value.dtype), *value.shape, memoryview(value.tobytes()))
        elif kind is FunctionType:
            yield from _function_parts(value)
        elif kind is MethodType:
            yield from (value.__func__, value.__self__)
        elif kind is CodeType:
            yield from (value.co_code, value.co_consts, value.co_names, value.co_varnames)
            yield value.co_exceptiontable
        elif isinstance(value, ModuleType):
            yield value.__name__
            if is_users(value.__name__):
                yield {n: part for n, part in list(vars(value).items()) if not n.startswith("__")}
        elif isinstance(value, MappingProxyType | MappingView):
            view: Any = value.items() if isinstance(value, MappingProxyType) else value
            yield list(view)
        else:
            yield from _object_parts(value)


def _released_digest(value: Any) -> bytes | None:
    """The digest of ready-made code in folders that were written before it had a tag."""
    if (tag := tag_of(value)) is None:
        return None
    module = value.__name__ if isinstance(value, ModuleType) else value.__module__
    digest = not is_ours(module) and released_digests(installed=not is_users(module)).get(tag)
    return bytes.fromhex(digest) if digest else None


def _class_parts(kind: type) -> Iterator[Any]:
    yield kind.__qualname__
    if is_users(kind.__module__):
        yield kind.__bases__
        contents = sorted(class_contents(kind).items())
        yield {name: part for name, part in contents if name not in _BOOKKEEPING}
    else:
        yield [part.__code__ for part in vars(kind).values() if isinstance(part, FunctionType)]


def _function_parts(function: FunctionType) -> Iterator[Any]:
    if function.__globals__ is guarded.__globals__:  # stored digests are of the function alone
        function = vars(function)["__wrapped__"]
    code = function.__code__
    if function.__doc__ and code.co_consts[:1] == (function.__doc__,):
        code = code.replace(co_consts=(None, *code.co_consts[1:]))
    module = function.__globals__.get("__name__")  # `functools.wraps` overwrites `__module__`
    yield code.co_name if is_ours(module) else code
    uses = uses_of(function.__code__)
    values = variables_of(function)
    if is_users(module):
        yield function.__defaults__, function.__kwdefaults__, vars(function)
        yield [
            _imported(*wanted, function.__globals__.get("__package__")) for wanted in uses.imports
        ]
    for name, value in values.items():
        if isinstance(value, ModuleType) and name not in uses.whole:
            yield name, list(_used_of(value, uses.attributes, set()))
        elif not uses.is_log(name, value):
            yield name, value


@guarded
def _imported(name: str, level: int, package: str | None) -> ModuleType | None:
    """A module of the user's that a function imports when it runs."""
    try:
        name = importlib.util.resolve_name("." * level + name, package)
        spec = importlib.util.find_spec(name.partition(".")[0])
        place = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
        if place and Path(place).exists() and not _is_installed(place) and not is_ours(name):
            return importlib.import_module(name)
    except Exception:  # the function will fail in the same way, and say so
        pass
    return None


def _used_of(module: ModuleType, attributes: list[str], seen: set[str]) -> Iterator[Any]:
    """What code that names these attributes may take from a module."""
    yield module.__name__
    if is_users(module.__name__) and module.__name__ not in seen:
        seen.add(module.__name__)
        for value in [vars(module)[name] for name in attributes if name in vars(module)]:
            yield from (
                _used_of(value, attributes, seen) if isinstance(value, ModuleType) else [value]
            )


def cells_of(function: FunctionType) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def variables_of(function: FunctionType) -> dict[str, object]:
    """What a function closes over and, if it is the user's, the globals that it names."""
    found, known = {}, function.__globals__
    for name, cell in cells_of(function).items():
        with suppress(ValueError):  # an empty cell
            found[name] = cell.cell_contents
    if is_users(known.get("__name__")):
        found |= {name: known[name] for name in uses_of(function.__code__).globals if name in known}
    return found


def _object_parts(value: Any) -> Iterator[Any]:
    kind: Any = type(value)
    yield kind
    if isinstance(value, property):
        yield value.fget, value.fset
    elif isinstance(value, functools.cached_property):
        yield value.func
    elif kind in (staticmethod, classmethod, type(_is_installed)):  # the last is functools.cache's
        yield value.__wrapped__
    elif is_ours(kind.__module__) and dataclasses.is_dataclass(value):
        yield from _field_parts(value)
    else:
        yield from _pickled_parts(value)


def _field_parts(value: Any) -> Iterator[Any]:
    names = [field.name for field in dataclasses.fields(value)]
    frozen = frozen_fields(type(value))
    frozen = names if frozen is None else frozen
    yield [getattr(value, name) for name in frozen]
    if added := sorted({*names} - {*frozen} - omitted_fields(value)):
        yield {name: getattr(value, name) for name in added}


def _pickled_parts(value: Any) -> Iterator[Any]:
    try:
        reduce = copyreg.dispatch_table.get(type(value))
        reduced: Any = reduce(value) if reduce else value.__reduce_ex__(4)
    except Exception:
        # Of a lock or an open file, the class is all that can be known.
        if isinstance(value, torch.nn.Module) or is_users(type(value).__module__):
            yield object.__getstate__(value)
        return
    if isinstance(reduced, str):
        yield reduced
        return
    arguments, state, items, pairs = [*reduced, None, None, None][1:5]
    if isinstance(state, dict):
        kind = type(value)
        state = {
            name: part
            for name, part in state.items()
            # transformers' configurations keep a hash that differs in each process.
            if not _is_our_cache(getattr(kind, str(name), None)) and name != "_original_object_hash"
        }
        if omitted := omitted_fields(value):
            # Pickle gives None for an object with no attributes.
            state = {name: part for name, part in state.items() if name not in omitted} or None
    yield from (arguments, state, list(items or ()), list(pairs or ()))


def _is_our_cache(attribute: object) -> bool:
    return isinstance(attribute, functools.cached_property) and is_ours(attribute.func.__module__)
