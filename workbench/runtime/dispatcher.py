"""Keeps submitted runs going: on one thread that lives while there are any, or by hand."""

import atexit
import contextlib
import threading
import time
from weakref import WeakSet

from workbench.forking import new_lock
from workbench.interrupts import interrupt
from workbench.runtime import loop
from workbench.runtime.driver import Driver
from workbench.runtime.handle import Handle
from workbench.runtime.submitted import Running, SubmittedRun

_NAME = "workbench"
_IDLE_SECONDS, _WATCH_SECONDS = 0.01, 0.1
_MAX_PASS_SECONDS = 30


class Dispatcher:
    """The submitted runs of one LM, and the thread that steps them."""

    def __init__(self) -> None:
        self._handles: dict[SubmittedRun, Handle] = {}
        self._by_hand = False
        self._lock = new_lock()
        self._worker: threading.Thread | None = None
        self._watcher: threading.Thread | None = None
        _dispatchers.add(self)

    def _open_runs(self) -> list[SubmittedRun]:
        for submitted in [one for one in list(self._handles) if one.run is not None]:
            self._handles.pop(submitted, None)
        return list(self._handles)

    @property
    def handles(self) -> list[Handle]:
        return [handle for one, handle in self._handles.copy().items() if one.run is None]

    @property
    def by_hand(self) -> bool:
        return self._by_hand

    @by_hand.setter
    def by_hand(self, value: bool) -> None:
        self._by_hand = value
        self._start()

    def submit(self, driver: Driver) -> Handle:
        submitted = SubmittedRun(driver)
        try:
            self._handles[submitted] = handle = Handle(submitted, self)
            self._start()
        except BaseException:  # the caller never gets the handle
            self._handles.pop(submitted, None)
            submitted.request_cancel()
            raise
        return handle

    def step(self) -> bool:
        """Take every run one pass further. False if none could go on."""
        runs = {driver: one for one in self._open_runs() if (driver := one.driver)}
        stepped = loop.step(runs, lambda driver, act: runs[driver].take_turn(act))
        self._open_runs()
        return stepped

    def leave_worker(self) -> None:
        """If the caller is a program that is about to wait, give the other runs a new thread."""
        with self._lock:
            if self._worker is threading.current_thread():
                self._worker = None
            self._start()

    @property
    def _needs_worker(self) -> bool:
        return not self._by_hand and bool(self._open_runs())

    @property
    def _needs_watcher(self) -> bool:
        return self._needs_worker or any(one.running for one in self._open_runs())

    def _start(self) -> None:
        with self._lock:
            if self._needs_worker and not (self._worker and self._worker.is_alive()):
                self._worker = threading.Thread(target=self._work, name=_NAME, daemon=True)
                self._worker.start()
            if self._needs_watcher and not (self._watcher and self._watcher.is_alive()):
                self._watcher = threading.Thread(target=self._watch, name=_NAME, daemon=True)
                self._watcher.start()

    def _watch(self) -> None:
        """Replace a worker that a program has blocked, and interrupt that if it was cancelled."""
        while True:
            time.sleep(_WATCH_SECONDS)
            with self._lock:
                if not self._needs_watcher:
                    self._watcher = None
                    return
                for submitted in self._open_runs():
                    if (running := submitted.running) and running.is_blocked:
                        if running.thread is self._worker:
                            self._worker = None
                        if submitted.cancelled and running.thread.name == _NAME:
                            submitted.running = Running(running.thread, time.monotonic())
                            interrupt(running.thread)  # and again if its clean-up blocks too
                self._start()

    def _work(self) -> None:
        me = threading.current_thread()
        while True:
            with self._lock:
                if self._worker is not me:
                    return
                if not self._needs_worker:
                    self._worker = None
                    return
            with contextlib.suppress(KeyboardInterrupt):  # meant for a program that has just ended
                if not self.step():  # other threads hold all that are left
                    time.sleep(_IDLE_SECONDS)

    def cancel_all(self) -> None:
        handles = self._handles.copy()
        for submitted in handles:
            submitted.refuse_own_program()
            submitted.request_cancel()
        for handle in handles.values():
            handle.cancel()
        self._open_runs()


_dispatchers: WeakSet[Dispatcher] = WeakSet()


@atexit.register
def _end_all() -> None:
    """A thread that is still inside torch when Python ends would abort the process."""
    for dispatcher in list(_dispatchers):
        dispatcher.cancel_all()
    busy = (one.running for each in list(_dispatchers) for one in each._open_runs())
    blocked = {running.thread for running in busy if running}
    for thread in threading.enumerate():
        if thread.name == _NAME and thread not in blocked and thread.is_alive():
            thread.join(_MAX_PASS_SECONDS)
