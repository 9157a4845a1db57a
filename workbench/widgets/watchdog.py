"""Interrupts a stuck call on a background thread, which the user's interrupt does not reach."""

import threading
from collections.abc import Callable
from time import monotonic
from typing import TypeVar

from workbench.interrupts import interrupt

GRACE_SECONDS = 1.0
_WATCH_SECONDS = 0.05

T = TypeVar("T")


class Watchdog:
    """Raises KeyboardInterrupt in a `call` that outlasts `GRACE_SECONDS` while it is watched.

    Only what runs under `call` is ever interrupted, so a widget is not left half updated.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._caller: threading.Thread | None = None
        self._since = 0.0
        self.has_interrupted = False
        """Whether the latest call was interrupted."""

    def call(self, function: Callable[[], T]) -> T:
        self.has_interrupted = False
        try:
            self._since, self._caller = monotonic(), threading.current_thread()
            return function()
        finally:
            self._caller = None
            with self._lock:  # an interrupt that was on its way lands here at the latest
                pass

    def finish(self, function: Callable[[], None]) -> None:
        """Repeat `call` until it returns. Each interrupt ends the clean-up of one branch."""
        while True:
            try:
                return self.call(function)
            except KeyboardInterrupt:
                if not self.has_interrupted:
                    raise

    def watch_until(self, done: threading.Event) -> None:
        threading.Thread(target=self._watch, args=[done], name="watchdog", daemon=True).start()

    def _watch(self, done: threading.Event) -> None:
        while not done.wait(_WATCH_SECONDS):
            with self._lock:
                if (caller := self._caller) and monotonic() - self._since > GRACE_SECONDS:
                    self._since = monotonic()  # its clean-up gets as long
                    self.has_interrupted = interrupt(caller) or self.has_interrupted
