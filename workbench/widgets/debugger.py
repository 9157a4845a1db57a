"""The debugger: an inspector that steps, rewinds and resumes a run on a background thread."""

import math
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

import traitlets

from workbench.errors import InputError, describe, problem_of
from workbench.replay.stepper import Stepper
from workbench.trace.records import TokenKind, TokenRecord
from workbench.trace.run import Run
from workbench.trace.summary import printable
from workbench.widgets.formats import Json, shorten
from workbench.widgets.inspector import Inspector
from workbench.widgets.live import Throttle
from workbench.widgets.queries import QueryHandler
from workbench.widgets.run_tree import RunTree
from workbench.widgets.watchdog import Watchdog

Predicate = Callable[[TokenRecord], object]

_POLL_SECONDS = 0.1


class Debugger(Inspector):
    """An inspector whose run goes on a round at a time, or to a breakpoint. From `lm.debug`.

    `run` is the run so far, and `state` is "paused", "running" or "ended".

    The browser's messages wait while a cell runs, so the run has a thread of its own, which lives
    only while there is something to do. `resume` returns at once, and the other commands wait.
    """

    state = traitlets.Unicode("paused", read_only=True).tag(sync=True)
    _status = traitlets.Dict().tag(sync=True)
    _condition = traitlets.Dict().tag(sync=True)

    _ipython_display_ = None  # type: ignore[assignment]  # a snapshot would be of the prompt alone
    _holds_model = True

    def __init__(self, stepper: Stepper, lm: object, breakpoint: Predicate | str | None) -> None:
        self._stepper, self._lm = stepper, lm  # a run holds its model weakly
        self._commands: deque[Callable[[], None]] = deque()
        self._worker: threading.Thread | None = None
        self._queueing = threading.Lock()
        self._watchdog = Watchdog()
        self._predicate = _as_predicate(breakpoint)
        self.error: Exception | None = None
        """What the last command raised."""
        super().__init__(stepper.snapshot())
        self.breakpoint = breakpoint
        self._report("Press Step or Run.")

    @property
    def breakpoint(self) -> Predicate | None:
        """Running pauses after a token whose record satisfies this.

        Set it to a function, or to an expression in `step`, such as "step.entropy > 3".
        """
        return self._predicate

    @breakpoint.setter
    def breakpoint(self, given: Predicate | str | None) -> None:
        self._predicate = _as_predicate(given)
        name = getattr(given, "__name__", type(given).__name__) if callable(given) else None
        self._condition = {"text": given if isinstance(given, str) else "", "function": name}

    def step(self) -> None:
        """Take one round, in which each branch writes up to its next draw."""
        self._do_and_wait(self._step)

    def back(self) -> None:
        """Undo the last round."""
        self._do_and_wait(self._back)

    def resume(self) -> None:
        """Run in the background, to the breakpoint or the end."""
        self._submit(self._run_to_breakpoint)

    def pause(self) -> None:
        """Hold the run once the round under way has ended."""
        self._do_and_wait(self._pause)

    def stop(self) -> None:
        """End the run with what it has. A round that takes over a second is interrupted."""
        self._submit_interrupting(self._stop)
        self.wait()

    def wait(self) -> Run:
        """Wait until the run pauses or ends, and give it. If the command failed, raise that."""
        if self._worker is threading.current_thread():
            raise InputError("a breakpoint or an observer cannot wait for its own debugger")
        while worker := self._worker:
            worker.join(_POLL_SECONDS)  # on Windows, no interrupt ends a wait
        if self.error:
            raise self.error
        return self.run

    def close(self) -> None:
        if self._worker:
            self._submit_interrupting(lambda: self._watchdog.finish(self._stepper.close))
        else:
            self._stepper.close()
        super().close()

    def _on_collected(self) -> None:
        self._stepper.close()

    def _submit_interrupting(self, command: Callable[[], None]) -> None:
        """Queue a command, and have the watchdog interrupt whatever holds it up."""
        done = threading.Event()

        def urgent() -> None:
            try:
                command()
            finally:
                done.set()

        self._watchdog.watch_until(done)
        self._submit(urgent)

    def _do_and_wait(self, command: Callable[[], None]) -> None:
        self._submit(command)
        self.wait()

    def _submit(self, command: Callable[[], None]) -> None:
        with self._queueing:
            self._commands.append(command)
            if self._worker is None:
                self._worker = threading.Thread(target=self._work, name="debugger", daemon=True)
                self._worker.start()

    def _work(self) -> None:
        """The worker thread's loop: run the queued commands, and exit when there are none."""
        while True:
            with self._queueing:
                if not self._commands:
                    self._worker = None
                    return
                command = self._commands.popleft()
            try:
                self.error = None
                command()
            except BaseException as error:  # even SystemExit must not end the thread unseen
                self._fail(error)

    def _fail(self, error: BaseException) -> None:
        self._show(None)
        if isinstance(error, KeyboardInterrupt) and self._watchdog.has_interrupted:
            self._report("Interrupted.")
            return
        self.error = error if isinstance(error, Exception) else RuntimeError(repr(error))
        self._report(problem_of(error), failed=True)

    def _step(self) -> None:
        self._show(self._watchdog.call(self._stepper.step))
        self._report()

    def _back(self) -> None:
        self._report("Going back…", running=True)
        self._watchdog.call(self._stepper.back)
        self._show(None)
        self._report()

    def _pause(self) -> None:
        self._report()

    def _stop(self) -> None:
        self._watchdog.finish(self._stepper.stop)
        self._show(None)
        self._report("Stopped.")

    def _run_to_breakpoint(self) -> None:
        """Step until the breakpoint or the end. Any further command pauses the run."""
        throttle, written = Throttle(), None
        self._report(running=True)
        while not self._stepper.ended and not self._commands:
            written = self._watchdog.call(self._stepper.step)
            if hit := next(filter(self._hits_breakpoint, written), None):
                self._show([hit])
                self._report(f"At the breakpoint, on {hit.text!r}.")
                return
            if throttle.due():
                with throttle.timing():
                    self._show(written)
                    self._report(running=True)
        self._show(written)
        self._report()

    def _hits_breakpoint(self, record: TokenRecord) -> bool:
        if (predicate := self._predicate) is None or record.kind == TokenKind.PROMPT:
            return False
        try:
            return bool(self._watchdog.call(lambda: predicate(record)))
        except Exception as error:
            if isinstance(error, TypeError) and record.mask_size is None:
                return False  # it compared a field that only a token under a mask has
            raise InputError(f"the breakpoint raised {describe(error)}") from error

    def _show(self, written: list[TokenRecord] | None) -> None:
        """Publish the run so far, and select the newest token, on the selected branch if it can."""
        run = self._stepper.snapshot()
        with self._lock:
            branch = record.branch if (record := self.record) else ()
            if self._run_tree.continues(run):
                self._run_tree.grow(run)
            else:
                self._run_tree = RunTree(run)
                self._queries = QueryHandler(self._run_tree)
            self._publish()
            newest = written or [r for r in run.records if r.step == run.records[-1].step]
            own = [r for r in newest if r.branch[: len(branch)] == branch] or newest
            self._go_to(0, [r for r in own if r.branch == own[0].branch][-1].id)

    def _report(self, text: str = "", *, running: bool = False, failed: bool = False) -> None:
        """Send the state and a status line to the browser."""
        stepper = self._stepper
        state = "running" if running else "ended" if stepper.ended else "paused"
        with self._lock, self.hold_sync():
            self._status = {
                "text": "" if failed and self.run.error else shorten(text, 500),
                "failed": failed,
                "position": stepper.position,
            }
            self.set_trait("state", state)

    def _branch(self, run: Run, record: TokenRecord, token: int | str) -> Run:
        def choose() -> None:
            self._watchdog.call(lambda: self._stepper.choose(record, token))
            self._show(None)
            with self._lock:
                self._go_to(0, record.id)
            self._report()

        self._do_and_wait(choose)
        return self.run

    def _respond(self, query: Json) -> Json:
        if query["kind"] == "breakpoint":
            self.breakpoint = query["text"]
        elif query["kind"] == "command" and query["name"] == "stop":
            self._submit_interrupting(self._stop)
        elif query["kind"] == "command":
            names = {"step": self._step, "back": self._back, "pause": self._pause}
            self._submit({**names, "run": self._run_to_breakpoint}[query["name"]])
        else:
            return super()._respond(query)
        return {}


def _as_predicate(given: Any) -> Predicate | None:
    if given is None or callable(given):
        return given  # type: ignore[no-any-return]
    if not isinstance(given, str):
        raise InputError(f"a breakpoint is a function of a token's record, not {given!r:.80}")
    if not given.strip():
        return None
    try:
        code = compile(given.strip(), "<breakpoint>", "eval")
    except (SyntaxError, ValueError) as error:
        raise InputError(f"the breakpoint is no expression: {printable(str(error))}") from None
    # It is the notebook's user who typed this, into their own kernel.
    return lambda step: eval(code, {"step": step, "math": math})
