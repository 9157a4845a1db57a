"""What a branch keeps with each token, and the marks where its stretches of text start."""

import math
from dataclasses import dataclass

from workbench.constraints.constraint import Constraint
from workbench.constraints.state import ConstraintState
from workbench.engine.tree import Node
from workbench.sampling.chain import StageStates
from workbench.trace.records import TokenRecord


@dataclass(frozen=True, slots=True)
class Guide:
    """A constraint, and how far the text has come in it."""

    owner: object
    constraint: Constraint
    offset: int
    """Where its text starts in the branch's bytes."""
    state: ConstraintState
    queued: tuple[int, ...] = ()
    """Tokens that it forces next."""

    def describe(self, record: TokenRecord, start: int) -> None:
        """Tell the record of a token that starts at this byte what it was written under."""
        record.constraint, record.constrained_bytes = self.constraint, start - self.offset


@dataclass(slots=True, eq=False)
class Link:
    """A token in a branch. Forks share the links of their common prefix."""

    node: Node
    end: int
    """The length of the branch's bytes, up to and with this token."""
    record: TokenRecord | None
    memory: StageStates
    logprob: float = math.nan
    unscored: bool = False
    """Whether it was forced, and its logprob is still to come from a pass."""
    guide: Guide | None = None
    """The constraint that it was written under, with the state after it."""


@dataclass
class Mark:
    """Where a stretch of generated text starts. After healing, that can be inside a token."""

    index: int
    offset: int
    constraint: Constraint | None = None
    """What all of that text is to satisfy."""
