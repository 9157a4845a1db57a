"""`Handle`: the user's side of a submitted run."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any, Protocol

from workbench.checks import check_number
from workbench.errors import InputError, WaitError
from workbench.forking import check_fork
from workbench.runtime.submitted import SubmittedRun
from workbench.trace.run import Run

_POLL_SECONDS = 0.1
"""How often a waiter looks whether it has to step, and lets a signal through on Windows."""
_CANCEL_SECONDS = 2.0


class Stepping(Protocol):
    """What a handle needs of the `Dispatcher`."""

    @property
    def by_hand(self) -> bool: ...

    def step(self) -> bool: ...

    def leave_worker(self) -> None: ...


class Handle:
    """From `lm.submit`. Wait for it, await it, iterate over its text, or cancel it.

    Any thread or coroutine may do so, and several at once.
    """

    def __init__(self, submitted: SubmittedRun, stepping: Stepping) -> None:
        self._submitted, self._stepping = submitted, stepping

    def __repr__(self) -> str:
        return f"<Handle {self._submitted.ticket.name}: {self.state}>"

    @property
    def done(self) -> bool:
        """Whether the run has ended, in any way."""
        return self._submitted.run is not None

    @property
    def state(self) -> str:
        """One of waiting, running and swapped; in the end, done, cancelled or failed."""
        submitted = self._submitted
        if not self.done:
            return "running" if submitted.running else submitted.ticket.state
        return "failed" if submitted.error else "cancelled" if submitted.cancelled else "done"

    @property
    def run(self) -> Run:
        """The run so far. In the end it is the whole run, also if that failed."""
        return self._submitted.snapshot()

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
        self._submitted.refuse_own_program()
        self._submitted.request_cancel()
        self._wait(lambda: self.done, _CANCEL_SECONDS)
        return self.run

    def __await__(self) -> Generator[Any, None, Run]:
        """`result`. Cancelling the task that awaits it cancels the run."""
        yield from self._await(lambda: self.done).__await__()
        return self._outcome()

    def __iter__(self) -> Iterator[str]:
        """The first output's text in pieces, from its start, each as soon as it is certain."""
        count = 0
        while self._wait(lambda: self.done or len(self._submitted.pieces) > count, None):  # noqa: B023
            if count == len(self._submitted.pieces):
                self._outcome()
                return
            yield self._submitted.pieces[count]
            count += 1

    async def __aiter__(self) -> AsyncIterator[str]:
        count = 0
        while True:
            await self._await(lambda: self.done or len(self._submitted.pieces) > count)  # noqa: B023
            if count == len(self._submitted.pieces):
                self._outcome()
                return
            yield self._submitted.pieces[count]
            count += 1

    def _outcome(self) -> Run:
        if self._submitted.error:
            raise self._submitted.error
        return self.run

    def _wait(self, ready: Callable[[], bool], seconds: float | None) -> bool:
        if ready():
            return True
        check_fork()
        self._submitted.refuse_own_program()
        self._stepping.leave_worker()
        deadline = None if seconds is None else monotonic() + seconds
        changes: SimpleQueue[None] = SimpleQueue()

        def listener() -> None:
            changes.put(None)

        try:
            self._submitted.listeners[listener] = None
            while not ready():
                left = _POLL_SECONDS if deadline is None else deadline - monotonic()
                if left <= 0:
                    return False
                if not (self._stepping.by_hand and self._stepping.step()) and not ready():
                    with contextlib.suppress(Empty):
                        changes.get(timeout=min(left, _POLL_SECONDS))
            return True
        finally:
            self._submitted.listeners.pop(listener, None)

    async def _await(self, ready: Callable[[], bool]) -> None:
        try:
            loop, changed = asyncio.get_running_loop(), asyncio.Event()
        except RuntimeError:
            raise InputError("awaiting a handle needs asyncio; call its result()") from None

        def listener() -> None:
            with contextlib.suppress(RuntimeError):  # the loop has been closed
                loop.call_soon_threadsafe(changed.set)

        try:
            self._submitted.listeners[listener] = None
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
            self._submitted.request_cancel()
            raise
        finally:
            self._submitted.listeners.pop(listener, None)
