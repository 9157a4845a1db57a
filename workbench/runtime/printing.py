"""Keeping a copy of what a controller prints."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TextIO

_listener: ContextVar[Callable[[str], bool] | None] = ContextVar("listener", default=None)
_lock = threading.RLock()  # the collector can end a run while it is held


class _Tee:
    """Stands in for stdout. It is shared by all threads, but each has a listener of its own."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.users = 0

    def write(self, text: str) -> int:
        listener = _listener.get()
        printed = listener is None or listener(text)
        return self.stream.write(text) if printed and self.stream else len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextmanager
def capturing_prints(listener: Callable[[str], bool]) -> Iterator[None]:
    """Hand what this thread prints to `listener`, which says whether it is still printed."""
    with _lock:
        stream: Any = sys.stdout
        tee: Any = stream if isinstance(stream, _Tee) else _Tee(stream)
        tee.users += 1
        sys.stdout = tee
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
        with _lock:
            tee.users -= 1
            if not tee.users and sys.stdout is tee:
                sys.stdout = tee.stream
