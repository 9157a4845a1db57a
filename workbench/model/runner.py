"""The one interface between the engine and a model."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

Indices = NDArray[np.int64]

SCRATCH_SLOT = 0
"""Receives the KV of a token that runs again for its logits, so that stored KV never changes."""


@dataclass(frozen=True)
class Span:
    """The rows of a batch that lie on one path of the prefix tree."""

    rows: slice
    path: Indices
    """The slot of every token on the path, by position, up to the span's last row."""


@dataclass(frozen=True)
class Batch:
    """The work of one forward pass. A row attends to its span's path, up to its own position.

    A path may hold slots that another span of the same batch writes.
    """

    tokens: Indices
    positions: Indices
    slots: Indices
    """Where each row's KV goes."""
    spans: list[Span]
    outputs: Indices
    """The rows whose logits are wanted, in ascending order."""


@dataclass(frozen=True)
class Forward:
    logits: torch.Tensor
    """float32 on the CPU, [outputs, vocabulary]."""
    computed: list[int]
    """How many tokens the model really ran for each span."""

    @classmethod
    def of(cls, batch: Batch, logits: torch.Tensor) -> "Forward":
        """The result of a runner that ran each row once."""
        return cls(logits.float().cpu(), [s.rows.stop - s.rows.start for s in batch.spans])


class Runner(ABC):
    """Runs a model, and stores what later tokens need in the slots that the engine assigns."""

    kind: str
    """The runner's name, as `load(runner=...)` takes it."""
    device = torch.device("cpu")
    dtype = torch.float32

    @abstractmethod
    def forward(self, batch: Batch) -> Forward:
        """Run the batch. It writes `batch.slots` alone, so a failed call spoils nothing else."""

    @property
    def bytes_per_token(self) -> int:
        """The KV memory that one slot takes."""
        return 0

    def reserve(self, slots: int) -> None:  # noqa: B027 (only runners that store KV need it)
        """Promise that no slot will be above `slots`."""


class TokenStore:
    """Slots that hold token ids, for runners that work from a whole path and not from KV."""

    def __init__(self) -> None:
        self._tokens: Indices = np.zeros(0, dtype=np.int64)

    def paths(self, batch: Batch) -> list[tuple[Indices, Indices]]:
        """Store the batch. For each span: its path's tokens, and the positions wanted."""
        if (highest := int(batch.slots.max())) >= len(self._tokens):
            self._tokens = np.resize(self._tokens, 2 * highest + 1)
        self._tokens[batch.slots] = batch.tokens
        wanted = np.zeros(len(batch.tokens), dtype=np.bool_)
        wanted[batch.outputs] = True
        return [
            (self._tokens[span.path], batch.positions[span.rows][wanted[span.rows]])
            for span in batch.spans
        ]
