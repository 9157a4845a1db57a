"""A branch's state at each token, the marks where its outputs start, and a reply's rules."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from workbench.constraints.constraint import Constraint
from workbench.constraints.state import ConstraintState
from workbench.engine.activations import Activations
from workbench.engine.tree import Node
from workbench.sampling.chain import StageStates
from workbench.trace.candidates import Score
from workbench.trace.records import TokenRecord


@dataclass(frozen=True, slots=True)
class ConstraintCursor:
    """A constraint, and how far the text has come in it."""

    owner: "ReplyRules"
    """The generation's own copy of its rules, whose identity tells its cursors from older ones."""
    constraint: Constraint
    offset: int
    """Where its text starts in the branch's bytes."""
    index: int
    """The position of its first token."""
    state: ConstraintState
    silent: int = 0
    """The length of the names of its control tokens, which add nothing to the branch's bytes."""
    queued: tuple[int, ...] = ()
    """The tokens that it forces next."""

    def advance(self, token: int) -> Self:
        queued = self.queued[1:] if self.queued[:1] == (token,) else ()
        state, vocab = self.state.advance(token), self.state.vocab
        silent = self.silent + (0 if vocab.text_bytes[token] else len(vocab[token]))
        return replace(self, state=state, silent=silent, queued=queued)


@dataclass(slots=True, eq=False)
class TokenState:
    """One token of a branch, with the state after it. Forks share those of their common prefix."""

    node: Node
    """The node that it was appended as, and is scored at. Steering may since have moved the tip."""
    end: int
    """The length of the branch's bytes, up to and with this token."""
    record: TokenRecord | None
    memory: StageStates
    cursor: ConstraintCursor | None
    logprob: float = math.nan
    unscored: bool = False
    """Whether it was forced, and its logprob is still to come from a pass."""
    top_logprobs: dict[int, float] | None = None

    def set_score(self, score: Score, before: Activations | None = None) -> None:
        """Store a forced token's score. `before` has the hidden states that predicted it."""
        self.logprob, self.unscored = score.logprob, False
        self.top_logprobs = score.top_logprobs
        if record := self.record:
            record.logprob, record.entropy, record.candidates, _ = score
            record.lens = before.top if before else record.lens


def by_path(states: Iterable[TokenState]) -> list[list[TokenState]]:
    """Successive tokens, in groups whose predictions lie on one path of the tree.

    There is one group, unless a steering with `prompt=True` came between two of them.
    """
    groups: list[list[TokenState]] = []
    for state in states:
        if not groups or state.node.parent.parent is not groups[-1][-1].node.parent:
            groups.append([])
        groups[-1].append(state)
    return groups


@dataclass(frozen=True, eq=False)
class ReplyRules:
    """The constraints of one generation in a reply, beyond the user's own."""

    thought: Constraint | None = None
    """Set if the generation starts inside a thought, which has to end first."""
    thought_start: int = 0
    """The position of its first token."""
    calls: Constraint | None = None
    """What `tool_choice` makes of the answer. The user's constraint is a part of it."""
    required: bool = False
    """Whether that allows only calls."""
    call_start: int | None = None
    """The position of a call, or of its marker, that an earlier text has begun."""
    answer: Constraint | None = None
    """The user's constraint, if `calls` has it."""
    opening_bytes: int = 0
    """How much text comes before the answer under `calls`."""


@dataclass
class Mark:
    """Where a stretch of generated text starts. After healing, that can be inside a token."""

    index: int
    offset: int
    constraint: Constraint | None = None
    """What all of that text is to satisfy."""
    rules: ReplyRules | None = None
