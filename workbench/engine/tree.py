"""The prefix tree: every token that the engine has seen, and the KV slot of those that have one.

A node is *resident* while it has a slot. The parent of a resident node is resident, so eviction
takes leaves. The tree keeps resident nodes alive; any other node lives only for as long as a
sequence refers to it, so neither an idle sequence nor a dropped one costs pool space.
"""

import heapq
import itertools
import weakref
from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass

import torch

from workbench.errors import IntegrityError
from workbench.model.runner import SCRATCH_SLOT
from workbench.steering import Steering, digest_of
from workbench.text.images import ImagePiece
from workbench.trace.candidates import Score

_MIN_CHILDREN_TO_SWEEP = 8


@dataclass(eq=False)
class Shifted:
    """The key of a token whose KV was moved from another position.

    It equals no other key, so no exact prefix ever finds its node, or any node after that one.
    The KV cannot be computed again, so the key keeps it in host memory.
    """

    token: int
    kv: torch.Tensor | None
    """None once the model has changed. The token is then computed like any other."""


@dataclass(frozen=True)
class PromptStart:
    """The key of a first token, for a runner whose logits depend on the prompt's length."""

    token: int
    prompt_length: int


Key = int | ImagePiece | Shifted | PromptStart


def steered_name(name: Hashable, steering: Steering | None) -> Hashable:
    return name if steering is None else ("steered", name, digest_of(steering))


def name_of(key: Key, steering: Steering | None = None) -> Hashable:
    """What tells a node from its siblings. It holds no KV or vector, as it can outlive the node."""
    if steering is not None:
        return steered_name(name_of(key), steering)
    if isinstance(key, int | PromptStart):
        return key
    return ("shifted", id(key)) if isinstance(key, Shifted) else (key.digest, key.index)


class Node:
    """A token after a given prefix. Two equal prefixes, equally steered, are the same node."""

    __slots__ = (
        "__weakref__",
        "computed",
        "first_child",
        "host_kv",
        "key",
        "last_used",
        "other_children",
        "parent",
        "position",
        "resident_children",
        "score",
        "slot",
        "steering",
        "token",
    )

    def __init__(self, parent: "Node | None", key: Key, steering: Steering | None = None) -> None:
        self.parent: Node = parent or self  # the root alone has no parent
        self.key = key
        self.steering = steering
        """What is added to the blocks' outputs at this token, as `BlockShape.fit` gives it."""
        self.token = key if isinstance(key, int) else key.token
        self.host_kv = key.kv if isinstance(key, Shifted) else None
        """Its KV in host memory, from which it gets a slot without being computed."""
        self.position: int = parent.position + 1 if parent else -1
        self.slot: int | None = None
        self.first_child: weakref.ref[Node] | None = None
        """Most nodes have no other, and a dict would be larger than the node itself."""
        self.other_children: dict[Hashable, weakref.ref[Node]] | None = None
        """Some may be dead: a weak dict drops those in a callback, which swallows interrupts."""
        self.resident_children = 0
        self.last_used = 0
        self.score: Score | None = None
        """Its logprob and candidates, once a request has asked for them."""
        self.computed = False
        """Whether the model has run it, though its KV may be gone."""

    def branches(self) -> bool:
        """Whether it has several children."""
        if not self.other_children:
            return False
        children = (self.first_child, *list(self.other_children.values()))
        alive = (child for child in children if child and child())
        return len(list(itertools.islice(alive, 2))) == 2

    def path(self) -> "list[Node]":
        """The nodes from the first token to this one."""
        nodes, node = [], self
        while node.position >= 0:
            nodes.append(node)
            node = node.parent
        return nodes[::-1]


def resident_ends(tips: Iterable[Node]) -> set[Node]:
    """A set that holds the last resident node of each tip's path."""
    seen: set[Node] = set()
    for node in tips:
        while node.slot is None and node not in seen:
            seen.add(node)
            node = node.parent
        seen.add(node)
    return seen


