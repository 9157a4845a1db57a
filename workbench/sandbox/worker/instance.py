"""One guest: its store, and the bridge between its values and JSON.

Calls to the protocol's interfaces go on to the kernel, which trusts nothing that comes from here.
"""

import codecs
import socket
from collections.abc import Callable
from functools import partial
from typing import Any

from wasmtime import Engine, Store
from wasmtime.component import (
    Component,
    ComponentInstanceType,
    FuncType,
    Linker,
    Record,
    ResourceAny,
    ResourceHost,
    ResourceType,
    Variant,
)

from . import channel, wasi
from .reflection import with_known_type

_PACKAGE = "workbench:controller/"
_STEERING = f"{_PACKAGE}steering@1.0.0"
_EXPORTS = {
    "[static]controller.create": ["arguments"],
    "[method]controller.step": ["self", "kept", "added", "prompt", "branch"],
    "[method]controller.fork": ["self"],
}
_MASKS = ("token-set", "constraint")
_MAX_MEMORIES, _MAX_TABLES, _TABLE_ELEMENTS = 2, 16, 1_000_000


class GuestError(Exception):
    """The guest's own message."""


def check_world(component: Component, engine: Engine) -> str | None:
    """Why the component is not a controller, if it is not."""
    exports, advice = component.type.exports(engine), "see wit/controller.wit"
    steering = exports[_STEERING].ty if _STEERING in exports else None
    if not isinstance(steering, ComponentInstanceType):
        found = ", ".join(exports) or "nothing"
        return f"it is for another world: it exports {found}, and not {_STEERING}; {advice}"
    functions = {name: item.ty for name, item in steering.exports(engine).items()}
    for name, parameters in _EXPORTS.items():
        own = functions.get(name)
        if not isinstance(own, FuncType) or [one for one, _ in own.params] != parameters:
            return f"it is for another world: it lacks {name}({', '.join(parameters)}); {advice}"
    for name, item in component.type.imports(engine).items():
        known = name.startswith(("wasi:", _PACKAGE))
        if not known or not isinstance(item.ty, ComponentInstanceType):
            return f"it is for another world: it imports {name}, which no controller is given"
    return None


class Instance:
    def __init__(self, engine: Engine, connection: socket.socket, path: str, memory: int) -> None:
        self._connection, self.memory = connection, memory
        self._engine, self._component = engine, Component.deserialize_file(engine, path)
        self._kinds: dict[str, int] = {}
        self._controllers: dict[int, Any] = {}
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._linker, self._store = self._link(), Store(engine)
        self._store.set_limits(memory, _TABLE_ELEMENTS, -1, _MAX_TABLES, _MAX_MEMORIES)

    def _link(self) -> Linker:
        linker, system = Linker(self._engine), wasi.functions(self._own, self._write)
        resources: list[ResourceType] = []
        with linker.root() as root:
            for full_name, imported in self._component.type.imports(self._engine).items():
                interface, members = full_name.partition("@")[0], imported.ty
                assert isinstance(members, ComponentInstanceType)
                with root.add_instance(full_name) as target:
                    for name, item in members.exports(self._engine).items():
                        if isinstance(item.ty, ResourceType):
                            kind = self._kinds[name] = _index_in(resources, item.ty)
                            drop = partial(self._drop, name)
                            target.add_resource(name, ResourceType.host(kind), drop)
                        elif isinstance(item.ty, FuncType):
                            target.add_func(name, self._import(f"{interface}#{name}", system))
        return linker

    def _import(self, name: str, system: dict[str, Callable[..., Any]]) -> Callable[..., Any]:
        def refuse(*_: object) -> None:
            raise PermissionError(f"it called {name}, which the sandbox does not provide")

        function = system.get(name.removeprefix("wasi:"), refuse)
        if name.startswith(_PACKAGE):
            function = partial(self._ask, name.removeprefix(_PACKAGE))
        return lambda store, *arguments: function(*(_plain(store, one) for one in arguments))

    def _ask(self, name: str, *arguments: object) -> Any:
        channel.send(self._connection, ["ask", [name, *arguments]])
        answer = channel.receive(self._connection)
        return self._own(**answer) if isinstance(answer, dict) else answer

    def _own(self, kind: str, handle: int) -> ResourceHost:
        return ResourceHost.own(handle, self._kinds[kind])

    def _drop(self, kind: str, _: object, handle: int) -> None:
        if kind in _MASKS:
            channel.send(self._connection, ["drop", handle])

    def _write(self, data: bytes) -> None:
        if text := self._decoder.decode(data):
            channel.send(self._connection, ["print", text])

    def start(self) -> None:
        """The first of the guest's own code runs here."""
        instance = self._linker.instantiate(self._store, self._component)
        steering = self._component.get_export_index(_STEERING)
        self._create, self._step, self._fork = (
            partial(self._call, with_known_type(instance.get_func(self._store, index), self._store))
            for name in _EXPORTS
            if (index := self._component.get_export_index(name, steering))
        )

    def _call(self, function: Any, *arguments: object) -> Any:
        result = function(self._store, *arguments)
        if isinstance(result, str):
            raise GuestError(result)
        return result

    def create(self, number: int, arguments: str) -> None:
        self._controllers[number] = self._create(arguments)

    def fork(self, number: int, twin: int) -> None:
        self._controllers[twin] = self._fork(self._controllers[number])

    def step(self, number: int, finished: list[int], *arguments: object) -> Any:
        for other in finished:
            self._controllers.pop(other).drop(self._store)
        return _plain(self._store, self._step(self._controllers[number], *arguments))

    def close(self) -> None:
        self._store.close()
        self._linker.close()  # it holds this object through its functions
        self._component.close()


def _index_in(known: list[ResourceType], resource: ResourceType) -> int:
    """By type, since an interface can import another's resource, and under another name."""
    if resource not in known:
        known.append(resource)
    return known.index(resource)


def _plain(store: Any, value: Any) -> Any:
    """A record becomes a dict, a variant [case, payload], and a host's resource its number."""
    if isinstance(value, ResourceAny):
        return value.to_host(store).rep
    if isinstance(value, Variant):
        return [value.tag, _plain(store, value.payload)]
    if isinstance(value, Record):
        return {name: _plain(store, field) for name, field in vars(value).items()}
    if isinstance(value, list | tuple):
        return [_plain(store, item) for item in value]
    return value
