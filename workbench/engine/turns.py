"""Threads that wait for one engine: any of them runs the next pass, for all of them.

If the first to be ready started at once, two threads would take turns for ever, each with half a
batch. So a pass waits briefly for the threads that the last one served to ask again.

An interrupt can leave a `Condition` locked for good, so this uses single calls into C alone.
"""

import contextlib
from collections import deque
from queue import Empty, SimpleQueue
from time import monotonic

_MOST_WAIT = 0.05
"""Also how soon a sleeper looks again, should an interrupt have cost it its wake-up call."""
_SHARE_OF_A_PASS = 0.5


class Turns:
    """Which threads the next pass waits for, and which are asleep until it is over."""

    def __init__(self) -> None:
        self._expected: set[int] = set()
        self._deadline = 0.0
        self._sleepers: deque[SimpleQueue[None]] = deque()

    def expect(self, threads: set[int], pass_seconds: float) -> None:
        self._deadline = monotonic() + min(_MOST_WAIT, pass_seconds * _SHARE_OF_A_PASS)
        self._expected = threads

    def arrive(self, thread: int) -> None:
        self._expected.discard(thread)

    @property
    def worth_waiting(self) -> float:
        """For how many more seconds."""
        return max(0.0, self._deadline - monotonic()) if self._expected else 0.0

    def alarm(self) -> SimpleQueue[None]:
        """Set one before looking whether to sleep, and no `wake` in between is missed."""
        alarm: SimpleQueue[None] = SimpleQueue()
        self._sleepers.append(alarm)
        return alarm

    def sleep(self, alarm: SimpleQueue[None]) -> None:
        with contextlib.suppress(Empty):
            alarm.get(timeout=self.worth_waiting or _MOST_WAIT)

    def wake(self) -> None:
        with contextlib.suppress(IndexError):
            for _ in range(len(self._sleepers)):
                self._sleepers.popleft().put(None)