class PrefixTree:
    """The nodes, and the allocator of the KV slots 1 to `capacity`."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.root = Node(None, -1)
        self.root.slot = SCRATCH_SLOT
        self._by_slot: list[Node | None] = [None]
        """The node in each slot that has ever been used. The scratch slot has none."""
        self._leaves: dict[Node, None] = {}
        self._freed: list[int] = []  # a heap: low slots go first, which keeps the pool small
        self._unwritten: list[Node] = []
        self._clock = 0
        self._was_steered = False

    @property
    def used(self) -> int:
        return len(self._by_slot) - 1 - len(self._freed)

    @property
    def free(self) -> int:
        return self.capacity - self.used

    def resident(self) -> list[Node]:
        return [node for node in self._by_slot if node]

    def prompt_length(self, first_slot: int) -> int:
        """The prompt length of the paths that start in this slot; 0 if their key has none."""
        node = self._by_slot[first_slot]
        assert node is not None
        return node.key.prompt_length if isinstance(node.key, PromptStart) else 0

    def steering_along(self, slots: Iterable[int]) -> dict[int, Steering]:
        """The steering of the nodes in these slots, by position."""
        nodes = filter(None, map(self._by_slot.__getitem__, slots if self._was_steered else ()))
        return {node.position: node.steering for node in nodes if node.steering}

    def child(self, parent: Node, key: Key, steering: Steering | None = None) -> Node:
        name = name_of(key, steering)
        first = parent.first_child and parent.first_child()
        if first and name_of(first.key, first.steering) == name:
            return first
        others = parent.other_children or {}
        if (known := others.get(name)) and (node := known()):
            return node
        node = Node(parent, key, steering)
        self._was_steered |= steering is not None
        if first is None:
            parent.first_child = weakref.ref(node)
            return node
        if len(others) >= _MIN_CHILDREN_TO_SWEEP and len(others).bit_count() == 1:
            others = {n: child for n, child in others.items() if child()}
        others[name] = weakref.ref(node)
        parent.other_children = others
        return node

    def nodes(self) -> list[Node]:
        """Every live node, parents first."""
        nodes = [self.root]
        for parent in nodes:
            children = [parent.first_child, *(parent.other_children or {}).values()]
            nodes += [node for child in children if child and (node := child())]
        return nodes[1:]

    def extend(self, node: Node, keys: Iterable[Key], steering: Steering | None = None) -> Node:
        for key in keys:
            node = self.child(node, key, steering)
        return node

    def steer(self, tip: Node, last: Steering | None, before: Steering | None = None) -> Node:
        """The same path with `last` at its last token, and with any `before` at all the others."""
        if tip.position < 0:
            return tip
        nodes = tip.path() if before else [tip]
        steered = nodes[0].parent
        for node in nodes:
            own = last if node is tip else before
            same = steered is node.parent and own == node.steering
            key = node.token if isinstance(node.key, Shifted) else node.key  # its KV is void
            steered = node if same else self.child(steered, key, own)
        return steered

    def touch(self, node: Node) -> None:
        """Mark a path as used. Its last node alone is stamped: ancestors inherit at eviction."""
        self._clock += 1
        node.last_used = self._clock

    def assign(self, node: Node) -> None:
        """Give a slot to a node whose parent is resident. `repair` undoes it, until `commit`."""
        self._unwritten.append(node)
        if self._freed:
            slot = heapq.heappop(self._freed)
        else:
            slot = len(self._by_slot)
            self._by_slot.append(None)
        self._link(node, slot)
        self.touch(node)

    def _link(self, node: Node, slot: int) -> None:
        node.slot = slot
        self._by_slot[slot] = node
        self._leaves[node] = None
        self._leaves.pop(node.parent, None)
        node.parent.resident_children += 1

    def commit(self) -> list[Node]:
        """The slots assigned so far now hold their KV. Gives their nodes."""
        written, self._unwritten = self._unwritten, []
        return written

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
            node = heapq.heappop(heap)[2]
            self.unlink(node)
            evicted.append(node)
            if node.parent in self._leaves and may_go(node.parent):
                heapq.heappush(heap, (node.parent.last_used, node.parent.slot, node.parent))
        return evicted

    def unlink(self, leaf: Node) -> None:
        slot, parent = leaf.slot, leaf.parent
        assert slot is not None
        leaf.slot = leaf.score = self._by_slot[slot] = None
        del self._leaves[leaf]
        heapq.heappush(self._freed, slot)
        parent.resident_children -= 1
        parent.last_used = max(parent.last_used, leaf.last_used)
        if not parent.resident_children and parent is not self.root:
            self._leaves[parent] = None

    def unshared_tail(self, tip: Node, spared: Collection[Node]) -> list[Node]:
        """The resident nodes on a path that lead to no other, from the last one up."""
        node, nodes = tip, list[Node]()
        while node.slot is None:
            node = node.parent
        while node.slot and node not in spared and node.resident_children == bool(nodes):
            nodes.append(node)
            node = node.parent
        return nodes

    def repair(self) -> None:
        """Recover from an interruption at any point, this method's own included.

        `node.slot` is the truth; everything else is rebuilt from it.
        """
        for node in self._unwritten:
            node.slot = None
        nodes = self.nodes()
        self._by_slot, self._leaves = [None] * len(self._by_slot), {}
        for node in [self.root, *nodes]:
            node.resident_children = 0
            if node.slot:
                self._link(node, node.slot)
        self._freed = [slot for slot, node in enumerate(self._by_slot) if slot and not node]
        self._unwritten = []

    def clear(self, capacity: int) -> None:
        """Take all that was computed from the nodes, which stay. `repair` must follow."""
        for node in reversed(self.nodes()):  # leaves first, in case of an interrupt
            node.slot = node.score = node.host_kv = None
            node.computed = False
            if isinstance(node.key, Shifted):
                node.key.kv = None
        self.capacity, self._by_slot, self._freed = capacity, [None], []

    def check(self) -> None:
        """Raise an IntegrityError that names the first broken invariant."""
        resident = [node for node in self.nodes() if node.slot is not None]
        children = Counter(node.parent for node in resident)
        slots = sorted([*(node.slot or 0 for node in resident), *self._freed])
        table = {slot: node for slot, node in enumerate(self._by_slot) if node}
        invariants = {
            "every slot is free or has one node": slots == list(range(1, len(self._by_slot))),
            "the pool is within its capacity": len(self._by_slot) - 1 <= self.capacity,
            "the slot table matches the nodes": table == {n.slot: n for n in resident},
            "a resident node's parent is resident": all(p.slot is not None for p in children),
            "every assigned slot was written": not self._unwritten,
            "positions count up": all(n.position == n.parent.position + 1 for n in resident),
            "child counts are right": all(n.resident_children == children[n] for n in resident),
            "the leaves are known": set(self._leaves) == {n for n in resident if not children[n]},
        }
        for invariant, holds in invariants.items():
            if not holds:
                raise IntegrityError(f"it is not true that {invariant}")
