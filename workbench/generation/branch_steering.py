"""The steering that is in force on a branch, and the node that the branch ends at under it."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from workbench.engine.engine import Engine
from workbench.engine.sequence import SteeringChanges
from workbench.engine.tree import Key, Node, Shifted
from workbench.steering import UNSTEERED, Fitted, Steering

Outer = tuple[Fitted, Fitted | None] | None
"""What `end_override` restores: the branch's own steering and any override. None is nothing."""


class BranchSteering:
    """Keeps `tip`, the branch's last node, under the steering that is in force.

    A branch has a steering of its own, which `steer` sets and a rewind restores. An override takes
    its place for one draw or one call, whatever is rewound. A shallow copy is a fork.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine, self.tip = engine, engine.tree.root
        self._own = UNSTEERED
        self._own_from: tuple[tuple[int, Fitted], ...] = ()
        """Each position where the branch's own steering changes."""
        self._override: Fitted | None = None
        self._first_moved = sys.maxsize

    @property
    def fitted(self) -> Fitted:
        return self._override or self._own

    @property
    def in_force(self) -> Steering | None:
        return self.fitted.last

    def through_prompt(
        self, keys: Sequence[Key], changes: SteeringChanges, option: Steering | None
    ) -> Iterator[Key]:
        """Give each key of a prompt to `append`, while that token's steering is in force."""
        by_position, exact_from = dict(changes), len(keys)
        self._own_from = tuple((position, Fitted(one, None)) for position, one in changes)
        if option is not None:
            last, before = fitted = self._engine.fit_steering(option)
            by_position = ({0: before} if before else by_position) | {len(keys) - 1: last}
            exact_from = 0 if before else len(keys) - 1
            self._own_from = ((0, fitted),)  # so it outlasts a rewind into the prompt
        for position, key in enumerate(keys):
            if position in by_position:
                self._own = Fitted(by_position[position], None)
            yield key.token if isinstance(key, Shifted) and position >= exact_from else key
        self.restore(len(keys))

    def append(self, key: Key) -> Node:
        self.tip = self._engine.tree.child(self.tip, key, self.in_force)
        return self.tip

    def node_at(self, length: int) -> Node:
        """The tip, were the branch cut to this length."""
        node = self.tip
        while node.position >= length:
            node = node.parent
        return self._engine.tree.steer(node, self.in_force)

    def truncate(self, length: int) -> None:
        self.tip = self.node_at(length)
        self._note_own()

    def restore(self, length: int) -> None:
        """Take back the steering that the branch had at this length. `truncate` must follow."""
        earlier = [own for position, own in self._own_from if position < max(1, length)]
        self._own = earlier[-1] if earlier else UNSTEERED

    def steer(self, steering: object) -> None:
        """Steer the last token, and those that follow."""
        self._own, self._override = self._engine.fit_steering(steering), None
        if before := self._own.before:
            self._own_from = ((0, Fitted(before, before)),)
        self._move_tip(before)

    def override(self, steering: Steering | None) -> Outer:
        """Steer until `end_override` gets the result. None does nothing."""
        if steering is None:
            return None
        outer, self._override = (self._own, self._override), self._engine.fit_steering(steering)
        self._move_tip(self._override.before)
        return outer

    def end_override(self, outer: Outer) -> None:
        if outer is not None:
            self._own, self._override = outer
            self._move_tip(None)

    @contextmanager
    def overridden(self, steering: Steering | None) -> Iterator[Outer]:
        """`override`, inside. A fork that is made there needs the result, to end it too."""
        outer = self.override(steering)
        try:
            yield outer
        finally:
            self.end_override(outer)

    def _move_tip(self, before: Steering | None) -> None:
        """Move the last token to its steering's node, and the others to that of any `before`."""
        self._note_own()
        old = self.tip
        self.tip = new = self._engine.tree.steer(old, self.in_force, before)
        while new is not old:
            self._first_moved = min(self._first_moved, new.position)
            old, new = old.parent, new.parent

    def _note_own(self) -> None:
        last = max(0, self.tip.position)
        earlier = tuple(change for change in self._own_from if change[0] < last)
        same = self._own == (earlier[-1][1] if earlier else UNSTEERED)
        self._own_from = earlier if same else (*earlier, (last, self._own))

    def take_first_moved(self) -> int:
        """The first position whose node has changed since the last call, or else a huge one."""
        first, self._first_moved = self._first_moved, sys.maxsize
        return first
