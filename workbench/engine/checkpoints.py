"""Checkpoints: the recurrent state of a hybrid model after some of the tree's nodes.

One takes as much memory as hundreds of tokens' KV, so few nodes have one, and a path runs again
from the nearest. They are made where a path ends or branches, at intervals, and near the end of a
long stretch such as a prompt. The one at a path's end moves along with it.

The table is the only record, and each change to it is atomic: a slot leaves it before a pass writes
there, and enters it afterwards. So an interrupt can lose a checkpoint, but never spoil one.
"""

import itertools
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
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
    is_last: bool
    """Whether the span ends there."""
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

    def admits(self, requests: Sequence[Request]) -> int:
        """How many of the requests, in whole runs, can each keep a checkpoint. The first run does.

        The others wait, where they would otherwise run their paths again at every step.
        """
        room = self.capacity - self.capacity // 8  # some are for branch points
        if self.capacity and len(requests) > room:
            tips, start = set[Node](), 0
            for _, group in itertools.groupby(requests, key=lambda request: request.ticket):
                own = list(group)
                tips.update(request.tip for request in own if request.to_predict)
                if start and len(tips) > room:
                    return start
                start += len(own)
        return len(requests)

    def plan(
        self, spans: Sequence[tuple[Request, Sequence[Node]]], waiting: Sequence[Request]
    ) -> Plan:
        """Choose the checkpoints that a pass makes, and free their slots. `commit` follows it."""
        if not self.capacity:
            return Plan([None] * len(spans), {})
        starts = [rows[0].parent for _, rows in spans]
        sources = [self._table.get(ref(node)) for node in starts]
        for source in filter(None, sources):
            source.priority = self._clock + source.cost
        # A long prompt runs alone. To get on, its end comes first and may take any slot.
        alone = len(spans) == 1
        wishes = [wish for request, rows in spans for wish in self._wishes(request, rows)]
        wishes.sort(key=lambda w: (not (alone and w.is_last), w.reason, w.replaces is not None))
        spare = self._spare_slots(self._taken(), starts, waiting)
        running = ([], []) if alone else (starts, waiting[: self.admits(waiting)])
        # The furthest stays, so that some prompt gets to its end in whatever order the runs come.
        last_resort = self._evict_in_order(*running, key=lambda node: node.position)

        targets, moved = dict[Node, Checkpoint](), list[Node]()
        for wish in wishes:
            old, cost = self._table.get(ref(wish.replaces)) if wish.replaces else None, wish.cost
            slot = None if old and old.moves else next(spare, None)
            if slot is None and wish.replaces and old:
                moved.append(wish.replaces)
                slot, cost = old.slot, cost + old.cost
            if slot is None and wish.is_last:
                slot = next(last_resort, None)
            if slot is not None:
                targets[wish.node] = Checkpoint(slot, cost, wish.moves)
        self.forget(moved)  # only now, or their requests would seem to need older checkpoints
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
                yield Wish(reason, node, cost, moves, node is end, start if is_own else None)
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
        yield from self._evict_in_order(spared, waiting, lambda node: table[ref(node)].priority)

    def _evict_in_order(
        self, spared: Sequence[Node], requests: Iterable[Request], key: Callable[[Node], int]
    ) -> Iterator[int]:
        """Evict, one at a time, the checkpoints that none of the requests starts from."""
        needed: set[Node] = set()
        for request in requests:
            first = min(request.wanted, key=lambda node: node.position, default=None)
            node = first.parent if first else request.tip
            while node.position >= 0 and node not in needed:
                needed.add(node)
                if node in self and node.slot is not None:
                    break
                node = node.parent
        needed.update(spared)
        unneeded = [node for node in reversed(self.slots()) if node not in needed]
        for node in sorted(unneeded, key=key):  # among equals, the oldest stays
            checkpoint = self._table.pop(ref(node))
            self._clock = max(self._clock, checkpoint.priority)
            yield checkpoint.slot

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
