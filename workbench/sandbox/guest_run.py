"""One guest, for the length of one run."""

import itertools
import re
import sys
import weakref
from pathlib import Path
from time import monotonic
from typing import Any, NoReturn

from workbench.errors import ControllerError, LimitError, WorkbenchError, describe
from workbench.programs.actions import Action
from workbench.programs.view import SequenceView
from workbench.sandbox.clock import Clock
from workbench.sandbox.host import Host
from workbench.sandbox.limits import SandboxLimits, limit_error
from workbench.sandbox.process import Worker
from workbench.sandbox.worker import channel

_MESSAGE_BYTES = 1 << 20
_LOG_SHOWN, _MESSAGE_SHOWN = 600, 3000
_LOAD_SECONDS = 60
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class GuestRun:
    """A guest and its controllers, one for each branch, by number. Any failure ends the guest."""

    def __init__(self, name: str, compiled: Path, limits: SandboxLimits) -> None:
        self._name, self._limits, self._clock = name, limits, Clock(limits)
        self._host, self._worker = Host(limits, self._clock), Worker.take()
        self._numbers, self._finished = itertools.count(), list[int]()
        self._log, self._printed, self._started = "", 0, False
        weakref.finalize(self, self._worker.give_back).atexit = False
        try:
            self._load(compiled)
        except BaseException as cause:
            self._fail(cause)

    def _load(self, compiled: Path) -> None:
        connection, memory = self._worker.connection, self._limits.memory_mib << 20
        channel.send(connection, ["load", _LOAD_SECONDS, str(compiled), memory])
        case, problem = channel.receive(connection, monotonic() + _LOAD_SECONDS)
        if case != "done":
            compiled.unlink(missing_ok=True)
            raise ControllerError(f"it could not be loaded, and will be compiled anew: {problem}")

    def create(self, seq: SequenceView, arguments: str) -> int:
        self._host.seq = seq
        if not self._started:
            self._call("start")
            self._started = True
        self._call("create", number := next(self._numbers), arguments)
        return number

    def fork(self, number: int) -> int:
        """Copy the controller that has just taken a step, and give the copy's number."""
        self._call("fork", number, twin := next(self._numbers))
        return twin

    def step(self, seq: SequenceView, number: int, kept: int, added: list[int]) -> Action:
        self._host.seq = seq
        finished = [self._finished.pop() for _ in range(len(self._finished))]
        place = len(seq) - len(seq.generated), seq.branch
        action: Action = self._call("step", number, finished, kept, added, *place)
        return action

    def finish(self, number: int) -> None:
        """Drop a controller at the guest's next step, as the collector calls this at any moment."""
        self._finished.append(number)

    def _call(self, name: str, *arguments: object) -> Any:
        try:
            self._clock.start()
            channel.send(self._worker.connection, [name, self._clock.allowed, *arguments])
            result = self._serve()
            result = self._host.action(*result) if name == "step" else result
            self._clock.stop()
        except BaseException as cause:
            self._fail(cause)
        return result

    def _serve(self) -> Any:
        """Answer the guest until it gives its result."""
        connection, clock = self._worker.connection, self._clock
        while True:
            match channel.receive(connection, clock.deadline, _MESSAGE_BYTES):
                case "done", result:
                    return result
                case "ask", question:
                    channel.send(connection, self._host.answer(*question))
                case "print", text:
                    self._print(_harmless(text))
                case "drop", handle:
                    self._host.take(handle)
                case _, problem:
                    raise ControllerError(self._explained(problem))

    def _print(self, text: str) -> None:
        room = self._limits.printed_characters - self._printed
        self._printed += len(text)
        self._log = (self._log + text)[-_LOG_SHOWN:]
        sys.stdout.write(text[:room])
        if len(text) > room:
            raise limit_error(self._limits, "printed_characters")

    def _explained(self, problem: str) -> str:
        if "wasm backtrace" in problem:  # the frames are the guest's runtime's, and say little
            problem = f"it trapped: {problem.rpartition('Caused by:')[2].strip()}"
        if re.search("MemoryError|memory minimum size", problem):
            problem += f"\nIt has wb.SandboxLimits(memory_mib={self._limits.memory_mib})"
        return problem

    def _fail(self, cause: BaseException) -> NoReturn:
        self._worker.kill()
        if not isinstance(cause, Exception):
            raise cause
        error = self._as_error(cause)
        log = f"\nThe end of its log:\n{self._log.rstrip()}" if self._log.strip() else ""
        kind = LimitError if isinstance(error, LimitError) else ControllerError
        raise kind(_harmless(f"{self._name}: {error!s:.{_MESSAGE_SHOWN}}{log}")) from None

    def _as_error(self, cause: Exception) -> Exception:
        match cause:
            case WorkbenchError():
                return cause
            case TimeoutError():
                return self._clock.overrun()
            case channel.OversizedError():
                return LimitError(f"it sent more than {_MESSAGE_BYTES >> 20} MiB in one call")
            case EOFError() | OSError():
                return ControllerError("its process has ended, as it does when out of memory")
        return ControllerError(f"the host could not do what it asked. {describe(cause)}")


def _harmless(text: str) -> str:
    """The text without control characters, which a terminal or a notebook would act on."""
    return _CONTROL_CHARACTERS.sub("\ufffd", text)
