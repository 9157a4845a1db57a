"""A widget's background thread. The browser's messages wait while the kernel's own is busy."""

import signal
import threading
import weakref
from collections import deque
from collections.abc import Callable

from workbench.errors import InputError
from workbench.widgets.notebook import kernel_shell
from workbench.widgets.watchdog import Watchdog

Command = Callable[[], None]

_POLL_SECONDS = 0.1

_workers: "weakref.WeakSet[Worker]" = weakref.WeakSet()


class Worker:
    """Runs commands in order, on a thread that lives only while there are any.

    A long command gives way once another is `waiting`, and calls the user's code through
    `watchdog`.
    """

    def __init__(self, on_failure: Callable[[BaseException], None], on_interrupt: Command) -> None:
        """`on_interrupt` is the command that follows when the user interrupts an idle kernel."""
        self.watchdog = Watchdog()
        self.thread: threading.Thread | None = None
        self.error: Exception | None = None
        """What the last command raised."""
        self.on_interrupt, self._on_failure = on_interrupt, on_failure
        self._commands: deque[Command] = deque()
        self._lock = threading.Lock()
        _workers.add(self)

    @property
    def waiting(self) -> bool:
        return bool(self._commands)

    def submit(self, command: Command) -> None:
        _hear_idle_interrupts()
        with self._lock:
            self._commands.append(command)
            if self.thread is None:
                self.thread = threading.Thread(target=self._work, name="widget worker", daemon=True)
                self.thread.start()

    def submit_interrupting(self, command: Command) -> None:
        """Queue a command, and have the watchdog interrupt whatever holds it up."""
        done = threading.Event()

        def urgent() -> None:
            try:
                command()
            finally:
                done.set()

        self.watchdog.watch_until(done)
        self.submit(urgent)

    def join(self) -> None:
        """Wait until all commands are done."""
        if self.thread is threading.current_thread():
            raise InputError("a breakpoint or an observer cannot wait for its own widget")
        while thread := self.thread:
            thread.join(_POLL_SECONDS)  # on Windows, no interrupt ends a wait

    def wait(self) -> None:
        """`join`, and raise what the last command raised."""
        self.join()
        if self.error:
            raise self.error

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._commands:
                    self.thread = None
                    return
                command = self._commands.popleft()
            try:
                self.error = None
                command()
            except BaseException as error:  # even SystemExit must not end the thread unseen
                if not (isinstance(error, KeyboardInterrupt) and self.watchdog.has_interrupted):
                    self.error = (
                        error if isinstance(error, Exception) else RuntimeError(repr(error))
                    )
                self._on_failure(error)


def _hear_idle_interrupts() -> None:
    """Let Jupyter's stop button reach the workers. Between requests, ipykernel ignores it."""
    kernel = getattr(kernel_shell(), "kernel", None)
    if kernel and getattr(kernel, "saved_sigint_handler", None) is signal.SIG_IGN:
        kernel.saved_sigint_handler = _interrupt_workers


def _interrupt_workers(_number: int, _frame: object) -> None:
    for worker in list(_workers):
        if worker.thread:
            worker.submit_interrupting(worker.on_interrupt)
