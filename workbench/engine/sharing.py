"""A picture of the KV pool at one moment: which sequences it holds, and what they share."""

from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from workbench.engine.evictions import Eviction
from workbench.engine.request import State, Ticket
from workbench.engine.tree import Node, PrefixTree, name_of


class QueueEntry(NamedTuple):
    """A copy of what a run's `Ticket` says."""

    name: str
    priority: float
    state: State
    sequences: int
    tokens: int
    """The length of the longest."""
    waited_steps: int
    """The passes since one completed a request of its own."""
    preemptions: int


def describe_queue(tickets: Iterable[Ticket]) -> list[QueueEntry]:
    return [
        QueueEntry(t.name, t.priority, t.state, t.sequences, t.tokens, t.idle_steps, t.preemptions)
        for t in sorted(tickets, key=lambda ticket: (-ticket.priority, ticket.number))
    ]


class Holder(NamedTuple):
    """A sequence: one that was asked about by name, or else a leaf of the tree."""

    name: str | None
    cached: int
    """How many of its first tokens have KV."""
    length: int
    last_used: int


@dataclass
class Stretch:
    """Tokens in a row, stored once for the sequences from `first` up to `end`."""

    start: int
    keys: list[Hashable]
    first: int
    end: int = 0
    checkpoints: list[int] = field(default_factory=list)
    """The positions of the tokens after which the recurrent state is kept."""


@dataclass
class Sharing:
    """From `lm.engine.sharing()`. The sizes count tokens."""

    capacity: int
    used: int
    swapped: int
    """The tokens whose KV is in host memory."""
    bytes_per_token: int
    evicted: int
    """Since the model was loaded."""
    evictions: list[Eviction]
    """The latest, in order."""
    queue: list[QueueEntry]
    """The runs that have not ended, by priority and then by arrival."""
    sequences: list[Holder]
    """Those that share a prefix are neighbours."""
    stretches: list[Stretch]
    checkpoints: int = 0
    """How many recurrent states are kept. This and the next two are 0 unless the model has one."""
    checkpoint_capacity: int = 0
    bytes_per_checkpoint: int = 0

    @property
    def unshared(self) -> int:
        """The slots that the sequences would take if each had its own."""
        return sum(sequence.cached for sequence in self.sequences)


def lay_out(
    tree: PrefixTree, named: Mapping[str, Sequence[Hashable]], checkpoints: Container[Node]
) -> tuple[list[Holder], list[Stretch]]:
    children: dict[Node, dict[Hashable, Node]] = defaultdict(dict)
    for node in tree.resident():
        children[node.parent][name_of(node.key, node.steering)] = node
    ends: dict[Node, list[Holder]] = defaultdict(list)
    rank: dict[Node, int] = {}
    for index, (name, keys) in enumerate(named.items()):
        node = tree.root
        for key in keys:
            if key not in children[node]:
                break
            node = children[node][key]
            rank.setdefault(node, index)
        ends[node].append(Holder(name, node.position + 1, len(keys), node.last_used))

    def below(node: Node) -> list[Node]:
        return sorted(children[node].values(), key=lambda n: rank.get(n, len(named)), reverse=True)

    sequences: list[Holder] = []
    stretches: list[Stretch] = []
    waiting: list[Node | Stretch] = [*below(tree.root)]
    while waiting:
        if isinstance(item := waiting.pop(), Stretch):  # all below it is laid out
            item.end = len(sequences)
            continue
        nodes = [node := item]
        while len(children[node]) == 1 and node not in ends:
            (node,) = children[node].values()
            nodes.append(node)
        stretch = Stretch(item.position, [one.token for one in nodes], len(sequences))
        stretch.checkpoints = [one.position for one in nodes if one in checkpoints]
        length = node.position + 1
        leaf = [] if children[node] else [Holder(None, length, length, node.last_used)]
        sequences += ends.get(node, leaf)
        stretches.append(stretch)
        waiting += [stretch, *below(node)]
    return sequences + ends.get(tree.root, []), stretches
