"""Keeping a copy of what a controller prints."""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TextIO, TypeVar

from workbench.forking import new_lock

T = TypeVar("T")
Listener = Callable[[str], bool]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_lock = new_lock()  # reentrant, since the collector can end a run while it is held


class _Tee:
    """Stands in for stdout. It is shared by all threads, but each has a listener of its own."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.users: set[object] = set()

    def write(self, text: str) -> int:
        listener = _listener.get()
        printed = listener is None or listener(text)
        return self.stream.write(text) if printed and self.stream else len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


def capturing_prints(listener: Listener, work: Callable[[], T]) -> T:
    """Do the work, and hand what it prints to `listener`, which says if it is still printed.

    This is no context manager, since an interrupt can come between one's body and its exit.
    """
    outer, user = _listener.get(), object()
    tee: _Tee | None = None

    def restore() -> None:
        _listener.set(outer)
        with _lock:
            if tee is not None:
                tee.users.discard(user)
                stream: Any = sys.stdout
                if not tee.users and stream is tee:
                    sys.stdout = tee.stream

    try:
        with _lock:
            stream: Any = sys.stdout
            tee = stream if isinstance(stream, _Tee) else _Tee(stream)
            tee.users.add(user)
            sys.stdout = tee
        _listener.set(listener)
        result = work()
        restore()
    except BaseException:  # also one in `restore` itself
        restore()
        raise
    return result
