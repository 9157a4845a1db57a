"""The memory that holds keys and values, or recurrent states."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from workbench.model.devices import free_memory

_CACHE_LINE = 64
_MAX_DEFAULT_TOKENS = 1 << 18
_MAX_DEFAULT_HOST_BYTES = 4 << 30


class SlotPool:
    """One table a layer, [slots, width], grown as higher slots come into use.

    A token's keys and values are one row, so they are stored, and gathered, in one operation.
    """

    def __init__(self) -> None:
        self._tables: dict[Hashable, torch.Tensor] = {}
        self._highest_slot = 0
        self._arrays: list[NDArray[Any]] = []

    @property
    def bytes_per_slot(self) -> int:
        return sum(table.shape[1] * table.element_size() for table in self._tables.values())

    def reserve(self, highest: int) -> None:
        """Promise that no slot will be above `highest`, and free any that are."""
        self._highest_slot, self._arrays = highest, []
        for layer, table in self._tables.items():
            if len(table) > highest + 1:
                with torch.inference_mode():
                    self._tables[layer] = table[: highest + 1].clone()

    def add_table(self, layer: Hashable, like: torch.Tensor) -> None:
        self._tables[layer] = like.new_empty(0, like.shape[1])

    def write(
        self, layer: Hashable, slots: torch.Tensor, highest: int, kv: torch.Tensor
    ) -> torch.Tensor:
        """Store `kv`, [rows, width], in `slots`, none above `highest`. Gives the whole table."""
        if layer not in self._tables:
            self.add_table(layer, kv)
        return self.table(layer, highest).index_copy_(0, slots, kv)

    def table(self, layer: Hashable, highest: int) -> torch.Tensor:
        """That of a layer which has been written before, with room for the slot `highest`."""
        if highest >= len(table := self._tables[layer]):
            # Growing copies the table, and on a CPU the rows that are not yet written cost nothing.
            generous = min((8 if table.is_cpu else 2) * highest, self._highest_slot)
            grown = _empty_like(table, max(highest, generous) + 1)
            grown[: len(table)] = table
            self._arrays = []
            table = self._tables[layer] = grown
        return table

    def arrays(self, highest: int) -> list[NDArray[Any]]:
        """Every layer's `table`, as an array over the same memory."""
        if not self._arrays or highest >= min(map(len, self._arrays)):
            self._arrays = []  # or each old table would stay until all had grown
            self._arrays = [self.table(layer, highest).numpy() for layer in list(self._tables)]
        return self._arrays

    def read_all(self, slots: torch.Tensor) -> torch.Tensor:
        """The slots' rows, with the layers side by side."""
        parts = [table[slots] for table in self._tables.values()]
        return torch.cat(parts, dim=1) if parts else torch.empty(len(slots), 0)

    def write_all(self, slots: torch.Tensor, highest: int, rows: torch.Tensor) -> None:
        start = 0
        for layer, table in self._tables.items():
            part = rows[:, start : (start := start + table.shape[1])]
            self.write(layer, slots, highest, part.to(table.dtype))


def _empty_like(table: torch.Tensor, rows: int) -> torch.Tensor:
    """On a CPU it is NumPy's memory, whose huge pages on Linux are far cheaper to touch first."""
    if not table.is_cpu:
        return table.new_empty(rows, table.shape[1])
    size = rows * table.shape[1] * table.itemsize
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    aligned = memory[-memory.ctypes.data % _CACHE_LINE :][:size]
    return torch.from_numpy(aligned).view(table.dtype).view(rows, table.shape[1])


def default_budget(device: torch.device) -> int:
    """In bytes, half of a GPU's free memory, or a quarter of the host's."""
    free = free_memory(device)
    return free // 2 if device.type == "cuda" else min(free // 4, _MAX_DEFAULT_HOST_BYTES)


def default_capacity(bytes_per_token: int, device: torch.device) -> int:
    """How many tokens fit in the default budget."""
    return max(1, min(default_budget(device) // max(1, bytes_per_token), _MAX_DEFAULT_TOKENS))
