"""Many runs at once, whose requests share the engines' passes."""

from workbench.control.driver import Driver


class Cohort:
    """Runs may join between any two steps. One that fails ends alone, with its `run.error`."""

    def __init__(self) -> None:
        self.drivers: list[Driver] = []

    def step(self) -> list[Driver]:
        """One pass on each engine that is waited for. Gives the runs that have ended."""
        for driver in self.drivers:
            with driver.containing():
                if driver.run is None and not driver.in_round:
                    driver.begin_round()
        for engine in {engine: None for driver in self.drivers for engine in driver.waits_for}:
            engine.advance()
        for driver in self.drivers:
            with driver.containing():
                if driver.in_round and not driver.waits_for:
                    driver.end_round()
        ended = [driver for driver in self.drivers if driver.run is not None]
        self.drivers = [driver for driver in self.drivers if driver.run is None]
        return ended

    def cancel(self) -> None:
        drivers, self.drivers = self.drivers, []
        for driver in drivers:
            driver.cancel()
