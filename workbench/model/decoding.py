"""The Llama block again, for a decoding step on a CPU, with `kernels.py` between its products.

With few rows, a torch call costs more than its arithmetic, and `Block` makes some thirty. That
was half of a step. `Block` is the twin that the tests compare this with.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

from workbench.interrupts import guarded
from workbench.model.block_hook import BlockHook
from workbench.model.llama_block import Block
from workbench.model.pool import SlotPool
from workbench.model.runner import Batch, Indices

_ROWS_A_SPAN = 8
_MAX_WORK = 24_000_000
"""The rows' positions summed, times the queries' width and torch's threads. The loops use one."""
_LONG_PATH, _FEW_ROWS = 512, 4
"""Each row reads its path anew, which for a long one is from memory; torch reads a prefix once."""


def can_run(blocks: Sequence[Block]) -> bool:
    """The loops check no bounds, so every layer must have the first one's shapes."""
    weight = blocks[0].attention_norm.weight
    on_cpu = weight.device.type == "cpu" and weight.dtype == torch.float32
    return on_cpu and len({(block.dim, block.inner_width) for block in blocks}) == 1


def suits(batch: Batch, block: Block) -> bool:
    """Whether the batch is a small step. A first pass never is, so it need not wait for Numba."""
    rows, starts_a_sequence = len(batch.tokens), 0 in batch.positions
    if starts_a_sequence or rows > _ROWS_A_SPAN * len(batch.spans):
        return False
    keys = int(batch.positions.sum())
    if rows > _FEW_ROWS and keys > rows * _LONG_PATH:
        return False
    return bool(keys * block.heads * block.dim * max(2, torch.get_num_threads()) <= _MAX_WORK)


def _visible_slots(batch: Batch, window: int | None) -> tuple[Indices, Indices]:
    """Those of each row, end to end; and the bounds between the rows."""
    lengths = ((span, at + 1) for span in batch.spans for at in batch.positions[span.rows].tolist())
    paths = [span.path[max(0, end - window) if window else 0 : end] for span, end in lengths]
    return np.concatenate(paths), np.cumsum([0, *map(len, paths)])


@cache
@guarded
def _kernels(heads: int, kv_heads: int, dim: int) -> Any:
    from workbench.model import kernels

    kernels.compile_for(heads, kv_heads, dim)
    return kernels


def decode(
    blocks: Sequence[Block],
    batch: Batch,
    pool: SlotPool,
    embedded: torch.Tensor,
    rotary: Sequence[torch.Tensor],
    hook: BlockHook,
) -> torch.Tensor:
    """The last block's output, [rows, width]. `rotary` is cos and sin, each [1, rows, dim]."""
    first, rows = blocks[0], len(batch.tokens)
    heads, kv_heads, dim = first.heads, first.kv_heads, first.dim
    kernels = _kernels(heads, kv_heads, dim)
    attend = kernels.attention_for(heads, kv_heads, dim)
    cos, sin = (table[0].contiguous().numpy() for table in rotary)
    visible = {window: _visible_slots(batch, window) for window in {b.window for b in blocks}}
    highest = int(batch.slots.max())

    # Each is a tensor for the products, and an array over the same memory for the kernels.
    widths = embedded.shape[1], heads * dim, first.inner_width
    normed_tensor, mixed_tensor, gated_tensor = (embedded.new_empty(rows, w) for w in widths)
    normed, gated = normed_tensor.numpy(), gated_tensor.numpy()
    mixed = mixed_tensor.numpy().reshape(rows, heads, dim)

    hidden = embedded.numpy().copy()
    update = np.zeros_like(hidden)  # each is added in the same loop as the next norm
    for layer, block in enumerate(blocks):
        norm = block.attention_norm
        kernels.add_and_norm(hidden, update, norm.weight.numpy(), norm.epsilon, normed)
        qkv = block.qkv(normed_tensor).numpy().reshape(rows, heads + 2 * kv_heads, dim)
        table = pool.table(layer, highest).numpy().reshape(-1, 2 * kv_heads, dim)
        kernels.rotate_and_store(qkv, cos, sin, heads, table, batch.slots)
        attend(qkv, table, *visible[block.window], block.scale, mixed)
        update = block.out(mixed_tensor).numpy()

        norm = block.mlp_norm
        kernels.add_and_norm(hidden, update, norm.weight.numpy(), norm.epsilon, normed)
        kernels.gate(block.gate_up(normed_tensor).numpy(), gated)
        update = block.down(gated_tensor).numpy()
        if layer in hook.layers:
            hidden += update
            update = np.zeros_like(hidden)
            hook(layer, torch.from_numpy(hidden))
    return torch.from_numpy(hidden + update)
