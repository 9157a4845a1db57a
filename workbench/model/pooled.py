"""What the runners that keep KV in the pool have in common."""

from abc import abstractmethod
from typing import Any

import torch

from workbench.model.block_hook import BlockHook
from workbench.model.pool import SlotPool
from workbench.model.runner import Batch, Forward, Indices, Runner, upload

_MAX_CHECKPOINTS = 4096


class PooledRunner(Runner):
    """Runs a batch as one packed row of tokens, each with its own position."""

    def __init__(self, model: Any) -> None:
        self.device, self.dtype = model.device, model.dtype
        self._pool, self._states = SlotPool(), SlotPool()

    @property
    def bytes_per_token(self) -> int:
        return self._pool.bytes_per_slot

    @property
    def bytes_per_checkpoint(self) -> int:
        return self._states.bytes_per_slot

    def reserve(self, slots: int) -> None:
        self._pool.reserve(slots)

    def reserve_states(self, size: int) -> int:
        if not (each := self.bytes_per_checkpoint):
            return 0
        count = min(size // each, _MAX_CHECKPOINTS)
        self._states.reserve(count - 1)
        return count

    def read(self, slots: Indices) -> torch.Tensor:
        return self._read(self._pool, slots)

    def write(self, slots: Indices, rows: torch.Tensor) -> None:
        self._write(self._pool, slots, rows)

    def read_checkpoints(self, slots: Indices) -> torch.Tensor:
        return self._read(self._states, slots)

    def write_checkpoints(self, slots: Indices, rows: torch.Tensor) -> None:
        self._write(self._states, slots, rows)

    def _read(self, pool: SlotPool, slots: Indices) -> torch.Tensor:
        return pool.read_all(torch.from_numpy(slots).to(self.device)).cpu()

    def _write(self, pool: SlotPool, slots: Indices, rows: torch.Tensor) -> None:
        with torch.inference_mode():
            places = torch.from_numpy(slots).to(self.device)
            pool.write_all(places, int(slots.max()), rows.to(self.device))

    def forward(self, batch: Batch) -> Forward:
        hook = BlockHook(batch.steering, batch.reads)
        with torch.inference_mode():
            return Forward.of(batch, self._logits(batch, hook), hook.hidden)

    @abstractmethod
    def _logits(self, batch: Batch, hook: BlockHook) -> torch.Tensor:
        """The logits of the rows in `batch.outputs`."""

    def _on_device(self, batch: Batch) -> tuple[torch.Tensor, ...]:
        """Its tokens, positions and outputs."""
        return tuple(upload(a, self.device) for a in (batch.tokens, batch.positions, batch.outputs))
