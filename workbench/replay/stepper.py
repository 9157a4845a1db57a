"""A run that is taken one round at a time, forward or back."""

from dataclasses import replace

from workbench.errors import ReplayError, problem_of
from workbench.generation.chooser import Chooser
from workbench.programs.effects import copy_or_share
from workbench.replay.edits import Edits
from workbench.replay.redrawing import RedrawingChooser
from workbench.replay.replayer import JobReplayer
from workbench.replay.tape import Tape
from workbench.replay.tape_chooser import TapeChooser
from workbench.runtime.loop import rounds
from workbench.trace.records import BranchPath, Effect, StepRecord, TokenRecord, Usage
from workbench.trace.run import Run
from workbench.trace.summary import preview

Attributes = dict[str, str]
"""A program's attributes as text, since the objects go on changing."""
Costs = list[tuple[StepRecord, Usage]]
"""What each round took the first time."""

_ITEMS_SHOWN = 6


def _shown(value: object) -> str:
    """An attribute's repr. A long collection has its size, and a list its end, where it grows."""
    if not isinstance(value, list | tuple | dict | set) or len(value) <= _ITEMS_SHOWN:
        return preview(value)
    text = f"[..., {preview(value[-_ITEMS_SHOWN:])[1:]}" if type(value) is list else preview(value)
    return f"{text}, {len(value):,} items"


class _Execution:
    """One start of the job, as far as it has come."""

    def __init__(self, replayer: JobReplayer, chooser: Chooser | None, costs: Costs) -> None:
        self.replayer, self.driver, self.costs = replayer, replayer.driver(chooser), costs
        self.driver.state.quiet = self.driver.state.debugged = True
        self.position = 0
        self.attributes: dict[int, Attributes] = {}

    def advance(self) -> list[TokenRecord]:
        driver, index = self.driver, self.position
        recorder, usage = driver.state.recorder, driver.state.usage
        assert recorder is not None
        before, self.position = len(recorder.tokens), index + 1
        try:
            with driver.aborting():
                next(rounds(driver), None)
        finally:
            self._note_attributes(written := recorder.tokens[before:])
        if driver.run is None and index < len(self.costs):
            recorder.steps[index] = self.costs[index][0]
            vars(usage).update(vars(self.costs[index][1]))
        elif driver.run is None:
            self.costs.append((recorder.steps[index], replace(usage)))
        return written

    def _note_attributes(self, written: list[TokenRecord]) -> None:
        programs: dict[BranchPath, object] = {}
        for branch in reversed(self.driver.branches):
            # A branch that has split since it wrote goes on in its first child.
            programs[branch.path[:-1]] = branch.program
        programs |= {branch.path: branch.program for branch in self.driver.branches}
        read: dict[int, Attributes] = {}
        for record in written:
            if (program := programs.get(record.branch)) is not None:
                if id(program) not in read:
                    read[id(program)] = {name: _shown(v) for name, v in vars(program).items()}
                self.attributes[record.id] = read[id(program)]


class Stepper:
    """The debugger's run, which takes one round at a time.

    Going back is a replay that stops one round sooner. So the program's state is truly that of
    the earlier round, and going over the same ground again repeats no effect and runs no model.
    """

    def __init__(self, replayer: JobReplayer) -> None:
        self._now = _Execution(replayer, None, [])
        self.edits = Edits(replayer.job)
        self._furthest, self._reach = self._now.driver.snapshot(), 0
        self._later_effects: list[Effect] = []
        self._stopped = False

    @property
    def position(self) -> int:
        """How many rounds have been taken."""
        return self._now.position

    @property
    def ended(self) -> bool:
        return self._now.driver.run is not None

    @property
    def attributes(self) -> dict[int, Attributes]:
        """By record: those of the program that wrote it, at the end of its round."""
        return self._now.attributes

    def snapshot(self) -> Run:
        run = self._now.driver.snapshot()
        run.usage.seconds = sum(step.wall_seconds for step in run.step_records)
        run.variables = {name: copy_or_share(value) for name, value in run.variables.items()}
        return run

    def step(self) -> list[TokenRecord]:
        """Take a round, and give the tokens that it wrote. An error ends the run."""
        return [] if self.ended else self._now.advance()

    def stop(self) -> None:
        if not self.ended:
            self._remember()
            self._now.driver.cancel()
            self._now.position += 1
            self._stopped = True

    def _remember(self) -> Run:
        """The run as far as it has ever come."""
        if self.position > self._reach and not self._stopped:
            self._mark_furthest()
        return self._furthest

    def _mark_furthest(self) -> None:
        chooser = self._now.driver.state.chooser
        self._furthest, self._reach = self._now.driver.snapshot(), self.position
        self._later_effects = (
            chooser.tape.unused_effects() if isinstance(chooser, TapeChooser) else []
        )

    def back(self) -> None:
        if self.position == 0:
            return
        replayer = self._now.replayer
        chooser = replayer.chooser(self._remember(), later_effects=self._later_effects)
        replay = _Execution(replayer, chooser, self._now.costs)
        while replay.position < self.position - 1:
            replay.advance()
        self._switch(replay)

    def choose(self, at: TokenRecord, token: int | str) -> None:
        """Go back to a record's round, and take it with another token. What came after is lost."""
        run, replayer = self._remember(), self._now.replayer
        chooser = replayer.chooser(run, run.records[at.id], token, self._later_effects)
        replay = _Execution(replayer, chooser, self._now.costs)
        while not chooser.replaced:
            replay.advance()
        self._switch(replay)
        self._mark_furthest()
        del replay.costs[replay.position :]

    def take_up_edits(self, last: TokenRecord) -> tuple[list[TokenRecord], str | None]:
        """Run the edited code as far as a record, or until it writes something else.

        Gives the last round's tokens, and where it diverged. If it fails, nothing changes.
        """
        replayer, run = JobReplayer(self._now.replayer.lm, self.edits.applied()), self._remember()
        chooser = RedrawingChooser(Tape(run, scripted=False), run.records[last.id])
        replay, written = _Execution(replayer, chooser, []), []
        try:
            while chooser.on_tape and replay.driver.run is None:
                written = replay.advance()
        except Exception as error:
            raise ReplayError(
                f"the new code fails at step {replay.position - 1}, so the run stays as it was: "
                f"{problem_of(error)}"
            ) from error
        chooser.note_missing()
        self._switch(replay)
        self._mark_furthest()
        self.edits = Edits(replayer.job)
        return written, chooser.divergence

    def _switch(self, replay: _Execution) -> None:
        """Put a replay in the old run's place, once it has worked."""
        self._now.driver.discard()
        self._now, self._stopped = replay, False

    def close(self) -> None:
        self._now.driver.discard()
