"""Splits wall time into phases, so that they add up to it by construction."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

from workbench.trace.records import PHASES, PhaseSeconds


class Stopwatch:
    """Every moment belongs to the innermost open phase. Outside all phases the watch stands."""

    def __init__(self) -> None:
        self._seconds = dict.fromkeys(PHASES, 0.0)
        self._phase: str | None = None
        self._since = 0.0
        self._total = 0.0
        self.overlapped = 0.0
        """Seconds that another thread has spent on masks in this round, during the pass."""

    def _switch(self, phase: str | None) -> None:
        now = perf_counter()
        if self._phase is not None:
            self._seconds[self._phase] += now - self._since
            self._total += now - self._since
        self._phase, self._since = phase, now

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        outer = self._phase
        self._switch(name)
        try:
            yield
        finally:
            self._switch(outer)

    def transfer(self, seconds: float, source: str, target: str) -> None:
        """Move time that was measured elsewhere to the phase that it belongs to."""
        self._seconds[source] -= seconds
        self._seconds[target] += seconds

    def add(self, seconds: float, phase: str) -> None:
        """Count time that was spent on the run's behalf while the watch stood."""
        self._seconds[phase] += seconds
        self._total += seconds

    def total(self) -> float:
        self._switch(self._phase)
        return self._total

    def lap(self) -> PhaseSeconds:
        """The seconds of each phase since the last lap."""
        self._switch(self._phase)
        seconds, self._seconds = self._seconds, dict.fromkeys(PHASES, 0.0)
        return PhaseSeconds(seconds)
