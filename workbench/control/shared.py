"""What the branches of one run have in common."""

from typing import TYPE_CHECKING, Any

from workbench.control.options import Limits
from workbench.control.tape import Tape
from workbench.control.tasks import TaskSet
from workbench.control.variables import WatchedVariables
from workbench.errors import ControllerError, LimitError
from workbench.trace.recorder import Recorder
from workbench.trace.records import Usage
from workbench.trace.stopwatch import Stopwatch

if TYPE_CHECKING:
    from workbench.control.branch import Branch


class Shared:
    """A run's variables, tasks, trace and counts. Every branch refers to the same one."""

    def __init__(self, seed: int, limits: Limits, *, trace: bool, tape: Tape | None) -> None:
        self.seed, self.limits, self.tape = seed, limits, tape
        self.variables: dict[str, Any] = {}
        if tape:
            self.variables = WatchedVariables(lambda: tape.expose(self.tasks.current.branch))
        self.branches: list[Branch] = []
        self.pruned = 0
        """How many of them were given up, and so no longer count towards the limit."""
        self.usage = Usage()
        self.recorder = Recorder() if trace else None
        self.stopwatch = Stopwatch()
        self.overlapped_seconds = 0.0
        """Spent on masks by the worker thread in this round."""
        self.tasks = TaskSet(dict.keys(self.variables), after_turn=self.file_prints)
        self.prints: list[str] = []
        """What the current task has printed since it last acted."""
        self._printed = self._rounds = 0
        self.held: dict[object, Any] = {}
        """What the program needs for as long as the run goes on, such as a sandbox."""
        self.quiet = False
        """Whether prints go to the trace alone."""
        self.ended = self.discarded = self.in_effect = False

    def check_room(self, new_branches: int) -> None:
        if len(self.branches) - self.pruned + new_branches > self.limits.branches:
            raise LimitError(
                f"the run would have more than {self.limits.branches} branches. If it is not "
                "forking without end, pass limits=wb.Limits(branches=...)"
            )

    def count_round(self) -> None:
        self._rounds += 1
        self.limits._check("steps", self._rounds, "steps")
        if recorder := self.recorder:
            size = len(recorder.tokens) + len(recorder.actions) + len(recorder.effects)
            self.limits._check(
                "trace_records", size, "records in its trace (trace=False keeps none)"
            )

    def refuse_in_effect(self, what: str) -> None:
        if self.in_effect:
            raise ControllerError(
                f"an effect cannot use {what}, since a replay does not run it: "
                "let it return a value, and use that outside"
            )

    def hear(self, text: str) -> bool:
        """Keep what the current task prints. Says whether to print it too: a replay does not."""
        self._printed += len(text)
        self.limits._check("printed_characters", self._printed, "printed characters")
        self.prints.append(text)
        step = len(self.recorder.steps) if self.recorder else 0
        return not (
            self.quiet or (self.tape and self.tape.repeats(self.tasks.current.branch, step))
        )

    def file_prints(self) -> None:
        """Record what was printed, under the branch that the current task is acting on."""
        if self.prints and self.recorder:
            event = self.recorder.event(self.tasks.current.branch, "".join(self.prints))
            self.recorder.printed.append(event)
        self.prints.clear()
