"""What one pass does between a model's blocks: add steering vectors, and read hidden states."""

from collections import defaultdict
from collections.abc import Collection, Mapping

import numpy as np
import torch

from workbench.steering import Steering, Vector, Vectors, parts_of


class BlockHook:
    """Steers and reads one pass. It is called with each output of `layers`, and writes to it."""

    def __init__(
        self, steering: Mapping[int, Steering], reads: Mapping[int, Collection[int]]
    ) -> None:
        """Both are by row: its steering, and the layers whose output is wanted there."""
        self._added: dict[int, dict[int, Vector]] = defaultdict(dict)
        self._read: dict[int, list[int]] = defaultdict(list)
        for row, own in sorted(steering.items()):
            for layer, vector in parts_of(own)[0].items():
                self._added[layer][row] = vector
        for row, layers in reads.items():
            for layer in layers:
                self._read[layer].append(row)
        self.layers = self._added.keys() | self._read.keys()
        self.hidden: dict[int, Vectors] = {row: {} for row in reads}
        """By row and then by layer, what has been read. It includes that layer's steering."""

    def __call__(self, layer: int, output: torch.Tensor) -> None:
        """`output` is [rows, width]."""
        if added := self._added.get(layer):
            vectors = torch.from_numpy(np.array(list(added.values()))).to(output)
            if len(added) == len(output):  # as in most steps, and several times as quick
                output += vectors
            else:
                output[list(added)] += vectors
        if rows := self._read.get(layer):
            # Each row is copied, so that one that is kept does not keep the others.
            for row, vector in zip(rows, output[rows].float().cpu().numpy(), strict=True):
                self.hidden[row][layer] = vector.copy()
