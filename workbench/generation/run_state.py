"""`RunState`: what the branches of one run have in common."""

from collections import Counter
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

from workbench.errors import ControllerError, LimitError
from workbench.generation.budget import TokenBudget
from workbench.generation.chooser import Chooser
from workbench.generation.guessing import Guesser
from workbench.generation.options import Limits, Settings
from workbench.trace.recorder import Recorder
from workbench.trace.records import BranchPath, Usage
from workbench.trace.stopwatch import Stopwatch


class RootCopy(NamedTuple):
    """A root branch that `run.branch(n=)` added, which repeats another up to the change."""

    source: int
    records: int
    """How many tokens it and its forks write with the source's noise, the changed one included."""
    token_budget: int | None
    """Its own: what the source had of the run's."""


class RunState:
    """A run's chooser, variables, trace and counts. Every branch refers to the same one."""

    def __init__(
        self, seed: int, settings: Settings, limits: Limits, chooser: Chooser, *, trace: bool
    ) -> None:
        self.seed, self.limits, self.chooser = seed, limits, chooser
        self.task: object = None
        """The coroutine that is running."""
        self.acting: BranchPath = (0,)
        """The branch that it last acted on."""
        self.variables = chooser.new_variables(lambda: self.acting)
        self.usage, self.stopwatch = Usage(), Stopwatch()
        self.budget = TokenBudget(settings.token_budget)
        self.top_logprobs = settings.top_logprobs
        self.guesser = Guesser()
        self.recorder = Recorder() if trace else None
        self.rounds = 0
        self.copies: Mapping[int, RootCopy] = {}
        self.written: Counter[int] = Counter()
        """How many tokens each root and its forks have appended after the prompt."""
        self.resources: dict[object, Any] = {}
        """What the program needs for as long as the run goes on, such as a sandbox."""
        self.quiet = False
        """Whether prints go to the trace alone."""
        self.debugged = False
        """Whether each branch keeps its program, for the debugger to show."""
        self.ended = self.discarded = self.in_effect = False
        self._prints: list[str] = []
        self._printed_characters = 0

    def noise_path(self, path: BranchPath) -> BranchPath:
        """The path that addresses a branch's randomness: its own, unless it repeats another."""
        root = path[0]
        while root in self.copies and self.written[path[0]] < self.copies[root].records:
            root = self.copies[root].source
        return path if root == path[0] else (root, *path[1:])

    def count_round(self) -> None:
        self.rounds += 1
        self._check_limit("steps", self.rounds, "steps")
        if recorder := self.recorder:
            size = len(recorder.tokens) + len(recorder.actions) + len(recorder.effects)
            what = "records in its trace (trace=False keeps none)"
            self._check_limit("trace_records", size, what)

    def _check_limit(self, name: str, count: int, what: str) -> None:
        if count > (limit := getattr(self.limits, name)):
            raise LimitError(
                f"the run has gone past {limit:,} {what}. If that is no mistake, "
                f"pass limits=wb.Limits({name}=...)"
            )

    def refuse_in_effect(self, what: str) -> None:
        if self.in_effect:
            raise ControllerError(
                f"an effect cannot use {what}, since a replay does not run it: "
                "let it return a value, and use that outside"
            )

    def capture_print(self, text: str) -> bool:
        """Keep what the program prints, and say whether it is to be shown as well."""
        self._printed_characters += len(text)
        self._check_limit("printed_characters", self._printed_characters, "printed characters")
        self._prints.append(text)
        step = len(self.recorder.steps) if self.recorder else 0
        return not self.quiet and self.chooser.shows_prints(self.acting, step)

    def flush_prints(self) -> None:
        """Record what was printed, under the branch that is being acted on."""
        if self._prints and self.recorder:
            self.recorder.printed.append(self.recorder.event(self.acting, "".join(self._prints)))
        self._prints.clear()


current_run: ContextVar[RunState | None] = ContextVar("current_run", default=None)
"""The run whose program the caller is inside."""
