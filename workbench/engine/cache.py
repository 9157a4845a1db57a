"""An engine's cache: the tree, KV in the pool and in host memory, checkpoints, recent outputs."""

from collections import OrderedDict
from collections.abc import Collection, Iterable, Mapping, Sequence
from weakref import WeakSet

import numpy as np
import torch

from workbench.engine.batching import SlotPaths
from workbench.engine.checkpoints import Checkpoints
from workbench.engine.evictions import Cause, EvictionLog
from workbench.engine.request import Request
from workbench.engine.tree import Node, PrefixTree, Shifted, resident_ends
from workbench.errors import IntegrityError
from workbench.model.runner import Runner
from workbench.sampling.prediction import Prediction
from workbench.steering import Vector, Vectors

_PREDICTION_BYTES = 64 << 20
_MAX_PREDICTIONS = 4096
_HIDDEN_BYTES, _BYTES_PER_ENTRY = 64 << 20, 512


class Cache:
    """Keeps the tree's slots, the runner's KV, swapped KV, checkpoints and logits in step."""

    def __init__(self, runner: Runner, tree: PrefixTree, swap_tokens: int, vocab_size: int) -> None:
        self.runner, self.tree, self.swap_tokens = runner, tree, swap_tokens
        self.checkpoints = Checkpoints(0, 0)
        self.paths = SlotPaths(self.tree)
        self.evictions = EvictionLog()
        self.swapped: WeakSet[Node] = WeakSet()
        """The nodes whose KV is in host memory. Weak, so a dropped sequence frees its KV."""
        # So that backtracking, or asking again at a fork, needs no pass. Unlike those of
        # cachetools' LRU, each change to it is atomic, so it can be read during a pass.
        self._predictions: OrderedDict[Node, Prediction] = OrderedDict()
        self._max_predictions = min(max(1, _PREDICTION_BYTES // (4 * vocab_size)), _MAX_PREDICTIONS)
        self._hidden: OrderedDict[tuple[Node, int], Vector] = OrderedDict()
        """By node and layer, the hidden states that were read most recently."""
        self._layers_read: set[int] = set()

    def prediction(self, node: Node) -> Prediction | None:
        try:
            self._predictions.move_to_end(node)
            return self._predictions[node]
        except KeyError:
            return None

    def remember(self, node: Node, prediction: Prediction) -> None:
        self._predictions[node] = prediction
        while len(self._predictions) > self._max_predictions:
            self._predictions.popitem(last=False)

    def hidden(self, node: Node, layers: Collection[int]) -> Vectors | None:
        """The node's hidden states, if it has those of all these layers."""
        try:
            for layer in layers:
                self._hidden.move_to_end((node, layer))
            return {layer: self._hidden[node, layer] for layer in layers}
        except KeyError:
            return None

    def remember_hidden(self, node: Node, hidden: Vectors) -> None:
        if self.runner.needs_prompt_length:  # a prompt's token has others when it ends a pass
            return
        self._layers_read.update(hidden)
        for layer, vector in hidden.items():
            self._hidden[node, layer] = vector
            while len(self._hidden) * (vector.nbytes + _BYTES_PER_ENTRY) > _HIDDEN_BYTES:
                self._hidden.popitem(last=False)

    def evict(
        self,
        count: int,
        cause: Cause,
        *,
        keep: Iterable[Node] = (),
        among: Collection[Node] | None = None,
    ) -> int:
        """Free up to `count` slots, but none on the way to a node of `keep`."""
        evicted = self.tree.evict(count, resident_ends(keep), among)
        self._forget(evicted, cause, None)
        if not self.tree.used:
            self.runner.forget()
        return len(evicted)

    def free(self, nodes: Sequence[Node], cause: Cause, owner: str) -> None:
        """Free the slots of the end of a path, which is given from its leaf up."""
        for node in nodes:
            self.tree.unlink(node)
        self._forget(nodes, cause, owner)

    def _forget(self, nodes: Sequence[Node], cause: Cause, owner: str | None) -> None:
        self.paths.forget(nodes)
        self.checkpoints.forget(node for node in nodes if node.host_kv is None)
        for node in nodes:
            self._predictions.pop(node, None)
            for layer in self._layers_read if self._hidden else ():
                self._hidden.pop((node, layer), None)
        self.evictions.add(nodes, cause, owner)

    def read(self, nodes: Sequence[Node]) -> torch.Tensor:
        """A host copy of the KV of resident nodes, a row each."""
        return self.runner.read(np.array([node.slot for node in nodes], dtype=np.int64))

    def read_checkpoints(self, nodes: Iterable[Node]) -> dict[Node, torch.Tensor]:
        """Host copies of the recurrent states of those nodes that have a checkpoint."""
        slots = self.checkpoints.slots()
        kept = [node for node in nodes if node in slots]
        return {node: self.runner.read_checkpoints(np.array([slots[node]]))[0] for node in kept}

    def write_checkpoints(
        self, states: Mapping[Node, torch.Tensor], waiting: Iterable[Request]
    ) -> None:
        """Keep as many of the states as there is room for, the first ones first."""
        targets = self.checkpoints.make_room(list(states), waiting)
        for node, checkpoint in targets.items():
            self.runner.write_checkpoints(np.array([checkpoint.slot]), states[node][None])
        self.checkpoints.commit(targets)

    def copy_to_host(self, nodes: Sequence[Node]) -> bool:
        """Swap out the nodes' KV. False if that would take more than `swap_tokens`."""
        nodes = [node for node in nodes if node.host_kv is None]
        if len(self.swapped) + len(nodes) > self.swap_tokens:
            return False
        if nodes:
            self.hold_on_host(nodes, self.read(nodes))
        return True

    def hold_on_host(self, nodes: Sequence[Node], kv: torch.Tensor) -> None:
        # Each row is copied, so that one that is kept does not keep all the others.
        for node, row in zip(nodes, [row.clone() for row in kv], strict=True):
            if node.host_kv is None:
                self.swapped.add(node)
                node.host_kv = row

    def place(self, nodes: Sequence[Node]) -> None:
        """Give slots to nodes, parents first, and copy in the KV of those that have it."""
        for node in nodes:
            self.tree.assign(node)
        if known := [(node.slot, node.host_kv) for node in nodes if node.host_kv is not None]:
            slots, rows = zip(*known, strict=True)
            self.runner.write(np.array(slots, dtype=np.int64), torch.stack(rows))

    def commit(self) -> None:
        """Mark the slots that were placed as holding their KV."""
        for node in self.tree.commit():
            if node.host_kv is not None and not isinstance(node.key, Shifted):
                node.host_kv = None
                self.swapped.discard(node)

    def clear(self, capacity: int) -> None:
        """Forget all that the model has computed."""
        self._predictions.clear()
        self._hidden.clear()
        self.checkpoints.clear()
        self.runner.forget()
        self.tree.clear(capacity)
        self.repair()

    def repair(self) -> None:
        """Recover from a failure or an interrupt at any point."""
        self.tree.repair()
        self.paths = SlotPaths(self.tree)
        for node in list(self.swapped):
            if node.slot is not None or node.host_kv is None:
                node.host_kv = None
                self.swapped.discard(node)

    def check(self) -> None:
        self.tree.check()
        self.paths.check()
        self.checkpoints.check()
        on_host = {node for node in self.tree.nodes() if node.host_kv is not None}
        swapped = {node for node in on_host if not isinstance(node.key, Shifted)}
        if swapped != set(self.swapped) or any(node.slot is not None for node in swapped):
            raise IntegrityError("it is not true that swapped KV is counted, and out of the pool")
