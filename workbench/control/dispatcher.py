"""Keeps submitted runs going: on a thread that lives while there are any, or by hand.

One thread takes every run's turn, which is quicker than a thread for each. If a program keeps it
for long, a second thread, which only watches, leaves the first to that program and starts another.
"""

import atexit
import threading
import time
from weakref import WeakSet

from workbench.control.cohort import step_engines
from workbench.control.driver import Driver
from workbench.control.handle import Handle
from workbench.control.interrupting import interrupt

_STUCK_SECONDS = 0.5
_WATCH_SECONDS = 0.1
_LONGEST_PASS_SECONDS = 30


class Dispatcher:
    def __init__(self) -> None:
        self._handles: dict[Handle, None] = {}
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
        self._handles[handle] = None
        self._start()
        return handle

    def step(self) -> bool:
        """Every run acts, the engines run a pass, and tokens are drawn. False if none could."""
        handles = list(self._handles)
        for handle in handles:
            handle._take_turn(Driver.begin_if_ready)
        free = [handle._driver for handle in handles if handle._turn_taker is None]
        step_engines([driver for driver in free if driver])
        for handle in handles:
            handle._take_turn(Driver.end_if_ready)
            if handle.done:
                self._handles.pop(handle, None)
        return bool(free)

    def about_to_wait(self) -> None:
        """A program that waits for another run must not keep that run's thread."""
        with self._lock:
            if self._worker is threading.current_thread():
                self._worker = None
            self._start()

    def _start(self) -> None:
        with self._lock:
            if self._by_hand or not self._handles:
                return
            if self._worker is None or not self._worker.is_alive():
                self._worker = threading.Thread(target=self._work, name="workbench", daemon=True)
                self._worker.start()
            if self._watcher is None or not self._watcher.is_alive():
                self._watcher = threading.Thread(target=self._watch, name="workbench", daemon=True)
                self._watcher.start()

    def _work(self) -> None:
        me = threading.current_thread()
        try:
            while True:
                with self._lock:
                    if self._worker is not me:
                        return
                    if self._by_hand or not self._handles:
                        self._worker = None
                        return
                if not self.step():  # all that are left are stuck in other threads
                    time.sleep(_WATCH_SECONDS / 10)
        except KeyboardInterrupt:  # meant for a program that has just ended by itself
            return

    def _watch(self) -> None:
        while True:
            time.sleep(_WATCH_SECONDS)
            with self._lock:
                if self._by_hand or not self._handles:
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
                if handle._cancelled and thread.name == "workbench":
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


_dispatchers: WeakSet[Dispatcher] = WeakSet()


@atexit.register
def _end_all() -> None:
    """A thread that is still inside torch when Python ends would abort the process."""
    for dispatcher in list(_dispatchers):
        worker = dispatcher._worker
        dispatcher.cancel_all()
        if worker:
            worker.join(_LONGEST_PASS_SECONDS)
