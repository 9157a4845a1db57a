"""Coroutines, and the three things that they can wait for. No asyncio loop is involved.

A task runs until it awaits the model, other tasks, or shared variables. Tasks run one at a time
and in a fixed order, so what they see of each other never depends on timing.
"""

import contextlib
import inspect
from collections import deque
from collections.abc import Awaitable, Callable, Container, Coroutine, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from workbench.engine.engine import Engine
from workbench.engine.request import Request
from workbench.errors import ControllerError, InputError
from workbench.trace.records import BranchPath
from workbench.trace.summary import branch_name

T = TypeVar("T")


class _Suspension(Generic[T]):
    def __await__(self) -> Generator[Any, T, T]:
        return (yield self)


@dataclass
class ModelCall(_Suspension[T]):
    """Wait one round for the requests. The task goes on with what `finish` returns."""

    engine: Engine
    requests: Sequence[Request]
    finish: Callable[[], T]
    before_pass: Callable[[], None] | None = None
    """Starts work that is to overlap the forward pass."""


@dataclass
class VariableWait(_Suspension[None]):
    """Wait until these shared variables are set."""

    names: tuple[str, ...]


@dataclass
class _Join(_Suspension[list[Any]]):
    awaitables: Sequence[Awaitable[Any]]


async def gather(*awaitables: Awaitable[T]) -> list[T]:
    """In a script, run these side by side, with their model calls batched. Gives their results.

    If one raises, the others are cancelled and `gather` raises that error.
    """
    for awaitable in awaitables:
        if not inspect.isawaitable(awaitable):
            raise InputError(
                f"gather takes calls that have not been awaited, such as seq.gen(), "
                f"not {awaitable!r:.80}; for a list, write gather(*calls)"
            )
    return await _Join(awaitables) if awaitables else []


async def _wrapped(awaitable: Awaitable[T]) -> T:
    return await awaitable


class Task:
    """One coroutine: the run's own, or one that `gather` started."""

    def __init__(
        self, awaitable: Awaitable[Any], parent: "Task | None", branch: BranchPath
    ) -> None:
        self.coroutine = awaitable if isinstance(awaitable, Coroutine) else _wrapped(awaitable)
        self.parent = parent
        self.branch = branch
        """The branch that it last acted on."""
        self.children: list[Task] = []
        self.unfinished_children = 0
        self.value: Any = None
        """What it is resumed with; in the end, its result."""
        self.error: Exception | None = None
        """What is raised in it when it is resumed."""
        self.ended = False


class TaskSet:
    """The tasks of one run."""

    def __init__(self, variables: Container[str], after_turn: Callable[[], None]) -> None:
        self._variables, self._after_turn = variables, after_turn
        self._ready: deque[Task] = deque()
        self._sleeping: dict[Task, tuple[str, ...]] = {}
        self._calls: dict[Task, ModelCall[Any]] = {}

    def start(self, coroutine: Awaitable[Any]) -> None:
        self.root = self.current = Task(coroutine, None, (0,))
        self._ready.append(self.root)

    def run(self) -> list[ModelCall[Any]]:
        """Run until no task can go on without the model, and give the calls that they made."""
        while self._ready:
            while self._ready:
                if not (task := self._ready.popleft()).ended:
                    self._resume(task)
            for task, names in list(self._sleeping.items()):
                if all(name in self._variables for name in names):
                    del self._sleeping[task]
                    self._ready.append(task)
        if self._sleeping and not self._calls:
            raise ControllerError(self._describe_deadlock())
        return list(self._calls.values())

    def answer(self) -> None:
        """Finish the model calls, whose requests are done, and make their tasks ready."""
        calls, self._calls = self._calls, {}
        for task, call in calls.items():
            try:
                task.value = call.finish()
            except Exception as error:
                task.error = error
            self._ready.append(task)

    def _resume(self, task: Task) -> None:
        self.current = task
        value, error, task.value, task.error = task.value, task.error, None, None
        try:
            awaited = task.coroutine.throw(error) if error else task.coroutine.send(value)
        except StopIteration as end:
            self._end(task, end.value)
        except Exception as failure:
            if task.parent is None:
                raise
            self.cancel(task.parent.children)
            task.parent.error = failure
            self._ready.append(task.parent)
        else:
            self._suspend(task, awaited)
        finally:
            self._after_turn()

    def _end(self, task: Task, result: object) -> None:
        task.ended, task.value = True, result
        if parent := task.parent:
            parent.unfinished_children -= 1
            if not parent.unfinished_children:
                parent.value = [child.value for child in parent.children]
                parent.children = []
                self._ready.append(parent)

    def _suspend(self, task: Task, awaited: object) -> None:
        match awaited:
            case ModelCall():
                self._calls[task] = awaited
            case VariableWait(names):
                self._sleeping[task] = names
            case _Join(awaitables):
                task.children = [Task(each, task, task.branch) for each in awaitables]
                task.unfinished_children = len(task.children)
                self._ready.extend(task.children)
            case _:
                task.error = ControllerError(
                    "a script can await its sequences and wb.gather, but nothing from asyncio"
                )
                self._ready.append(task)

    def cancel(self, tasks: list[Task]) -> None:
        """Close the tasks and all that they started, innermost first."""
        doomed = list(tasks)
        for task in doomed:
            doomed += task.children
        for task in reversed(doomed):
            task.ended = True
            self._sleeping.pop(task, None)
            self._calls.pop(task, None)
            # A failure in the task's clean-up must not hide the reason for cancelling it.
            with contextlib.suppress(Exception):
                task.coroutine.close()

    def _describe_deadlock(self) -> str:
        waits = [
            f"branch {branch_name(task.branch)} waits for "
            + ", ".join(repr(name) for name in names if name not in self._variables)
            for task, names in self._sleeping.items()
        ]
        more = f"; and {len(waits) - 5} more" if len(waits) > 5 else ""
        return f"deadlock, with no branch left to set a variable: {'; '.join(waits[:5])}{more}"
