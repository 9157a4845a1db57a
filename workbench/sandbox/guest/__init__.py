"""What `import workbench` gives inside the sandbox. This package runs only there."""

import copy
from abc import ABC, abstractmethod
from typing import Self

from .actions import (
    Action,
    Fork,
    Greedy,
    MinP,
    Sample,
    Splice,
    Stop,
    Temperature,
    TopK,
    TopP,
    Typical,
    Wait,
)
from .errors import ConstraintError, InputError, WorkbenchError
from .masks import Choices, Constraint, Grammar, Regex, Substring, TokenSet
from .view import Label, SequenceView
from .vocabulary import Vocabulary

__all__ = [
    "Action",
    "Choices",
    "Constraint",
    "ConstraintError",
    "Controller",
    "Fork",
    "Grammar",
    "Greedy",
    "InputError",
    "Label",
    "MinP",
    "Regex",
    "Sample",
    "SequenceView",
    "Splice",
    "Stop",
    "Substring",
    "Temperature",
    "TokenSet",
    "TopK",
    "TopP",
    "Typical",
    "Vocabulary",
    "Wait",
    "WorkbenchError",
]


class Controller(ABC):
    @abstractmethod
    def step(self, seq: SequenceView) -> Action: ...

    def copy(self) -> Self:
        return copy.deepcopy(self)


def __getattr__(name: str) -> object:
    raise AttributeError(f"the sandbox has no wb.{name}; it has {', '.join(__all__)}")
