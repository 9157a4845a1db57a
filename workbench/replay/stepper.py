"""A run that is taken one round at a time, forward or back."""

from dataclasses import replace

from workbench.programs.effects import copy_or_share
from workbench.replay.replayer import JobReplayer
from workbench.replay.tape_chooser import TapeChooser
from workbench.runtime.driver import Driver
from workbench.runtime.loop import rounds
from workbench.trace.records import Effect, StepRecord, TokenRecord, Usage
from workbench.trace.run import Run


class Stepper:
    """The debugger's run, which takes one round at a time.

    Going back is a replay that stops one round sooner. So the program's state is truly that of
    the earlier round, and going over the same ground again repeats no effect and runs no model.
    """

    def __init__(self, replayer: JobReplayer) -> None:
        self._replayer = replayer
        self._driver = self._start(None)
        self.position = 0
        """How many rounds have been taken."""
        self._furthest, self._reach = self._driver.snapshot(), 0
        self._later_effects: list[Effect] = []
        self._stopped = False
        self._costs: list[tuple[StepRecord, Usage]] = []
        """What each round took the first time."""

    def _start(self, chooser: TapeChooser | None) -> Driver:
        driver = self._replayer.driver(chooser)
        driver.state.quiet = True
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
        recorder, usage = driver.state.recorder, driver.state.usage
        assert recorder is not None
        before = len(recorder.tokens)
        with driver.aborting():
            next(rounds(driver), None)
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
        chooser = self._driver.state.chooser
        self._furthest, self._reach = self._driver.snapshot(), self.position
        self._later_effects = (
            chooser.tape.unused_effects() if isinstance(chooser, TapeChooser) else []
        )

    def back(self) -> None:
        if self.position == 0:
            return
        driver = self._start(
            self._replayer.chooser(self._remember(), later_effects=self._later_effects)
        )
        for index in range(self.position - 1):
            self._advance(driver, index)
        self._switch(driver, self.position - 1)

    def choose(self, at: TokenRecord, token: int | str) -> None:
        """Go back to a record's round, and take it with another token. What came after is lost."""
        run = self._remember()
        chooser = self._replayer.chooser(run, run.records[at.id], token, self._later_effects)
        driver, position = self._start(chooser), 0
        while not chooser.replaced:
            self._advance(driver, position)
            position += 1
        self._switch(driver, position)
        self._mark_furthest()
        del self._costs[position:]

    def _switch(self, driver: Driver, position: int) -> None:
        """Put a replay in the old run's place, once it has worked."""
        self._driver.discard()
        self._driver, self.position, self._stopped = driver, position, False

    def close(self) -> None:
        self._driver.discard()
