"""The prefix tree: every token that the engine has seen, and the KV slot of those that have one.

A node is *resident* while it has a slot. The parent of a resident node is resident, so eviction
takes leaves. The tree keeps resident nodes alive; any other node lives only for as long as a
sequence refers to it, so neither an idle sequence nor a dropped one costs pool space.
"""

import heapq
from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from workbench.errors import IntegrityError
from workbench.model.runner import SCRATCH_SLOT

if TYPE_CHECKING:
    from workbench.engine.request import Score


class Node:
    """A token after a given prefix. Two equal prefixes are the same node."""

    __slots__ = (
        "__weakref__",
        "key",
        "last_used",
        "parent",
        "position",
        "resident_children",
        "score",
        "slot",
    )

    def __init__(self, parent: "Node | None", key: Hashable) -> None:
        self.parent: Node = parent or self  # the root alone has no parent
        self.key = key
        self.position: int = parent.position + 1 if parent else -1
        self.slot: int | None = None
        self.resident_children = 0
        self.last_used = 0
        self.score: Score | None = None
        """How the model rated this token, once that has been asked."""


class PrefixTree:
    """Owns the slots 1 to `capacity`."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.root = Node(None, None)
        self.root.slot = SCRATCH_SLOT
        self._nodes: WeakValueDictionary[tuple[Node, Hashable], Node] = WeakValueDictionary()
        self._resident: dict[int, Node] = {}
        self._leaves: dict[Node, None] = {}
        self._freed: list[int] = []  # a heap: low slots go first, which keeps the pool small
        self._highest_slot = 0
        self._unwritten: list[Node] = []
        self._clock = 0

    @property
    def used(self) -> int:
        return len(self._resident)

    @property
    def free(self) -> int:
        return self.capacity - self.used

    def resident(self) -> list[Node]:
        return list(self._resident.values())

    def child(self, parent: Node, key: Hashable) -> Node:
        node = self._nodes.get((parent, key))
        if node is None:
            node = self._nodes[parent, key] = Node(parent, key)
        return node

    def extend(self, node: Node, keys: Iterable[Hashable]) -> Node:
        for key in keys:
            node = self.child(node, key)
        return node

    def touch(self, node: Node) -> None:
        """Mark a path as used. Its last node alone is stamped: ancestors inherit at eviction."""
        self._clock += 1
        node.last_used = self._clock

    def assign(self, node: Node) -> int:
        """Give a slot to a node whose parent is resident. `repair` undoes it, until `commit`."""
        self._unwritten.append(node)
        if self._freed:
            slot = heapq.heappop(self._freed)
        else:
            slot = self._highest_slot = self._highest_slot + 1
        self._link(node, slot)
        self.touch(node)
        return slot

    def _link(self, node: Node, slot: int) -> None:
        node.slot = slot
        self._resident[slot] = node
        self._leaves[node] = None
        self._leaves.pop(node.parent, None)
        node.parent.resident_children += 1

    def commit(self) -> None:
        """The slots assigned so far now hold their KV."""
        self._unwritten = []

    def evict(
        self, count: int, keep: Collection[Node] = (), among: Collection[Node] | None = None
    ) -> list[Node]:
        """Free up to `count` slots, least recently used first, sparing the paths to `keep`."""

        def may_go(node: Node) -> bool:
            return node not in keep and (among is None or node in among)

        evicted: list[Node] = []
        if count <= 0:
            return evicted
        heap = [(node.last_used, node.slot, node) for node in self._leaves if may_go(node)]
        heapq.heapify(heap)
        while heap and len(evicted) < count:
            _, slot, node = heapq.heappop(heap)
            assert slot is not None
            node.slot = node.score = None
            del self._resident[slot], self._leaves[node]
            heapq.heappush(self._freed, slot)
            evicted.append(node)
            parent = node.parent
            parent.resident_children -= 1
            parent.last_used = max(parent.last_used, node.last_used)
            if not parent.resident_children and parent is not self.root:
                self._leaves[parent] = None
                if may_go(parent):
                    heapq.heappush(heap, (parent.last_used, parent.slot, parent))
        return evicted

    def repair(self) -> None:
        """Recover from an interruption at any point, this method's own included.

        `node.slot` is the truth; everything else is rebuilt from it.
        """
        for node in self._unwritten:
            node.slot = None
        nodes = sorted(self._nodes.values(), key=lambda node: node.position)
        self._resident, self._leaves = {}, {}
        for node in [self.root, *nodes]:
            node.resident_children = 0
            if node.slot:
                self._link(node, node.slot)
        self._freed = [s for s in range(1, self._highest_slot + 1) if s not in self._resident]
        self._unwritten = []

    def check(self) -> None:
        """Raise an IntegrityError that names the first broken invariant."""
        resident = [node for node in self._nodes.values() if node.slot is not None]
        children = Counter(node.parent for node in resident)
        slots = sorted([*(node.slot or 0 for node in resident), *self._freed])
        invariants = {
            "every slot is free or has one node": slots == list(range(1, self._highest_slot + 1)),
            "the pool is within its capacity": self._highest_slot <= self.capacity,
            "the slot table matches the nodes": self._resident == {n.slot: n for n in resident},
            "a resident node's parent is resident": all(p.slot is not None for p in children),
            "every assigned slot was written": not self._unwritten,
            "positions count up": all(n.position == n.parent.position + 1 for n in resident),
            "child counts are right": all(n.resident_children == children[n] for n in resident),
            "the leaves are known": set(self._leaves) == {n for n in resident if not children[n]},
        }
        for invariant, holds in invariants.items():
            if not holds:
                raise IntegrityError(f"it is not true that {invariant}")
