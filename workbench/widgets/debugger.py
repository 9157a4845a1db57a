"""The debugger: an inspector that steps, rewinds and resumes a run on a background thread."""

import math
import weakref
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
from workbench.widgets.notebook import on_event
from workbench.widgets.queries import QueryHandler
from workbench.widgets.run_tree import RunTree
from workbench.widgets.tracebacks import describe_traceback
from workbench.widgets.worker import Command

Predicate = Callable[[TokenRecord], object]

_debuggers: "weakref.WeakValueDictionary[int, Debugger]" = weakref.WeakValueDictionary()


class Debugger(Inspector):
    """An inspector whose run goes on a round at a time, or to a breakpoint. From `lm.debug`.

    `run` is the run so far, and `state` is "paused", "running" or "ended".

    The run has a thread of its own. `resume` returns at once, and the other commands wait. Once
    its class has been defined again, both `step` and `resume` go on with the new one.
    """

    state = traitlets.Unicode("paused", read_only=True).tag(sync=True)
    _status = traitlets.Dict().tag(sync=True)
    _condition = traitlets.Dict().tag(sync=True)
    _edited = traitlets.List(traitlets.Unicode()).tag(sync=True)
    """The names that have been defined again, and are still to be taken up."""

    _ipython_display_ = None  # type: ignore[assignment]  # a snapshot would be of the prompt alone
    _holds_model = True

    def __init__(self, stepper: Stepper, lm: object, breakpoint: Predicate | str | None) -> None:
        self._stepper, self._lm = stepper, lm  # a run holds its model weakly
        self._predicate = _as_predicate(breakpoint)
        self.divergence: str | None = None
        """Where the latest edit made the run differ, if that was before the selected token."""
        self._edit_notice = ""
        super().__init__(stepper.snapshot())
        self.breakpoint = breakpoint
        self._report("Press Step or Run.")
        _debuggers[id(self)] = self
        on_event("post_execute", _announce_edits)

    @property
    def error(self) -> Exception | None:
        """What the last command raised."""
        return self._worker.error

    @property
    def attributes(self) -> dict[str, str]:
        """The program's attributes at the end of the selected token's step, each as its repr."""
        return dict(self._stepper.attributes.get(self.selected, {}))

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
        self._worker.submit(self._run_to_breakpoint)

    def pause(self) -> None:
        """Hold the run once the round under way has ended."""
        self._do_and_wait(self._pause)

    def stop(self) -> None:
        """End the run with what it has. A round that takes over a second is interrupted."""
        self._worker.submit_interrupting(self._stop)
        self.wait()

    def wait(self) -> Run:
        """Wait until the run pauses or ends, and give it. If the command failed, raise that."""
        return super().wait()

    def branch(self, content: int | str) -> Run:
        """Go back to the selected token's step, and take it with this content."""
        if (record := self.record) is None:
            raise InputError("select a token first")
        self._click(self.run, record, content)
        return self.run

    def close(self) -> None:
        if (worker := self._worker).thread:
            worker.submit_interrupting(lambda: worker.watchdog.finish(self._stepper.close))
        else:
            self._stepper.close()
        super().close()

    def _on_collected(self) -> None:
        self._stepper.close()

    def _do_and_wait(self, command: Command) -> None:
        self._worker.submit(command)
        self.wait()

    def _fail(self, error: BaseException) -> None:
        if self._stepper.position != self._status["position"] or not self._edited_names():
            self._show(None)  # but an edit that failed is tried again at the same selection
        self._report("" if self.error else "Interrupted.", error=self.error and error)

    def _step(self) -> None:
        self._show(self._take_up_edits() or self._next_round())
        self._report()

    def _next_round(self) -> list[TokenRecord]:
        return self._worker.watchdog.call(self._stepper.step)

    def _take_up_edits(self) -> list[TokenRecord]:
        """If code was edited, replay it to the selection. Gives a diverging round's tokens."""
        if not (names := self._edited_names()):
            return []
        self._report("Replaying with the new code…", running=True)
        last = self.record or self.run.records[-1]
        written, self.divergence = self._worker.watchdog.call(
            lambda: self._stepper.take_up_edits(last)
        )
        self._edit_notice = f"Now running the new {', '.join(names)}."
        if self.divergence:
            self._edit_notice += f" The replay diverged at {self.divergence}."
        elif last.kind != TokenKind.PROMPT:
            self._edit_notice += f" It wrote the same up to step {last.step}, and goes on."
        return written if self.divergence else []

    def _edited_names(self) -> list[str]:
        names = {old.__qualname__.partition(".")[0] for old in self._stepper.edits.found()}
        return sorted(shorten(name, 80) for name in names)

    def _back(self) -> None:
        self._report("Going back…", running=True)
        self._worker.watchdog.call(self._stepper.back)
        self._show(None)
        self._report()

    def _pause(self) -> None:
        self._report()

    def _stop(self) -> None:
        self._worker.watchdog.finish(self._stepper.stop)
        self._show(None)
        self._report("Stopped.")

    def _run_to_breakpoint(self) -> None:
        """Step until the breakpoint or the end. Any further command pauses the run."""
        throttle, written = Throttle(), self._take_up_edits()
        self._report(running=True)
        while not (hit := next(filter(self._hits_breakpoint, written), None)):
            if self._stepper.ended or self._worker.waiting:
                break
            if written and throttle.due():
                with throttle.timing():
                    self._show(written)
                    self._report(running=True)
            written = self._next_round()
        self._show([hit] if hit else written)
        self._report(f"At the breakpoint, on {hit.text!r}." if hit else "")

    def _hits_breakpoint(self, record: TokenRecord) -> bool:
        if (predicate := self._predicate) is None or record.kind == TokenKind.PROMPT:
            return False
        try:
            return bool(self._worker.watchdog.call(lambda: predicate(record)))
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
                self._replace_tree(RunTree(run))
            self._publish()
            newest = written or [r for r in run.records if r.step == run.records[-1].step]
            own = [r for r in newest if r.branch[: len(branch)] == branch] or newest
            self._go_to(0, [r for r in own if r.branch == own[0].branch][-1].id)

    def _replace_tree(self, run_tree: RunTree) -> None:
        self._run_tree, self._queries = run_tree, QueryHandler(run_tree, self._stepper.attributes)

    def _report(
        self, text: str = "", *, running: bool = False, error: BaseException | None = None
    ) -> None:
        """Send the state and a status line to the browser."""
        stepper = self._stepper
        state = "running" if running else "ended" if stepper.ended else "paused"
        failure = error and describe_traceback(error) | {"text": shorten(problem_of(error), 2000)}
        with self._lock, self.hold_sync():
            self._status = {
                "text": shorten(text, 500),
                "notice": shorten(self._edit_notice, 500),
                "failure": failure,
                "position": stepper.position,
            }
            self._edited = [] if running else self._edited_names()
            self.set_trait("state", state)
        if not running:
            self._edit_notice = ""

    def _click(self, run: Run, record: TokenRecord, content: int | str) -> None:
        def choose() -> None:
            self._worker.watchdog.call(lambda: self._stepper.choose(record, content))
            self._show(None)
            with self._lock:
                self._go_to(0, record.id)
            self._report()

        self._do_and_wait(choose)

    def _respond(self, query: Json) -> Json:
        if query["kind"] == "breakpoint":
            self.breakpoint = query["text"]
        elif query["kind"] == "command" and query["name"] == "stop":
            self._worker.submit_interrupting(self._stop)
        elif query["kind"] == "command":
            names = {"step": self._step, "back": self._back, "pause": self._pause}
            self._worker.submit({**names, "run": self._run_to_breakpoint}[query["name"]])
        else:
            return super()._respond(query)
        return {}


def _announce_edits() -> None:
    """After each cell, tell every debugger's page which of its definitions were replaced."""
    for reference in _debuggers.valuerefs():
        if (debugger := reference()) is not None and debugger.state != "running":
            debugger._edited = debugger._edited_names()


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
