"""Holding a guest to its time limits, the host's work for it included."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any, TypeVar

from workbench.errors import LimitError
from workbench.sandbox.limits import SandboxLimits, limit_error

T = TypeVar("T")


class _Overrun(BaseException):
    """Time is up. It is no `Exception`, so nothing mistakes it for a fault in a grammar."""


class Clock:
    def __init__(self, limits: SandboxLimits) -> None:
        self._limits, self._left = limits, limits.run_seconds
        self.allowed = self.deadline = 0.0
        """The seconds that the present call has, and when they end."""

    def start(self) -> None:
        self.allowed = max(0.0, min(self._limits.step_seconds, self._left))
        self.deadline = monotonic() + self.allowed

    def stop(self) -> None:
        if monotonic() > self.deadline:
            raise self.overrun()
        self._left -= self.allowed - (self.deadline - monotonic())

    def overrun(self) -> LimitError:
        whole_step = self.allowed == self._limits.step_seconds
        return limit_error(self._limits, "step_seconds" if whole_step else "run_seconds")

    @contextmanager
    def stopped(self) -> Iterator[None]:
        started = monotonic()
        yield
        self.deadline += monotonic() - started

    def enforce(self, work: Callable[[], T]) -> T:
        """Do the host's own work on a guest's pattern, which killing the guest would not end.

        The time is checked at every call of a Python function.
        """

        hooks = []

        def check(*_: Any) -> None:
            if monotonic() > self.deadline and not isinstance(sys.exception(), _Overrun):
                # Raising ends the tracing, and in a finalizer the exception would be dropped.
                sys.setprofile(lambda *_: sys.settrace(check))
                if sys.unraisablehook is not id:  # which would report that, and be cut short too
                    hooks.append(sys.unraisablehook)
                    sys.unraisablehook = id
                raise _Overrun

        tracer = sys.gettrace()
        try:
            try:
                sys.settrace(check)
                return work()
            finally:
                if monotonic() > self.deadline:
                    sys.setprofile(None)
                sys.settrace(tracer)
                if hooks:
                    sys.unraisablehook = hooks[0]
        except _Overrun:
            raise self.overrun() from None
