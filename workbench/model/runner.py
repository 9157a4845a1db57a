"""The one interface between the engine and a model."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from workbench.errors import InputError, ModelError
from workbench.model.blocks import Blocks
from workbench.steering import BlockShape, Steering, Vectors

Indices = NDArray[np.int64]

SCRATCH_SLOT = 0
"""Receives the KV of a token that runs again for its logits, so that stored KV never changes."""


@dataclass(frozen=True)
class Span:
    """The rows of a batch that lie on one path of the prefix tree."""

    rows: slice
    path: Indices
    """The slot of every token on the path, by position, up to the span's last row."""
    prompt_length: int = 0
    """For a runner that needs it, how much of the path is a prompt. 0 stands for all of it."""
    checkpoint: int | None = None
    """The slot with the recurrent state before its first row, unless an earlier row gives that."""
    steering: Mapping[int, Steering] = field(default_factory=dict)
    """For a runner that runs whole paths, the steering of the path's tokens, by position."""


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
    embeddings: Mapping[int, NDArray[np.float32]] = field(default_factory=dict)
    """By row, what takes the place of the token's own embedding: a piece of an image."""
    checkpoints: Mapping[int, int] = field(default_factory=dict)
    """By row, the slot that is to keep the recurrent state after it."""
    steering: Mapping[int, Steering] = field(default_factory=dict)
    """By row, what is added to the blocks' outputs."""
    reads: Mapping[int, Collection[int]] = field(default_factory=dict)
    """By row, the blocks whose outputs are wanted."""


@dataclass(frozen=True)
class Forward:
    logits: torch.Tensor
    """float32 on the CPU, [outputs, vocabulary]."""
    computed: list[int]
    """How many tokens the model really ran for each span."""
    hidden: Mapping[int, Vectors]
    """The answers to the batch's `reads`, by row and then by layer."""

    @classmethod
    def of(cls, batch: Batch, logits: torch.Tensor, hidden: Mapping[int, Vectors]) -> "Forward":
        """The result of a runner that ran each row once."""
        counts = [span.rows.stop - span.rows.start for span in batch.spans]
        return cls(logits.float().cpu(), counts, hidden)


class Runner(ABC):
    """Runs a model, and stores what later tokens need in the slots that the engine assigns."""

    kind: str
    """The runner's name, as `load(runner=...)` takes it."""
    device = torch.device("cpu")
    dtype = torch.float32
    reason = ""
    """Why it was chosen, as a clause."""
    probed = False
    """Whether loading is over, and it has been seen to agree with transformers."""
    needs_prompt_length = False
    """Whether logits depend on where a sequence's prompt ends, which is then part of its key."""
    runs_whole_paths = False
    """Whether it may run tokens of a span's path that are not among the batch's rows."""
    rewinds = True
    """Whether a path can go on from an earlier token without running from its start."""
    blocks: Blocks | None = None
    """transformers' own blocks, if it runs those."""

    @property
    def dtype_name(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    @abstractmethod
    def forward(self, batch: Batch) -> Forward:
        """Run the batch. A failed call spoils only `batch.slots` and `batch.checkpoints`."""

    @abstractmethod
    def read(self, slots: Indices) -> torch.Tensor:
        """A copy in host memory of what the slots hold, [slots, width]."""

    @abstractmethod
    def write(self, slots: Indices, rows: torch.Tensor) -> None:
        """Store what `read` gave, in these slots or any others."""

    def block_shape(self) -> BlockShape:
        """The number and width of the model's blocks, or an InputError if it has none to steer."""
        return self._model_blocks().shape

    def lens(self, hidden: torch.Tensor) -> torch.Tensor:
        """The logits that follow if the last block gives `hidden`, [rows, width], on its device."""
        return self._model_blocks().lens(hidden)

    def final_norm(self, hidden: torch.Tensor) -> torch.Tensor:
        """`lens`, up to the head."""
        return self._model_blocks().final_norm(hidden)

    def _model_blocks(self) -> Blocks:
        if self.blocks is None:
            raise InputError(
                "a toy has no blocks, so it cannot be steered and has no hidden states"
            )
        return self.blocks

    def check_shifts(self) -> None:
        """Raise an InputError unless `shift` works."""
        raise InputError(
            "this model cannot shift KV: that takes rotary positions, on the fused "
            "runner (Llama, Mistral, Qwen2, Qwen3). Without shift, the rest is computed again"
        )

    def shift(self, rows: torch.Tensor, distance: int) -> torch.Tensor:
        """What `read` gave, as if its tokens stood `distance` positions later."""
        self.check_shifts()
        return rows

    @property
    def bytes_per_token(self) -> int:
        """The KV memory that one slot takes."""
        return 0

    def reserve(self, slots: int) -> None:  # noqa: B027 (only runners that store KV need it)
        """Promise that no slot will be above `slots`."""

    @property
    def bytes_per_checkpoint(self) -> int:
        """The memory that one recurrent state takes, or 0 if the runner needs no checkpoints.

        If it does, the rows of a span follow each other.
        """
        return 0

    def reserve_states(self, size: int) -> int:
        """Limit the bytes of what it keeps beside KV. Gives how many checkpoints those hold."""
        return 0

    def read_checkpoints(self, slots: Indices) -> torch.Tensor:
        """`read`, for the slots of checkpoints."""
        raise NotImplementedError

    def write_checkpoints(self, slots: Indices, rows: torch.Tensor) -> None:
        """`write`, for the slots of checkpoints."""
        raise NotImplementedError

    def forget(self) -> None:  # noqa: B027 (most runners keep nothing of the kind)
        """Drop whatever it has computed and keeps outside the slots."""


class ClosedRunner(Runner):
    """Stands in for a runner whose memory has been freed."""

    def __init__(self, old: Runner) -> None:
        self.kind, self.device, self.dtype = old.kind, old.device, old.dtype

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise ModelError("the model has been closed; load it again")

    forward = read = write = check_shifts = _model_blocks = _refuse


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an allocation failed. On a CPU, torch says so only in the message."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    phrases = ("can't allocate memory", "not enough memory", "out of memory", "bad_alloc")
    return isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in phrases)


class TokenRunner(Runner):
    """A runner that works from a whole path and not from KV, so its slots hold token ids."""

    runs_whole_paths = True

    def __init__(self) -> None:
        self._tokens: Indices = np.zeros(0, dtype=np.int64)

    def read(self, slots: Indices) -> torch.Tensor:
        return torch.from_numpy(self._tokens[slots, None])

    def write(self, slots: Indices, rows: torch.Tensor) -> None:
        if (highest := int(slots.max())) >= len(self._tokens):
            self._tokens = np.resize(self._tokens, 2 * highest + 1)
        self._tokens[slots] = rows[:, 0].numpy()

    def _paths(self, batch: Batch) -> list[tuple[Indices, Indices]]:
        """Store the batch. For each span: its path's tokens, and the positions wanted."""
        self.write(batch.slots, torch.from_numpy(batch.tokens[:, None]))
        wanted = np.zeros(len(batch.tokens), dtype=np.bool_)
        wanted[batch.outputs] = True
        return [
            (self._tokens[span.path], batch.positions[span.rows][wanted[span.rows]])
            for span in batch.spans
        ]


def upload(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    """The array on the device. CUDA is not waited for, so a step waits only for its logits."""
    return torch.from_numpy(array).to(device, non_blocking=device.type == "cuda")
