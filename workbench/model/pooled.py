"""What the runners that keep KV in the pool have in common."""

from abc import abstractmethod
from typing import Any

import torch

from workbench.model.pool import KVPool
from workbench.model.runner import Batch, Forward, Indices, Runner, upload


class PooledRunner(Runner):
    """Runs a batch as one packed row of tokens, each with its own position."""

    def __init__(self, model: Any) -> None:
        self.device, self.dtype = model.device, model.dtype
        self._pool = KVPool()

    @property
    def bytes_per_token(self) -> int:
        return self._pool.bytes_per_token

    def reserve(self, slots: int) -> None:
        self._pool.most_slots = slots

    def read(self, slots: Indices) -> torch.Tensor:
        return self._pool.read_all(torch.from_numpy(slots).to(self.device)).cpu()

    def write(self, slots: Indices, rows: torch.Tensor) -> None:
        with torch.inference_mode():
            places = torch.from_numpy(slots).to(self.device)
            self._pool.write_all(places, int(slots.max()), rows.to(self.device))

    def forward(self, batch: Batch) -> Forward:
        with torch.inference_mode():
            return Forward.of(batch, self._logits(batch))

    @abstractmethod
    def _logits(self, batch: Batch) -> torch.Tensor:
        """The logits of the rows in `batch.outputs`."""

    def _on_device(self, batch: Batch) -> tuple[torch.Tensor, ...]:
        """Its tokens, positions and outputs."""
        return tuple(upload(a, self.device) for a in (batch.tokens, batch.positions, batch.outputs))
