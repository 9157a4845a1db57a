"""The sampler lab's editable list of stages."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from workbench.errors import WorkbenchError, problem_of
from workbench.sampling.chain import StageStates
from workbench.sampling.stage import Stage, stage_name
from workbench.widgets.formats import Json, shorten
from workbench.widgets.labs import sliders


@dataclass(eq=False)
class StageSlot:
    """One row of the list: a stage, its sliders, and whether it is switched on."""

    id: int
    """The browser's key for it, which stays the same when it is moved."""
    original: Stage
    stage: Stage
    ranges: dict[str, sliders.Range]
    on: bool = True
    problem: str | None = None
    """Why the last value was refused."""

    @property
    def name(self) -> str:
        """The stage's label, without the arguments where sliders show those."""
        plain = self.ranges or stage_name(self.stage).endswith("()")
        return shorten(type(self.stage).__name__ if plain else stage_name(self.stage), 60)

    def set_parameter(self, field: str, value: float) -> None:
        """Replace the stage, which is immutable, by one with this value. On failure it stays."""
        span = self.ranges[field]
        try:
            if not isinstance(span.step, int):
                value = float(value)
            elif value != int(value):
                raise WorkbenchError(f"{field} must be an integer, not {value}")
            self.stage, self.problem = sliders.with_argument(self.stage, field, value), None
        except Exception as error:
            self.problem = problem_of(error)
        else:  # a range only grows, or it would shrink under the pointer
            self.ranges[field] = span.including(value)

    def describe(self) -> Json:
        values = sliders.values(self.stage)
        return {
            "id": self.id,
            "name": self.name,
            "on": self.on,
            "problem": self.problem and shorten(self.problem, 400),
            "knobs": [
                {"field": field, "value": values.get(field), **span._asdict()}
                for field, span in self.ranges.items()
            ],
        }


class StageList:
    """The stages in the sampler lab, in order, and the menu of those that can be added."""

    def __init__(self) -> None:
        self.slots: list[StageSlot] = []
        self.menu: list[Stage] = [stage for stage, _ in sliders.MENU]
        self._ids = itertools.count()

    @property
    def active(self) -> list[StageSlot]:
        return [slot for slot in self.slots if slot.on]

    def fill(self, stages: Sequence[Stage]) -> None:
        """Replace the list by these stages.

        The user's own stages join the menu, so that one that is removed can be added again.
        """
        built_in = {type(stage) for stage, _ in sliders.MENU}
        for stage in stages:
            if type(stage) not in built_in and not any(stage is known for known in self.menu):
                self.menu.append(stage)
        self.slots = [self._slot(stage) for stage in stages]

    def _slot(self, stage: Stage) -> StageSlot:
        return StageSlot(next(self._ids), stage, stage, sliders.ranges(stage))

    def add(self, entry: int) -> None:
        self.slots.append(self._slot(self.menu[entry]))

    def find(self, slot: int) -> StageSlot | None:
        """The slot with this id; None if it was removed while an edit of it was on its way."""
        return next((own for own in self.slots if own.id == slot), None)

    def move(self, slot: StageSlot, by: int) -> None:
        place = max(0, self.slots.index(slot) + by)
        self.slots.remove(slot)
        self.slots.insert(place, slot)

    def carry_states(self, memory: StageStates) -> StageStates:
        """Map the draw's stage states to the edited stages, so that a slider resets no state."""
        return tuple(
            (slot.stage, state)
            for slot in self.slots
            for known, state in memory
            if known == slot.original
        )

    def describe(self) -> Json:
        return {
            "stages": [slot.describe() for slot in self.slots],
            "menu": [StageSlot(0, stage, stage, sliders.ranges(stage)).name for stage in self.menu],
        }
