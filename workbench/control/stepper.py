"""A run that is taken one round at a time, forward or back."""

from dataclasses import replace

from workbench.control.driver import Driver
from workbench.control.effects import copy_or_share
from workbench.control.replay import Replays
from workbench.trace.records import Effect, StepRecord, TokenRecord, Usage
from workbench.trace.run import Run


class Stepper:
    """Going back is a replay that stops one round sooner. So the program's state is truly that of
    the earlier round, and going over the same ground again repeats no effect and runs no model.
    """

    def __init__(self, replays: Replays) -> None:
        self._replays = replays
        self._driver = self._quiet(replays.driver())
        self.position = 0
        """How many rounds have been taken."""
        self._furthest, self._reach = self._driver.snapshot(), 0
        self._spare: list[Effect] = []
        self._stopped = False
        self._costs: list[tuple[StepRecord, Usage]] = []
        """What each round took the first time."""

    @staticmethod
    def _quiet(driver: Driver) -> Driver:
        driver.shared.quiet = True
        return driver

    @property
    def ended(self) -> bool:
        return self._driver.run is not None

    def snapshot(self) -> Run:
        run = self._driver.snapshot()
        run.usage.seconds = sum(step.wall_seconds for step in run.step_records)
        run.variables = {name: copy_or_share(value) for name, value in run.variables.items()}
        return run

    def step(self) -> list[TokenRecord]:
        """Take a round, and give the tokens that it wrote. An error ends the run."""
        if self.ended:
            return []
        self.position += 1
        return self._advance(self._driver, self.position - 1)

    def _advance(self, driver: Driver, index: int) -> list[TokenRecord]:
        recorder, usage = driver.shared.recorder, driver.shared.usage
        assert recorder is not None
        before = len(recorder.tokens)
        with driver.aborting():
            driver.step()
        if driver.run is None and index < len(self._costs):
            recorder.steps[index] = self._costs[index][0]
            vars(usage).update(vars(self._costs[index][1]))
        elif driver.run is None:
            self._costs.append((recorder.steps[index], replace(usage)))
        return recorder.tokens[before:]

    def stop(self) -> None:
        if not self.ended:
            self._remember()
            self._driver.cancel()
            self.position, self._stopped = self.position + 1, True

    def _remember(self) -> Run:
        """The run as far as it has ever come."""
        if self.position > self._reach and not self._stopped:
            self._mark_furthest()
        return self._furthest

    def _mark_furthest(self) -> None:
        tape = self._driver.shared.tape
        self._furthest, self._reach = self._driver.snapshot(), self.position
        self._spare = tape.unused_effects() if tape else []

    def back(self) -> None:
        if self.position == 0:
            return
        driver = self._quiet(self._replays.driver(self._remember(), spare=self._spare))
        for index in range(self.position - 1):
            self._advance(driver, index)
        self._switch(driver, self.position - 1)

    def choose(self, at: TokenRecord, token: int | str) -> None:
        """Go back to a record's round, and take it with another token. What came after is lost."""
        run = self._remember()
        driver = self._quiet(self._replays.driver(run, run.records[at.id], token, self._spare))
        tape, position = driver.shared.tape, 0
        while tape and not tape.changed:
            self._advance(driver, position)
            position += 1
        self._switch(driver, position)
        self._mark_furthest()
        del self._costs[position:]

    def _switch(self, driver: Driver, position: int) -> None:
        """Only a replay that has worked takes the old run's place."""
        self._driver.discard()
        self._driver, self.position, self._stopped = driver, position, False

    def close(self) -> None:
        self._driver.discard()
