"""From scheduled nodes to the arrays that a runner takes."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
from cachetools import LRUCache

from workbench.engine.checkpoints import Plan
from workbench.engine.tree import Node, PrefixTree
from workbench.errors import IntegrityError
from workbench.model.runner import SCRATCH_SLOT, Batch, Indices, Span
from workbench.text.images import ImagePiece

_PATH_CACHE_BYTES = 16 << 20
_BYTES_PER_ENTRY = 1024


class SlotPaths:
    """A cache of the slots from the root to each resident node, as in a block table.

    Keeping recent ones spares a decoding step the walk to the root.
    """

    def __init__(self, tree: PrefixTree) -> None:
        self._tree = tree
        self._known: LRUCache[Node, Indices] = LRUCache(
            _PATH_CACHE_BYTES, getsizeof=lambda path: path.nbytes + _BYTES_PER_ENTRY
        )

    def to(self, tip: Node) -> Indices:
        node, slots = tip, []
        while node is not self._tree.root and node not in self._known:
            slots.append(node.slot)
            node = node.parent
        path = np.array(slots[::-1], dtype=np.int64)
        if node is not self._tree.root:
            path = np.concatenate([self._known[node], path])
            if not node.other_children:  # or a long text would keep the path to each of its tokens
                del self._known[node]
        self._known[tip] = path
        return path

    def span(self, rows: slice, tip: Node, checkpoint: int | None, *, whole: bool) -> Span:
        """The span of the rows that end at `tip`. With `whole`, it has its path's steering."""
        path = self.to(tip)
        steering = self._tree.steering_along(path) if whole else {}
        return Span(rows, path, self._tree.prompt_length(path[0]), checkpoint, steering)

    def forget(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self._known.pop(node, None)

    def check(self) -> None:
        for node, path in list(self._known.items()):
            if not np.array_equal(path, SlotPaths(self._tree).to(node) if node.slot else []):
                raise IntegrityError("it is not true that remembered paths match the tree")


def build_batch(
    paths: SlotPaths,
    rows: Sequence[Sequence[Node]],
    fresh: Collection[Node],
    wanted: Collection[Node],
    reads: Mapping[Node, Collection[int]],
    plan: Plan,
    *,
    whole_paths: bool,
) -> tuple[Batch, list[Node]]:
    """Lay out the rows of each span. Also gives the node of each row.

    All have slots, but only the `fresh` ones are to have their KV written, and only the `wanted`
    ones get logits.
    """
    nodes: list[Node] = []
    spans = []
    for own, checkpoint in zip(rows, plan.sources, strict=True):
        places = slice(len(nodes), len(nodes) + len(own))
        spans.append(paths.span(places, own[-1], checkpoint, whole=whole_paths))
        nodes += own
    outputs = [row for row, node in enumerate(nodes) if node in wanted]
    batch = Batch(
        tokens=np.array([node.token for node in nodes], dtype=np.int64),
        positions=np.array([node.position for node in nodes], dtype=np.int64),
        slots=np.array([n.slot if n in fresh else SCRATCH_SLOT for n in nodes], dtype=np.int64),
        spans=spans,
        outputs=np.array(outputs, dtype=np.int64),
        embeddings={
            i: n.key.embedding for i, n in enumerate(nodes) if isinstance(n.key, ImagePiece)
        },
        checkpoints={i: plan.targets[n].slot for i, n in enumerate(nodes) if n in plan.targets},
        steering={i: n.steering for i, n in enumerate(nodes) if n.steering},
        reads={i: reads[n] for i, n in enumerate(nodes) if n in reads},
    )
    return batch, nodes
