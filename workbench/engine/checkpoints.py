"""Checkpoints: the recurrent state of a hybrid model after some of the tree's nodes.

One takes as much memory as hundreds of tokens' KV, so few nodes have one, and a path runs again
from the nearest. They are made where a path ends or branches, at intervals, and near the end of a
long stretch such as a prompt. The one at a path's end moves along with it.

The table is the only record, and each change to it is atomic: a slot leaves it before a pass writes
there, and enters it afterwards. So an interrupt can lose a checkpoint, but never spoil one.
"""

import itertools
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple
from weakref import ref

from workbench.engine.request import Request
from workbench.engine.tree import Node
from workbench.errors import IntegrityError

_INTERVALS = (64, 128, 256)
_BYTES_PER_TOKEN = 256 << 10
"""What the checkpoints at intervals may add to a token, if one of the intervals allows."""
_LONG_STRETCH = 16
_BEFORE_THE_END = 8
"""Healing, and templates that rewrite the opening of a reply, go back about this far."""


class Reason(IntEnum):
    """Why a node should have a checkpoint. When slots are short, the lower ones get them."""

    BRANCH = 0
    END = 1
    ON_THE_WAY = 2


@dataclass
class Checkpoint:
    slot: int
    cost: int
    """The tokens since the checkpoint before it, which losing it would add to a pass."""
    moves: bool = False
    """Whether it is there only because its path ends there."""
    priority: int = 0


class Wish(NamedTuple):
    """A checkpoint that a span would like to leave."""

    reason: Reason
    node: Node
    cost: int
    moves: bool
    replaces: Node | None
    """The span's own starting point, if no other path needs that."""


class Plan(NamedTuple):
    """What a pass does with checkpoints."""

    sources: list[int | None]
    """For each span, the slot that it starts from."""
    targets: dict[Node, Checkpoint]


