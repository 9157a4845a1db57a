"""The driver loop: `step` moves every run, whether blocking, batched, submitted or debugged."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress

from workbench.engine.engine import Engine
from workbench.engine.request import Request
from workbench.runtime.driver import Driver
from workbench.trace.run import Run

Act = Callable[[Driver], None]
Turn = Callable[[Driver, Act], bool]
"""Calls an act on a driver, and decides what an error does. False if the driver is busy."""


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


def _raising(driver: Driver, act: Act) -> bool:
    act(driver)
    return True


def failing_alone(driver: Driver, act: Act) -> bool:
    """The `Turn` in which an error ends just its own run, and is kept in `run.error`."""
    with suppress(Exception), driver.aborting():
        act(driver)
    return True
