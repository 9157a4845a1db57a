"""The steering that is in force on a branch, and the nodes that its tokens have under it."""

import copy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from workbench.engine.engine import Engine
from workbench.generation.token_state import TokenState
from workbench.steering import Steering

Override = tuple[()] | tuple[Steering | None]
"""Empty, or what takes the place of a branch's own steering for one draw or one generation."""


class BranchSteering:
    """Keeps the last of a branch's `states` at the node of the steering that is in force."""

    def __init__(self, engine: Engine, states: list[TokenState]) -> None:
        self._engine, self._states = engine, states
        self.own: Steering | None = None
        """What `steer` has set. Each token keeps it, for a rewind to restore."""
        self._override: Override = ()
        self._moved_from = sys.maxsize

    def for_fork(self, states: list[TokenState]) -> Self:
        twin = copy.copy(self)
        twin._states = states
        return twin

    @property
    def in_force(self) -> Steering | None:
        return self._override[0] if self._override else self.own

    def steer(self, steering: object) -> None:
        """Steer the last token, and those that follow."""
        (self.own, before), self._override = self._engine.fit_steering(steering), ()
        self.apply(before)

    def steer_run(self, steering: Steering) -> None:
        """`steer`, for a new branch. A run's option outlasts a rewind into its prompt."""
        self.steer(steering)
        for state in self._states:
            state.steering = self.own
            if state.record:
                state.record.steering = state.node.parent.steering

    def override(self, steering: Steering | None) -> Override | None:
        """Steer until `end_override` gets the result, whatever is rewound. None does nothing."""
        if steering is None:
            return None
        (last, before), outer = self._engine.fit_steering(steering), self._override
        self._override = (last,)
        self.apply(before)
        return outer

    def end_override(self, outer: Override | None) -> None:
        if outer is not None:
            self._override = outer
            self.apply()

    @contextmanager
    def overridden(self, steering: Steering | None) -> Iterator[Override | None]:
        """`override`, inside. A fork that is made there needs the result, to end it too."""
        outer = self.override(steering)
        try:
            yield outer
        finally:
            self.end_override(outer)

    def apply(self, before: Steering | None = None) -> None:
        """Move the last token to its steering's node, and the others to that of any `before`."""
        if not self._states:
            return
        old = self._states[0 if before else -1 :]
        wanted = [before] * (len(old) - 1) + [self.in_force]
        nodes = self._engine.tree.steer([state.node for state in old], wanted)
        moved = [n.position for n, state in zip(nodes, old, strict=True) if n is not state.node]
        self._moved_from = min([self._moved_from, *moved])
        kept = [state.steering if self._override else before for state in old[:-1]]
        self._states[-len(old) :] = map(TokenState.steered, old, nodes, [*kept, self.own])

    def take_first_moved(self) -> int:
        """The first position whose node has changed since the last call, or else a huge one."""
        first, self._moved_from = self._moved_from, sys.maxsize
        return first
