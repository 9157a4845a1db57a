"""Many runs at once, whose requests share the engines' passes."""

from collections.abc import Iterable

from workbench.control.driver import Driver
from workbench.engine.engine import Engine
from workbench.engine.request import Request


def step_engines(drivers: Iterable[Driver]) -> None:
    """One pass on each engine that any of the runs waits for."""
    waiting: dict[Engine, list[Request]] = {}
    for driver in drivers:
        for engine, requests in driver.open_requests().items():
            waiting.setdefault(engine, []).extend(requests)
    for engine, requests in waiting.items():
        engine.share_step(requests)


class Cohort:
    """Runs may join between any two steps. One that fails ends alone, with its `run.error`."""

    def __init__(self) -> None:
        self.drivers: list[Driver] = []

    def step(self) -> list[Driver]:
        """Gives the runs that have ended."""
        for driver in self.drivers:
            with driver.containing():
                driver.begin_if_ready()
        step_engines(self.drivers)
        for driver in self.drivers:
            with driver.containing():
                driver.end_if_ready()
        ended = [driver for driver in self.drivers if driver.run is not None]
        self.drivers = [driver for driver in self.drivers if driver.run is None]
        return ended

    def cancel(self) -> None:
        drivers, self.drivers = self.drivers, []
        for driver in drivers:
            driver.cancel()
