"""A log of the latest evictions from the KV pool, and their causes."""

import weakref
from collections import deque
from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple

from workbench.engine.tree import Node

_EVICTIONS_KEPT, _KEYS_KEPT = 5, 24

Cause = Literal["asked", "full", "swapped", "preempted"]
"""On request; unused in a full pool; or preempted, with its KV in host memory or lost."""


class Eviction(NamedTuple):
    """Tokens in a row whose KV was freed."""

    tokens: int
    cause: Cause
    owner: str | None
    """The name of the run that was preempted, if one was."""
    keys: tuple[Hashable, ...]
    """The ids of the first few tokens."""


class EvictionLog:
    """How many tokens have been evicted in all, and the latest few evictions."""

    def __init__(self) -> None:
        self.total = 0
        self.latest: deque[Eviction] = deque(maxlen=_EVICTIONS_KEPT)
        self._next: weakref.ref[Node] | None = None
        """The parent of the last node that went."""

    def add(self, nodes: Sequence[Node], cause: Cause, owner: str | None) -> None:
        """Log evicted nodes. A sequence that loses a token at each pass makes one entry."""
        self.total += len(nodes)
        for node in nodes:
            last = Eviction(0, cause, owner, ())
            if (
                self._next
                and self._next() is node
                and self.latest
                and self.latest[-1].cause == cause
            ):
                last = self.latest.pop()
            keys = (node.token, *last.keys[: _KEYS_KEPT - 1])
            self.latest.append(Eviction(last.tokens + 1, cause, owner, keys))
            self._next = weakref.ref(node.parent)
