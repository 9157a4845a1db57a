"""The memory that holds keys and values."""

import torch

from workbench.model.devices import free_memory

_MAX_DEFAULT_TOKENS = 1 << 18
_MAX_DEFAULT_HOST_BYTES = 4 << 30


class KVPool:
    """One table a layer, [slots, key width + value width], grown as higher slots come into use.

    A token's keys and values are one row, so they are stored, and gathered, in one operation.
    """

    def __init__(self) -> None:
        self._tables: dict[int, torch.Tensor] = {}
        self.most_slots: int | None = None

    @property
    def bytes_per_token(self) -> int:
        return sum(table.shape[1] * table.element_size() for table in self._tables.values())

    def write(
        self, layer: int, slots: torch.Tensor, highest: int, kv: torch.Tensor
    ) -> torch.Tensor:
        """Store `kv`, [rows, width], in `slots`, none above `highest`. Gives the whole table."""
        if layer not in self._tables:
            self._tables[layer] = kv.new_empty(0, kv.shape[1])
        return self.table(layer, highest).index_copy_(0, slots, kv)

    def table(self, layer: int, highest: int) -> torch.Tensor:
        """That of a layer which has been written before, with room for the slot `highest`."""
        if highest >= len(table := self._tables[layer]):
            doubled = min(2 * highest, self.most_slots or highest)
            grown = table.new_empty(max(highest, doubled) + 1, table.shape[1])
            grown[: len(table)] = table
            table = self._tables[layer] = grown
        return table

    def read_all(self, slots: torch.Tensor) -> torch.Tensor:
        """The slots' rows, with the layers side by side."""
        return torch.cat([table[slots] for table in self._tables.values()], dim=1)

    def write_all(self, slots: torch.Tensor, highest: int, rows: torch.Tensor) -> None:
        widths = [table.shape[1] for table in self._tables.values()]
        for layer, kv in enumerate(rows.split(widths, dim=1)):
            self.write(layer, slots, highest, kv)


def default_capacity(bytes_per_token: int, device: torch.device) -> int:
    """How many tokens fit in half of a GPU's free memory, or in a quarter of the host's."""
    free = free_memory(device)
    budget = free // 2 if device.type == "cuda" else min(free // 4, _MAX_DEFAULT_HOST_BYTES)
    return max(1, min(budget // max(1, bytes_per_token), _MAX_DEFAULT_TOKENS))
