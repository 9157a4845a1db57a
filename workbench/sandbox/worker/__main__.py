"""`compile WASM COMPILED` compiles a component. With no arguments, serve the kernel on stdin."""

import contextlib
import resource
import signal
import socket
import sys
from pathlib import Path

from wasmtime import Engine, WasmtimeError
from wasmtime.component import Component

from . import channel
from .instance import Instance, check_world
from .reflection import remember_parts

_SPARE_BYTES = 512 << 20
_COMPILING_BYTES = 4 << 30
_GRACE_SECONDS = 10


def _bound_memory(size: int) -> None:
    """Covers what a store's limits do not, such as the copy of a huge list. Linux enforces it."""
    with contextlib.suppress(ValueError, OSError):  # the system's own limit is lower
        resource.setrlimit(
            resource.RLIMIT_DATA, (size, resource.getrlimit(resource.RLIMIT_DATA)[1])
        )


def _compile(source: str, target: str) -> None:
    _bound_memory(_COMPILING_BYTES)
    engine = Engine()
    try:
        component = Component(engine, Path(source).read_bytes())
    except WasmtimeError as error:
        sys.exit(f"it is not a valid component: {error}")
    if problem := check_world(component, engine):
        sys.exit(problem)
    Path(target).write_bytes(component.serialize())


def _serve(connection: socket.socket) -> None:
    remember_parts()
    engine = Engine()
    instance: Instance | None = None
    channel.send(connection, ["done", None])
    while True:
        name, seconds, *arguments = channel.receive(connection)
        if name == "close":
            if instance:
                instance.close()
            continue
        # The kernel kills an overrunning worker. This is for when the kernel has died first.
        signal.setitimer(signal.ITIMER_REAL, seconds + _GRACE_SECONDS)
        try:
            if name == "load":
                instance, result = Instance(engine, connection, *arguments), None
                _bound_memory(instance.memory + _SPARE_BYTES)
            else:
                result = getattr(instance, name)(*arguments)
        except Exception as error:
            channel.send(connection, ["failed", str(error) or type(error).__name__])
            return
        signal.setitimer(signal.ITIMER_REAL, 0)
        channel.send(connection, ["done", result])


if sys.argv[1:]:
    _compile(*sys.argv[2:])
else:
    with contextlib.suppress(EOFError, ConnectionError):
        _serve(socket.socket(fileno=0))
