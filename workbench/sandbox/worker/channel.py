"""JSON messages over a socket, each after its length. The kernel and the worker both use this."""

import json
import socket
import time
from typing import Any

_HEADER = 4


class OversizedError(Exception):
    """A message is longer than its reader will take."""


def send(connection: socket.socket, message: object) -> None:
    data = json.dumps(message).encode()
    connection.sendall(len(data).to_bytes(_HEADER) + data)


def receive(connection: socket.socket, deadline: float | None = None, most: int = 1 << 32) -> Any:
    """Raises EOFError if the other side has gone, and TimeoutError at the deadline."""
    length = int.from_bytes(_read(connection, _HEADER, deadline))
    if length > most:
        raise OversizedError
    return json.loads(_read(connection, length, deadline))


def _read(connection: socket.socket, length: int, deadline: float | None) -> bytearray:
    data = bytearray()
    while len(data) < length:
        if deadline is not None:
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            connection.settimeout(left)
        if not (part := connection.recv(min(length - len(data), 1 << 20))):
            raise EOFError
        data += part
    return data
