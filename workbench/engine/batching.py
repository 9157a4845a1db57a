"""From scheduled nodes to the arrays that a runner takes."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
from cachetools import LRUCache

from workbench.engine.scheduler import Work
from workbench.engine.tree import Node, PrefixTree
from workbench.errors import IntegrityError
from workbench.model.runner import SCRATCH_SLOT, Batch, Indices, Span

_PATH_CACHE_BYTES = 16 << 20
_BYTES_AN_ENTRY = 1024


class BatchBuilder:
    def __init__(self, tree: PrefixTree) -> None:
        self._tree = tree
        # A path's slots stay the same while its last node is resident. Keeping recent ones
        # spares a decoding step the walk to the root.
        self._paths: LRUCache[Node, Indices] = LRUCache(
            _PATH_CACHE_BYTES, getsizeof=lambda path: path.nbytes + _BYTES_AN_ENTRY
        )

    def build(self, work: Sequence[Work], wanted: Collection[Node]) -> tuple[Batch, list[Node]]:
        """Assign slots and lay the work out. Also gives the node of each row of logits."""
        nodes: list[Node] = []
        slots, spans = [], []
        for _, own in work:
            slots += [self._tree.assign(n) if n.slot is None else SCRATCH_SLOT for n in own]
            spans.append(Span(slice(len(nodes), len(nodes) + len(own)), self._path(own[-1])))
            nodes += own
        outputs = [row for row, node in enumerate(nodes) if node in wanted]
        batch = Batch(
            tokens=np.array([node.key for node in nodes], dtype=np.int64),
            positions=np.array([node.position for node in nodes], dtype=np.int64),
            slots=np.array(slots, dtype=np.int64),
            spans=spans,
            outputs=np.array(outputs, dtype=np.int64),
        )
        return batch, [nodes[row] for row in outputs]

    def _path(self, tip: Node) -> Indices:
        node, slots = tip, []
        while node is not self._tree.root and node not in self._paths:
            slots.append(node.slot)
            node = node.parent
        path = np.array(slots[::-1], dtype=np.int64)
        if node is not self._tree.root:
            path = np.concatenate([self._paths[node], path])
        self._paths[tip] = path
        return path

    def forget(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self._paths.pop(node, None)

    def check(self) -> None:
        for node, path in list(self._paths.items()):
            if not np.array_equal(path, BatchBuilder(self._tree)._path(node) if node.slot else []):
                raise IntegrityError("it is not true that remembered paths match the tree")
