"""A run that goes on while its caller does something else."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from queue import Empty, SimpleQueue
from time import monotonic, sleep
from typing import Any, Protocol

from workbench.checks import check_number
from workbench.control.driver import Driver
from workbench.control.streaming import TextStream
from workbench.errors import ControllerError, InputError, WaitError, describe
from workbench.trace.run import Run

_POLL_SECONDS = 0.1
"""How often a waiter looks whether it has to step, and lets a signal through on Windows."""
_CANCEL_SECONDS = 2.0


class Stepping(Protocol):
    """What keeps a handle's run going."""

    @property
    def by_hand(self) -> bool: ...

    def step(self) -> bool: ...

    def about_to_wait(self) -> None: ...


class Handle:
    """From `lm.submit`. Wait for it, await it, iterate over its text, or cancel it.

    Any thread or coroutine may do so, and several at once.
    """

    def __init__(self, driver: Driver, stepping: Stepping) -> None:
        self._driver: Driver | None = driver
        self._stepping, self._ticket = stepping, driver.ticket
        self._stream: TextStream | None = TextStream(driver)
        self._pieces: list[str] = []
        self._run: Run | None = None
        self._error: Exception | None = None
        self._listeners: dict[Callable[[], object], None] = {}
        self._turn = threading.RLock()
        self._cancelled = False
        self._turn_taker: tuple[threading.Thread, float] | None = None
        """Who is running its program, and since when."""

    def __repr__(self) -> str:
        return f"<Handle {self._ticket.name}: {self.state}>"

    @property
    def done(self) -> bool:
        """Whether the run has ended, in any way."""
        return self._run is not None

    @property
    def state(self) -> str:
        """One of waiting, running and swapped; in the end, done, cancelled or failed."""
        if self._run is None:
            return "running" if self._turn_taker else self._ticket.state
        return "failed" if self._error else "cancelled" if self._cancelled else "done"

    @property
    def run(self) -> Run:
        """The run so far. In the end it is the whole run, also if that failed."""
        self._refuse_own_program()
        if (driver := self._driver) is None:
            assert self._run is not None
            return self._run
        while (taker := self._turn_taker) is not None:
            if monotonic() - taker[1] > _CANCEL_SECONDS / 2:  # it is stuck, so read it as it stands
                return self._run or driver.snapshot()
            sleep(0.001)
        with self._turn:
            return self._run or driver.snapshot()

    def result(self, timeout: float | None = None) -> Run:
        """Wait for the run, and raise its error if it failed. A cancelled run is returned.

        A timeout or an interrupt ends the waiting, and not the run. Only where the waiter steps
        by hand does an interrupt cancel the run whose program it strikes.
        """
        seconds = None if timeout is None else check_number("timeout", timeout, minimum=0)
        if not self._wait(lambda: self.done, seconds):
            raise WaitError(f"the run has not ended after {timeout} s; it is {self.state}")
        return self._outcome()

    def cancel(self) -> Run:
        """End the run with what it has, and give that. A run that has ended stays as it is."""
        self._refuse_own_program()
        self._ask_to_cancel()
        self._wait(lambda: self.done, _CANCEL_SECONDS)
        return self.run

    def __await__(self) -> Generator[Any, None, Run]:
        """`result`. Cancelling the task that awaits it cancels the run."""
        yield from self._await(lambda: self.done).__await__()
        return self._outcome()

    def __iter__(self) -> Iterator[str]:
        """The first output's text in pieces, from its start, each as soon as it is certain."""
        count = 0
        while self._wait(lambda: self.done or len(self._pieces) > count, None):  # noqa: B023
            if count == len(self._pieces):
                self._outcome()
                return
            yield self._pieces[count]
            count += 1

    async def __aiter__(self) -> AsyncIterator[str]:
        count = 0
        while True:
            await self._await(lambda: self.done or len(self._pieces) > count)  # noqa: B023
            if count == len(self._pieces):
                self._outcome()
                return
            yield self._pieces[count]
            count += 1

    def _outcome(self) -> Run:
        if self._error:
            raise self._error
        return self.run

    def _refuse_own_program(self) -> None:
        if (taker := self._turn_taker) and taker[0] is threading.current_thread():
            raise InputError("a program cannot wait for the handle of its own run, or read it")

    def _wait(self, ready: Callable[[], bool], seconds: float | None) -> bool:
        if ready():
            return True
        self._refuse_own_program()
        self._stepping.about_to_wait()
        deadline = None if seconds is None else monotonic() + seconds
        changes: SimpleQueue[None] = SimpleQueue()

        def listener() -> None:
            changes.put(None)

        try:
            self._listeners[listener] = None
            while not ready():
                left = _POLL_SECONDS if deadline is None else deadline - monotonic()
                if left <= 0:
                    return False
                if not (self._stepping.by_hand and self._stepping.step()) and not ready():
                    with contextlib.suppress(Empty):
                        changes.get(timeout=min(left, _POLL_SECONDS))
            return True
        finally:
            self._listeners.pop(listener, None)

    async def _await(self, ready: Callable[[], bool]) -> None:
        try:
            loop, changed = asyncio.get_running_loop(), asyncio.Event()
        except RuntimeError:
            raise InputError("awaiting a handle needs asyncio; call its result()") from None

        def listener() -> None:
            with contextlib.suppress(RuntimeError):  # the loop has been closed
                loop.call_soon_threadsafe(changed.set)

        try:
            self._listeners[listener] = None
            while not ready():
                if self._stepping.by_hand and self._stepping.step():
                    await asyncio.sleep(0)
                elif not ready():
                    # Not `wait_for`, which in Python 3.11 can swallow a cancellation.
                    poll = loop.call_later(_POLL_SECONDS, changed.set)
                    await changed.wait()
                    poll.cancel()
                    changed.clear()
        except asyncio.CancelledError:
            self._ask_to_cancel()
            raise
        finally:
            self._listeners.pop(listener, None)

    def _ask_to_cancel(self) -> None:
        """Between two turns it ends at once. Otherwise, whoever has the turn ends it."""
        if not self.done:
            self._cancelled = True
            self._take_turn(Driver.cancel)

    def _take_turn(self, act: Callable[[Driver], None]) -> None:
        """Do something with the driver, unless another call is. A failure ends the run."""
        if self._turn_taker is not None:
            return
        with self._turn:
            if (driver := self._driver) is None:
                return
            try:
                self._turn_taker = threading.current_thread(), monotonic()
                with driver.aborting():
                    if not self._cancelled:
                        act(driver)
                    if self._cancelled:
                        self._cancelled = driver.run is None
                        driver.cancel()
            except Exception as error:
                self._error = error
            except KeyboardInterrupt:
                self._cancelled = True
                if threading.current_thread() is threading.main_thread():
                    raise
            except BaseException as error:  # SystemExit must not end the thread that all share
                self._error = ControllerError(f"the program raised {describe(error)}")
            finally:
                self._turn_taker = None
                self._publish(driver)

    def _publish(self, driver: Driver) -> None:
        run = driver.run
        if piece := self._stream.read() if self._stream else "":
            self._pieces.append(piece)
        if run:
            self._run, self._driver, self._stream = run, None, None
            driver.let_go()
        if piece or run:
            for listener in list(self._listeners):
                listener()
