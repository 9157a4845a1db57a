"""As much of WASI as a language's runtime needs to start. No real WASI is linked.

So there is no code here that could open a file or a socket. A function that is not listed traps.
"""

import random
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from wasmtime.component import Variant

_TICK_NANOSECONDS = 100_000_000
_MAX_BYTES = 4096

Own = Callable[[str, int], Any]
"""Makes a handle of the named resource, which stands for the number."""


def functions(own: Own, write: Callable[[bytes], None]) -> dict[str, Callable[..., Any]]:
    """By interface and name. A pollable stands for the millisecond at which it is ready.

    wasmtime's bindings tell a result's cases apart by type where they can, and else by `Variant`.
    """
    born, numbers = time.monotonic_ns(), random.Random(0)

    def age() -> int:
        return time.monotonic_ns() - born

    def ready_at(nanoseconds: int) -> Any:
        # On a tick, or a loop of short sleeps would be a fine clock.
        ticks = -(-nanoseconds // _TICK_NANOSECONDS)
        return own("pollable", min(ticks * _TICK_NANOSECONDS // 10**6, (1 << 32) - 1))

    def ready(millisecond: int) -> bool:
        return age() >= millisecond * 10**6

    def block(millisecond: int) -> None:
        time.sleep(max(0, millisecond / 1e3 - age() / 1e9))

    def poll(pollables: list[int]) -> list[int]:
        block(first := min(pollables))
        return [index for index, one in enumerate(pollables) if one == first or ready(one)]

    def denied(*_: object) -> Any:
        return "access-denied"

    def closed(*_: object) -> None:
        return None

    def written(_: int, data: bytes = b"") -> Any:
        write(data)
        return Variant("ok")

    def leave(*_: object) -> None:
        raise SystemError("it called exit")

    stream = "io/streams#[method]output-stream."
    return {
        "cli/environment#get-environment": list,
        "cli/environment#get-arguments": list,
        "cli/environment#initial-cwd": lambda: None,
        "cli/exit#exit": leave,
        "cli/stdin#get-stdin": lambda: own("input-stream", 0),
        "cli/stdout#get-stdout": lambda: own("output-stream", 0),
        "cli/stderr#get-stderr": lambda: own("output-stream", 0),
        "cli/terminal-stdin#get-terminal-stdin": lambda: None,
        "cli/terminal-stdout#get-terminal-stdout": lambda: None,
        "cli/terminal-stderr#get-terminal-stderr": lambda: None,
        "clocks/monotonic-clock#now": lambda: age() // _TICK_NANOSECONDS * _TICK_NANOSECONDS,
        "clocks/monotonic-clock#resolution": lambda: _TICK_NANOSECONDS,
        "clocks/monotonic-clock#subscribe-instant": ready_at,
        "clocks/monotonic-clock#subscribe-duration": lambda span: ready_at(span and age() + span),
        "clocks/wall-clock#now": lambda: SimpleNamespace(seconds=int(time.time()), nanoseconds=0),
        "clocks/wall-clock#resolution": lambda: SimpleNamespace(seconds=1, nanoseconds=0),
        "filesystem/preopens#get-directories": list,
        "io/poll#poll": poll,
        "io/poll#[method]pollable.ready": ready,
        "io/poll#[method]pollable.block": block,
        "io/streams#[method]input-stream.read": closed,
        "io/streams#[method]input-stream.blocking-read": closed,
        "io/streams#[method]input-stream.subscribe": lambda _: ready_at(0),
        f"{stream}subscribe": lambda _: ready_at(0),
        f"{stream}check-write": lambda _: _MAX_BYTES,
        f"{stream}write": written,
        f"{stream}blocking-write-and-flush": written,
        f"{stream}flush": written,
        f"{stream}blocking-flush": written,
        "random/random#get-random-bytes": numbers.randbytes,
        "random/random#get-random-u64": lambda: numbers.getrandbits(64),
        "random/insecure#get-insecure-random-bytes": numbers.randbytes,
        "random/insecure#get-insecure-random-u64": lambda: numbers.getrandbits(64),
        "random/insecure-seed#insecure-seed": lambda: (0, 0),
        "sockets/instance-network#instance-network": lambda: own("network", 0),
        "sockets/ip-name-lookup#resolve-addresses": denied,
        "sockets/tcp-create-socket#create-tcp-socket": denied,
        "sockets/udp-create-socket#create-udp-socket": denied,
    }
