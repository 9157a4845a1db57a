"""Llama's blocks again, for float32 on a CPU, with compiled loops between the products.

With few rows, a torch call costs more than its arithmetic, and `Block` makes some thirty. That
was half of a step. `Block` is the twin that the tests compare this with.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from workbench.interrupts import guarded
from workbench.model.block_hook import BlockHook
from workbench.model.llama_block import Block, Norm
from workbench.model.pool import SlotPool
from workbench.model.products import on_arrays
from workbench.model.runner import Batch, Indices


def can_run(blocks: Sequence[Block]) -> bool:
    """The loops check no bounds, so every layer must have the first one's shapes."""
    weight = blocks[0].attention_norm.weight
    on_cpu = weight.device.type == "cpu" and weight.dtype == torch.float32
    return on_cpu and len({(block.dim, block.inner_width) for block in blocks}) == 1


@guarded
def compile_blocks(blocks: Sequence[Block], final_norm: Norm) -> "CompiledBlocks | None":
    """None if a head does not fill a whole number of this CPU's registers."""
    from workbench.model import attention_kernels, kernels, vectors

    if blocks[0].dim % vectors.LANES:
        return None
    return CompiledBlocks(blocks, final_norm, kernels, attention_kernels)


def _parameters(norm: Norm) -> tuple[Any, float]:
    return norm.weight.numpy(), norm.epsilon


class _Layer:
    """A block's parts, on arrays."""

    def __init__(self, block: Block) -> None:
        self.window, self.scale = block.window, block.scale
        self.attention_norm = _parameters(block.attention_norm)
        self.mlp_norm = _parameters(block.mlp_norm)
        self.qk_norms = [_parameters(norm) for norm in block.qk_norms or ()]
        self.qkv, self.out = on_arrays(block.qkv), on_arrays(block.out)
        self.gate_up, self.down = on_arrays(block.gate_up), on_arrays(block.down)


class CompiledBlocks:
    def __init__(
        self, blocks: Sequence[Block], final_norm: Norm, kernels: Any, attention: Any
    ) -> None:
        self._first, self._layers = blocks[0], list(map(_Layer, blocks))
        self._final_norm, self._windows = _parameters(final_norm), {one.window for one in blocks}
        self._kernels, self._attention = kernels, attention

    def __call__(
        self,
        batch: Batch,
        pool: SlotPool,
        embedded: torch.Tensor,
        rotary: Sequence[torch.Tensor],
        hook: BlockHook,
    ) -> torch.Tensor:
        """The `outputs` rows after the final norm. `rotary` is cos and sin, [1, rows, dim]."""
        first, kernels, rows = self._first, self._kernels, len(batch.tokens)
        heads, kv_heads, dim = first.heads, first.kv_heads, first.dim
        cos, sin = (np.ascontiguousarray(table.numpy()[0]) for table in rotary)
        paths = np.concatenate([span.path for span in batch.spans])
        bounds = {window: _bounds(batch, window) for window in self._windows}
        groups = {window: self._attention.group_rows(paths, own) for window, own in bounds.items()}
        tables = pool.arrays(int(batch.slots.max()))

        hidden = embedded.numpy().copy()
        update = np.zeros_like(hidden)  # each is added in the same loop as the next norm
        widths = hidden.shape[1], (heads + 2 * kv_heads) * dim, heads * dim
        normed, qkv, mixed = (np.empty((rows, width), np.float32) for width in widths)
        gate_up, gated = (np.empty((rows, n * first.inner_width), np.float32) for n in (2, 1))
        by_head, mixed_by_head = qkv.reshape(rows, -1, dim), mixed.reshape(rows, heads, dim)
        for index, (layer, flat) in enumerate(zip(self._layers, tables, strict=True)):
            kernels.add_and_norm(hidden, update, *layer.attention_norm, normed)
            layer.qkv(normed, qkv)
            if layer.qk_norms:
                kernels.norm_heads(by_head, 0, heads, *layer.qk_norms[0])
                kernels.norm_heads(by_head, heads, heads + kv_heads, *layer.qk_norms[1])
            table = flat.reshape(-1, 2 * kv_heads, dim)
            kernels.rotate_and_store(by_head, cos, sin, heads, table, batch.slots)
            visible = paths, bounds[layer.window], groups[layer.window]
            self._attention.attend(by_head, table, *visible, layer.scale, mixed_by_head)
            if layer is self._layers[-1] and index not in hook.layers:
                # From here on, only the rows that give logits matter.
                hidden, mixed, rows = (
                    hidden[batch.outputs],
                    mixed[batch.outputs],
                    len(batch.outputs),
                )
                update, normed, gate_up, gated = (
                    a[:rows] for a in (update, normed, gate_up, gated)
                )
            layer.out(mixed, update)

            kernels.add_and_norm(hidden, update, *layer.mlp_norm, normed)
            layer.gate_up(normed, gate_up)
            kernels.gate(gate_up, gated)
            layer.down(gated, update)
            if index in hook.layers:
                hidden += update
                update[:] = 0
                hook(index, torch.from_numpy(hidden))
        kernels.add_and_norm(hidden, update, *self._final_norm, normed)
        return torch.from_numpy(normed if rows == len(batch.outputs) else normed[batch.outputs])


def _bounds(batch: Batch, window: int | None) -> Indices:
    """Where the slots that each row sees start and end, in the spans' paths laid end to end."""
    bounds, offset = [], 0
    for span in batch.spans:
        for position in batch.positions[span.rows].tolist():
            start = max(0, position + 1 - window) if window else 0
            bounds.append((offset + start, offset + position + 1))
        offset += len(span.path)
    return np.array(bounds, np.int64)
