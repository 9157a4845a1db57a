"""The driver loop. A blocking run, a submitted one, a sweep and the debugger all call `step`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress

from workbench.engine.engine import Engine
from workbench.engine.request import Request
from workbench.runtime.driver import Driver
from workbench.trace.run import Run

Act = Callable[[Driver], None]
Turn = Callable[[Driver, Act], bool]
"""Does something with a driver, in the caller's way with errors. False if the driver is busy."""


def step(drivers: Iterable[Driver], turn: Turn) -> bool:
    """Every run acts, each engine runs one pass for all of them, and tokens are drawn.

    A run whose requests need more passes stays in its round. False if every run was busy.
    """
    ready = [driver for driver in drivers if turn(driver, Driver.begin_round)]
    waiting: dict[Engine, list[Request]] = {}
    with ExitStack() as stopwatches:
        for driver in ready:
            if driver.meter.blocking and driver.in_round:
                stopwatches.enter_context(driver.state.stopwatch.phase("scheduling"))
            for engine, requests in driver.open_requests().items():
                waiting.setdefault(engine, []).extend(requests)
        for engine, requests in waiting.items():
            engine.step_for(requests)
    for driver in ready:
        turn(driver, Driver.end_round)
    return bool(ready)


def rounds(driver: Driver) -> Iterator[None]:
    """Take one run to its end in the caller's thread, and yield after each round."""
    driver.meter.blocking = True
    while driver.run is None:
        step([driver], _raising)
        if not driver.in_round:
            yield


def finish(driver: Driver) -> Run:
    """Take one run to its end, with no display of its progress."""
    with driver.aborting():
        for _ in rounds(driver):
            pass
    assert driver.run is not None
    return driver.run


class RunBatch:
    """Runs that share the engines' passes. New ones may join between any two steps."""

    def __init__(self) -> None:
        self.drivers: list[Driver] = []

    def step(self) -> list[Driver]:
        """Gives the runs that have ended. One that fails ends alone, with its `run.error`."""
        step(self.drivers, _failing_alone)
        ended = [driver for driver in self.drivers if driver.run is not None]
        self.drivers = [driver for driver in self.drivers if driver.run is None]
        return ended

    def cancel(self) -> None:
        drivers, self.drivers = self.drivers, []
        for driver in drivers:
            driver.cancel()


def _raising(driver: Driver, act: Act) -> bool:
    act(driver)
    return True


def _failing_alone(driver: Driver, act: Act) -> bool:
    with suppress(Exception), driver.aborting():
        act(driver)
    return True
