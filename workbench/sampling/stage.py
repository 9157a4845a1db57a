"""What a sampler stage is, and what it is told."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, Generic, Self, TypeVar

import numpy as np
import torch

from workbench.sampling.noise import address
from workbench.sampling.parameters import LONGEST_NAME
from workbench.text.vocabulary import Vocabulary
from workbench.values import ComparedByValue

State = TypeVar("State")


class StageContext:
    """What a stage may know besides the logits. It is valid during the call alone."""

    def __init__(
        self, tokens: Sequence[int], start: int, vocab: Vocabulary | None, key: int, state: Any
    ) -> None:
        self._tokens, self._start, self._key = tokens, start, key
        self.vocab = vocab
        """The model's vocabulary; None under `distribution`, which has no model."""
        self.state = state
        """The state of a `StatefulStage`; otherwise None."""

    @property
    def history(self) -> list[int]:
        """Every token so far, the prompt included."""
        return list(self._tokens)

    @property
    def generated(self) -> list[int]:
        """The tokens after the prompt."""
        return list(self._tokens[self._start :])

    @cached_property
    def rng(self) -> np.random.Generator:
        """Random numbers for this stage at this draw, fixed by the run's seed."""
        return np.random.default_rng(address(self._key, "stage"))


Stage = Callable[[torch.Tensor, StageContext], torch.Tensor]
"""Maps float32 logits, [vocabulary], to new ones; -inf removes a token. It may write in place."""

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


def stage_name(stage: Stage) -> str:
    """A short name for the trace: a function's own, or an object's repr if it has a real one."""
    if name := getattr(stage, "__name__", None):
        return str(name)
    text = repr(stage)
    return type(stage).__name__ if " at 0x" in text or len(text) > LONGEST_NAME else text
