"""Keeping a KeyboardInterrupt out of the code that would not survive one.

A library that is interrupted while it is imported, or Numba while it compiles, stays broken until
the process ends. So an interrupt that arrives there waits until that code is done.
"""

import _thread
import ctypes
import functools
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_FRAGILE = ("importlib._bootstrap", "_frozen_importlib", "numba.", "llvmlite.")
_MAX_DELAY_SECONDS = 30
"""After this long the interrupt is raised wherever it is, so that a hung import can be ended."""
_RETRY_SECONDS = 0.02

_handlers: list["_Handler"] = []
"""The handler of the outermost guarded call, while there is one."""


def guarded(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a function so that an interrupt waits while it imports or compiles, and no more."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if _handlers or threading.current_thread() is not threading.main_thread():
            return function(*args, **kwargs)
        if not callable(previous := signal.getsignal(signal.SIGINT)):
            return function(*args, **kwargs)
        handler = _Handler(previous, sys._getframe())
        try:
            _handlers.append(handler)
            signal.signal(signal.SIGINT, handler)
            return function(*args, **kwargs)
        finally:
            del _handlers[:]
            if signal.getsignal(signal.SIGINT) is handler:
                signal.signal(signal.SIGINT, previous)
            handler.close()

    return call


class _Handler:
    """A SIGINT handler that passes the signal on once no fragile code runs below its frame."""

    def __init__(self, previous: Callable[..., Any], frame: FrameType) -> None:
        self._previous = previous
        self._frame: FrameType | None = frame
        self._waiting: list[bool] = []
        """Whoever pops the entry delivers the signal, so that it comes exactly once."""
        self._since = 0.0

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self._since = self._since or time.monotonic()
        in_time = self._frame and time.monotonic() - self._since < _MAX_DELAY_SECONDS
        if in_time and (frame is self._frame or _is_fragile(frame, self._frame)):
            self._waiting[:] = [True]
            _thread.start_new_thread(self._signal_again, ())  # `threading` would take locks
        else:
            self._waiting[:], self._since = [], 0.0
            self._previous(number, frame)

    def _take(self) -> bool:
        with suppress(IndexError):
            return self._waiting.pop()
        return False

    def _signal_again(self) -> None:
        time.sleep(_RETRY_SECONDS)
        if self._take():
            _thread.interrupt_main()

    def close(self) -> None:
        self._frame = None
        if self._take():
            self._previous(signal.SIGINT, None)


def _is_fragile(frame: FrameType | None, above: FrameType | None = None) -> bool:
    """Whether this frame, or a caller of it below `above`, must not be interrupted."""
    if frame is None:
        return False
    module, name = frame.f_globals.get("__name__"), frame.f_code.co_name
    if module in ("signal", "enum", __name__):  # the handler is being installed or removed
        return True
    if module in ("contextlib", "threading") and name in ("__enter__", "__exit__"):
        return True  # what it holds would never be released
    while frame is not None and frame is not above:
        if str(frame.f_globals.get("__name__")).startswith(_FRAGILE):
            return True
        frame = frame.f_back
    return False


def interrupt(thread: threading.Thread) -> bool:
    """Raise KeyboardInterrupt in another thread, when it next runs Python code.

    False if that thread is in fragile code, and has been left alone for now.
    """
    if not thread.is_alive() or thread.ident is None:
        return True
    if _is_fragile(sys._current_frames().get(thread.ident)):
        return False
    exception = ctypes.py_object(KeyboardInterrupt)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident), exception)
    return True