class Checkpoints:
    """Which nodes have a checkpoint, and in which of the slots from 0 to `capacity - 1`.

    Eviction is GreedyDual: the cheapest to compute again goes first, and unused ones lose value.
    """

    def __init__(self, capacity: int, bytes_each: int) -> None:
        self.capacity, self.bytes_each = capacity, bytes_each
        fitting = (n for n in _INTERVALS if bytes_each <= n * _BYTES_PER_TOKEN)
        self.interval = next(fitting, _INTERVALS[-1])
        self._table: dict[ref[Node], Checkpoint] = {}
        """Weak, so that it keeps no swapped KV alive."""
        self._clock = 0

    def __contains__(self, node: object) -> bool:
        return ref(node) in self._table

    def lacks(self, node: Node) -> bool:
        """Whether the model has a recurrent state, and the node no checkpoint of it."""
        return bool(self.capacity) and node not in self

    def slots(self) -> dict[Node, int]:
        return {node: one.slot for key, one in self._table.items() if (node := key())}

    def forget(self, nodes: Iterable[Node]) -> None:
        if self._table:
            for node in nodes:
                self._table.pop(ref(node), None)

    def clear(self) -> None:
        self._table = {}

    def rows_for(self, needed: Sequence[Node], running: Container[Node]) -> list[Node]:
        """The nodes to run for the `needed` ones, which are on one path and sorted by position.

        They follow each other, from a checkpoint or from a node that is already `running`.
        """
        if not self.capacity or not needed:
            return list(needed)
        rows, node = list[Node](), needed[-1]
        while node is not needed[0]:
            if node in running:  # what lies beyond it waits for the next pass
                rows = []
            else:
                rows.append(node)
            node = node.parent
        rows.append(node)
        while (node := node.parent).position >= 0 and node not in running and node not in self:
            rows.append(node)
        return rows[::-1]

    def plan(
        self, spans: Sequence[tuple[Request, Sequence[Node]]], waiting: Collection[Request]
    ) -> Plan:
        """Choose the checkpoints that a pass makes, and free their slots. `commit` follows it."""
        if not self.capacity:
            return Plan([None] * len(spans), {})
        sources = [self._table.get(ref(rows[0].parent)) for _, rows in spans]
        for source in filter(None, sources):
            source.priority = self._clock + source.cost
        wishes = sorted(
            (wish for request, rows in spans for wish in self._wishes(request, rows)),
            key=lambda wish: wish.reason,
        )
        if len(spans) == 1:  # its end comes first, so that a long prompt always gets on
            wishes.sort(key=lambda wish: wish.node is not spans[0][1][-1])
        targets: dict[Node, Checkpoint] = {}
        spare = self._spare_slots(self._taken(), [rows[0].parent for _, rows in spans], waiting)
        for _, node, cost, moves, replaces in wishes:
            old = self._table[ref(replaces)] if replaces else None
            slot = None if old and old.moves else next(spare, None)
            if slot is None and replaces and old:
                del self._table[ref(replaces)]
                slot, cost = old.slot, cost + old.cost
            if slot is None and len(spans) == 1 and not targets:
                slot = self._evict(min(self._table, key=lambda key: self._table[key].priority))
            if slot is not None:
                targets[node] = Checkpoint(slot, cost, moves)
        return Plan([source.slot if source else None for source in sources], targets)

    def _wishes(self, request: Request, rows: Sequence[Node]) -> Iterator[Wish]:
        start, end = rows[0].parent, rows[-1]
        goes_on = any(node.position > end.position for node in request.wanted)
        is_long = not goes_on and request.computed_tokens + len(rows) > _LONG_STRETCH
        # The tokens after the first that is predicted are guesses, so the path may go on from it.
        tip = min(request.to_predict, key=lambda node: node.position, default=None)
        ends = {tip, end} if goes_on or is_long or tip else set()
        # Of the tokens that only run again, the last is where the request leaves the known path.
        first = next((n for n in rows if n.slot is None or n in request.wanted), end).position
        previous = start
        for node in rows:
            at_interval = (node.position + 1) % self.interval == 0
            near_the_end = is_long and node.position == end.position - _BEFORE_THE_END
            if node.position >= first - 1 and node.branches():
                reason = Reason.BRANCH
            elif node in ends:
                reason = Reason.END
            elif at_interval or near_the_end:
                reason = Reason.ON_THE_WAY
            else:
                continue
            if node not in self:
                moves = reason is Reason.END and not (is_long or at_interval)
                is_own = node is end and start in self and not start.branches()
                cost = node.position - previous.position
                yield Wish(reason, node, cost, moves, start if is_own else None)
            previous = node

    def _taken(self) -> set[int]:
        return {one.slot for one in self._table.values()}

    def _spare_slots(
        self, taken: Container[int], spared: Sequence[Node], waiting: Iterable[Request]
    ) -> Iterator[int]:
        """Free slots, and then those of evicted checkpoints, but none of the `spared` nodes.

        The ones that waiting requests start from stay too. With more sequences than slots, some
        then keep theirs from step to step, where each would otherwise evict the next one's.
        """
        table = self._table
        for key in [key for key in table if key() is None]:
            yield table.pop(key).slot
        yield from (slot for slot in range(self.capacity) if slot not in taken)
        needed: set[Node] = set()
        for request in waiting:
            first = min(request.wanted, key=lambda node: node.position, default=None)
            needed.update(self._way_back(first.parent if first else request.tip, needed))
        needed.update(spared)
        unneeded = [key for key in table if key() not in needed]
        for key in sorted(unneeded, key=lambda key: table[key].priority):
            yield self._evict(key)

    def _way_back(self, node: Node, known: Container[Node]) -> list[Node]:
        """The nodes from this one back to the nearest checkpoint that has KV to go with it."""
        nodes = []
        while node.position >= 0 and node not in known:
            nodes.append(node)
            if node in self and node.slot is not None:
                break
            node = node.parent
        return nodes

    def _evict(self, key: "ref[Node]") -> int:
        checkpoint = self._table.pop(key)
        self._clock = max(self._clock, checkpoint.priority)
        return checkpoint.slot

    def make_room(
        self, nodes: Sequence[Node], waiting: Iterable[Request]
    ) -> dict[Node, Checkpoint]:
        """Slots for as many of these nodes as there is room for, the first ones first."""
        spare = self._spare_slots(self._taken(), nodes, waiting)
        new = [node for node in nodes if node not in self]
        slots = zip(new, itertools.islice(spare, len(new)), strict=False)
        return {node: Checkpoint(slot, node.position + 1) for node, slot in slots}

    def commit(self, targets: Mapping[Node, Checkpoint]) -> None:
        """The slots of these checkpoints now hold their states."""
        for node, checkpoint in targets.items():
            checkpoint.priority = self._clock + checkpoint.cost
            self._table[ref(node)] = checkpoint

    def check(self) -> None:
        slots = [one.slot for one in self._table.values()]
        if len(set(slots)) < len(slots) or not all(0 <= slot < self.capacity for slot in slots):
            raise IntegrityError("it is not true that each checkpoint has its own slot in the pool")
