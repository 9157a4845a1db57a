"""The state of a submitted run, which the dispatcher's thread and its handle's users share."""

import threading
from collections.abc import Callable
from time import monotonic, sleep
from typing import NamedTuple

from workbench.errors import ControllerError, InputError, describe
from workbench.forking import new_lock
from workbench.runtime.driver import Driver
from workbench.runtime.loop import Act
from workbench.runtime.streaming import TextStream
from workbench.trace.run import Run

BLOCKED_SECONDS = 0.5
"""A program that keeps its thread for longer than this is taken to be blocked."""


class Running(NamedTuple):
    """The thread that is running a program, and since when."""

    thread: threading.Thread
    since: float

    @property
    def is_blocked(self) -> bool:
        return monotonic() - self.since > BLOCKED_SECONDS


class SubmittedRun:
    """A driver that one thread at a time may use, and what has come of it so far."""

    def __init__(self, driver: Driver) -> None:
        self.driver: Driver | None = driver
        self.ticket = driver.ticket
        self.pieces: list[str] = []
        self.run: Run | None = None
        self.error: Exception | None = None
        self.cancelled = False
        self.running: Running | None = None
        self.listeners: dict[Callable[[], object], None] = {}
        """Called when there is a new piece, and at the end."""
        self._stream: TextStream | None = TextStream(driver)
        self._lock = new_lock()

    def snapshot(self) -> Run:
        """The run so far; as it stands, if its program is blocked."""
        self.refuse_own_program()
        if (driver := self.driver) is None:
            assert self.run is not None
            return self.run
        while (running := self.running) is not None:
            if running.is_blocked:
                return driver.snapshot()
            sleep(0.001)
        with self._lock:
            return driver.snapshot()

    def refuse_own_program(self) -> None:
        if (running := self.running) and running.thread is threading.current_thread():
            raise InputError("a program cannot wait for the handle of its own run, or read it")

    def request_cancel(self) -> None:
        """Between two turns the run ends at once. Otherwise, whoever holds it ends it."""
        if self.run is None:
            self.cancelled = True
            self.take_turn(Driver.cancel)

    def take_turn(self, act: Act) -> bool:
        """Do something with the driver, unless it is held or has ended. A failure ends the run."""
        if self.running is not None:
            return False
        with self._lock:
            if (driver := self.driver) is None:
                return False
            try:
                self.running = Running(threading.current_thread(), monotonic())
                with driver.aborting():
                    if not self.cancelled:
                        act(driver)
                    if self.cancelled:
                        self.cancelled = driver.run is None
                        driver.cancel()
            except Exception as error:
                self.error = error
            except KeyboardInterrupt:
                self.cancelled = True
                if threading.current_thread() is threading.main_thread():
                    raise
            except BaseException as error:  # SystemExit must not end the thread that all share
                self.error = ControllerError(f"the program raised {describe(error)}")
            finally:
                self.running = None
                self._publish(driver)
        return True

    def _publish(self, driver: Driver) -> None:
        run = driver.run
        if piece := self._stream.read() if self._stream else "":
            self.pieces.append(piece)
        if run:
            self.run, self.driver, self._stream = run, None, None
            driver.release()
        if piece or run:
            for listener in list(self.listeners):
                listener()
