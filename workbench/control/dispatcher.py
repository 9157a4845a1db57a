"""Keeps submitted runs going: on a thread that lives while there are any, or by hand.

One thread takes every run's turn, which is quicker than a thread for each. A run whose turns are
slow moves to a thread of its own. And if a program does not give its turn back at all, a thread
that only watches leaves the worker to that program, and starts another.
"""

import atexit
import contextlib
import threading
import time
from collections.abc import Callable
from functools import partial
from weakref import WeakSet

from workbench.control.cohort import step_engines
from workbench.control.driver import Driver
from workbench.control.handle import Handle
from workbench.control.interrupting import interrupt

_NAME = "workbench"
_SLOW_SECONDS, _SLOW_TURNS, _MOST_APART = 0.05, 2, 32
_STUCK_SECONDS = 0.5
_WATCH_SECONDS = 0.1
_LONGEST_PASS_SECONDS = 30


class Dispatcher:
    """The submitted runs of one LM, and the threads that take their turns."""

    def __init__(self) -> None:
        self._handles: dict[Handle, int] = {}
        """Each with how many of its turns were slow."""
        self._apart: set[Handle] = set()
        self._by_hand = False
        self._lock = threading.RLock()
        self._worker: threading.Thread | None = None
        self._watcher: threading.Thread | None = None
        _dispatchers.add(self)

    @property
    def handles(self) -> list[Handle]:
        return [handle for handle in list(self._handles) if not handle.done]

    @property
    def by_hand(self) -> bool:
        return self._by_hand

    @by_hand.setter
    def by_hand(self, value: bool) -> None:
        self._by_hand = value
        self._start()

    def submit(self, driver: Driver) -> Handle:
        handle = Handle(driver, self)
        try:
            self._handles[handle] = 0
            self._start()
        except BaseException:  # the caller never gets the handle
            self._handles.pop(handle, None)
            handle._ask_to_cancel()
            raise
        return handle

    def step(self) -> bool:
        """Every run acts, the engines run a pass, and tokens are drawn. False if none could."""
        return self._step([h for h in list(self._handles) if h not in self._apart])

    def _step(self, handles: list[Handle]) -> bool:
        for handle in handles:
            self._give_turn(handle, Driver.begin_if_ready)
        free = [handle._driver for handle in handles if handle._turn_taker is None]
        step_engines([driver for driver in free if driver])
        for handle in handles:
            self._give_turn(handle, Driver.end_if_ready)
            if handle.done:
                self._handles.pop(handle, None)
        return bool(free)

    def _give_turn(self, handle: Handle, act: Callable[[Driver], None]) -> None:
        started = time.monotonic()
        handle._take_turn(act)
        if time.monotonic() - started > _SLOW_SECONDS and handle in self._handles:
            self._handles[handle] = self._handles.get(handle, 0) + 1

    def about_to_wait(self) -> None:
        """A program that waits for another run must not keep that run's thread."""
        with self._lock:
            if self._worker is threading.current_thread():
                self._worker = None
            self._start()

    def _start(self) -> None:
        with self._lock:
            if self._needs_worker and not (self._worker and self._worker.is_alive()):
                self._worker = _thread(self._work)
                self._worker.start()
            if self._needs_watcher and not (self._watcher and self._watcher.is_alive()):
                self._watcher = _thread(self._watch)
                self._watcher.start()

    @property
    def _needs_worker(self) -> bool:
        return not self._by_hand and any(h not in self._apart for h in list(self._handles))

    @property
    def _needs_watcher(self) -> bool:
        return any(h._turn_taker for h in self.handles) if self._by_hand else bool(self._handles)

    def _work(self) -> None:
        me = threading.current_thread()
        while True:
            with self._lock:
                if self._worker is not me:
                    return
                self._set_slow_runs_apart()
                if not self._needs_worker:
                    self._worker = None
                    return
            if not self.step():  # all that are left are stuck in other threads
                time.sleep(_WATCH_SECONDS / 10)

    def _set_slow_runs_apart(self) -> None:
        slow = [h for h, turns in self._handles.copy().items() if turns >= _SLOW_TURNS]
        for handle in [h for h in slow if h not in self._apart][: _MOST_APART - len(self._apart)]:
            self._apart.add(handle)
            _thread(partial(self._work_apart, handle)).start()

    def _work_apart(self, handle: Handle) -> None:
        try:
            while handle in self._handles and not self._by_hand:
                if not self._step([handle]):
                    time.sleep(_WATCH_SECONDS / 10)
        finally:
            self._apart.discard(handle)

    def _watch(self) -> None:
        while True:
            time.sleep(_WATCH_SECONDS)
            with self._lock:
                if not self._needs_watcher:
                    self._watcher = None
                    return
                self._rescue()
                self._start()

    def _rescue(self) -> None:
        for handle in self.handles:
            if (taker := handle._turn_taker) and time.monotonic() - taker[1] > _STUCK_SECONDS:
                thread, _ = taker
                if thread is self._worker:
                    self._worker = None
                if handle._cancelled and thread.name == _NAME:
                    handle._turn_taker = thread, time.monotonic()  # time to clean up
                    interrupt(thread)

    def cancel_all(self) -> None:
        handles = self.handles
        for handle in handles:
            handle._refuse_own_program()
            handle._ask_to_cancel()
        for handle in handles:
            handle.cancel()
        for handle in [handle for handle in list(self._handles) if handle.done]:
            self._handles.pop(handle, None)


def _thread(work: Callable[[], None]) -> threading.Thread:
    def run() -> None:
        with contextlib.suppress(KeyboardInterrupt):  # meant for a program that has just ended
            work()

    return threading.Thread(target=run, name=_NAME, daemon=True)


_dispatchers: WeakSet[Dispatcher] = WeakSet()


@atexit.register
def _end_all() -> None:
    """A thread that is still inside torch when Python ends would abort the process."""
    for dispatcher in list(_dispatchers):
        dispatcher.cancel_all()
    stuck = {h._turn_taker[0] for d in list(_dispatchers) for h in d.handles if h._turn_taker}
    for thread in threading.enumerate():
        if thread.name == _NAME and thread not in stuck and thread.is_alive():
            thread.join(_LONGEST_PASS_SECONDS)
