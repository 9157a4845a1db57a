"""What a sampler stage is, and what it is told."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Generic, Self, TypeVar

import torch

from workbench.errors import InputError
from workbench.sampling.context import Stage as Stage
from workbench.sampling.context import StageContext as StageContext
from workbench.sampling.parameters import LONGEST_NAME
from workbench.sampling.processors import adapted
from workbench.values import ComparedByValue

State = TypeVar("State")


Sampler = Stage | Iterable[Stage]


class StatefulStage(ComparedByValue, ABC, Generic[State]):
    """A stage with memory. It reads `context.state`, and never changes itself.

    The state is a value that the run keeps with each token, so it follows forks and backtracking.
    """

    @abstractmethod
    def start(self) -> State:
        """The state before the first draw."""

    @abstractmethod
    def __call__(self, logits: torch.Tensor, context: StageContext) -> torch.Tensor: ...

    @abstractmethod
    def advance(self, state: State, token: int, logits: torch.Tensor) -> State:
        """A new state, given the drawn token and the logits that this stage returned."""

    def __deepcopy__(self, memo: object) -> Self:
        return self


def as_stages(sampler: Sampler | None) -> tuple[Stage, ...]:
    """One stage or several as a tuple, checked. transformers' processors become stages."""
    if sampler is None:
        return ()
    stages = tuple(sampler) if isinstance(sampler, Iterable) else (sampler,)
    for stage in stages:
        if isinstance(stage, type):
            raise InputError(f"a stage is an instance, not a class: write {stage.__name__}(...)")
        if not callable(stage):
            if type(stage).__name__ == "GenerationConfig":
                raise InputError("for a GenerationConfig, write wb.stages_from_config(config)")
            raise InputError(
                f"a sampler is a list of stages, each a callable (logits, context) -> logits, "
                f"such as [wb.Temperature(0.8)]; got {sampler!r:.80}"
            )
    return tuple(own for stage in stages for own in adapted(stage))


def stage_name(stage: Stage) -> str:
    """A short name for the trace: a function's own, or an object's repr if it has a real one."""
    if name := getattr(stage, "__name__", None):
        return str(name)
    text = repr(stage)
    return type(stage).__name__ if " at 0x" in text or len(text) > LONGEST_NAME else text
